"""Bulk loads through the client."""

import asyncio
import gc
import multiprocessing
import random
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pyarrow as pa
import pytest

import tabletdb
from tabletdb import DeadlineExceeded, FailedPrecondition, Family, InvalidArgument, NotFound, OutcomeUnknown
from tabletdb.client.load_cells import CellMaker
from tabletdb.client.mutation import encode_put
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.rpc.load import commit

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
SMALL = 64 << 10
LEASE = timedelta(seconds=1)


@pytest.fixture
def table(db, table_id):
    yield db.create_table(table_id, {"f": Family(), "g": Family(group="g"), "sum": Family(aggregate="sum")}, ["3", "6"])
    db.drop_table(table_id)


def contents(table):
    return {row.key.decode(): row["f:"].decode() for row in table.scan()}


def test_rows_in_any_order_and_beyond_memory_arrive_and_the_later_put_wins(table):
    draw = random.Random(1)
    keys = [f"{draw.randrange(1000):03}" for _ in range(2000)]
    values = [f"{n:0100}" for n in range(len(keys))]

    rows = table.load(pa.table({"key": keys, "f:": values, "g:n": range(len(keys))}), memory=SMALL)

    assert contents(table) == dict(zip(keys, values, strict=True))
    assert rows == len(set(keys))
    assert all(int(row["g:n"]) == int(row["f:"]) and len(row.cells()) == 2 for row in table.scan(versions="all"))


def test_it_acts_like_puts_made_at_the_commit(table):
    with table.begin_load() as load:
        for key in ("deleted", "overwritten"):
            load.put(key, {"f:": "loaded"})
        load.put("dated", {"f:": "loaded"}, timestamp=NOON)
        load.put("dated", {"f:": "older"}, timestamp=NOON - LEASE, visibility="a&b")
        load.flush()
        assert contents(table) == {}
        table.put("dated", {"f:": "put"}, timestamp=NOON)
        table.put("overwritten", {"f:": "put"})
        table.put("kept", {"f:": "put"})
        table.delete("deleted")

    assert contents(table) == {"dated": "loaded", "deleted": "loaded", "overwritten": "loaded", "kept": "put"}
    cells = table.get("dated", versions="all").cells()
    assert [(cell.timestamp, cell.visibility) for cell in cells] == [(NOON, ""), (NOON - LEASE, "a&b")]
    with pytest.raises(FailedPrecondition, match="closed"):
        load.put("late", {"f:": "v"})
    with pytest.raises(FailedPrecondition, match="committed"):
        load.abort()


def test_an_exception_loads_nothing_and_replaces_nothing(table):
    table.put("old", {"f:": "v"})
    with pytest.raises(ZeroDivisionError), table.begin_load(replace=True) as load:
        load.put("new", {"f:": "v"})
        load.flush()
        raise ZeroDivisionError
    with pytest.raises(FailedPrecondition, match="aborted"):
        load.commit()
    with pytest.raises(NotFound):
        table.load_part(load.id)
    assert contents(table) == {"old": "v"}


def test_replace_leaves_only_what_was_loaded(table):
    table.put_arrow(pa.table({"key": ["1", "4", "7"], "f:": ["old"] * 3, "g:": ["old"] * 3}))
    assert table.load(pa.table({"key": ["4"], "f:": ["new"]}), replace=True) == 1
    assert [dict(row) for row in table.scan()] == [{"f:": b"new"}]
    with table.begin_load(replace=True):
        pass
    assert contents(table) == {}


@pytest.mark.parametrize(
    ("column", "error", "complaint"),
    [("nope:", NotFound, "row 'bad'.* no column family 'nope'"), ("sum:", InvalidArgument, "sum family")],
)
def test_a_load_that_lost_a_put_cannot_be_committed(table, column, error, complaint):
    with pytest.raises(FailedPrecondition, match="has failed"), table.begin_load() as load:
        load.put("good", {"f:": "v"})
        load.flush()
        load.put("bad", {column: "v"})
        with pytest.raises(error, match=complaint):
            load.flush()
    assert contents(table) == {}


def test_a_put_that_is_refused_at_once_spoils_nothing_and_a_new_family_is_found(db, table):
    with table.begin_load() as load:
        with pytest.raises(InvalidArgument, match="non-empty"):
            load.put("", {"f:": "v"})
        db.alter_table(table.name, add="new")
        load.put("r", {"new:": "v"})
    assert table.get("r") == {"new:": b"v"}


