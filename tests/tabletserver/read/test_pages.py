"""What reads cost, counted in moves of the iterator, and how they are bounded."""

import asyncio

import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import Damaged, FailedPrecondition, InvalidArgument, NotFound
from tabletdb.protocol.limits import MIB
from tabletdb.storage import keys
from tabletdb.tabletserver.read.filters.plan import plan_of
from tests.tabletserver.read.tablet import (
    CountingIterator,
    F,
    Tablet,
    chain,
    column,
    first_page,
    interleave,
    rows_of,
    schema_of,
)

SCHEMA = schema_of(f=1, g=2, few=(3, {"max_num_versions": 2}))
MANY = 100_000
NEWEST = F(cells_per_column_limit_filter=1)
ANY_VALUE = F(value_regex_filter=rb"\C*")
# A test of values after a count of the row's cells takes the general path.
GENERAL = chain(F(cells_per_row_limit_filter=1 << 30), ANY_VALUE)
TWICE = interleave(F(), F())


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    tablet = Tablet(tmp_path_factory.mktemp("large"), SCHEMA)
    tablet.put((b"deep", 1, b"q", time, b"%d" % time) for time in range(MANY))
    tablet.put((b"hidden", 3, b"q", time, b"%d" % time) for time in range(MANY))
    tablet.put((b"wide", 1, b"%06d" % number, 0, b"%d" % number) for number in range(MANY))
    return tablet.put([(b"wide", 2, b"", 0, b"last")])


@pytest.fixture
def tablet(tmp_path):
    return Tablet(tmp_path, SCHEMA)


def times(since, before):
    return F(timestamp_range_filter={"start_timestamp_micros": since, "end_timestamp_micros": before})


def only_if(predicate, then):
    return F(condition={"predicate_filter": predicate, "true_filter": then})


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("row", "row_filter", "values"),
    [
        (b"deep", NEWEST, [b"99999"]),
        (b"deep", times(500, 502), [b"501", b"500"]),
        (b"deep", chain(times(0, 502), NEWEST), [b"501"]),
        (b"deep", chain(NEWEST, times(0, 502)), []),
        (b"deep", chain(NEWEST, ANY_VALUE), [b"99999"]),
        (b"deep", only_if(chain(NEWEST, ANY_VALUE), NEWEST), [b"99999"]),
        (b"hidden", F(), [b"99999", b"99998"]),
        (b"hidden", times(0, 502), []),
        (b"wide", column("f", b"050000"), [b"50000"]),
        (b"wide", F(column_qualifier_regex_filter=b"050000"), [b"50000"]),
        (b"wide", F(column_qualifier_regex_filter=b"05000[02]"), [b"50000", b"50002"]),
        (b"wide", F(family_name_regex_filter="g"), [b"last"]),
        (b"wide", interleave(column("g", b""), column("f", b"070000")), [b"70000", b"last"]),
        (b"wide", chain(F(cells_per_row_limit_filter=1), F(strip_value_transformer=True)), [b""]),
        (b"wide", chain(ANY_VALUE, column("f", b"050000"), TWICE), [b"50000", b"50000"]),
    ],
)
def test_filters_seek_past_what_they_skip(large, row, row_filter, values, reverse):
    rows = {"row_ranges": [{"start_key_closed": row, "end_key_open": row + b"z"}]}
    found = large.read(rows=rows, filter=row_filter, reversed=reverse)
    assert [cell.value for _, cells in found for cell in cells] == values
    assert large.moves.total() <= 50
    assert large.matches(row, row_filter) == bool(values)
    assert large.moves.total() <= 50


def test_a_row_key_pattern_narrows_the_scan(tablet):
    tablet.put((b"%05d" % number, 1, b"", 0, b"") for number in range(5000))
    assert len(tablet.read(filter=F(row_key_regex_filter=b"0300[0-4]"))) == 5
    assert tablet.moves.total() <= 10


def test_our_clients_filters_are_wholly_compiled():
    columns = interleave(F(family_name_regex_filter="g"), column("f", b"b"), column("f", b"a"))
    count = [F(cells_per_row_limit_filter=1), F(strip_value_transformer=True)]
    assert plan_of(chain(columns, times(1, 9), NEWEST, *count).SerializeToString(), SCHEMA).rest is None
    or_any_cell = F(condition={"predicate_filter": columns, "true_filter": columns, "false_filter": chain(*count)})
    assert plan_of(chain(NEWEST, or_any_cell).SerializeToString(), SCHEMA).rest is None


