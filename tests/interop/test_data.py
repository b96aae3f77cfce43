"""Bigtable's data calls, with production's meanings and status codes."""

import time

import grpc
import pytest

from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.limits import MIB
from tests.interop.raw import DATA, Code, put, refused
from tests.support.fuzz import mutants
from tests.tabletserver.read.tablet import F, rows_in

KEYS = [b"a", b"b", b"g", b"h", b"n", b"z"]
DELETE_ROW = {"delete_from_row": {}}
# As Google's Python package spells them.
AGGREGATORS = {"sum": "sum", "min": "min_", "max": "max_"}


def aggregate(kind):
    return {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, AGGREGATORS[kind]: {}}}}


def add(family, number, timestamp=0, kind="add_to_cell"):
    value = {"int_value": number} if kind == "add_to_cell" else {"bytes_value": int64(number)}
    place = {"column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": timestamp}}
    return {kind: {"family_name": family, "input": value, **place}}


def delete_column(start=0, end=0, family="f"):
    times = {"start_timestamp_micros": start, "end_timestamp_micros": end}
    return {"delete_from_column": {"family_name": family, "column_qualifier": b"q", "time_range": times}}


def rule(qualifier=b"q", **change):
    return {"family_name": "f", "column_qualifier": qualifier, **change}


def int64(number):
    return number.to_bytes(8, signed=True)


@pytest.fixture
def filled(api):
    api.create(splits=[b"g", b"n"])
    assert api.bulk([(key, [put(key)]) for key in KEYS]) == [0] * len(KEYS)
    return api


def test_row_sets_across_tablets(filled):
    ranges = [{"start_key_open": b"a", "end_key_closed": b"g"}, {"start_key_closed": b"n", "end_key_open": b""}]
    rows = {"row_keys": [b"z", b"absent", b"b"], "row_ranges": ranges}
    assert filled.keys() == KEYS
    assert filled.keys(rows=rows) == [b"b", b"g", b"n", b"z"]
    assert filled.keys(rows=rows, reversed=True, rows_limit=3) == [b"z", b"n", b"g"]
    assert filled.keys(filter=F(value_regex_filter=b"[bhz]"), rows_limit=2) == [b"b", b"h"]
    assert filled.keys(rows={"row_keys": [b"absent"]}) == []


def test_request_stats_come_once_and_last(filled):
    for pattern, returned in ((b"[ah]", 2), (b"none", 0)):
        *others, last = filled.data("ReadRows", filter=F(value_regex_filter=pattern), request_stats_view=2)
        assert not any(response.HasField("request_stats") for response in others)
        counts = last.request_stats.full_read_stats_view.read_iteration_stats
        assert (counts.rows_seen_count, counts.rows_returned_count) == (6, returned)
        assert (counts.cells_seen_count, counts.cells_returned_count) == (6, returned)
        assert last.request_stats.full_read_stats_view.request_latency_stats.frontend_server_latency.ToNanoseconds() > 0


def test_a_sparse_scan_says_how_far_it_has_come(api):
    api.create()
    assert not any(api.bulk([(b"%05d" % number, [put()]) for number in range(60_000)]))
    responses = api.data("ReadRows", filter=F(value_regex_filter=b".*absent"))
    progress = [response.last_scanned_row_key for response in responses if response.last_scanned_row_key]
    assert progress and progress == sorted(set(progress))
    assert not any(response.chunks for response in responses)


def test_samples_are_the_tablets(filled):
    def samples(**bounds):
        found = filled.data("SampleRowKeys", row_range=bounds)
        assert [sample.offset_bytes for sample in found] == sorted(sample.offset_bytes for sample in found)
        return [sample.row_key for sample in found]

    assert samples() == [b"g", b"n", b""]
    assert samples(start_key_closed=b"g") == [b"n", b""]
    assert samples(start_key_open=b"a", end_key_open=b"p") == [b"g", b"n", b"p"]
    assert samples(end_key_closed=b"n") == samples(end_key_open=b"n") == [b"g", b"n"]


