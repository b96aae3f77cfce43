"""The product with one safeguard taken out, to show that the simulation notices."""

import contextlib
from unittest import mock

from tabletdb.master import garbage_collector
from tabletdb.master.metadata import transitions
from tabletdb.master.metadata.catalog import Catalog
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.storage.fencing import Permit
from tabletdb.storage.leveldb.groups import Layout
from tabletdb.storage.leveldb.working_copy import WorkingCopy
from tabletdb.storage.log.commit_log import CommitLog
from tabletdb.storage.recovery import load
from tabletdb.storage.recovery.load import Loader
from tabletdb.storage.tablet import purge, regroup
from tabletdb.storage.tablet.data import TabletData
from tabletdb.storage.tablet.ledger import Ledger
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.flow_control.backpressure import Backpressure


def _without_confirm():
    construct = CommitLog.__init__

    def trusting(log, store, permit, *arguments):
        construct(log, store, mock.Mock(server=permit.server, age_seconds=0, confirm=mock.AsyncMock()), *arguments)

    return mock.patch.object(CommitLog, "__init__", trusting)


async def _at_once(permit):
    pass


def _wall_us(steady_clock):
    return steady_clock._clock.now_us()


def _without_old_groups():
    save = Layout.save
    return mock.patch.object(Layout, "save", lambda layout: save(layout.settled()))


def _without_load_progress():
    open_checkpoint = Loader._open

    async def forgetful(*arguments):
        data = await open_checkpoint(*arguments)
        data.attached.clear()
        return data

    return mock.patch.object(Loader, "_open", forgetful)


async def _as_logged(loader, body, record):
    return body


def _without_commit_order():
    construct = Tablet.__init__

    def forgetful(tablet, *arguments):
        construct(tablet, *arguments)
        tablet._submitted_us = 0

    return mock.patch.object(Tablet, "__init__", forgetful)


def _without_merged_history():
    copy_span = load._copy_span

    async def cells_alone(source, destination, start, end, layout=None):
        if layout is None:
            await copy_span(source, destination, start, end)

    return mock.patch.object(load, "_copy_span", cells_alone)


_NO_LOCK = property(lambda data: contextlib.nullcontext(), lambda data, lock: None)

# Each gives a context manager.
WITHOUT = {
    "confirm": _without_confirm,
    "lease": lambda: mock.patch.object(Permit, "await_lease", _at_once),
    "checkpoint-number": lambda: mock.patch.object(transitions, "is_later", lambda proposed, committed: True),
    "ledger": lambda: mock.patch.object(Ledger, "outcome", lambda ledger, write: None),
    "purge": lambda: mock.patch.object(purge, "could_reveal", lambda old, new: False),
    "grace": lambda: mock.patch.object(garbage_collector, "can_be_named_later", lambda origin, tablet, next_id: False),
    "log-cap": lambda: mock.patch.object(Backpressure, "admit", lambda *_: None),
    "steady-clock": lambda: mock.patch.multiple(SteadyClock, now_us=_wall_us, lasted_us=_wall_us),
    "whole-checkpoint": lambda: mock.patch.object(TabletData, "whole", _NO_LOCK, create=True),
    "whole-read": lambda: mock.patch.object(Tablet, "erasing", None),
    "trim": lambda: mock.patch.object(Backpressure, "log_floor", lambda backpressure: 0),
    "old-groups": _without_old_groups,
    "row-index": lambda: mock.patch.object(regroup, "_index_slice", lambda *_: ([], None)),
    "whole-batch": lambda: mock.patch.object(WorkingCopy, "applying", _NO_LOCK, create=True),
    "load-replay": lambda: mock.patch.object(Loader, "_with_edits", _as_logged),
    "load-progress": _without_load_progress,
    "commit-order": _without_commit_order,
    "merged-history": _without_merged_history,
    "redo": lambda: mock.patch.object(load, "redo_into", mock.AsyncMock()),
    "base-files": lambda: mock.patch.object(garbage_collector, "files_of", lambda checkpoint: []),
    "dropped-files": lambda: mock.patch.object(Catalog, "tablets_with_dropped", lambda catalog: dict(catalog.tablets)),
}
