"""One start of a tablet server, with no sockets of its own: it follows assignments and answers requests."""

import asyncio
import contextlib
import copy
import os
import uuid
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import Keyring, caller
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotServed,
    TabletDBError,
    Unavailable,
)
from tabletdb.protocol.limits import MAX_MUTATIONS, MIB
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import Signal, gather_all, run_together, to_the_end
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.methods import METHODS, Network, Page
from tabletdb.sql.workers import Workers
from tabletdb.storage.fencing import Permit
from tabletdb.storage.full_disk import cache_disk, naming_full_disk
from tabletdb.storage.log.commit_log import CommitLog
from tabletdb.storage.recovery.load import Loader
from tabletdb.storage.stores.store import Store
from tabletdb.tabletserver.changes.commits import await_commits
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import CallRate
from tabletdb.tabletserver.frontend.forwarding import ForwardingNetwork
from tabletdb.tabletserver.frontend.locator import Locator
from tabletdb.tabletserver.frontend.rights import handle_for
from tabletdb.tabletserver.master_client import MasterClient
from tabletdb.tabletserver.read.condition import ConditionalRead, Conditions
from tabletdb.tabletserver.read.digest import DigestRead
from tabletdb.tabletserver.read.pages import TabletRead
from tabletdb.tabletserver.replication.peers import Peers
from tabletdb.tabletserver.replication.replicator import Replicator
from tabletdb.tabletserver.settings import Settings
from tabletdb.tabletserver.tablets.bulk_loads import BulkLoads
from tabletdb.tabletserver.tablets.calls import TabletCalls
from tabletdb.tabletserver.tablets.lifecycle import Host, TabletLifecycle
from tabletdb.tabletserver.tablets.maintenance import maintain_files, maintain_tablet
from tabletdb.tabletserver.tablets.reports import Reporter
from tabletdb.tabletserver.write.outcomes import wire_error

_PARALLEL_CHECKPOINTS = 4
_TABLET_TASKS = (pb.MaintainRequest.CHECKPOINT, pb.MaintainRequest.COMPACT, pb.MaintainRequest.AWAIT_SERVING)
_CALL_NAMES = {number: name.title().replace("_", "") for name, number in pb.Call.Method.items()}
_LEAVE_SECONDS = 60.0
_LEAVE_WITHOUT_MASTER_SECONDS = 8.0


