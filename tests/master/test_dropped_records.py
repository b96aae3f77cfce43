"""What drops and renames do to METADATA, at moments and sizes that real servers cannot be made to meet."""

import asyncio
from types import SimpleNamespace

import pytest

from tabletdb.master.admin.undo import Undo
from tabletdb.master.metadata import dropped, renames, tables
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotServed
from tabletdb.protocol.tasks import run_together

PREFIX = "projects/p/instances/i/tables/"


def create(catalog, name, tablets=1):
    request = pb.CreateTableRequest(table={"name": PREFIX + name}, splits=[b"%d" % n for n in range(tablets - 1)])
    catalog.apply(tables.create(catalog, request, 0))
    return catalog.table(PREFIX + name)


def drop(catalog, name, now_us, request_id=b""):
    catalog.apply(dropped.drop(catalog, pb.DropTableRequest(table=PREFIX + name, request_id=request_id), now_us))


def kept(catalog):
    return [each.table.name.removeprefix(PREFIX) for each in dropped.oldest_first(catalog)]


def test_the_oldest_make_room_and_the_latest_is_always_kept(monkeypatch):
    monkeypatch.setattr(dropped, "MAX_DROPPED_TABLES", 3)
    monkeypatch.setattr(dropped, "MAX_DROPPED_TABLETS", 5)
    catalog, found = Catalog(), []
    for now_us, (name, tablets) in enumerate(zip("abcdef", [1, 1, 1, 1, 4, 9], strict=True)):
        create(catalog, name, tablets)
        drop(catalog, name, now_us)
        found.append("".join(kept(catalog)))
    assert found == ["a", "ab", "abc", "bcd", "de", "f"]
    assert len(catalog.tablets_with_dropped()) == 9


def test_a_dropped_table_expires_after_a_day_of_time_that_has_lasted():
    catalog, day_us = Catalog(), 24 * 3600 * 1_000_000
    for now_us, name in enumerate("ab"):
        create(catalog, name)
        drop(catalog, name, now_us)

    async def until_first_change():
        changed = asyncio.Event()

        async def update(decide):
            catalog.apply(change := decide(catalog))
            changed.set()
            return change

        metadata, registry = SimpleNamespace(catalog=catalog, update=update), SimpleNamespace(heartbeats={})
        clock = SimpleNamespace(now_us=lambda: 365 * day_us, lasted_us=lambda: day_us)
        await run_together(Undo(metadata, registry, None, None, clock, Settings()).run(), changed.wait())

    asyncio.run(until_first_change())
    assert kept(catalog) == ["b"]


def test_the_latest_drop_comes_back_though_the_clock_went_back():
    catalog = Catalog()
    for now_us in (100, 50):
        latest = create(catalog, "t")
        drop(catalog, "t", now_us)
    catalog.apply(dropped.undrop(catalog, pb.UndropTableRequest(table=PREFIX + "t"), 60))
    assert catalog.table(PREFIX + "t").id == latest.id


def test_a_resent_request_touches_no_successor():
    catalog = Catalog()
    for name in "ab":
        create(catalog, name)
    rename = pb.RenameTableRequest(table=PREFIX + "a", name=PREFIX + "b", replace=True, request_id=b"rename")
    undrop = pb.UndropTableRequest(table=PREFIX + "b", name=PREFIX + "a", request_id=b"undrop")
    catalog.apply(renames.rename(catalog, rename, 1))
    catalog.apply(dropped.undrop(catalog, undrop, 2))
    drop(catalog, "b", 3, b"drop")
    create(catalog, "b")
    assert not renames.replaced_by(catalog, rename) and not renames.rename(catalog, rename, 4)
    assert not dropped.undrop(catalog, undrop, 4)
    assert not dropped.drop(catalog, pb.DropTableRequest(table=PREFIX + "b", request_id=b"drop"), 4)


def test_a_table_that_is_still_served_is_not_replaced():
    catalog = Catalog()
    create(catalog, "a")
    [tablet] = catalog.tablets_of(create(catalog, "b").id)
    catalog.apply(Change([pb.Tablet(id=tablet.id, table=tablet.table, owner="s")]))
    with pytest.raises(NotServed):
        renames.rename(catalog, pb.RenameTableRequest(table=PREFIX + "a", name=PREFIX + "b", replace=True), 1)


@pytest.mark.parametrize("gone_by", ["drop", "purge", "rename"])
def test_a_late_copy_of_a_request_neither_brings_its_table_back_nor_alters_a_successor(gone_by):
    catalog, name = Catalog(), PREFIX + "t"
    source = tables.contents_of(catalog, create(catalog, "source").name, 0, 0)
    requests = [
        (tables.create, pb.CreateTableRequest(table={"name": name}, request_id=b"create")),
        (lambda c, *rest: tables.clone(c, source, *rest), pb.CloneTableRequest(name=name, request_id=b"clone")),
    ]
    alter = pb.AlterTableRequest(table=name, annotations={"note": b"old"}, request_id=b"alter")
    for number, (decide, request) in enumerate(requests):
        catalog.apply(decide(catalog, request, 0))
        catalog.apply(tables.alter(catalog, alter, 0))
        if gone_by == "rename":
            catalog.apply(renames.rename(catalog, pb.RenameTableRequest(table=name, name=f"{name}{number}"), 0))
        elif gone_by == "purge":
            catalog.apply(dropped.purge(catalog, pb.DropTableRequest(table=name)))
        else:
            drop(catalog, "t", 0)
        assert not decide(catalog, request, 0)
    create(catalog, "t")
    assert not tables.alter(catalog, alter, 0)
