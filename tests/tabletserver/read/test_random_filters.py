"""Random filters, row sets and bounds against the reference, on the compiled path and the general one."""

import random
from unittest import mock

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.tabletserver.read import pages
from tabletdb.tabletserver.read.filters import tree
from tabletdb.tabletserver.read.filters.plan import plan_of
from tests.tabletserver.read import reference
from tests.tabletserver.read.reference import Cell
from tests.tabletserver.read.tablet import F, Tablet, chain, interleave, schema_of

NOW = 20
SCHEMA = schema_of(
    a=1,
    b=(2, {"max_num_versions": 3}),
    c=(255, {"intersection": {"rules": [{"max_num_versions": 1}, {"max_age": {"nanos": 1_000_000}}]}}),
    d=256,
)
# Family 0 holds tokens, and family 3 was dropped.
STORED_FAMILIES = [0, 1, 2, 3, 255, 256]
KEYS = [b"\x00", b"\x00\x00", b"\x00\x01", b"a", b"a\x00", b"a\x00\xff", b"ab", b"b\n", b"\xe9", b"\xff", b"\xff\xff"]
QUALIFIERS = [b"", *KEYS]
VALUES = [b"", b"a", b"ab", b"b\n", b"\x00", b"\xff"]
PATTERNS = [b"a", b"a.*", rb"\C*", b".*", b"a|\xff+", rb"\x00\C?", b"[^a]+", b"(?i)^A", b"(?i)^\xc9", rb"\xe9", b"b."]


def stored_cells():
    rng = random.Random(1)
    for key in KEYS:
        for family in rng.sample(STORED_FAMILIES, rng.randint(1, 6)):
            for qualifier in rng.sample(QUALIFIERS, rng.choice([1, 2, 3, 12])):
                for timestamp in rng.sample(range(30), rng.choice([1, 1, 2, 4, 14])):
                    yield key, family, qualifier, timestamp, rng.choice(VALUES)


def live_rows():
    rows = {key: [] for key in KEYS}
    for key, family_id, qualifier, timestamp, value in sorted(stored_cells(), key=lambda cell: -cell[3]):
        if family := SCHEMA.by_id.get(family_id):
            newer = sum(cell[:2] == (family.name, qualifier) for cell in rows[key])
            if not family.rule.hides(newer, timestamp, NOW + 1000):
                rows[key].append(Cell(family.name, qualifier, timestamp, value))
    return {key: reference.in_order(cells) for key, cells in rows.items()}


LIVE = live_rows()


@pytest.fixture(scope="module")
def tablet(tmp_path_factory):
    return Tablet(tmp_path_factory.mktemp("tablet"), SCHEMA, NOW + 1000).put(stored_cells())


def bounds(noun, choices):
    def side(name):
        fields = st.sampled_from([f"{name}_{noun}_open", f"{name}_{noun}_closed"])
        return st.dictionaries(fields, st.sampled_from(choices), max_size=1)

    return st.builds(dict.__or__, side("start"), side("end"))


def leaf(field, values):
    return values.map(lambda value: F(**{field: value}))


times = st.tuples(st.integers(0, 25), st.integers(0, 25)).map(
    lambda pair: {"start_timestamp_micros": pair[0], "end_timestamp_micros": sum(pair) if pair[1] % 5 else 0}
)
column_ranges = st.builds(
    lambda family, ends: {"family_name": family, **ends}, st.sampled_from("abcd"), bounds("qualifier", QUALIFIERS)
)
narrowing = st.one_of(
    leaf("cells_per_column_limit_filter", st.integers(1, 4)),
    leaf("timestamp_range_filter", times),
    leaf("column_range_filter", column_ranges),
    leaf("family_name_regex_filter", st.sampled_from(["a", "b", "c", "[ab]", "b|d", ".*", "x+"])),
    leaf("column_qualifier_regex_filter", st.sampled_from([b"", *PATTERNS])),
    leaf("cells_per_row_limit_filter", st.integers(1, 30)),
    leaf("cells_per_row_offset_filter", st.integers(0, 10)),
    leaf("row_key_regex_filter", st.sampled_from(PATTERNS)),
    st.just(F(strip_value_transformer=True)),
)
others = st.one_of(
    leaf("value_regex_filter", st.sampled_from([b"", *PATTERNS])),
    leaf("value_range_filter", bounds("value", VALUES)),
    leaf("value_bitmask_filter", st.sampled_from([{"mask": b"\x01"}, {"mask": b"\x60\x02"}, {"mask": b"\x80"}])),
    leaf("apply_label_transformer", st.sampled_from(["x", "y"])),
    st.sampled_from([F(sink=True), F(), F(pass_all_filter=True), F(block_all_filter=True)]),
)


