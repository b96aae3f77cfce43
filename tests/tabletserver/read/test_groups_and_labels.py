"""Random filters against the reference, on cells that lie in several locality groups and have visibilities."""

import random
from collections import Counter
from unittest import mock

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.subset import Subset
from tabletdb.protocol.visibility import Labels
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits, fill_batch
from tabletdb.storage.leveldb._merge import GroupsIterator
from tabletdb.storage.leveldb.groups import Layout
from tabletdb.storage.view import View
from tabletdb.tabletserver.read import pages
from tabletdb.tabletserver.read.filters.plan import plan_of
from tabletdb.tabletserver.tablets.scope import Scope
from tests.tabletserver.read import reference
from tests.tabletserver.read import test_random_filters as filters
from tests.tabletserver.read.tablet import CountingIterator, F, Tablet, chain, column, schema_of

NOW = filters.NOW + 1000
VISIBILITIES = [b"", b"", b"x", b"x&y", b"z", b"x|z"]
UNSATISFIED = b"z"
VIEW = pb.AuthorizedView(
    row_prefixes=[b"a", b"\x00\x00", b"\xff"],
    families={"a": {"whole": [b"", b"ab"], "prefixes": [b"\x00"]}, "b": {"prefixes": [b""]}, "c": {"prefixes": [b"a"]}},
)


def grouped(schema, **groups):
    table = pb.Table.FromString(schema.table.SerializeToString())
    for family in table.families:
        family.group = groups.get(family.name, "")
    return Schema(table)


class GroupedTablet(Tablet):
    scope = Scope()
    has_labels = False

    def apply(self, edits, layout):
        self.layout, data = layout, encode_edits(edits)
        with self.db.write_batch() as batch:
            fill_batch(batch, data, 0, len(data), layout)

    def view(self, bounds=None):
        snapshot = self.db.snapshot()
        counting = mock.Mock(raw_iterator=lambda **how: CountingIterator(snapshot.raw_iterator(**how), self.moves))
        iterator = GroupsIterator(counting, self.layout)
        return self.scope.narrow(View(iterator, bounds or RowRange(), self.schema, NOW, has_labels=self.has_labels))


def key_of(row, family, qualifier, timestamp, visibility=b""):
    return keys.cell_key(keys.column_prefix(row, family, qualifier), timestamp, visibility)


def in_view(row, family, qualifier):
    qualifiers = VIEW.families.get(family)
    return (
        row.startswith(tuple(VIEW.row_prefixes))
        and qualifiers
        and (qualifier in qualifiers.whole or qualifier.startswith(tuple(qualifiers.prefixes)))
    )


@pytest.fixture(scope="module", params=["indexed", "regrouping and labelled", "through a view"])
def prepared(request, tmp_path_factory):
    """A tablet, and the rows that its reader should find."""
    rng, tablet = random.Random(2), GroupedTablet(tmp_path_factory.mktemp("tablet"), filters.SCHEMA, NOW)
    choices = [b""] if request.param == "indexed" else VISIBILITIES
    cells = {cell[:4]: (rng.choice(choices), cell[4]) for cell in filters.stored_cells()}
    edits = [(key_of(*place, visibility), b"\0" + value) for place, (visibility, value) in cells.items()]
    layout = Layout.of(grouped(filters.SCHEMA, a="one", c="one", d="two"))
    # The index names a row that is gone.
    tablet.apply([*edits, (gone := key_of(b"aa", 1, b"", 0), b"\0"), (gone, None)], layout)
    if request.param != "indexed":
        moving = Layout(layout.towards(grouped(filters.SCHEMA, b="two", c="one", d="one")).places, False)
        tablet.apply(rng.sample(edits, len(edits) // 2), moving)
        subset = Subset(VIEW) if request.param == "through a view" else None
        tablet.has_labels, tablet.scope = True, Scope(labels=Labels(["x", "y"]), subset=subset)
    rows, newer = {key: [] for key in filters.KEYS}, Counter()
    for (row, family_id, qualifier, at), (visibility, value) in sorted(cells.items(), key=lambda each: -each[0][3]):
        family, versions = filters.SCHEMA.by_id.get(family_id), (row, family_id, qualifier, visibility)
        is_live = family and visibility != UNSATISFIED and not family.rule.hides(newer[versions], at, NOW)
        if is_live and (not tablet.scope.subset or in_view(row, family.name, qualifier)):
            rows[row].append(reference.Cell(family.name, qualifier, at, value))
        newer[versions] += 1
    return tablet, {key: reference.in_order(found) for key, found in rows.items()}


@settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    filters.narrowing_filters | filters.fallback_filters | filters.testing_filters | filters.any_filters,
    st.booleans(),
    st.lists(st.sampled_from(filters.KEYS), max_size=5),
)
def test_reads_agree_with_the_reference(prepared, row_filter, reverse, asked):
    tablet, live = prepared
    try:
        plan_of(row_filter.SerializeToString(), tablet.view().schema)
    except (InvalidArgument, NotFound):
        assume(False)
    found = [(key, reference.filtered(row_filter, key, live[key])) for key in sorted({*asked} or live, reverse=reverse)]
    expected = [(key, [cell._replace(stripped=False) for cell in cells]) for key, cells in found if cells]
    request = {"filter": row_filter, "reversed": reverse, "rows": v2.RowSet(row_keys=asked)}
    assert tablet.read(**request) == expected
    assert {key for key, _ in found if tablet.matches(key, row_filter)} == dict(expected).keys()
    with mock.patch.object(pages, "plan_of", filters.wholly_general):
        assert tablet.read(**request) == expected


def test_a_scan_of_one_group_does_not_step_over_the_others_even_to_find_every_row(tmp_path):
    schema = grouped(schema_of(small=1, wide=2), small="small")
    tablet, rows = GroupedTablet(tmp_path, schema), [b"%03d" % number for number in range(100)]
    wide = [(key_of(row, 2, b"%d" % qualifier, 0), b"\0") for row in rows for qualifier in range(7)]
    tablet.apply([*wide, *((key_of(row, 1, b"", 0), b"\0") for row in rows[1:])], Layout.of(schema))
    small, any_cell = column("small", b""), F(cells_per_row_limit_filter=1)

    assert [key for key, _ in tablet.read(filter=small)] == rows[1:]
    assert tablet.moves.total() <= len(rows)
    assert [key for key, _ in tablet.read(filter=filters.or_else(F(), small, chain(any_cell, any_cell)))] == rows
    assert tablet.moves.total() < 2.1 * len(rows)


def test_the_groups_are_read_as_of_one_moment_though_each_is_opened_when_needed(tmp_path):
    schema = grouped(schema_of(a=1, b=2), a="one")
    tablet, both = GroupedTablet(tmp_path, schema), [key_of(b"row", family, b"", 0) for family in (1, 2)]
    tablet.apply([(key, b"old") for key in both], Layout.of(schema))
    iterator = tablet.view().iterator
    tablet.apply([(key, b"new") for key in both], tablet.layout)
    for key in both:
        iterator.seek(key)
        assert (iterator.key(), iterator.value()) == (key, b"old")