def test_mutations_apply_in_order_and_deletes_hide_nothing_later(api):
    api.create({"f": {}, "g": {}})
    api.mutate(b"r", *(put(b"%d" % time, time) for time in (1000, 2000, 3000)), put(family="g"))
    api.mutate(b"r", delete_column(2000, 3000), put(b"again", 1000))
    assert api.cells(b"r") == [("f", b"q", 3000, b"3000"), ("f", b"q", 1000, b"again"), ("g", b"q", 0, b"v")]
    api.mutate(b"r", put(b"gone", 4000), {"delete_from_family": {"family_name": "f"}})
    assert api.cells(b"r") == [("g", b"q", 0, b"v")]
    api.mutate(b"r", DELETE_ROW, put(b"old", 0))
    assert api.cells(b"r") == [("f", b"q", 0, b"old")]


def test_timestamps_follow_the_tables_granularity(api):
    api.create()
    before = time.time_ns() // 1_000_000 * 1000
    api.mutate(b"server", put(timestamp=-1))
    [(_, _, timestamp, _)] = api.cells(b"server")
    assert timestamp % 1000 == 0 and before <= timestamp <= time.time_ns() // 1000
    api.mutate(b"rounded", {**put(timestamp=1999), "timestamp_origin": "CLIENT_AUTO_GENERATED"})
    assert api.cells(b"rounded")[0][2] == 1000
    api.create(table_id="fine", granularity="MICROS")
    api.table = f"{api.instance}/tables/fine"
    api.mutate(b"r", put(timestamp=1999))
    assert api.cells(b"r")[0][2] == 1999


def test_gc_rules_hide_at_once_and_for_good(api):
    day = 86_400 * 1_000_000
    both = {"intersection": {"rules": [{"max_num_versions": 1}, {"max_age": {"seconds": 86_400}}]}}
    api.create({"f": {"gc_rule": {"union": {"rules": [{"max_num_versions": 3}, both]}}}})
    now = int(time.time()) * 1_000_000
    api.mutate(b"old", put(b"1", now - 3 * day), put(b"2", now - 2 * day))
    api.mutate(b"new", *(put(b"%d" % step, now + step * 1000) for step in range(5)))
    api.mutate(b"new", delete_column(now + 4000))
    api.modify({"id": "f", "update": {}})
    assert [[cell.value for cell in cells] for _, cells in api.rows()] == [[b"3", b"2"], [b"2"]]


def test_only_the_guilty_entry_of_a_bulk_write_fails(filled):
    entries = [(b"a", [put(b"new")]), (b"b", [put(b"new"), put(family="absent")]), (b"z", [put(b"new")])]
    assert filled.bulk(entries) == [0, 5, 0]
    assert filled.keys(filter=F(value_regex_filter=b"new")) == [b"a", b"z"]


def test_a_bulk_write_that_fails_throughout_still_fits_the_clients_limit(api):
    api.create()
    assert set(api.bulk([(b"%05d" % number, [put(family="x" * 64)]) for number in range(40_000)])) == {5}


def test_check_and_mutate(api):
    def check(**fields):
        return api.data("CheckAndMutateRow", row_key=b"r", **fields)[0].predicate_matched

    api.create()
    assert not check(true_mutations=[put(b"yes")], false_mutations=[put(b"no")])
    assert check(false_mutations=[DELETE_ROW])
    assert not check(predicate_filter=F(value_regex_filter=b"yes"), true_mutations=[DELETE_ROW])
    assert check(predicate_filter=F(value_regex_filter=b"no"), true_mutations=[put(b"yes")])
    assert api.cells(b"r") == [("f", b"q", 0, b"yes")]


def test_read_modify_write(api):
    def modify(*rules):
        [family] = api.data("ReadModifyWriteRow", row_key=b"r", rules=rules)[0].row.families
        return [(c.qualifier, cell.value, cell.timestamp_micros) for c in family.columns for cell in c.cells]

    api.create()
    future = 10**18
    api.mutate(b"r", put(int64(2**63 - 1), future))
    text, counter = modify(rule(increment_amount=1), rule(b"a", append_value=b"x"), rule(b"a", append_value=b"y"))
    assert (text[:2], counter) == ((b"a", b"xy"), (b"q", int64(-(2**63)), future))
    before = api.cells(b"r")
    assert len(before) == 2
    with refused(Code.FAILED_PRECONDITION):
        modify(rule(increment_amount=1), rule(b"a", increment_amount=1))
    assert api.cells(b"r") == before