def groups(members):
    lists = st.lists(members, min_size=2, max_size=3)
    return lists.map(lambda filters: chain(*filters)) | lists.map(lambda filters: interleave(*filters))


def conditions(members):
    branches = {"true_filter": members, "false_filter": members}
    return leaf("condition", st.fixed_dictionaries({"predicate_filter": members}, optional=branches))


def or_else(first, preferred, other):
    return chain(first, F(condition={"predicate_filter": preferred, "true_filter": preferred, "false_filter": other}))


narrowing_filters = st.recursive(narrowing, groups, max_leaves=6)
fallback_filters = st.builds(or_else, narrowing, narrowing_filters, narrowing_filters)
value_tests = leaf("value_regex_filter", st.sampled_from(PATTERNS)) | leaf(
    "value_range_filter", bounds("value", VALUES)
)
cell_tests = st.lists(narrowing | value_tests | groups(value_tests), min_size=2, max_size=4).map(lambda f: chain(*f))
testing_filters = st.recursive(
    cell_tests | st.just(F()), lambda members: conditions(members) | groups(members), max_leaves=5
)
any_filters = st.recursive(narrowing | others, lambda members: groups(members) | conditions(members), max_leaves=12)


def expected_rows(row_filter, keys=KEYS):
    rows = [(key, reference.filtered(row_filter, key, LIVE[key])) for key in keys]
    return [(key, [cell._replace(stripped=False) for cell in cells]) for key, cells in rows if cells]


def wholly_general(row_filter, schema):
    return plan_of(b"", schema)._replace(rest=tree.tree_of(F.FromString(row_filter), schema))


@pytest.mark.parametrize(
    "filters",
    [narrowing_filters, fallback_filters, testing_filters, any_filters],
    ids=["narrowing", "fallback", "testing", "any"],
)
def test_both_paths_agree_with_the_reference(tablet, filters):
    compiled = []

    @settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
    @given(filters, st.booleans())
    def check(row_filter, reverse):
        try:
            compiled.append(plan_of(row_filter.SerializeToString(), SCHEMA).rest is None)
        except InvalidArgument as error:
            assume("inside a condition" not in str(error) and "may hold one" not in str(error))
            raise
        expected = expected_rows(row_filter, KEYS[::-1] if reverse else KEYS)
        assert tablet.read(filter=row_filter, reversed=reverse) == expected
        assert {key for key in KEYS if tablet.matches(key, row_filter)} == dict(expected).keys()
        with mock.patch.object(pages, "plan_of", wholly_general):
            assert tablet.read(filter=row_filter, reversed=reverse) == expected

    check()
    assert 30 < sum(compiled) < len(compiled) - 30


def is_forward(ends):
    start, end = ([value for name, value in ends.items() if name.startswith(side)] for side in ("start", "end"))
    return not start or not end or start < end


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from([*KEYS, b"absent"]), max_size=4),
    st.lists(bounds("key", KEYS).filter(is_forward), max_size=3),
    st.tuples(st.sampled_from([b"", *KEYS[:4]]), st.sampled_from([b"", *KEYS[4:]])).map(RowRange._make),
    st.integers(0, 4),
    st.booleans(),
    st.sampled_from([F(), F(cells_per_row_limit_filter=1), F(value_regex_filter=b"ab")]),
)
def test_row_sets_limits_and_tablet_bounds(tablet, keys, ranges, held, limit, reverse, row_filter):
    rows = v2.RowSet(row_keys=keys, row_ranges=ranges)
    asked = [
        key
        for key in (KEYS[::-1] if reverse else KEYS)
        if not (keys or ranges) or key in keys or any(reference.within(ends, key) for ends in rows.row_ranges)
    ]
    expected = expected_rows(row_filter, filter(held.holds, asked))[: limit or None]
    assert tablet.read(bounds=held, rows=rows, rows_limit=limit, reversed=reverse, filter=row_filter) == expected
