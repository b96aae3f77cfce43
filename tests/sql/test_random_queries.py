"""Random queries give the same rows from a cluster, from DuckDB with nothing pushed down, and from the reference."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.sql_types import BYTES
from tabletdb.sql.reads import bind
from tests.sql import reference
from tests.sql.local import Local
from tests.tabletserver.read.tablet import Tablet, schema_of

FAMILIES = {"f": 1, "g": 2}


def filled(db, name, cells):
    table = db.create_table(name, {family: tabletdb.Family() for family in FAMILIES}, splits=[b"%a", b"a", b"b\xff"])
    with table.batch() as batch:
        for key, (family, qualifier), time, value in cells:
            moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time)
            batch.put(key, {f"{family}:".encode() + qualifier: value}, timestamp=moment)
    return table


def cells_of(rows):
    return [(key, column, *each) for key, row in rows.items() for column in row for each in row[column].items()]


@pytest.mark.parametrize("seed", range(2))
def test_queries(db, table_id, tmp_path, seed):
    rng = random.Random(seed)
    cells = cells_of(rows := reference.random_table(rng))
    filled(db, table_id, cells)
    stored = [(key, FAMILIES[family], qualifier, *version) for key, (family, qualifier), *version in cells]
    local = Local({"t": Tablet(tmp_path, schema_of(**FAMILIES)).put(stored)})
    queries, seen, count = reference.Queries(rng, rows), Counter(), 150
    for _ in range(count):
        form, expected = queries.next()
        given = queries.parameters
        assert [[*row] for row in db.sql(form.format(table=table_id), **given)] == expected, (form, given)
        text, typed = form.format(table="t"), {name: (BYTES, value) for name, value in given.items()}
        assert local.rows(text, typed, is_pushed_down=False) == expected, (text, given)
        plan = local.plan(text, typed)
        bound = bind(plan.read, local.values(plan, typed))
        is_pushed = bool(bound.conditions) or bound.ranges != [RowRange()]
        seen["exactly"] += is_pushed and bound.is_exact
        seen["inexactly"] += is_pushed and not bound.is_exact
        seen["without DuckDB"] += bound.is_exact and plan.projection is not None
        seen["with rows"] += bool(expected)
    assert min(seen["exactly"], seen["with rows"]) > count / 3, seen
    assert seen["without DuckDB"] > count / 5 and seen["inexactly"] > count / 25, seen


def test_scans_with_a_condition(db, table_id):
    rng = random.Random(7)
    rows = reference.random_table(rng)
    table, newest, found = filled(db, table_id, cells_of(rows)), reference.newest(rows), 0
    for _ in range(80):
        queries = reference.Queries(rng, rows)
        condition, columns = queries.condition(), rng.choice([None, rng.sample(reference.COLUMNS, 2)])
        reverse, limit = rng.random() < 0.4, rng.choice([None, None, 1, 7])
        passing = [(key, row) for key, row in sorted(newest.items(), reverse=reverse) if condition.value(key, row)]
        narrowed = [(key, {each: row[each] for each in row if not columns or each in columns}) for key, row in passing]
        expected = [(key, row) for key, row in narrowed if row][:limit]
        names = columns and [f"{family}:".encode() + qualifier for family, qualifier in columns]
        options = {"where": condition.text, "parameters": queries.parameters}
        scan = table.scan(columns=names, reverse=reverse, limit=limit, **options)
        given = [(row.key, {(cell.family, cell.qualifier): cell.value for cell in row.cells()}) for row in scan]
        assert given == expected, (options, names, reverse, limit)
        assert table.count(**options) == len(passing), options
        found += bool(expected)
    assert found > 40
