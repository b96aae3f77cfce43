"""A working copy, a log and a checkpoint in memory, which cost next to nothing to open, copy and lose."""

import asyncio
from bisect import bisect_left
from collections import deque
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.tasks import Signal
from tabletdb.storage.leveldb.groups import FLAT
from tabletdb.storage.leveldb.working_copy import MemoryMeter, WorkingCopy
from tabletdb.storage.tablet.data import TabletData


class _Iterator:
    def __init__(self, keys, cells):
        self._keys, self._cells, self._at = keys, cells, -1

    def valid(self):
        return 0 <= self._at < len(self._keys)

    def seek(self, key):
        self._at = bisect_left(self._keys, key)

    def seek_to_last(self):
        self._at = len(self._keys) - 1

    def next(self):
        self._at += 1

    def prev(self):
        self._at -= 1

    def key(self):
        return self._keys[self._at]

    def value(self):
        return self._cells[self._keys[self._at]]

    def close(self):
        pass


class _Batch(dict):
    def __init__(self, db):
        self._db = db

    put = dict.__setitem__

    def delete(self, key):
        self[key] = None

    def write(self):
        if self:
            self._db.replace({key: value for key, value in (self._db.cells | self).items() if value is not None})


class _Database:
    """As much of plyvel as a working copy uses. A write replaces `cells`, so an iterator keeps what it began with."""

    def __init__(self, cells):
        self.replace(cells)

    def replace(self, cells):
        self.cells, self.keys = cells, sorted(cells)

    def write_batch(self):
        return _Batch(self)

    def raw_iterator(self, **_):
        return _Iterator(self.keys, self.cells)


class MemoryCopy(WorkingCopy):
    def __init__(self, cells):
        self.unflushed_bytes = self.deletes = self.deletes_since_compaction = self._users = 0
        self.layout = FLAT
        self.applying = asyncio.Lock()
        self._meter = MemoryMeter()
        self._db = _Database(cells)
        self._unused = Signal()

    @property
    def cells(self):
        return self._db.cells

    def within(self, start, end):
        keys, cells = self._db.keys, self._db.cells
        return tuple((key, cells[key]) for key in keys[bisect_left(keys, start) : bisect_left(keys, end)])

    async def compact(self, *span):
        pass

    async def destroy(self):
        pass


class Checkpoint(NamedTuple):
    sequence: int
    state: pb.TabletState
    cells: dict

    @classmethod
    def of(cls, data):
        state = pb.TabletState(table=data.schema.table, history=data.history, replication=data.replication)
        state.last_timestamp_us, state.has_labels = data.last_timestamp_us, data.has_labels
        return cls(data.sequence, state, data.copy.cells)

    def open(self, clock):
        state = self.state
        data = TabletData(MemoryCopy(self.cells), Schema(state.table), clock, self.sequence, state.last_timestamp_us)
        data.has_labels = state.has_labels
        data.history.CopyFrom(state.history)
        data.replication.CopyFrom(state.replication)
        return data


class MemoryLog:
    """One owner's."""

    unsettled_segment = 0

    def __init__(self, random, on_kept):
        """`on_kept(record)` is called for each that a later owner would find."""
        self.kept = []
        self._random = random
        self._on_kept = on_kept
        self._unsynced = deque()
        self._is_fenced = False

    def append(self, record, on_durable):
        if not self._is_fenced:
            self._unsynced.append((record, on_durable))
            if len(self._unsynced) == 1:
                asyncio.get_running_loop().call_later(0.03 * self._random.random() ** 3, self._sync)

    def fence(self):
        """Some of what was not confirmed is there all the same."""
        self._is_fenced = True
        for _ in range(self._random.randint(0, len(self._unsynced))):
            self._keep()
        self._unsynced.clear()

    def _sync(self):
        for on_durable in [self._keep() for _ in range(len(self._unsynced))]:
            on_durable()

    def _keep(self):
        record, on_durable = self._unsynced.popleft()
        self.kept.append(record)
        self._on_kept(record)
        return on_durable