def test_values_and_conditions_are_wholly_compiled():
    among = interleave(F(value_regex_filter=b"HNL"), F(value_range_filter={"start_value_closed": b"X"}))
    tests = [chain(column("f", qualifier), NEWEST, among) for qualifier in (b"a", b"b")]
    for row_filter in (
        chain(column("f", b"a"), among, NEWEST),
        interleave(*tests),
        chain(NEWEST, *(only_if(test, F()) for test in tests), column("g", b"")),
        only_if(interleave(*tests, tests[0]), only_if(tests[1], NEWEST)),
    ):
        assert plan_of(row_filter.SerializeToString(), SCHEMA).rest is None


@pytest.mark.parametrize(
    ("row_filter", "cells"),
    [
        (F(), MANY + 1),
        (ANY_VALUE, MANY + 1),
        (GENERAL, MANY + 1),
        (only_if(F(value_regex_filter=b"last"), F()), MANY + 1),
    ],
)
def test_the_loop_runs_inside_a_huge_row(large, row_filter, cells):
    async def read_and_count_turns():
        request = v2.ReadRowsRequest(rows={"row_keys": [b"wide"]}, filter=row_filter)
        reading = asyncio.create_task(first_page(large.view(), pb.Call(request=request.SerializeToString())))
        longest = 0
        while not reading.done():
            large.moves.clear()
            await asyncio.sleep(0)
            longest = max(longest, large.moves.total())
        return reading.result(), longest

    page, longest = large.run(read_and_count_turns())
    assert (page.summary.rows, page.summary.cells, page.summary.resume_after) == (1, cells, b"")
    assert longest < 7000


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("row_filter", [F(), ANY_VALUE, GENERAL])
def test_pages_are_bounded_and_resume_without_gap(tablet, row_filter, reverse):
    all_keys = [b"%04d" % number for number in range(3000)]
    tablet.put((key, 1, qualifier, 0, key * 100) for key in all_keys for qualifier in (b"a", b"b", b"c"))
    seen, rest = [], {}
    while rest is not None:
        page = tablet.page(rows={"row_ranges": [rest]}, filter=row_filter, reversed=reverse)
        assert sum(map(len, page.responses)) < 1.1 * MIB
        seen += [key for key, _ in rows_of(page)]
        rest = (
            {"end_key_open" if reverse else "start_key_open": page.summary.resume_after}
            if page.summary.resume_after
            else None
        )
    assert seen == (all_keys[::-1] if reverse else all_keys)


def test_a_scan_that_finds_nothing_reports_progress_with_no_key_if_rows_may_be_hidden(tablet):
    tablet.put((b"%06d" % number, 1, b"", 0, b"") for number in range(MANY))
    page = tablet.page(filter=F(value_regex_filter=b"(absent)*."))
    assert page.summary.rows == 0
    assert 0 < page.summary.rows_seen < MANY
    assert page.summary.resume_after == b"%06d" % (page.summary.rows_seen - 1)

    tablet.partial = True
    assert tablet.page(filter=F(value_regex_filter=b"(absent)*.")) == (pb.Page(has_more=True), [])