def test_aggregates(api):
    api.create({"f": {}, **{kind: aggregate(kind) for kind in ("max", "min", "sum")}})
    for kind in ("max", "min", "sum"):
        api.mutate(b"r", add(kind, 5), add(kind, -7))
        api.mutate(b"r", add(kind, 3, kind="merge_to_cell"))
    api.mutate(b"r", add("sum", 9, timestamp=1000))
    assert [value for *_, value in api.cells(b"r")] == [int64(5), int64(-7), int64(9), int64(1)]
    for mismatch in (put(family="sum"), add("f", 1)):
        with refused(Code.INVALID_ARGUMENT, "aggregate"):
            api.mutate(b"r", mismatch)


def test_an_idempotency_token_stops_a_replay_even_after_a_delete(api):
    api.create({"sum": aggregate("sum")})
    first = {"token": b"token-01", "start_time": {"seconds": int(time.time())}}
    for idempotency in (first, first, {"token": b"token-02"}):
        api.mutate(b"r", add("sum", 1), idempotency=idempotency)
    api.data("MutateRows", entries=[{"row_key": b"r", "mutations": [add("sum", 1)], "idempotency": first}])
    assert api.cells(b"r") == [("sum", b"q", 0, int64(2))]
    api.mutate(b"r", DELETE_ROW)
    api.mutate(b"r", add("sum", 1), idempotency=first)
    assert api.rows() == []


def test_refusals_name_their_cause_and_change_nothing(filled):
    def write(*mutations, row=b"a"):
        return "MutateRow", {"row_key": row, "mutations": mutations}

    def bulk(*mutations, row=b"z"):
        good = {"row_key": b"a", "mutations": [DELETE_ROW]}
        return "MutateRows", {"entries": [good, {"row_key": row, "mutations": mutations}]}

    def read(**fields):
        return "ReadRows", fields

    invalid = Code.INVALID_ARGUMENT
    before = filled.rows()
    for (method, fields), code, text in [
        (write(put(), row=b""), invalid, "Row keys must be non-empty"),
        (write(put(), row=b"k" * 4097), invalid, "row_key"),
        (write(), invalid, "No mutations provided"),
        (write({}), invalid, "mutation"),
        (write(DELETE_ROW, put(qualifier=b"q" * 16385)), invalid, "column_qualifier"),
        (write(DELETE_ROW, put(timestamp=1)), invalid, "Timestamp granularity mismatch"),
        (write(put(timestamp=-2)), invalid, "timestamp_micros"),
        (write(delete_column(2000, 1000)), invalid, "time_range"),
        (write(DELETE_ROW, put(family="absent")), Code.NOT_FOUND, "absent"),
        (write(put(family="\U0001f600" * 5000)), Code.NOT_FOUND, "column family"),
        (bulk(put(), row=b""), invalid, "Row keys must be non-empty"),
        (bulk(), invalid, "No mutations provided"),
        (bulk(*[DELETE_ROW] * 100_000), invalid, "100,000"),
        (("MutateRows", {}), invalid, "No mutations provided"),
        (("CheckAndMutateRow", {"row_key": b"a"}), invalid, "No mutations provided"),
        (("CheckAndMutateRow", {"true_mutations": [put()]}), invalid, "Row keys must be non-empty"),
        (("ReadModifyWriteRow", {"row_key": b"a"}), invalid, "rules"),
        (read(rows={"row_keys": [b""]}), invalid, "Row keys must be non-empty"),
        (read(rows={"row_ranges": [{"start_key_closed": b"b", "end_key_open": b"a"}]}), invalid, "row_ranges"),
        (read(rows_limit=-1), invalid, "rows_limit"),
        (read(filter=F(value_regex_filter=b"(")), invalid, "value_regex_filter"),
        (read(filter=F(family_name_regex_filter="absent")), Code.NOT_FOUND, "absent"),
        (read(table_name=f"{filled.instance}/tables/absent"), Code.NOT_FOUND, "absent"),
        (read(table_name="t"), invalid, "table_name"),
        (read(table_name="", authorized_view_name="v"), Code.INVALID_ARGUMENT, "authorized_view_name"),
        (read(table_name="", materialized_view_name="v"), Code.UNIMPLEMENTED, "materialized views"),
    ]:
        with refused(code, text):
            filled.data(method, **fields)
    assert filled.rows() == before


