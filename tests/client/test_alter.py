"""Changing one limit of a rule, whatever its shape."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import grpc
import pytest

import tabletdb
from tabletdb.client.catalog import FamilyInfo
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin

MONTH = timedelta(days=30)


def age(days):
    return admin.GcRule(max_age=timedelta(days=days))


def versions(count):
    return admin.GcRule(max_num_versions=count)


def both(*rules):
    return admin.GcRule(intersection={"rules": rules})


def either(*rules):
    return admin.GcRule(union={"rules": rules})


def described(rule):
    return FamilyInfo.of(pb.Family(gc_rule=rule.SerializeToString()))


@pytest.fixture
def table(server, db, table_id):
    """With an old last value, under "older than 10 days and beyond 1 version"."""
    family = pb.Family(name="f", gc_rule=both(age(10), versions(1)).SerializeToString())
    request = pb.CreateTableRequest(table={"name": f"projects/local/instances/local/tables/{table_id}"})
    request.table.families.append(family)
    with grpc.insecure_channel(server.address) as channel:
        channel.unary_unary("/tabletdb.v2.Admin/CreateTable")(request.SerializeToString(), timeout=30)
    db.table(table_id).put("a", {"f:": "last"}, timestamp=datetime.now(UTC) - 2 * MONTH)
    yield db.table(table_id)
    db.drop_table(table_id)


@pytest.mark.parametrize("how", ["command", "replace", "with_limits"])
def test_changing_the_age_keeps_the_other_half_and_the_last_value(server, db, table, table_id, how):
    family = db.describe(table_id).families["f"]
    if how == "command":
        assert server.run("alter", table_id, "f", "--max-age", "30d", "--yes").returncode == 0
    else:
        changed = replace(family, max_age=MONTH) if how == "replace" else family.with_limits(max_age=MONTH)
        db.alter_table(table_id, rules={"f": changed})
    assert db.describe(table_id).families["f"].rule == "delete if beyond the newest 1 and older than 30 days"
    assert table.get("a")["f:"] == b"last"


def test_a_plain_family_does_not_replace_an_intersection_but_can_lift_it(db, table, table_id):
    for family in tabletdb.Family(max_age=MONTH), tabletdb.Family(max_versions=1, max_age=MONTH):
        with pytest.raises(tabletdb.FailedPrecondition, match="with_limits"):
            db.alter_table(table_id, rules={"f": family})
    assert db.alter_table(table_id, rules={"f": tabletdb.Family()}).families["f"].rule == "keep all"
    assert table.get("a")["f:"] == b"last"


def test_a_described_family_is_copied_with_its_whole_rule(db, table, table_id):
    family = db.describe(table_id).families["f"]
    assert db.alter_table(table_id, add={"g": family}).families["g"].rule == family.rule


@pytest.mark.parametrize(
    ("rule", "limits", "wanted"),
    [
        (admin.GcRule(), {"max_age": MONTH}, age(30)),
        (versions(2), {"max_age": MONTH}, either(versions(2), age(30))),
        (either(versions(2), age(10)), {"max_versions": None}, age(10)),
        (either(versions(2), age(10)), {"max_versions": None, "max_age": MONTH}, age(30)),
        (both(versions(1), age(10)), {"max_versions": 3, "max_age": MONTH}, both(versions(3), age(30))),
        (both(versions(1), age(10)), {"max_age": None}, admin.GcRule()),
        (either(versions(9), both(versions(1), age(10))), {"max_age": None}, versions(9)),
        (either(age(90), both(versions(1), age(10))), {"max_versions": 2}, either(age(90), both(versions(2), age(10)))),
        (either(age(5), both(versions(1), age(10))), {"max_versions": 2}, either(age(5), both(versions(2), age(10)))),
        (either(age(90), both(versions(1), age(10))), {"max_age": MONTH}, None),
        (both(versions(1), age(10)), {"max_versions": None, "max_age": MONTH}, None),
    ],
)
def test_only_the_limit_named_changes_or_the_change_is_refused(rule, limits, wanted):
    if wanted is None:
        with pytest.raises(tabletdb.FailedPrecondition):
            described(rule).with_limits(**limits)
    else:
        assert admin.GcRule.FromString(described(rule).with_limits(**limits).to_message("f").gc_rule) == wanted