@pytest.mark.parametrize("repeat_key", [False, True])
@pytest.mark.parametrize("size", [MIB - 1, MIB, MIB + 1, 3 * MIB])
def test_large_cells_come_in_pieces(tablet, size, repeat_key):
    value = (bytes(range(251)) * (size // 251 + 1))[:size]
    tablet.put([(b"a", 1, b"", 0, b"x"), (b"b", 1, b"", 2, value), (b"b", 1, b"", 1, b""), (b"b", 2, b"", 0, value)])
    page = tablet.page(repeat_key=repeat_key)
    assert [[cell.value for cell in cells] for _, cells in rows_of(page)] == [[b"x"], [value, b"", value]]
    assert max(map(len, page.responses)) < MIB + 100
    firsts = [v2.ReadRowsResponse.FromString(response).chunks[0] for response in page.responses]
    assert all(chunk.row_key for chunk in firsts) == (repeat_key or size <= MIB)


def test_a_commit_fits_a_chunk_of_any_length(tablet):
    sizes = [*range(100, 130), *range(16350, 16390)]
    tablet.put((b"%05d" % size, 1, b"", 0, b"v" * size) for size in sizes)
    assert [cells[0].value for _, cells in tablet.read()] == [b"v" * size for size in sizes]


@pytest.mark.slow
def test_a_row_past_the_limit_is_refused_after_the_rows_before_it(tablet, monkeypatch):
    tablet.put([(b"a", 1, b"", 0, b"small"), *((b"b", 1, b"", time, b"") for time in range(26))])
    # Storing that much takes far longer than reading it, so each empty value is read as 10 MiB.
    stored = {keys.PLAIN_VALUE: keys.PLAIN_VALUE + bytes(10 * MIB), b"\x00small": b"\x00small"}
    monkeypatch.setattr(CountingIterator, "value", lambda self: stored[self._iterator.value()], raising=False)
    page = tablet.page()
    assert ([key for key, _ in rows_of(page)], page.summary.resume_after) == ([b"a"], b"a")
    with pytest.raises(FailedPrecondition, match=r"row 'b' is too large.*256 MiB"):
        tablet.page(rows={"row_keys": [b"b"]})
    assert tablet.page(rows={"row_keys": [b"b"]}, filter=NEWEST).summary.cells == 1


def test_interleaves_that_multiply_cells_take_no_memory(tablet):
    tablet.put([(b"r", 1, b"a", 0, b"first"), (b"r", 1, b"b", 0, b"second")])
    multiplied = chain(*[TWICE] * 500)
    [(_, cells)] = tablet.read(filter=chain(multiplied, F(cells_per_column_limit_filter=2)))
    assert [cell.value for cell in cells] == [b"first", b"first", b"second", b"second"]
    with pytest.raises(FailedPrecondition, match="too large"):
        tablet.page(filter=multiplied)


def test_a_sample_keeps_whole_rows_at_its_rate(tablet):
    tablet.put((b"%04d" % number, 1, qualifier, 0, b"") for number in range(4000) for qualifier in (b"a", b"b"))
    sample = F(row_sample_filter=0.25)
    for row_filter in (sample, only_if(sample, F())):
        rows = tablet.read(filter=row_filter)
        assert 800 < len(rows) < 1200
        assert {len(cells) for _, cells in rows} == {2}


def test_a_value_in_an_unknown_format_is_not_served(tablet):
    tablet.db.put(keys.cell_key(keys.column_prefix(b"r", 1, b""), 0), b"\x01new")
    with pytest.raises(Damaged):
        tablet.page()


def nested(levels):
    return chain(nested(levels - 1), F()) if levels else F()


LABEL = F(apply_label_transformer="a")


@pytest.mark.parametrize(
    ("row_filter", "message"),
    [
        (F(pass_all_filter=False), "pass_all_filter"),
        (F(block_all_filter=False), "block_all_filter"),
        (chain(F()), "chain must contain at least two"),
        (interleave(), "interleave must contain at least two"),
        (chain(F(block_all_filter=True), F(value_regex_filter=b"(\xff")), "value_regex_filter is not a valid RE2"),
        (F(column_qualifier_regex_filter=rb"(a)\1"), "column_qualifier_regex_filter"),
        (F(row_key_regex_filter=b""), "row_key_regex_filter"),
        (F(family_name_regex_filter="f:"), "family_name_regex_filter"),
        (F(row_sample_filter=float("nan")), "row_sample_filter"),
        (times(2, 1), "timestamp_range_filter"),
        (F(cells_per_row_limit_filter=0), "cells_per_row_limit_filter"),
        (F(cells_per_row_offset_filter=-1), "cells_per_row_offset_filter"),
        (F(cells_per_column_limit_filter=0), "cells_per_column_limit_filter"),
        (F(apply_label_transformer="Upper"), "apply_label_transformer"),
        (chain(LABEL, interleave(LABEL, F())), "one apply_label_transformer"),
        (only_if(F(), chain(F(), F(sink=True))), "sink cannot be used inside a condition"),
        (interleave(*[F(value_regex_filter=b".{0,1000}")] * 100), "50,000 RE2 instructions"),
        (nested(21), "20 levels"),
        (F(value_regex_filter=b"a" * 20480), "20,480 bytes"),
    ],
)
def test_a_bad_filter_is_refused_before_any_scan(row_filter, message):
    with pytest.raises(InvalidArgument, match=message):
        plan_of(row_filter.SerializeToString(), SCHEMA)


def test_naming_an_absent_family_is_an_error_but_matching_none_is_not(tablet):
    tablet.put([(b"r", 1, b"", 0, b"")])
    for row_filter in (F(family_name_regex_filter=r"no\.such"), column("no.such", b"")):
        with pytest.raises(NotFound, match=r"no\.such"):
            plan_of(row_filter.SerializeToString(), SCHEMA)
    assert tablet.read(filter=F(family_name_regex_filter="no.*")) == []
    assert len(tablet.read(filter=nested(20))) == 1


def test_a_filter_too_intricate_to_plan_is_still_obeyed(tablet):
    tablet.put((b"r", 1, qualifier, time, b"") for qualifier in (b"7", b"x") for time in range(2))
    columns = interleave(*(column("f", b"%d" % number) for number in range(900)))
    assert plan_of(chain(columns, NEWEST).SerializeToString(), SCHEMA).rest is None
    intricate = chain(columns, *[NEWEST] * 500)
    assert plan_of(intricate.SerializeToString(), SCHEMA).rest is not None
    assert [cell[:3] for cell in tablet.read(filter=intricate)[0][1]] == [("f", b"7", 1)]