def test_malformed_and_deeply_nested_bytes_are_refused(filled):
    def delimited(tag, body):
        return bytes([tag, len(body) & 0x7F | 0x80, len(body) >> 7]) + body

    nested = b""
    for _ in range(2000):
        nested = delimited(0x0A, delimited(0x0A, nested))
    named = v2.ReadRowsRequest(table_name=filled.table).SerializeToString()
    for request in (b"\xff", named[:-1], named + delimited(0x1A, nested)):
        with refused(Code.INVALID_ARGUMENT, "ReadRowsRequest is malformed or nested too deeply"):
            filled.send(DATA, "ReadRows", request)
    with refused(Code.UNIMPLEMENTED):
        filled.send(DATA, "OpenTable", b"")


def test_no_request_bytes_get_an_internal_error(api):
    api.create({"f": {}, "sum": aggregate("sum")}, splits=[b"m"])
    mutations = [put(), add("sum", 1), add("sum", 1, kind="merge_to_cell"), delete_column(0, 1000), DELETE_ROW]
    token = {"token": b"12345678"}
    for method, fields in {
        "MutateRow": {"row_key": b"r", "mutations": mutations, "idempotency": token},
        "MutateRows": {"entries": [{"row_key": row, "mutations": mutations} for row in (b"a", b"r")]},
        "CheckAndMutateRow": {"row_key": b"r", "predicate_filter": F(sink=True), "false_mutations": mutations},
        "ReadModifyWriteRow": {"row_key": b"r", "rules": [rule(increment_amount=1), rule(b"a", append_value=b"a")]},
        "SampleRowKeys": {"row_range": {"start_key_open": b"a", "end_key_open": b"z"}},
    }.items():
        request_class = getattr(v2, f"{method}Request")
        named = request_class(table_name=api.table).SerializeToString()
        codes = api.codes(DATA, method, (named + rest for rest in mutants(request_class(**fields), rounds=150)))
        assert Code.OK in codes
        assert codes <= {Code.OK, Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.FAILED_PRECONDITION}


def test_a_reader_that_stalls_holds_up_nobody_and_is_not_read_ahead_of(api):
    api.create()
    for number in range(40):
        api.mutate(b"%02d" % number, put(bytes(MIB)))
    with api.unbuffered_channel() as channel:
        request = v2.ReadRowsRequest(table_name=api.table).SerializeToString()
        stalled = channel.unary_stream(f"/{DATA}/ReadRows", None, v2.ReadRowsResponse.FromString)(request, timeout=60)
        assert next(stalled).chunks[0].row_key == b"00"
        assert len(api.keys()) == 40
        api.mutate(b"39", put(b"written during the stall"))
        assert [chunk.value for response in stalled for chunk in response.chunks][-1] == b"written during the stall"


def test_a_go_client_gets_each_row_in_one_response_within_its_limit(api):
    api.create()
    sizes = {b"a": [900_000], b"b": [50_000, 50_000, 3_800_000], b"c": [1], b"d": [600_000, 600_000], b"e": [2 * MIB]}
    for row, row_sizes in sizes.items():
        api.mutate(row, *(put(bytes(size), qualifier=b"%d" % at) for at, size in enumerate(row_sizes)))
    with grpc.insecure_channel(api.address, [("grpc.primary_user_agent", "grpc-go/1.0")]) as api.channel:
        responses = api.data("ReadRows")
    rows = [row for response in responses for row in rows_in([response])]
    assert {key: [len(cell.value) for cell in cells] for key, cells in rows} == sizes
