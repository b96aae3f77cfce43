import asyncio
import os
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tabletdb import InvalidArgument
from tests.support.serve import wait_until


@pytest.mark.parametrize("history", [True, 0, 7, "7d", timedelta(0), timedelta(days=-1), timedelta.max])
def test_a_wrong_window_is_not_taken_for_off(db, table_id, history):
    with pytest.raises(InvalidArgument, match="history"):
        db.create_table(table_id, "f", history=history)
    with pytest.raises(InvalidArgument, match="history"):
        db.alter_table(table_id, history=history)


def test_wrong_times_and_counts(db, table_id):
    with pytest.raises(InvalidArgument, match="at must be a datetime with a time zone"):
        db.clone_table(table_id, "copy", at=datetime.now(UTC).replace(tzinfo=None))
    with pytest.raises(InvalidArgument, match="keep must be a whole number from 1"):
        db.backup(table_id, "unused", keep=0)


def test_a_history_is_described(db, table_id):
    table = db.create_table(table_id, "f", history=timedelta(days=7))
    with table.batch() as batch:
        for number in range(200):
            batch.put(str(number), {"f:q": os.urandom(1000)})
    db.compact(table_id)
    wait_until(lambda: db.describe(table_id).history_bytes > 50_000)
    [info] = [each for each in db.describe_tables() if each.name == table_id]
    assert info.history == timedelta(days=7) and info.history_bytes > 50_000
    assert info.created <= info.history_since <= next(table.changes()).committed
    info = db.alter_table(table_id, history=False)
    assert (info.history, info.history_since, info.history_bytes) == (None, None, None)


def test_undoing_with_asyncio(server, table_id):
    async def main():
        async with tabletdb.aio.connect(server.address, instance=table_id) as db:
            table = await db.create_table("t", "f", history=timedelta(hours=1))
            await table.put("k", {"f:q": "good"})
            before = datetime.now(UTC)
            await table.truncate()
            await db.clone_table("t", "mended", at=before)
            await db.rename_table("mended", "t", replace=True)
            assert (await table.get("k"))["f:q"] == b"good"
            assert [dropped.name for dropped in await db.dropped_tables()] == ["t"]
            assert await (await db.undrop_table("t", "emptied")).count() == 0
            await db.purge_dropped("t", missing_ok=True)
            assert await db.tables() == ["emptied", "t"]

    asyncio.run(main())
