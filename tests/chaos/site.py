"""A whole cluster on one host of the private network, with TLS and tokens of its own, and writers for it."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Event

from tabletdb.tools.daemons.authority import issue
from tests.chaos.network import Host
from tests.support.cluster import Cluster
from tests.support.serve import wait_until

# All cells have one timestamp, so that two puts to a row collide.
_TIMESTAMP = datetime(2020, 1, 1, tzinfo=UTC)
_SHARED_ROWS = 300


class Site(Cluster):
    def __init__(self, directory, number):
        super().__init__(directory, masters=0, servers=0, session_timeout=2)
        self.name, self.host, self._certs = directory.name, Host(number), directory / "certs"
        directory.mkdir()
        issue(self._certs, [self.host.address])
        self.ca, self._token_file = self._certs / "ca.pem", directory / "admin.token"

    def wait_ready(self):
        if not self.daemons:
            listen = ["--host", "0.0.0.0", "--advertise", self.host.address, "--tls", self._certs]
            for role in ("master", "tabletserver", "tabletserver"):
                self.add(role, *listen, host=self.host.address, launcher=self.host.launcher)
        super().wait_ready()

    def __enter__(self):
        super().__enter__()
        self.token = (self._certs / "cluster.token").read_text().strip()
        with self.connect() as db:
            self.token = db.create_token("operator", admin="*")
        self._token_file.write_text(self.token)
        self.db = self.connect()
        return self

    def __exit__(self, *error):
        self.db.close()
        super().__exit__(*error)

    def connect(self):
        return super().connect(token=self.token, ca=self.ca, timeout=60)

    def run_with(self, peer, command, table, *options):
        """A command that names a table and a peer."""
        ours = ["--ca", self.ca, "--token-file", self._token_file]
        theirs = ["--peer-ca", peer.ca, "--peer-token-file", peer._token_file]
        return self.run(command, table, peer.address, *options, *ours, *theirs)

    def link(self, table):
        return self.db.replication(table)[-1]

    def kill_an_owner(self, table):
        """Returns the server, which stays down."""
        server = self.server_at(self.owners(table)[0])
        server.kill()
        return server

    def cells(self, table):
        return {row.key: row.cells() for row in self.db.table(table).scan(versions="all")}

    def values(self, table):
        return {row.key.decode(): row["f:"].decode() for row in self.db.table(table).scan()}


def cut(one, other):
    one.host.cut_off_from([other.host.address])
    other.host.cut_off_from([one.host.address])


def heal(*sites):
    for site in sites:
        site.host.heal()


def wait_for_delivery(source, peer, table):
    now = datetime.now(UTC)
    wait_until(lambda: (through := peer.link(table).complete_through) and through >= now, 30)
    assert source.link(table).state == peer.link(table).state == "live"


@dataclass(frozen=True)
class Write:
    """An acknowledged one. A delete has no value."""

    key: str
    value: str | None
    begun: datetime
    acknowledged: datetime


class Writer:
    """Puts and deletes rows of its own, and rows that other sites' writers take too. No write may fail."""

    def __init__(self, site, table):
        self.site, self.table, self.writes = site, table, []

    def run(self, stop):
        draw, own = random.Random(self.site.name), []
        with self.site.connect() as db:
            table = db.table(self.table)
            for number in itertools.count():
                if stop.is_set():
                    return
                value = f"{self.site.name}-{number}" if draw.random() < 0.75 or not own else None
                if draw.random() < 0.3:
                    key = f"{draw.randrange(_SHARED_ROWS) * 3:03}-shared"
                elif value:
                    own.append(key := f"{draw.randrange(1000):03}-{value}")
                else:
                    key = own.pop(draw.randrange(len(own)))
                begun = datetime.now(UTC)
                table.put(key, {"f:": value}, timestamp=_TIMESTAMP) if value else table.delete(key)
                self.writes.append(Write(key, value, begun, datetime.now(UTC)))
                time.sleep(0.003)


@contextmanager
def writing(*writers):
    """Yields a function that waits until each has had so many more writes acknowledged."""
    stop = Event()
    with ThreadPoolExecutor(len(writers)) as pool:
        outcomes = [pool.submit(writer.run, stop) for writer in writers]

        def wait_for_writes(count):
            goals = [(writer, len(writer.writes) + count) for writer in writers]
            wait_until(lambda: any(o.done() for o in outcomes) or all(len(w.writes) >= n for w, n in goals), 30)

        try:
            yield wait_for_writes
        finally:
            stop.set()
            for outcome in outcomes:
                outcome.result()
