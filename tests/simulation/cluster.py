"""Real masters, tablet servers and clients as simulated processes, wired as the daemons wire them."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import shutil
import tempfile
import uuid
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest import mock

from tabletdb.client.backups import AgeRuleWarning
from tabletdb.client.database import Client
from tabletdb.client.session import Session
from tabletdb.master import garbage_collector
from tabletdb.master.process import MasterProcess
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.methods import METHODS, time_to_answer
from tabletdb.rpc.server import Server
from tabletdb.storage.fencing import new_permit
from tabletdb.storage.leveldb import working_copy
from tabletdb.tabletserver.frontend.dispatcher import Dispatcher, Method, Service
from tabletdb.tabletserver.frontend.rights import any_token
from tabletdb.tabletserver.process import frontend_of, run_tablet_server
from tabletdb.tabletserver.server import TabletServer
from tests.simulation.engine import settled_plyvel
from tests.simulation.locks import LockServer
from tests.simulation.loop import Machine, Process, as_violation
from tests.simulation.network import SimulatedNetwork, Wires

SWEEP_SECONDS = 3.0
PROJECT, INSTANCE = "p", "i"


@contextlib.contextmanager
def laboratory(seed, trace):
    """Takes chance out of the product, sends its log to `trace`, and gives a scratch directory."""
    ids, logger = Random(seed), logging.getLogger("tabletdb")
    level = logger.level
    logger.setLevel(logging.INFO)
    gc.disable()  # When it runs depends on what ran before.
    try:
        with (
            warnings.catch_warnings(action="ignore", category=AgeRuleWarning),
            mock.patch.object(uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128))),
            # A report holds the process id, and its length decides where the network cuts the bytes.
            mock.patch("tabletdb.tabletserver.server.os", SimpleNamespace(getpid=lambda: 20_000)),
            mock.patch.object(working_copy, "plyvel", settled_plyvel),
            mock.patch.object(garbage_collector, "_SWEEP_SECONDS", SWEEP_SECONDS),
            mock.patch.multiple(logger, handlers=[trace], propagate=False),
            tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as directory,
        ):
            yield Path(directory)
    finally:
        gc.enable()
        logger.setLevel(level)


class Observer:
    """What a cluster tells whoever checks it."""

    def leads(self, master):
        pass

    def exits(self, name, error):
        """With an error that the product raises on purpose."""

    def arrives(self, server, call):
        """A call for a tablet. It gives what to call if the tablet answers."""
        return lambda: None

    async def ask_master(self, master, method, request, timeout):
        return await master.handle(method, request, timeout)


class _ObservedServer(TabletServer):
    """Every call for a tablet comes by these two methods, whether it was forwarded or not."""

    def __init__(self, observer, **parts):
        super().__init__(**parts)
        self._observer = observer

    async def answer_all(self, calls):
        on_answers = [self._observer.arrives(self, call) for call in calls]
        replies = await super().answer_all(calls)
        for on_answer, reply in zip(on_answers, replies, strict=True):
            if not reply.HasField("error"):
                on_answer()
        return replies

    async def read_page(self, read):
        on_answer = self._observer.arrives(self, read.call)
        page = await super().read_page(read)
        on_answer()
        return page


def _master_port(handle, keyring):
    """In place of grpcio's, which needs real sockets."""

    async def answer(name, request, call):
        return await handle(name, request, time_to_answer(call.remaining_seconds))

    services = []
    for service in map(pb.DESCRIPTOR.services_by_name.get, ("Admin", "Master")):
        methods = [
            Method(name, METHODS[name].request, METHODS[name].response, any_token, False, partial(answer, name))
            for name in service.methods_by_name
        ]
        services.append(Service(service.full_name, methods, Budget(64 * MIB)))
    return Server(Dispatcher(services, keyring).answer, Budget(64 * MIB), frozenset())


