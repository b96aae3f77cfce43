"""Google's gRPC services, so that Bigtable's own clients work against any tablet server."""

from tabletdb.protocol.clock import Clock
from tabletdb.rpc.locator import Locator
from tabletdb.rpc.retry import WriteIds
from tabletdb.rpc.router import Router
from tabletdb.tabletserver.frontend.admission import Admission
from tabletdb.tabletserver.frontend.bigtable.backups import Backups
from tabletdb.tabletserver.frontend.bigtable.data import Data
from tabletdb.tabletserver.frontend.bigtable.discovery import discovery_services
from tabletdb.tabletserver.frontend.bigtable.instances import Instances
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.bigtable.records import Records
from tabletdb.tabletserver.frontend.bigtable.tables import Tables
from tabletdb.tabletserver.frontend.dispatcher import Service, methods_of
from tabletdb.tabletserver.server import TabletServer


def google_services(server: TabletServer, clock: Clock, limit_bytes: int) -> list[Service]:
    router = Router(server.network, Locator([server.address]), WriteIds(), clock)
    ask_master, admission = server.handle_for_caller, Admission(limit_bytes)
    records = Records(ask_master)
    operations = Operations(records, clock)
    instances = Instances(ask_master, records, operations, clock)
    tables = Tables(router, ask_master, instances, operations, clock)
    backups = Backups(ask_master, instances, operations, clock)
    services = {
        "google.bigtable.v2.Bigtable": methods_of(Data(router, admission)),
        "google.bigtable.admin.v2.BigtableTableAdmin": methods_of(tables) + methods_of(backups),
        "google.bigtable.admin.v2.BigtableInstanceAdmin": methods_of(instances),
        "google.longrunning.Operations": methods_of(operations),
    }
    services |= discovery_services(services, admission)
    return [Service(name, methods, admission) for name, methods in services.items()]
