"""Clients and an operator, who use a table at random and keep a record of what they were told."""

import asyncio
import contextlib
import itertools
import math
from collections import Counter, defaultdict

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin, v2
from tabletdb.protocol.errors import (
    Damaged,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    OutcomeUnknown,
    Refused,
    ResourceExhausted,
    TabletDBError,
)
from tabletdb.protocol.ranges import RowRange
from tests.simulation.history import Operation, Row, Sighting, first_revived, first_unexplained
from tests.simulation.loop import Violation, as_violation, current_process

INSTANCE = "projects/p/instances/i/"
TABLE = INSTANCE + "tables/t"
KEYS = sorted([b"\x00", b"a", b"a\x00", b"a\xff", b"b", b"f", b"k", b"kk", b"p", b"t", b"\xff", b"\xff\xff"])
# In every value, so that row data can be recognised wherever it goes.
MARK = b"<row-data>"

_SUM = admin.Type(aggregate_type={"input_type": {"int64_type": {}}, "sum": {}})
# The versions in v: date from 1970, so this hides them all, whatever a server's clock says.
_A_DAY = admin.GcRule(max_age={"seconds": 86_400}).SerializeToString()
# So that a clock that is wrongly trusted loses writes.
_NEWEST_FOR_A_MONTH = admin.GcRule(union={"rules": [{"max_num_versions": 1}, {"max_age": {"seconds": 30 * 86_400}}]})


def keep(versions):
    return admin.GcRule(max_num_versions=versions).SerializeToString() if versions else b""


async def read_cells(router, table, request, timeout):
    """By row in the order read, then by (family, qualifier): a list of (timestamp, value)."""
    rows = []
    async for page in router.read_pages(table, request, timeout):
        for chunk in (
            chunk for response in page.responses for chunk in v2.ReadRowsResponse.FromString(response).chunks
        ):
            if chunk.row_key:
                rows.append((chunk.row_key, columns := defaultdict(list)))
            if chunk.HasField("family_name"):
                family = chunk.family_name.value
            if chunk.HasField("qualifier"):
                qualifier = chunk.qualifier.value
            columns[family, qualifier].append((chunk.timestamp_micros, chunk.value))
    keys = [key for key, _ in rows]
    if keys != sorted(set(keys), reverse=request.reversed):
        raise Violation(f"linearizable rows: a scan gave {keys}")
    return dict(rows)


def set_cell(family, qualifier, value, timestamp=-1):
    cell = {"family_name": family, "column_qualifier": qualifier, "timestamp_micros": timestamp, "value": value}
    return {"set_cell": cell}


