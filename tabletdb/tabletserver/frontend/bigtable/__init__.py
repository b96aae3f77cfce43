"""Google's gRPC services, so that Bigtable's own clients work against any tablet server."""

import grpc

from tabletdb.protocol.clock import Clock
from tabletdb.rpc.router import Router
from tabletdb.tabletserver.frontend.bigtable.backups import Backups
from tabletdb.tabletserver.frontend.bigtable.data import Data
from tabletdb.tabletserver.frontend.bigtable.discovery import discovery_handlers
from tabletdb.tabletserver.frontend.bigtable.instances import Instances
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.bigtable.records import Records
from tabletdb.tabletserver.frontend.bigtable.rpc import methods_of, service_handler
from tabletdb.tabletserver.frontend.bigtable.tables import Tables
from tabletdb.tabletserver.server import TabletServer


def google_handlers(router: Router, server: TabletServer, clock: Clock) -> list[grpc.GenericRpcHandler]:
    """gRPC itself answers UNIMPLEMENTED to every method that these leave out."""
    ask_master, scans = server.handle_for_caller, server.admission.scans
    records = Records(ask_master)
    operations = Operations(records, clock)
    instances = Instances(ask_master, records, operations, clock)
    tables = Tables(router, ask_master, instances, operations, clock)
    backups = Backups(ask_master, instances, operations, clock)
    services = {
        "google.bigtable.v2.Bigtable": methods_of(Data(router, server)),
        "google.bigtable.admin.v2.BigtableTableAdmin": methods_of(tables) + methods_of(backups),
        "google.bigtable.admin.v2.BigtableInstanceAdmin": methods_of(instances),
        "google.longrunning.Operations": methods_of(operations),
    }
    handlers = [service_handler(name, methods, scans) for name, methods in services.items()]
    return handlers + discovery_handlers(services, scans)
