"""Google's gRPC services, so that Bigtable's own clients work against any tablet server."""

from tabletdb.rpc.budget import Budget
from tabletdb.rpc.router import Router
from tabletdb.tabletserver.changes.follower import ChangeSources
from tabletdb.tabletserver.frontend.admission import Admission
from tabletdb.tabletserver.frontend.bigtable.authorized_views import AuthorizedViews
from tabletdb.tabletserver.frontend.bigtable.backups import Backups
from tabletdb.tabletserver.frontend.bigtable.changes import ChangeStreams
from tabletdb.tabletserver.frontend.bigtable.data import Data
from tabletdb.tabletserver.frontend.bigtable.discovery import discovery_services
from tabletdb.tabletserver.frontend.bigtable.hot_tablets import HotTablets
from tabletdb.tabletserver.frontend.bigtable.instances import Instances
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.bigtable.records import Records
from tabletdb.tabletserver.frontend.bigtable.sql import LogicalViews, Sql
from tabletdb.tabletserver.frontend.bigtable.tables import Tables
from tabletdb.tabletserver.frontend.dispatcher import Service, methods_of
from tabletdb.tabletserver.query.queries import Queries
from tabletdb.tabletserver.server import TabletServer


def google_services(server: TabletServer, router: Router, queries: Queries, limit_bytes: int) -> list[Service]:
    ask_master, admission, clock = server.handle_for_caller, Admission(limit_bytes), router.clock
    records = Records(ask_master)
    operations = Operations(records, clock)
    instances = Instances(ask_master, records, operations, clock)
    tables = Tables(router, ask_master, instances, operations, clock)
    backups = Backups(ask_master, instances, operations, clock)
    authorized = AuthorizedViews(ask_master, operations, clock)
    views = LogicalViews(queries.views, operations, clock)
    changes = ChangeStreams(ChangeSources.of(server, router, limit_bytes), instances)
    services = {
        "google.bigtable.v2.Bigtable": methods_of(Data(router, admission))
        + methods_of(Sql(queries, clock))
        + methods_of(changes),
        "google.bigtable.admin.v2.BigtableTableAdmin": methods_of(tables)
        + methods_of(backups)
        + methods_of(authorized),
        "google.bigtable.admin.v2.BigtableInstanceAdmin": methods_of(instances)
        + methods_of(views)
        + methods_of(HotTablets(ask_master, instances, clock)),
        "google.longrunning.Operations": methods_of(operations),
    }
    services |= discovery_services(services, requests := Budget(limit_bytes))
    return [Service(name, methods, requests) for name, methods in services.items()]