class Cluster:
    def __init__(self, loop, random, trace, directory, open_store, master_settings, server_settings, beside=None):
        """`open_store(process)` gives a process its Store. With a cluster to be `beside`, it is on that network."""
        self.id = f"{beside.id}+" if beside else "simulated"
        self.loop = loop
        self.random = random
        self.trace = trace
        self.wires = beside.wires if beside else Wires(loop, random, trace)
        self.locks = LockServer(self.wires, master_settings.session_timeout_seconds)
        self.observer = Observer()
        self.master_settings = master_settings
        self.server_settings = server_settings
        self.max_skew_us = 0
        self.tablet_limit = 1000
        # The latest start under each name.
        self.processes = {}
        self.machines = defaultdict(Machine)
        self.servers = {}
        self.masters = {}
        self._directory = directory
        self._open_store = open_store
        self._leave = {}

    def names(self, prefix=""):
        return [name for name in self.processes if name.startswith(prefix)]

    def cache(self, name):
        return self._directory / name

    def start(self, name):
        """Start "master-N" or "server-N", unless it runs. It starts again whenever it exits by itself."""
        if name not in self.processes or not self.processes[name].alive:
            process = self.processes[name] = Process(self.loop, name, self.machines[name])
            process.skew_us = self.random.randint(-self.max_skew_us, self.max_skew_us)
            process.spawn(self._supervise(process))

    def add_process(self, name):
        """For a client."""
        process = self.processes[name] = Process(self.loop, name)
        return process

    def seeds(self):
        return self.random.sample(servers := self.names("server"), len(servers))

    def client(self, name, timeout=30):
        """A Process and its asyncio client."""
        process = self.add_process(name)
        session = Session(self.seeds(), timeout, SimulatedNetwork(self.wires, process), process)
        return process, Client(session, PROJECT, INSTANCE)

    def terminate(self, name):
        """SIGTERM, for a tablet server."""
        if name in self._leave:
            self._leave[name].set()

    def delete_cache(self, name):
        shutil.rmtree(self.cache(name), ignore_errors=True)

    def kill_all(self):
        for process in self.processes.values():
            process.kill()

    async def _supervise(self, process):
        session = self.locks.session(process)
        try:
            await (self._run_master if process.name.startswith("master") else self._run_server)(process, session)
        except TabletDBError as error:
            self.trace.tell(f"  {process.name} exits: {error}")
            self.observer.exits(process.name, error)
        except Exception as error:
            self.loop.fail(as_violation(error))
        process.kill()
        self.locks.end(session)
        self.loop.call_later(self.random.uniform(0.05, 1), self._restart, process, context=self.loop.outside)

    def _restart(self, process):
        if self.processes[process.name] is process:
            self.start(process.name)

    def _parts(self, process):
        return {
            "cluster": self.id,
            "address": process.name,
            "store": self._open_store(process),
            "cache": self.cache(process.name),
            "network": SimulatedNetwork(self.wires, process),
            "clock": process,
        }

    async def _run_master(self, process, session):
        master = MasterProcess(**self._parts(process), locks=session, settings=self.master_settings)
        self.masters[process.name] = master
        port = _master_port(partial(self.observer.ask_master, master), master.keyring)
        leading = master.run(lambda: master.master and self.observer.leads(master.master))
        await run_together(self.wires.listen(process, port), port.run(), leading)

    async def _run_server(self, process, session):
        leave = self._leave[process.name] = asyncio.Event()
        parts = self._parts(process)
        permit = await new_permit(parts["store"], process)
        with mock.patch.object(resource, "getrlimit", lambda _: (8 * self.tablet_limit,) * 2):
            server = _ObservedServer(
                self.observer,
                **parts,
                permit=permit,
                settings=self.server_settings,
                peer_network=lambda credentials: SimulatedNetwork(self.wires, process),
            )
        self.servers[process.name] = server
        listen = partial(self.wires.listen, process)
        await run_tablet_server(server, frontend_of(server, process), listen, session, leave, lambda: None)
