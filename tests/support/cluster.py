"""Masters and tablet servers as real processes, on any store."""

import os
import signal
import subprocess
import sys
import threading
import uuid

import grpc

import tabletdb
from tabletdb.protocol import tabletdb_pb2 as pb
from tests.support.process import free_port
from tests.support.serve import run_tabletdb, wait_until

START_AGAIN = 75


class Daemon:
    """One master or tablet server. It keeps its address, its cache and its log across starts."""

    def __init__(self, role, directory, host, command, environment):
        self.role = role
        self.port = free_port()
        self.address = f"{host}:{self.port}"
        self.cache = directory / "cache"
        self.log = directory / "log"
        self.process = None
        self.starts = 0
        self._stdout = directory / "stdout"
        self._command = [*map(str, command), "--port", str(self.port), "--cache", str(self.cache), "--exit-with-stdin"]
        self._environment = environment
        self._lock = threading.RLock()
        self._supervised = False
        directory.mkdir(parents=True)

    def __repr__(self):
        return self.log.parent.name

    @property
    def pid(self):
        return self.process.pid

    def start(self):
        with self._lock, self.log.open("ab") as log, self._stdout.open("wb") as stdout:
            if self.process:
                self.process.stdin.close()
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=stdout, stderr=log, env=self._environment
            )
            self.starts += 1
            self._supervised = True
        return self

    def wait_ready(self):
        wait_until(lambda: self.crashed() or "ready on" in self._stdout.read_text())
        assert not self.crashed(), f"{self} exited with {self.process.returncode}:\n{self.log.read_text()[-3000:]}"
        return self

    def kill(self):
        self._end(signal.SIGKILL)

    def terminate(self):
        """Ask it to leave, and return its exit status."""
        return self._end(signal.SIGTERM)

    def _end(self, how):
        with self._lock:
            self._supervised = False
            self.process.send_signal(how)
        status = self.process.wait(120)
        self.process.stdin.close()
        return status

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def crashed(self):
        """Whether it ended unasked, other than to be started again."""
        with self._lock:
            return self._supervised and self.process.poll() not in (None, START_AGAIN)

    def restart_if_fenced(self):
        with self._lock:
            if self._supervised and self.process.poll() == START_AGAIN:
                self.start()


class Cluster:
    """`with Cluster(folder, zookeeper=service) as cluster:`. Without ZooKeeper it uses a lock directory.

    Leaving the block fails if a daemon crashed. Each daemon's log is below the folder.
    """

    def __init__(
        self,
        directory,
        *,
        zookeeper=None,
        store=None,
        environment=None,
        masters=1,
        servers=2,
        session_timeout=4,
        master_arguments=(),
        server_arguments=(),
        module="tabletdb",
    ):
        self.directory = directory
        self.zookeeper = zookeeper
        self.store = store or str(directory / "store")
        self.environment = os.environ | (environment or {})
        self.locks = ["--locks", directory / "locks"]
        if zookeeper:
            self.locks = ["--zookeeper", f"{zookeeper.address}/{uuid.uuid4().hex}"]
        self.masters, self.servers = [], []
        self._wanted = masters, servers
        self._session_timeout = session_timeout
        self._arguments = {"master": master_arguments, "tabletserver": server_arguments}
        self._module = module
        self._stopping = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)

    @classmethod
    def on(cls, store_service, directory, **options):
        """On a new store in an S3 or HDFS service, or with None in a directory."""
        if store_service:
            options |= {"store": store_service.new_url(), "environment": store_service.client_environment}
        return cls(directory, **options)

    def __enter__(self):
        self._supervisor.start()
        try:
            for role, count in zip(("master", "tabletserver"), self._wanted, strict=True):
                for _ in range(count):
                    self.add(role)
            self.wait_ready()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_):
        crashes = [f"{daemon}:\n{daemon.log.read_text()[-3000:]}" for daemon in self.daemons if daemon.crashed()]
        self._stop()
        assert not crashes, "crashed: " + "\n".join(crashes)

    def _stop(self):
        self._stopping.set()
        self._supervisor.join()
        for daemon in self.daemons:
            daemon.kill()

    def _supervise(self):
        while not self._stopping.wait(0.1):
            for daemon in self.daemons:
                daemon.restart_if_fenced()

    @property
    def daemons(self):
        return self.masters + self.servers

    @property
    def address(self):
        return ",".join(server.address for server in self.servers)

    def add(self, role, *arguments, host="127.0.0.1", launcher=()):
        """Start a "master" or a "tabletserver" without waiting for it. `launcher` goes before its command."""
        command = [*launcher, sys.executable, "-m", self._module, role, "--store", self.store, *self.locks]
        command += ["--session-timeout", self._session_timeout, *self._arguments[role], *arguments]
        group = self.masters if role == "master" else self.servers
        group.append(Daemon(role, self.directory / f"{role}-{len(group)}", host, command, self.environment).start())
        return group[-1]

    def wait_ready(self):
        for daemon in self.daemons:
            daemon.wait_ready()

    def connect(self, **options):
        return tabletdb.connect(self.address, **options)

    def run(self, *arguments, **options):
        return run_tabletdb(*arguments, env=self.environment | {"TABLETDB_ADDRESS": self.address}, **options)

    def server_at(self, address):
        return next(server for server in self.servers if server.address == address)

    def owners(self, table):
        """The address of each tablet's server, in key order, once all are served."""
        with self.connect() as db:

            def all_served():
                tablets = db.tablets(table)
                return all(tablet.state == "serving" for tablet in tablets) and [tablet.server for tablet in tablets]

            return wait_until(all_served)

    def active_master(self):
        return wait_until(lambda: next(filter(_holds_lock, self.masters), None))


def _holds_lock(master):
    with grpc.insecure_channel(master.address) as channel:
        try:
            reply = channel.unary_unary("/tabletdb.v2.Master/Status")(b"", timeout=2)
        except grpc.RpcError:
            return False
    return pb.MasterStatus.FromString(reply).holds_lock