class TabletServer:
    def __init__(
        self,
        *,
        cluster: str,
        address: str,
        permit: Permit,
        store: Store,
        cache: Path,
        network: Network,
        clock: Clock,
        settings: Settings,
        cluster_secret: str | None = None,
        ca: bytes | None = None,
        peer_network: Callable[[Credentials], AioNetwork] = AioNetwork,
    ) -> None:
        self.peer_network = peer_network
        self.ca = ca
        self.keyring = Keyring(cluster_secret)
        self.settings = settings
        self.id = permit.server
        self.address = address
        self.lifecycles: dict[int, TabletLifecycle] = {}
        self.master = MasterClient(self.id, network, clock)
        self.network = ForwardingNetwork(self, network)
        self.workers = Workers(settings.query_memory_bytes)
        self._conditions = Conditions(self.workers)
        self._cluster = cluster
        self._permit = permit
        self._store = store
        self._work = cache / "work"
        self._clock = clock = SteadyClock(clock)
        log = CommitLog(store, permit, settings.segment_bytes, settings.quick_sync_seconds)
        loader = Loader(store, log, cache, clock)
        slots = asyncio.Semaphore(_PARALLEL_CHECKPOINTS)
        small_calls = CallRate(clock.monotonic())
        self._host = Host(
            permit,
            log,
            loader,
            self.master,
            clock,
            settings,
            slots,
            asyncio.Lock(),
            small_calls,
            address,
            cache_disk(cache, address),
        )
        self._backpressure = Backpressure(store, self._host, self.lifecycles)
        self._peers = Peers(peer_network, clock, settings.call_budget_bytes)
        self._replicator = Replicator(self._host, self._backpressure, self._peers)
        self._calls = TabletCalls(self._host, self.lifecycles, self.keyring, self._backpressure, self._replicator)
        self._loads = BulkLoads(self._host, self._backpressure)
        self._locator = Locator(address, self.master, self.network, clock)
        self._reporter = Reporter(clock, self._replicator)
        self._version = self._peers_version = (0, 0)
        self._schemas: dict[int, Schema] = {}
        self._tasks: dict[TabletLifecycle, asyncio.Task[None]] = {}
        self._crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._assigned = Signal()
        self.leaving = False
        self._leaving_reported = False

    @property
    def log_bytes(self) -> int:
        return self._backpressure.log_bytes()

    @property
    def link_secrets(self) -> dict[int, pb.LinkSecret]:
        return self._peers.secrets

    @property
    def memtable_bytes(self) -> int:
        return self._host.loader.meter.unflushed_bytes

    async def run(self) -> None:
        """Serve until cancelled. Raises Fenced when this start must end."""
        backpressure = self._backpressure
        try:
            await run_together(
                self._permit.keep(),
                self._host.log.run(),
                self.master.send_commits(),
                backpressure.watch_free_space(),
                backpressure.relieve_pressure(),
                backpressure.clear_up(),
                self.workers.watch(),
                self._until_crash(),
            )
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def leave(self) -> None:
        """Return once the master has taken every tablet, or when there is no hope that it will."""
        self.leaving = True
        deadline = self._clock.monotonic() + _LEAVE_SECONDS
        while self._clock.monotonic() < deadline:
            silent_seconds = self.master.silent_seconds
            if self.lifecycles and silent_seconds > _LEAVE_WITHOUT_MASTER_SECONDS:
                return
            if not self.lifecycles and (self._leaving_reported or silent_seconds > 1):
                return
            await self._assigned.wait(0.1)

    def answer_all(self, calls: Sequence[pb.Call]) -> Awaitable[list[pb.Reply]]:
        """Carry out any calls but reads, with the rights of `access.caller`. A failure is its call's reply."""
        if len(calls) > MAX_MUTATIONS:
            raise InvalidArgument(f"the request has {len(calls):,} calls; the limit is {MAX_MUTATIONS:,}")
        return gather_all(*map(self._answer, calls))

    def begin_read(self, call: pb.Call) -> TabletRead:
        if call.method == pb.Call.DIGEST:
            return DigestRead(call)
        return ConditionalRead(call, self._conditions) if call.where else TabletRead(call)

    def read_page(self, read: TabletRead) -> Awaitable[Page]:
        """With the rights of `access.caller`."""
        return measures.timed("ReadRows", self._calls.read_page(read))

    async def store_load_file(self, data: bytes, path: str) -> pb.StoredFile:
        local, files = self._work / uuid.uuid4().hex, self._host.loader.files

        async def store() -> pb.StoredFile:
            try:
                self._work.mkdir(parents=True, exist_ok=True)
                await asyncio.to_thread(local.write_bytes, data)
                stored = await files.store(local, path)
                # It has no checksums inside, so it must be verified afresh when it is attached.
                await files.evict([await files.fetch(stored)])
                return stored
            except OSError as error:
                cause = naming_full_disk(repr(error), self._host.cache_disk)
                raise Unavailable(f"{self.address} could not store the load's file: {cause}") from None
            finally:
                with contextlib.suppress(OSError):
                    await asyncio.to_thread(local.unlink)

        self._backpressure.admit(len(data))
        # A thread cannot be cancelled, and would leave its file behind.
        return await to_the_end(store())

    async def _answer(self, call: pb.Call) -> pb.Reply:
        try:
            return await measures.timed(_CALL_NAMES.get(call.method, "Unknown"), self._calls.carry_out(call))
        except TabletDBError as error:
            return pb.Reply(error=wire_error(error))

    async def handle_for_caller(self, method: str, request: Any, timeout: float) -> Any:
        """As `handle`, but Locate and Admin calls have only the rights of `access.caller`."""
        if method == "CreateToken" and self.keyring.is_open:
            raise FailedPrecondition("a token would protect nothing: this cluster runs without --tls")
        if method == "Locate" or METHODS[method].service == "Admin":
            return await handle_for(self.keyring.current(caller.get()), self.handle, method, request, timeout)
        return await self.handle(method, request, timeout)

    async def handle(self, method: str, request: Any, timeout: float) -> Any:
        """Any unary call of the Data, Control, Admin and Master services, with the cluster's own rights."""
        match method:
            case "Assign":
                return self._assign(request)
            case "Locate":
                return await self._locator.locate(request, timeout)
            case "Held":
                return await self._held(request)
            case "AwaitCommits":
                await self._permit.await_lease()  # Or a server that has been replaced would say that nothing changes.
                return await await_commits(self.lifecycles, request, self._clock)
            case "Maintain":
                return await self._maintain(request, timeout)
        if "request_id" in METHODS[method].request.DESCRIPTOR.fields_by_name and not request.request_id:
            request.request_id = uuid.uuid4().bytes
        return await self.master.ask(method, request, timeout)

    def _assign(self, assignment: pb.Assignment) -> pb.Report:
        if (assignment.cluster, assignment.server) != (self._cluster, self.id):
            return pb.Report(another_server=True)
        if assignment.generation < self._version[0]:
            raise NotServed("a later master has spoken to this server")
        if assignment.HasField("clock"):
            self._clock.compare(assignment.clock, "the master's")
        if assignment.whole and (assignment.generation, assignment.version) > self._version:
            self._version = assignment.generation, assignment.version
            self._follow(assignment)
        if assignment.peers and (assignment.generation, assignment.version) > self._peers_version:
            self._peers_version = assignment.generation, assignment.version
            self._locator.peers = list(assignment.peers)
        if assignment.generation == self._version[0]:
            self.master.heard(assignment.master_address, assignment.generation)
        self._leaving_reported = self.leaving
        self._assigned.notify()
        log, failed_at = self._host.log, self._host.load_failed_at
        return pb.Report(
            generation=self._version[0],
            version=self._version[1],
            tablets=[
                self._reporter.report(lifecycle, self._backpressure.split_bytes)
                for lifecycle in self.lifecycles.values()
            ],
            pid=os.getpid(),
            log_floor=self._backpressure.log_floor(),
            log_bytes=self._backpressure.log_bytes(),
            log_segments=log.written_segments,
            tablet_limit=self._host.tablet_limit,
            load_failure_age_seconds=None if failed_at is None else self._clock.monotonic() - failed_at,
            space_wanted_bytes=self._backpressure.space_wanted_bytes(),
            write_refusal=self._backpressure.write_refusal(),
            leaving=self.leaving,
            lease_age_seconds=self._permit.age_seconds,
            clock=self._clock.reading(),
        )

    def _follow(self, assignment: pb.Assignment) -> None:
        self.keyring.replace(map(copy.copy, assignment.tokens))
        self._peers.secrets = {secret.link: copy.copy(secret) for secret in assignment.link_secrets}
        self._backpressure.follow_split_size(assignment.split_bytes)
        self._host.loader.table_file_bytes = min(max(assignment.split_bytes // 16, MIB), 16 * MIB)
        self._schemas = {
            table.id: known if (known := self._schemas.get(table.id)) and known.table == table else Schema(table)
            for table in assignment.tables
        }
        epochs = {record.id: record.epoch for record in assignment.tablets}
        for tablet, lifecycle in list(self.lifecycles.items()):
            if epochs.get(tablet) != lifecycle.record.epoch:
                del self.lifecycles[tablet]
                self._backpressure.keep_cached(lifecycle.files)
                lifecycle.end()
                if task := self._tasks.get(lifecycle):
                    task.cancel()
        for record in assignment.tablets:
            if record.id in self.lifecycles:
                self.lifecycles[record.id].update(record, self._schemas[record.table])
            else:
                duties = self._loads.follow, self._replicator.ship
                self._start(TabletLifecycle(record, self._schemas[record.table], self._host, duties))

    def _start(self, lifecycle: TabletLifecycle) -> None:
        def finished(task: "asyncio.Task[None]") -> None:
            del self._tasks[lifecycle]
            if not task.cancelled() and (error := task.exception()) and not self._crash.done():
                self._crash.set_exception(error)

        self.lifecycles[lifecycle.record.id] = lifecycle
        self._tasks[lifecycle] = asyncio.create_task(lifecycle.run())
        self._tasks[lifecycle].add_done_callback(finished)

    async def _until_crash(self) -> None:
        await self._crash

    async def _held(self, request: pb.LocateRequest) -> pb.Locations:
        held = pb.Locations()
        for lifecycle in self.lifecycles.values():
            if lifecycle.serving and lifecycle.schema.table.name == request.table:
                record = lifecycle.record
                held.table.CopyFrom(lifecycle.schema.table)
                held.tablets.add(
                    tablet=record.id, start=record.start, end=record.end, address=self.address, epoch=record.epoch
                )
        await self._permit.await_lease()
        return held

    async def _maintain(self, request: pb.MaintainRequest, timeout: float) -> pb.MaintainResponse:
        if request.task not in _TABLET_TASKS:
            if request.task == pb.MaintainRequest.PREFETCH:
                return await self._prefetch(request)
            return await maintain_files(self._host, self._store, request)
        if request.tablet not in self.lifecycles:
            await self._assigned.wait(0.1)
        if request.tablet not in self.lifecycles:
            raise NotServed(f"tablet {request.tablet} is not assigned here")
        await maintain_tablet(self.lifecycles[request.tablet], request, timeout)
        return pb.MaintainResponse()

    async def _prefetch(self, request: pb.MaintainRequest) -> pb.MaintainResponse:
        self._backpressure.keep_cached(list(request.files))
        try:
            return await maintain_files(self._host, self._store, request)
        except FailedPrecondition:
            # It is the first half of a load. Unless the master hears of this, it picks this server again and again.
            self._host.load_failed_at = self._clock.monotonic()
            raise
