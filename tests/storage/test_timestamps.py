"""Server timestamps, on a clock that stands where a test puts it."""

from types import SimpleNamespace

from tabletdb.protocol.bigtable import v2
from tabletdb.storage import keys
from tabletdb.storage._edits import decode_edits
from tabletdb.storage._sets import encode_sets
from tabletdb.storage.tablet.timestamps import Timestamps


def timestamps_at(now_us, highest_us=0):
    return Timestamps(SimpleNamespace(now_us=lambda: now_us), highest_us)


def test_a_server_timestamp_is_never_one_that_a_rounded_clock_could_overwrite():
    assert timestamps_at(7_000_000).next(1) == 7_000_001
    assert timestamps_at(6_999_000, highest_us=6_999_999).next(1) == 7_000_001
    assert timestamps_at(1, highest_us=6_999_999).above_all(1) == 7_000_001
    assert timestamps_at(1, highest_us=6_999_999).above_earlier(1, 6_999_999, 1) == 7_000_001


def test_nor_is_that_of_a_batch_that_names_a_row_twice():
    entry = {"row_key": b"row", "mutations": [{"set_cell": {"family_name": "f", "timestamp_micros": -1}}]}
    request = v2.MutateRowsRequest(entries=[entry] * 3).SerializeToString()
    edits = encode_sets(request, {b"f": 1}, 1, 6_999_999, range(0))[0]
    assert [keys.timestamp_of(key) for key, _ in decode_edits(edits)] == [6_999_999, 7_000_001, 7_000_002]


def test_a_table_of_milliseconds_keeps_whole_ones():
    assert timestamps_at(7_000_400).next(1000) == 7_000_000
    assert timestamps_at(1, highest_us=7_000_000).above_earlier(0, 7_000_000, 1000) == 7_000_000