class Workload:
    """A row has a value in f:a and f:b, a counter in f:n, a sum in s:, and versions in v:, whose rule changes."""

    def __init__(self, cluster, check_damage):
        self.stopping = False
        # Answered calls, by kind.
        self.counts = Counter()
        self._cluster = cluster
        self._loop = cluster.loop
        self._random = cluster.random
        self._check_damage = check_damage
        self._numbers = itertools.count(1)
        self._operations = defaultdict(list)
        self._sightings = defaultdict(list)
        self._versions_written = defaultdict(dict)
        self._last_value = dict.fromkeys(KEYS, b"")

    async def create_table(self, router):
        families = [
            pb.Family(name="f", gc_rule=_NEWEST_FOR_A_MONTH.SerializeToString()),
            pb.Family(name="s", value_type=_SUM.SerializeToString()),
            pb.Family(name="v", gc_rule=keep(2)),
        ]
        splits = self._random.sample(KEYS, self._random.randint(0, 3))
        request = pb.CreateTableRequest(table=pb.Table(name=TABLE, families=families), splits=splits)
        await router.admin("CreateTable", request, 30)

    async def use(self, router, *, reads, writes, rows, pause):
        actions = [self.get] * 5 * reads
        actions += [self.batch, self.batch, self.increment, self.increment, self.swap, self.version] * 2 * writes
        if rows > 1:
            actions += [self.scan] * reads + [self.delete_range] * writes
        keys = sorted(self._random.sample(KEYS, rows))
        await self._repeat(lambda: self._random.choice(actions)(router, keys, self._timeout()), pause)

    async def operate(self, router, pause):
        actions = [self._split, self._merge, self._move, self._alter] * 2
        actions += [self._drain, self._snapshot, self._compact, self._balance, self._pass_through]

        async def act():
            # These are refusals of what was asked, such as a merge at a key that is no boundary any more.
            with contextlib.suppress(InvalidArgument, FailedPrecondition, NotFound):
                await self._random.choice(actions)(router)

        await self._repeat(act, pause)

    def check(self):
        for key, operations in self._operations.items():
            if stuck := first_unexplained(operations):
                near = [op for op in sorted(operations, key=lambda op: op.start) if op.start < stuck.end + 0.5][-25:]
                lines = "".join(f"\n  {op.start:8.4f} {op.end:8.4f} {op.text}" for op in near)
                raise Violation(f"linearizable rows: {key} cannot get past {stuck.text} at {stuck.start:.4f}{lines}")
        for key, sightings in self._sightings.items():
            if revived := first_revived(self._versions_written[key], sightings):
                raise Violation(f"hidden versions stay hidden: in {key}, version {revived[0]} is back in {revived[1]}")

    async def get(self, router, keys, timeout):
        key, start = self._random.choice(keys), self._loop.now
        rows = await read_cells(router, TABLE, v2.ReadRowsRequest(rows={"row_keys": [key]}), timeout)
        self._saw([key], rows, start, self._loop.now, "get")

    async def scan(self, router, keys, timeout):
        start, request = self._loop.now, v2.ReadRowsRequest(reversed=self._random.random() < 0.5)
        self._saw(KEYS, await read_cells(router, TABLE, request, timeout), start, self._loop.now, "scan")

    async def batch(self, router, keys, timeout):
        kinds = self._random.choice([[self._put], [self._add], [self._put, self._add, self._add, self._delete]])
        chosen = self._random.sample(keys, self._random.randint(1, min(4, len(keys))))
        await self._mutate(router, {key: self._random.choice(kinds)(key) for key in chosen}, timeout)

    async def fill(self, router, key, timeout):
        await self._mutate(router, {key: self._put(key, padding=2000)}, timeout)

    async def version(self, router, keys, timeout):
        key, timestamp = self._random.choice(keys), next(self._numbers)
        if (written := self._versions_written[key]) and self._random.random() < 0.3:
            newest = {"start_timestamp_micros": max(written), "end_timestamp_micros": timestamp}
            mutation = {"delete_from_column": {"family_name": "v", "time_range": newest}}
            await self._mutate(router, {key: ([mutation], None, None)}, timeout)
        elif await self._mutate(router, {key: ([set_cell("v", b"", MARK, timestamp)], None, None)}, timeout):
            written[timestamp] = self._loop.now

    async def increment(self, router, keys, timeout):
        key, amount = self._random.choice(keys), self._random.getrandbits(24)
        rule = {"family_name": "f", "column_qualifier": b"n", "increment_amount": amount}
        request = v2.ReadModifyWriteRowRequest(row_key=key, rules=[rule]).SerializeToString()

        def add(row):
            return row._replace(counter=row.counter + amount)

        with self._writing({key: (f"increment by {amount}", add)}) as start:
            response = (await router.write_row(TABLE, key, pb.Call.READ_MODIFY_WRITE_ROW, request, timeout)).response
        result = int.from_bytes(
            v2.ReadModifyWriteRowResponse.FromString(response).row.families[0].columns[0].cells[0].value
        )
        text = f"increment by {amount} to {result}"
        self._record(key, start, text, lambda row: add(row) if row.counter + amount == result else None)

    async def swap(self, router, keys, timeout):
        key = self._random.choice(keys)
        expected = self._last_value[key] or b"never written"
        mutations, text, put = self._put(key)
        equal = {"value_range_filter": {"start_value_closed": expected, "end_value_closed": expected}}
        request = v2.CheckAndMutateRowRequest(row_key=key, predicate_filter=equal, true_mutations=mutations)
        text += f" if {expected[:6]}"

        def swap(row):
            return put(row) if row.value == expected else row

        with self._writing({key: (text, swap)}) as start:
            method = pb.Call.CHECK_AND_MUTATE_ROW
            response = (await router.write_row(TABLE, key, method, request.SerializeToString(), timeout)).response
        held = v2.CheckAndMutateRowResponse.FromString(response).predicate_matched
        self._record(key, start, f"{text}: {held}", lambda row: swap(row) if (row.value == expected) == held else None)

    async def delete_range(self, router, keys, timeout):
        first = KEYS.index(self._random.choice(keys))
        doomed = KEYS[first : first + 3]
        effects = dict.fromkeys(doomed, ("delete range", lambda _: Row()))
        with self._writing(effects, in_parts=True) as start:
            await router.delete_range(TABLE, RowRange(doomed[0], doomed[-1] + b"\x00"), timeout)
        for key, effect in effects.items():
            self._record(key, start, *effect)

    async def _repeat(self, act, pause):
        """A call that is stuck on one tablet does not keep its caller from the others for long."""

        async def attempt():
            try:
                await act()
            except Damaged as damage:
                self._check_damage(damage)
            except (DeadlineExceeded, ResourceExhausted, Refused):
                pass
            except Exception as error:
                self._loop.fail(as_violation(error))

        async with asyncio.TaskGroup() as calls:
            while not self.stopping:
                await asyncio.wait([calls.create_task(attempt())], timeout=1)
                await asyncio.sleep(self._random.expovariate(1 / pause))

    def _timeout(self):
        return self._random.choice([1, 6, 6, 6])

    def _put(self, key, padding=None):
        value = b"%06d" % next(self._numbers) + MARK + self._random.randbytes(padding or self._random.choice([0, 300]))
        self._last_value[key] = value
        mutations = [set_cell("f", b"a", value), set_cell("f", b"b", value)]
        return mutations, f"put {value[:6]}", lambda row: row._replace(value=value)

    def _add(self, key):
        amount = self._random.getrandbits(24)
        cell = {"column_qualifier": {"raw_value": b""}, "timestamp": {"raw_timestamp_micros": 0}}
        mutation = {"add_to_cell": {"family_name": "s", "input": {"int_value": amount}, **cell}}
        return [mutation], f"add {amount}", lambda row: row._replace(total=row.total + amount)

    def _delete(self, key):
        return [{"delete_from_row": {}}], "delete", lambda _: Row()

    async def _mutate(self, router, changes, timeout):
        """Whether all were acknowledged. A change is its mutations, a text, and its effect on the Row if it has one."""
        request = v2.MutateRowsRequest(entries=[{"row_key": key, "mutations": c[0]} for key, c in changes.items()])
        effects, copies = {key: change[1:] for key, change in changes.items() if change[2]}, self._copies()
        with self._writing(effects) as start:
            failures = dict(await router.mutate(TABLE, request.SerializeToString(), timeout))
        for index, key in enumerate(changes):
            if key in effects and index not in failures:
                self._record(key, start, *effects[key])
            elif key in effects and (isinstance(failures[index], OutcomeUnknown) or self._copies() != copies):
                self._record(key, start, *effects[key], end=math.inf)
        for error in failures.values():
            raise error
        return True

    def _copies(self):
        return self._cluster.wires.duplicated[current_process().name]

    @contextlib.contextmanager
    def _writing(self, effects, *, in_parts=False):
        """A write that fails has no effect unless its error says that it may, or the network made a copy of it."""
        start, copies = self._loop.now, self._copies()
        try:
            yield start
        except TabletDBError as error:
            if isinstance(error, OutcomeUnknown) or in_parts or self._copies() != copies:
                for key, effect in effects.items():
                    self._record(key, start, *effect, end=math.inf)
            raise

    def _record(self, key, start, text, step, end=None):
        self.counts["unknown" if end == math.inf else text.split()[0]] += 1
        self._cluster.trace.step(f"{key} {text}")
        self._operations[key].append(
            Operation(start, end or self._loop.now, f"{text} ({current_process().name})", step)
        )

    def _saw(self, keys, rows, start, end, how):
        for key in keys:
            columns = rows.get(key, {})
            a, b, counter, total = (
                [value for _, value in columns.get(column, ())]
                for column in [("f", b"a"), ("f", b"b"), ("f", b"n"), ("s", b"")]
            )
            if a != b or len(a) > 1 or len(counter) > 1:
                raise Violation(f"linearizable rows: {key} is torn, or shows versions past its rule: {dict(columns)}")
            seen = Row(a[0] if a else None, int.from_bytes(b"".join(counter)), int.from_bytes(b"".join(total)))
            text = f"{how} {seen._replace(value=seen.value and seen.value[:6])}"
            self._record(key, start, text, lambda row, seen=seen: row if row == seen else None, end)
            if how != "snapshot":
                timestamps = frozenset(timestamp for timestamp, _ in columns.get(("v", b""), ()))
                self._sightings[key].append(Sighting(start, end, timestamps))

    async def _admin(self, router, method, request):
        self._cluster.trace.tell(f"operator: {method} {' '.join(str(request).split())[:160]}")
        response = await router.admin(method, request, 6)
        self.counts[method] += 1
        return response

    def _any_server(self):
        return self._random.choice(self._cluster.names("server"))

    async def _split(self, router):
        await self._admin(router, "Split", pb.TabletRequest(table=TABLE, key=self._random.choice(KEYS)))

    async def _merge(self, router):
        tablet = self._random.choice((await router.locate(TABLE, 6, fresh=True)).tablets)
        await self._admin(router, "Merge", pb.TabletRequest(table=TABLE, key=tablet.start or tablet.end))

    async def _move(self, router):
        request = pb.TabletRequest(table=TABLE, key=self._random.choice(KEYS), address=self._any_server())
        await self._admin(router, "Move", request)

    async def _alter(self, router):
        family = pb.Family(name="v", gc_rule=self._random.choice([keep(0), keep(1), keep(1), keep(3), _A_DAY]))
        change = pb.FamilyChange(kind=pb.FamilyChange.SET_GC_RULE, family=family)
        await self._admin(router, "AlterTable", pb.AlterTableRequest(table=TABLE, changes=[change]))

    async def _drain(self, router):
        address = self._any_server()
        for drained in True, False:
            await self._admin(router, "Drain", pb.DrainRequest(address=address, drained=drained))

    async def _compact(self, router):
        await self._admin(router, "Compact", pb.TableRequest(table=TABLE))

    async def _balance(self, router):
        await self._admin(router, "Balance", pb.Empty())

    async def _snapshot(self, router):
        """Whenever it is read, a snapshot is a read of every row at some moment of its making."""
        name, start = f"{INSTANCE}snapshots/s{next(self._numbers)}", self._loop.now
        await self._admin(router, "CloneTable", pb.CloneTableRequest(table=TABLE, name=name))
        end = self._loop.now
        await asyncio.sleep(self._random.random())
        if self._random.random() < 0.5:
            snapshot, name = name, f"{INSTANCE}tables/r{next(self._numbers)}"
            await self._admin(router, "CloneTable", pb.CloneTableRequest(table=snapshot, name=name))
            await self._admin(router, "DropTable", pb.DropTableRequest(table=snapshot))
        self._saw(KEYS, await read_cells(router, name, v2.ReadRowsRequest(), 6), start, end, "snapshot")
        await self._admin(router, "DropTable", pb.DropTableRequest(table=name))

    async def _pass_through(self, router):
        """A table that is made, written and dropped, so that it leaves garbage."""
        table = pb.Table(name=f"{INSTANCE}tables/p{next(self._numbers)}", families=[pb.Family(name="f")])
        await self._admin(router, "CreateTable", pb.CreateTableRequest(table=table, splits=[b"k"]))
        entries = [{"row_key": key, "mutations": [set_cell("f", b"", MARK)]} for key in KEYS]
        await router.mutate(table.name, v2.MutateRowsRequest(entries=entries).SerializeToString(), 6)
        await self._admin(router, "DropTable", pb.DropTableRequest(table=table.name))