def test_a_timestamp_finer_than_the_table_counts_is_named():
    name = "projects/p/instances/i/tables/t"
    cells = CellMaker(pb.Table(name=name, families=[{"id": 1, "name": "f"}], millisecond_timestamps=True))
    request = encode_put(b"r", {"f:": "v"}, NOON + timedelta(microseconds=1))
    assert cells.edits(encode_put(b"r", {"f:": "v"}, NOON)) and cells.edits(request) is None
    assert "row 'r': table t counts whole milliseconds" in str(cells.refusal(request))


def test_a_commit_whose_server_dies_after_long_work_is_resent_and_stays_in_doubt():
    failures, now = [(600, OutcomeUnknown("it hung up")), (30, DeadlineExceeded("nobody listens"))], [0]

    async def admin(*_):
        seconds, error = failures.pop(0)
        now[0] += seconds
        raise error

    router = SimpleNamespace(admin=admin, clock=SimpleNamespace(monotonic=lambda: now[0]))
    with pytest.raises(OutcomeUnknown, match=r"committed again.*nobody listens"):
        asyncio.run(commit(router, pb.LoadRequest(load="id"), 30))


def test_a_table_made_again_gets_nothing(db, table):
    with pytest.raises(NotFound), table.begin_load() as load:
        load.put("r", {"f:": "v"})
        db.drop_table(table.name)
        db.create_table(table.name, "f")
    assert contents(table) == {}


def test_forked_parts_count_once_and_in_the_order_added(table):
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def task(name):
        with pytest.raises(FailedPrecondition, match="before a fork"):
            load.flush()
        with table.load_part(load.id) as part:
            part.put(name, {"f:": name})
            part.put("shared", {"f:": name})
        answers.put((name, part.files, part.rows))

    with table.begin_load() as load:
        load.put("shared", {"f:": "parent"})
        children = [context.Process(target=task, args=(name,)) for name in ("a", "b", "lost")]
        for child in children:
            child.start()
        for child in children:
            child.join(30)
            assert child.exitcode == 0
        parts = {name: files for name, files, rows in (answers.get() for _ in children) if rows == 2}
        load.add(parts["b"])
        load.add(parts["a"])

    assert contents(table) == {"a": "a", "b": "b", "shared": "a"}


def test_a_detached_load_is_committed_elsewhere_and_only_once(server, table):
    with table.begin_load() as load:
        load.put("r", {"f:": "loaded"})
        load.detach()
    assert contents(table) == {}
    for expected in ("loaded", "put"):
        with tabletdb.connect(server.address) as other, other.table(table.name).resume_load(load.id) as resumed:
            resumed.add(load.files)
        assert contents(table) == {"r": expected}
        table.put("r", {"f:": "put"})


def test_the_lease_is_renewed_while_the_caller_is_busy_and_lapses_with_a_forgotten_load(table):
    forgotten = table.begin_load(lease=LEASE).id
    gc.collect()
    with table.begin_load(lease=LEASE) as load:
        load.put("r", {"f:": "v"})
        time.sleep(3 * LEASE.total_seconds())  # Any call that looked for the lapse would renew the lease.
    assert contents(table) == {"r": "v"}
    with pytest.raises(NotFound):
        table.load_part(forgotten)


def test_progress_rises_to_the_total(table):
    reports = []
    with table.begin_load(memory=SMALL) as load:
        load.on_upload = lambda *report: reports.append(report)
        for n in range(50):
            load.put(str(n), {"f:": "v" * 1000})
    assert len(reports) > 5 and reports == sorted(reports, key=lambda report: report[0])
    assert reports[-1][0] == reports[-1][1] > 50_000


def test_asyncio_tasks_share_a_load_and_a_cancelled_one_loads_nothing(server, table):
    async def fill(writer, keys):
        for key in keys:
            await writer.put(f"{key:03}", {"f:": "v" * 500})

    async def never_ends(rows, begun):
        async with rows.begin_load(memory=SMALL) as load:
            await fill(load, range(500, 700))
            begun.set()
            await load.flush()
            await asyncio.Event().wait()

    async def main():
        async with tabletdb.aio.connect(server.address) as db:
            rows, begun = db.table(table.name), asyncio.Event()
            load = await rows.begin_load(memory=SMALL)
            await asyncio.gather(*(fill(load, range(n, 300, 3)) for n in range(3)))
            async with rows.load_part(load.id) as part:
                await fill(part, [300])
            await load.add(part.files)
            await load.commit()
            assert await rows.load(pa.table({"key": ["301"], "f:": ["v" * 500]})) == 1

            task = asyncio.create_task(never_ends(rows, begun))
            await begun.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await rows.begin_load()

    asyncio.run(asyncio.wait_for(main(), 30))
    assert contents(table) == {f"{key:03}": "v" * 500 for key in range(302)}
