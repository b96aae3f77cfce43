"""The compiled loops against protobuf's own encoder and parser, and against bytes that are not messages at all."""

from bisect import bisect_right
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabletdb import InvalidArgument
from tabletdb.client._decode import column_names
from tabletdb.client._encode import Encoder
from tabletdb.client.arrow.reads import Layout
from tabletdb.client.arrow.writes import encoding_steps
from tabletdb.client.row import Cell, Row, rows_of
from tabletdb.protocol.bigtable import v2
from tabletdb.rpc._divide import divide, row_keys

quick = settings(derandomize=True, deadline=None)
keys = st.lists(st.sampled_from([b"\x00", b"a", b"\xff", b"k" * 130]), min_size=1, max_size=3).map(b"".join)
values = st.binary(max_size=6) | st.just(b"v" * 200)
cells = st.builds(
    Cell,
    st.sampled_from(["f", "g.h"]),
    st.sampled_from([b"", b"q", b"a:b", "é".encode()]),
    st.integers(0, 1 << 62),
    values,
    st.sampled_from([(), ("mark",)]),
)
pages = st.dictionaries(keys, st.lists(cells, min_size=1, max_size=5), max_size=10)


def responses_of(rows, random):
    """Any valid chunking: values in pieces, names repeated or left out, responses cut anywhere."""
    responses = [v2.ReadRowsResponse()]
    for key, row in rows.items():
        last = None
        for cell in row:
            cuts = sorted(random.randint(0, len(cell.value)) for _ in range(random.randint(0, 2) if cell.value else 0))
            for index, (start, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
                if random.random() < 0.3:
                    responses.append(v2.ReadRowsResponse())
                chunk = responses[-1].chunks.add(value=cell.value[start:end])
                chunk.value_size = 0 if end is None else len(cell.value)
                if last is None or random.random() < 0.2:
                    chunk.row_key = key
                if index == 0:
                    if last is None or last.family != cell.family:
                        chunk.family_name.value = cell.family
                    if last is None or last[:2] != cell[:2]:
                        chunk.qualifier.value = cell.qualifier
                    chunk.timestamp_micros = cell.timestamp_us
                    chunk.labels.extend(cell.labels)
                last = cell
        chunk.commit_row = True
    return [response.SerializeToString() for response in responses]


def newest(row):
    return {f"{cell.family}:{cell.qualifier.decode()}": cell.value for cell in reversed(row)}


def as_arrow(responses, layout):
    chosen = Layout("t", layout, None, False, ())
    table = chosen.table(list(chosen.batches(responses)))
    table.validate(full=True)
    return table


def written(encoder):
    encoder.seal()
    entries = [entry for request in encoder.full for entry in v2.MutateRowsRequest.FromString(request).entries]
    return [
        (entry.row_key, cell.family_name, cell.column_qualifier, cell.timestamp_micros, cell.value)
        for entry in entries
        for cell in (mutation.set_cell for mutation in entry.mutations)
    ]


def encode_arrow(data, layout, timestamp=-1):
    encoder, requests = Encoder(100), []
    for _ in encoding_steps(encoder, data, layout, (), timestamp):
        requests += encoder.full
        encoder.full.clear()
    encoder.full.extend(requests)
    return written(encoder)


@quick
@given(pages, st.randoms(use_true_random=True))
def test_every_decoder_gives_back_what_was_chunked(rows, random):
    responses = responses_of(rows, random)

    decoded = rows_of(responses)
    assert {row.key: row.cells() for row in decoded} == rows
    assert [dict(row) for row in decoded] == [newest(row) for row in rows.values()]

    names = sorted({name for row in rows.values() for name in newest(row)})
    assert sorted(column_names(responses)) == [name.encode() for name in names]
    wide = [{"key": key, **dict.fromkeys(names), **newest(row)} for key, row in rows.items()]
    assert as_arrow(responses, "wide").to_pylist() == wide

    table = as_arrow(responses, "cells")
    table = table.set_column(3, "timestamp", table["timestamp"].cast(pa.int64()))
    assert [tuple(cell.values()) for cell in table.to_pylist()] == [
        (key, *cell[:4]) for key, row in rows.items() for cell in row
    ]


@quick
@given(pages, st.integers(0, 3), st.sampled_from([-1, 0, 1 << 60]))
def test_every_encoder_writes_what_protobuf_reads(rows, skipped, timestamp):
    kept = dict(list(rows.items())[skipped:])
    expected = [
        (key, name.partition(":")[0], name.partition(":")[2].encode(), timestamp, value)
        for key, row in kept.items()
        for name, value in sorted(newest(row).items())
    ]
    encoder = Encoder(100)
    for key, row in kept.items():
        encoder.put(key, dict(sorted(newest(row).items())), timestamp)
    assert written(encoder) == expected

    names = sorted({"f:", *(name for row in rows.values() for name in newest(row))})
    schema = pa.schema([(name, pa.binary()) for name in ["key", *names]])
    wide = pa.RecordBatch.from_pylist([{"key": key, **newest(row)} for key, row in rows.items()], schema)
    assert encode_arrow(wide[skipped:], "wide", timestamp) == expected

    flat = [(key, *cell[:4]) for key, row in rows.items() for cell in row]
    schema = Layout("t", "cells", None, False, ()).schema
    tall = pa.RecordBatch.from_pylist([dict(zip(schema.names, cell, strict=True)) for cell in flat], schema)
    assert encode_arrow(tall[skipped:], "cells") == flat[skipped:]


@quick
@given(st.lists(keys, max_size=12), st.sets(keys, max_size=4))
def test_dividing_sends_each_entry_to_its_tablet_in_order(rows, splits):
    starts = [b"", *sorted(splits)]
    entries = [{"row_key": key, "idempotency": {"token": bytes([index])}} for index, key in enumerate(rows)]
    request = v2.MutateRowsRequest(table_name="t", entries=entries)
    expected = {}
    for index, key in enumerate(rows):
        expected.setdefault(bisect_right(starts, key) - 1, []).append(index)

    parts = divide(request.SerializeToString(), starts)

    assert row_keys(request.SerializeToString()) == rows
    assert {tablet: indexes for tablet, _, indexes in parts} == expected
    for _, part, indexes in parts:
        assert list(v2.MutateRowsRequest.FromString(part).entries) == [request.entries[index] for index in indexes]


def damage(data, random):
    data = bytearray(data)
    for _ in range(random.randint(0, 3)):
        at = random.randint(0, len(data))
        junk = random.choice([b"", b"\xff" * 9 + b"\x01", b"\x48\x01", b"\x38\x05", random.randbytes(1), data[:8]])
        data[at : at + random.choice([0, 1, 1, 5])] = junk
    return bytes(data)


@quick
@given(pages, st.binary(max_size=30), st.randoms(use_true_random=True))
def test_damaged_bytes_are_refused_or_decoded_alike_by_all(rows, noise, random):
    for _ in range(20):
        responses = [damage(r, random) if random.random() < 0.3 else r for r in responses_of(rows, random)] or [noise]
        try:
            decoded = rows_of(responses)
        except ValueError:
            for layout in ("wide", "cells"):
                with pytest.raises(ValueError):
                    as_arrow(responses, layout)
        else:
            # Damage may leave a name that Arrow cannot take as text.
            with suppress(InvalidArgument):
                assert as_arrow(responses, "wide")["key"].to_pylist() == [row.key for row in decoded]
            with suppress(InvalidArgument):
                assert as_arrow(responses, "cells").num_rows == sum(len(row.cells()) for row in decoded)

        request = damage(v2.MutateRowsRequest(entries=[{"row_key": key} for key in rows]).SerializeToString(), random)
        try:
            found = row_keys(request + noise[:2])
        except ValueError:
            with pytest.raises(ValueError):
                divide(request + noise[:2], [b"", b"b"])
        else:
            parts = divide(request + noise[:2], [b"", b"b"])
            assert sorted(key for _, part, _ in parts for key in row_keys(part)) == sorted(found)


@pytest.mark.parametrize(
    ("key", "columns", "complaint"),
    [
        ("", {"f:a": "v"}, "non-empty"),
        ("k" * 4097, {"f:a": "v"}, "limit is 4,096"),
        (7, {"f:a": "v"}, "row key must be bytes or str"),
        ("k", {"f:a": "v", "f:" + "q" * 16385: "v"}, "limit is 16,384"),
        ("k", {"f:a": "v", "a": "v"}, "not of the form family:qualifier"),
        ("k", {"f:a": "v", "f/g:a": "v"}, "family name 'f/g'"),
        ("k", {b"\xff:a": "v"}, "family name"),
        ("k", {":a": "v"}, "family name ''"),
        ("k", {"f:a": 1}, r"tabletdb\.counter"),
        ("k", {"f:a": None}, "not NoneType"),
        ("k", {"f:a": "\ud800"}, "UTF-8"),
        ("k", {}, "no columns"),
        ("k", ["f:a"], "must map"),
        ("k", lambda: {"f:a": bytes((100 << 20) + 1)}, r"100 MiB"),
        ("k", lambda: {f"f:{n}": "" for n in range(100_001)}, "limit is 100,000"),
    ],
    ids=lambda value: str(value)[:20].partition(" at")[0].partition("<")[0],
)
def test_a_refused_row_leaves_no_trace(key, columns, complaint):
    encoder = Encoder(1 << 20)
    encoder.put("before", {"f:a": "1"}, 5)
    with pytest.raises(InvalidArgument, match=complaint):
        encoder.put(key, columns() if callable(columns) else columns, 5)
    encoder.put("after", {"f:a": "2"}, 5)
    assert written(encoder) == [(b"before", "f", b"a", 5, b"1"), (b"after", "f", b"a", 5, b"2")]


def test_no_request_holds_more_mutations_than_the_limit():
    encoder = Encoder(1 << 30)
    for key in "ab":
        encoder.put(key, {f"f:{n}": "" for n in range(60_000)}, 0)
    encoder.seal()
    assert [row_keys(request) for request in encoder.full] == [[b"a"], [b"b"]]


def test_a_row_that_was_never_filled_is_empty():
    assert dict(Row.__new__(Row)) == {}
