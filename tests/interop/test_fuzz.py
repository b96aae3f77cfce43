"""No bytes may crash the server's compiled code, and what it accepts it must read as protobuf does."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import Damaged, InvalidArgument, NotFound
from tabletdb.rpc._divide import divide
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits, fill_batch
from tabletdb.storage._sets import encode_sets
from tabletdb.storage.leveldb.groups import FLAT
from tests.support.fuzz import ROUNDS, mutants
from tests.tabletserver.read.tablet import F, Tablet, chain, column, first_page, interleave, rows_of, schema_of


def set_cell(family, qualifier, timestamp, value):
    fields = {"family_name": family, "column_qualifier": qualifier, "timestamp_micros": timestamp, "value": value}
    return {"set_cell": fields}


WRITE = v2.MutateRowsRequest(
    entries=[
        {"row_key": b"a\x00", "mutations": [set_cell("f", b"\x00q", 5, b"v" * 130), set_cell("g", b"", 0, b"")]},
        {"row_key": b"zz", "mutations": [set_cell("f", b"q", 1 << 40, b"value")]},
    ]
).SerializeToString()


def test_the_write_decoder_agrees_with_protobuf():
    family_ids, compared = {b"f": 1, b"g": 2}, 0
    for request in mutants(WRITE):
        if (encoded := encode_sets(request, family_ids, 1, 77, range(0))) is None:
            continue
        with suppress(DecodeError):
            entries = v2.MutateRowsRequest.FromString(request).entries
            cells = [(entry.row_key, mutation.set_cell) for entry in entries for mutation in entry.mutations]
            if all(cell.timestamp_micros != -1 for _, cell in cells):
                edits = []
                for row, cell in cells:
                    column_key = keys.column_prefix(row, family_ids[cell.family_name.encode()], cell.column_qualifier)
                    edits.append((keys.cell_key(column_key, cell.timestamp_micros), keys.PLAIN_VALUE + cell.value))
                assert encoded[:3] == (encode_edits(edits), {row for row, _ in cells}, len(entries))
                compared += 1
    assert compared > ROUNDS // 20


def test_dividing_a_write_keeps_every_entry():
    compared = 0
    for request in mutants(WRITE):
        with suppress(ValueError, DecodeError):
            parts = divide(request, [b"", b"m"])
            entries = v2.MutateRowsRequest.FromString(request).entries
            assert sorted(index for _, _, indexes in parts for index in indexes) == list(range(len(entries)))
            for tablet, part, indexes in parts:
                assert list(v2.MutateRowsRequest.FromString(part).entries) == [entries[index] for index in indexes]
                assert all((entries[index].row_key >= b"m") == tablet for index in indexes)
            compared += 1
    assert compared > ROUNDS // 20


def test_edits_are_read_within_their_bounds():
    class Batch(list):
        def put(self, key, value=b""):
            self.append(len(key) + len(value))

        delete = put

    for data in mutants(encode_edits([(b"key", b"value"), (b"k" * 200, None), (b"", b"")])):
        batch = Batch()
        with suppress(ValueError):
            end, puts, deletes = fill_batch(batch, data, 0, len(data), FLAT)
            assert (end, puts + deletes) == (len(data), len(batch))
        assert sum(batch) <= len(data)


def test_any_read_request_gets_whole_rows_or_a_refusal(tmp_path):
    tablet = Tablet(tmp_path, schema_of(f=1, g=(2, {"max_num_versions": 2})))
    names = [b"\x00", b"a", b"a\x00\x01", b"\xff"]
    tablet.put((row, f, q, time, b"v") for row in names for f in range(4) for q in names for time in range(3))
    times = F(timestamp_range_filter={"start_timestamp_micros": 1, "end_timestamp_micros": 1 << 62})
    narrow = chain(
        interleave(column("f", b"a"), F(family_name_regex_filter="g")), times, F(cells_per_row_limit_filter=3)
    )
    branches = {"predicate_filter": F(value_regex_filter=b"v+"), "true_filter": F(apply_label_transformer="x")}
    general = interleave(F(condition=branches), F(sink=True), F(column_qualifier_regex_filter=b"a.*"))
    rows = {"row_keys": [b"a"], "row_ranges": [{"start_key_open": b"\x00", "end_key_closed": b"\xff"}]}
    seeds = [
        v2.ReadRowsRequest(rows=rows, filter=row_filter, rows_limit=3, reversed=reverse).SerializeToString()
        for row_filter in (narrow, general)
        for reverse in (False, True)
    ]
    answered = 0
    for request in mutants(*seeds):
        with suppress(InvalidArgument, NotFound):
            answered += bool(rows_of(tablet.run(first_page(tablet.view(), pb.Call(request=request)))))
    assert answered > ROUNDS // 50


def test_any_stored_key_is_served_or_reported(tmp_path):
    tablet = Tablet(tmp_path, schema_of(f=(1, {"max_num_versions": 1})))
    seed = keys.cell_key(keys.column_prefix(b"r\x00", 1, b"\x00q"), 5)
    reported = 0
    for number, key in enumerate(mutants(seed, rounds=ROUNDS // 10)):
        tablet.db.put(key, b"\x00value"[: number % 7])
        try:
            assert len(tablet.read(reversed=number % 2 == 0)) <= 1
        except Damaged:
            reported += 1
        tablet.db.delete(key)
        if number % 200 == 0:
            tablet.db.compact_range(start=b"", stop=keys.KEY_SPACE_END)
    assert reported > ROUNDS // 100
