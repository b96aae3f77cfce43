"""Declaring and changing locality groups."""

from dataclasses import replace

import pytest

from tabletdb import Family, InvalidArgument, NotFound


@pytest.fixture
def table(db, table_id):
    yield db.create_table(table_id, {"big": Family(), "small": Family(max_versions=2, group="hot")})
    db.drop_table(table_id)


def layout(info):
    return {name: (family.group, family.max_versions) for name, family in info.families.items()}


def test_a_row_is_whole_across_groups_before_and_after_a_move(db, table):
    table.put("r", {"big:": "1", "small:": "2"})
    assert layout(db.describe(table.name)) == {"big": ("", None), "small": ("hot", 2)}

    altered = db.alter_table(table.name, add={"new": Family(group="hot")}, groups={"big": "cold", "small": None})
    db.compact(table.name)

    assert layout(altered) == {"big": ("cold", None), "small": ("", 2), "new": ("hot", None)}
    assert table.get("r") == {"big:": b"1", "small:": b"2"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda _: Family(max_versions=5), ("hot", 5)),
        (lambda _: Family(), ("hot", None)),
        (lambda _: Family(group="other"), ("other", 2)),
        (lambda _: Family(group=""), ("", 2)),
        (lambda _: Family(max_versions=5, group="other"), ("other", 5)),
        (lambda info: info.with_limits(max_versions=None), ("hot", None)),
        (lambda info: replace(info, group="other"), ("other", 2)),
    ],
)
def test_a_rule_and_a_group_change_only_when_named(db, table, change, expected):
    family = change(db.describe(table.name).families["small"])
    assert layout(db.alter_table(table.name, rules={"small": family}))["small"] == expected


def test_a_refused_change_moves_nothing(db, table):
    with pytest.raises(NotFound, match="missing"):
        db.alter_table(table.name, groups={"big": "cold", "missing": "cold"})
    with pytest.raises(InvalidArgument, match="must be a str"):
        db.alter_table(table.name, groups={"big": 1})
    with pytest.raises(InvalidArgument, match="16"):
        db.alter_table(table.name, add={f"f{n}": Family(group=f"g{n}") for n in range(17)})
    assert layout(db.describe(table.name)) == {"big": ("", None), "small": ("hot", 2)}
