"""Checks the invariants at each step that could break one, and says what keeps a cluster from being at rest."""

from itertools import pairwise
from typing import NamedTuple

from crc32c import crc32c

from tabletdb.master.metadata.transitions import LOSSES_KEPT
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.protocol.ranges import RowRange
from tabletdb.storage import layout
from tabletdb.storage.fencing import Fenced
from tabletdb.storage.files import files_named_by, files_of
from tabletdb.storage.formats import unseal
from tests.simulation.cluster import Observer
from tests.simulation.loop import Violation
from tests.simulation.workload import MARK

# Writes in flight when the log reaches its cap, and purges, which are never refused.
_LOG_CAP_SLACK_BYTES = 24_000


class _Owner(NamedTuple):
    """Of two whose rows overlap, the successor sorts later."""

    tablet: int
    epoch: int
    server: str
    table: int
    rows: RowRange


class Invariants(Observer):
    def __init__(self, cluster, disks):
        # The one of the latest generation, dead or alive. Its catalog is the last that anyone was told.
        self.master = None
        # By committed load, when the last of its files was let go. None until then.
        self.loads_attached_at = {}
        self._cluster = cluster
        self._disks = disks
        self._root_number, self._root = 0, pb.RootRecord()
        self._progress = {}
        self._losses = []
        self._load_tables = {}
        self._checksums = {}
        self._first_answers = {}
        # By table id. That of a dropped table is None.
        self._names = {}
        disks.on_write, disks.on_delete = self._on_write, self._on_delete

    def leads(self, master):
        if not self.master or master.metadata.generation > self.master.metadata.generation:
            self.master = master
            master.metadata.listeners.append(lambda *_: master is self.master and self._check_catalog())
            self._check_catalog()

    def exits(self, name, error):
        if isinstance(error, Damaged):
            self.check_damage(error)
        elif not isinstance(error, Fenced):
            self._fail(f"no unexpected errors: {name} gave up for good: {error!r}")

    def check_damage(self, error):
        if not any(path in str(error) for path in self._disks.garbled):
            self._fail(f"damage is named: nothing that this names was damaged: {error}")

    def arrives(self, server, call):
        lifecycle, arrived_at = server.lifecycles.get(call.tablet), self._cluster.loop.now
        return lambda: self._check_owner(server, lifecycle or server.lifecycles[call.tablet], arrived_at)

    def _check_owner(self, server, lifecycle, arrived_at):
        record = lifecycle.record
        owner = _Owner(record.id, record.epoch, server.address, record.table, RowRange(record.start, record.end))
        self._first_answers.setdefault(owner, self._cluster.loop.now)
        for other, since in self._first_answers.items():
            if since < arrived_at and other > owner and other.table == owner.table and other.rows.intersect(owner.rows):
                self._fail(f"one serving owner: {owner} answered a call that it got after {other} had answered one")

    async def ask_master(self, master, method, request, timeout):
        response = await master.handle(method, request, timeout)
        if method == "AddLoadFile":
            self._cluster.trace.own_step("registers a load's file")
        if MARK in request.SerializeToString() + response.SerializeToString():
            self._fail(f"no row data at the master: {method} carried some")
        return response

    def unrest(self):
        """Why the cluster is not yet at rest, with all tablets served and no garbage; None if it is."""
        cluster, catalog = self._cluster, self.master.catalog
        if not any(cluster.processes[name].alive and m.master is self.master for name, m in cluster.masters.items()):
            return "there is no master"
        servers = {server.id: server for name, server in cluster.servers.items() if cluster.processes[name].alive}
        if catalog.servers.keys() != servers.keys() or len(servers) != len(cluster.names("server")):
            return f"METADATA lists the servers {sorted(catalog.servers)}, and {sorted(servers)} run"
        serving = {
            (s.id, h.record.id, h.record.epoch, h.serving) for s in servers.values() for h in s.lifecycles.values()
        }
        if odd := serving ^ {(tablet.owner, tablet.id, tablet.epoch, True) for tablet in catalog.tablets.values()}:
            return f"METADATA and the servers differ on {sorted(odd)}"
        if planned := [tablet.id for tablet in catalog.tablets.values() if tablet.HasField("plan")]:
            return f"the tablets {planned} have yet to be released"
        if loading := [load for load in catalog.loads if not self.loads_attached_at.get(load)]:
            return f"the loads {loading} are open, or being attached"
        if orphans := sorted((catalog.bases.keys() | catalog.past_schemas.keys()) - catalog.tables.keys()):
            return f"the tables {orphans} are gone, and their histories are not"
        if catalog.dropped or catalog.dropped_tablets:
            return f"the dropped tables {sorted(catalog.dropped | catalog.dropped_tablets)} are kept"
        for server in servers.values():
            copies = sorted(path.name for path in (cluster.cache(server.address) / "work").glob("*"))
            if len(copies) != len(server.lifecycles):
                return f"{server.address} has the working copies {copies} for the tablets {sorted(server.lifecycles)}"
        return self._garbage(servers)

    def _garbage(self, servers):
        metadata = self._root.metadata
        needed = {*self._named_files(), layout.root_path(self._root_number)}
        for server in (*servers, metadata.owner):
            needed |= {layout.permit_path(server), layout.marker_path(server)}
            segments = self._segments(server)
            kept = [n for n in segments if n >= metadata.log.segment] if server == metadata.owner else segments[-1:]
            needed.update(layout.segment_path(server, segment) for segment in kept)
        if garbage := sorted(self._disks.objects.keys() - needed):
            return f"the store still holds {garbage[:10]}"
        return None

    def _fail(self, message):
        self._cluster.loop.fail(Violation(message))

    def _tablets(self):
        """With those of dropped tables."""
        if not self.master:
            return [self._root.metadata]
        dropped = [each for table in self.master.catalog.dropped for each in self._dropped_tablets(table)]
        return [self._root.metadata, *self.master.catalog.tablets.values(), *dropped]

    def _dropped_tablets(self, table):
        tablets = [each.tablet for each in self.master.catalog.dropped_tablets.get(table, {}).values()]
        return sorted(tablets, key=lambda tablet: tablet.start)

    def _named_files(self):
        """By path, what names each."""
        uploads = self.master.catalog.uploads if self.master else {}
        named = {upload.file.file.path: f"load {load}" for load in uploads for upload in uploads[load].values()}
        for base in self.master.catalog.all_bases() if self.master else ():
            named |= {file.path: f"a base of table {base.table}" for file in files_of(base.checkpoint)}
        return named | {file.path: f"tablet {t.id}" for t in self._tablets() for file in files_named_by(t)}

    def _segments(self, server):
        directory = layout.log_directory(server) + "/"
        return layout.numbers_in([path for path in self._disks.objects if path.startswith(directory)])

    def _check_catalog(self):
        catalog = self.master.catalog
        for table in [*catalog.tables, *catalog.dropped]:
            tablets = catalog.tablets_of(table) if table in catalog.tables else self._dropped_tablets(table)
            edges = [b"", *(edge for tablet in tablets for edge in (tablet.start, tablet.end)), b""]
            if len(edges) == 2 or edges[::2] != edges[1::2] or any(a >= b for a, b in pairwise(edges[:-2:2])):
                self._fail(f"coverage: the tablets of table {table} have the bounds {edges[1:-1]}")
        for tablet in catalog.tablets.values():
            progress = tablet.epoch, tablet.checkpoint.sequence
            if any(now < before for now, before in zip(progress, self._progress.get(tablet.id, progress), strict=True)):
                self._fail(f"METADATA never goes back: tablet {tablet.id}, {self._progress[tablet.id]} to {progress}")
            self._progress[tablet.id] = progress
        for server in catalog.servers:
            held = [tablet.id for tablet in catalog.owned_by(server) if tablet.table not in catalog.snapshots]
            if len(held) > self._cluster.tablet_limit:
                self._fail(f"bounded servers: {server} was given the tablets {held}")
        self._check_losses(catalog)
        self._check_loads(catalog)
        self._note_names(catalog)
        self._check_files_exist()

    def _check_losses(self, catalog):
        losses = [(loss.time_us, loss.address) for loss in catalog.cluster.losses]
        if len(losses) > LOSSES_KEPT:
            self._fail(f"bounded METADATA: it records {len(losses)} lost servers")
        if len(losses) < LOSSES_KEPT and losses[: len(self._losses)] != self._losses:
            self._fail(f"METADATA never goes back: the lost servers were {self._losses}, and are {losses}")
        self._losses = losses
        for tablet in catalog.tablets.values():
            event = tablet.events[-1]
            if event.kind == "recovered" and len(losses) < LOSSES_KEPT and event.time_us not in dict(losses):
                self._fail(f"losses are recorded: tablet {tablet.id} was recovered {event.detail}")

    def _note_names(self, catalog):
        names = dict.fromkeys(catalog.dropped) | {table.id: table.name for table in catalog.tables.values()}
        for table, name in names.items():
            if (old := self._names.get(table, name)) != name:
                self._cluster.trace.own_step(f"{'undrops' if not old else 'renames' if name else 'drops'} a table")
        self._names = names

    def _check_loads(self, catalog):
        paths = [each.file.path for tablet in catalog.tablets.values() for each in tablet.load_files]
        committed = [load.id for load in catalog.loads.values() if load.commit_digest]
        self._load_tables |= {load: catalog.tables[catalog.loads[load].table] for load in committed}
        # No run is long enough for the master to forget one, but those of a replica go when a new copy replaces it.
        live = {table.id: table.name for table in catalog.tables.values()}
        kept = {load for load, table in self._load_tables.items() if live.get(table.id) == table.name}
        if lost := sorted(kept.difference(committed)):
            self._fail(f"METADATA never goes back: the loads {lost} were committed")
        for load in committed:
            if load not in self.loads_attached_at:
                self.loads_attached_at[load] = None
                self._cluster.trace.own_step("commits a load")
            is_named = any(path.startswith(layout.load_origin(load).prefix) for path in paths)
            if is_named and self.loads_attached_at[load]:
                self._fail(f"METADATA never goes back: load {load} had been attached, and is named again")
            if not is_named and not self.loads_attached_at[load]:
                self.loads_attached_at[load] = self._cluster.loop.now

    def _check_files_exist(self):
        for path, holder in self._named_files().items():
            if path not in self._disks.objects:
                self._fail(f"named files exist: {holder} names {path}, which does not")

    def _on_write(self, path):
        directory, _, name = path.rpartition("/")
        if directory == layout.ROOTS and int(name) > self._root_number:
            data = self._disks.objects[path]
            self._root_number, self._root = int(name), unseal(pb.RootRecord, data[: len(data) // 2], path)
            self._check_files_exist()
        elif directory.startswith(layout.TABLETS):
            if self._checksums.setdefault(path, checksum := crc32c(self._disks.objects[path])) != checksum:
                self._fail(f"named files exist: {path} was stored twice with different bytes, in no certain order")
        elif directory.startswith(layout.LOGS) and self.master:
            self._check_log_length(directory.rpartition("/")[2])

    def _check_log_length(self, server):
        pointers = [tablet.log for tablet in self.master.catalog.owned_by(server) if tablet.log.epoch == tablet.epoch]
        if pointers:
            length, segment = 0, min(pointer.segment for pointer in pointers)
            while (data := self._disks.objects.get(layout.segment_path(server, segment))) is not None:
                length, segment = length + len(data), segment + 1
            if length > self._cluster.server_settings.log_cap_bytes + _LOG_CAP_SLACK_BYTES:
                self._fail(f"bounded store: the log of {server} has {length} bytes that no checkpoint covers")

    def _on_delete(self, path):
        if path == layout.root_path(self._root_number) or path in self._named_files():
            self._fail(f"named files exist: {path} was deleted")
        for segment in layout.numbers_in([path]):
            for tablet in self._tablets():
                last = tablet.log.last_segment if tablet.log.HasField("last_segment") else segment
                if path == layout.segment_path(tablet.log.server, segment) and tablet.log.segment <= segment <= last:
                    self._fail(f"named files exist: {path} was deleted, and tablet {tablet.id} points to it")
