"""The parts that a tablet server's queries need, put together."""

from tabletdb.protocol.bigtable import Message, admin
from tabletdb.rpc.router import Router
from tabletdb.tabletserver.frontend.admission import Admission
from tabletdb.tabletserver.frontend.bigtable.records import Records
from tabletdb.tabletserver.query.execution import Resources
from tabletdb.tabletserver.query.plans import Plans
from tabletdb.tabletserver.query.views import Views
from tabletdb.tabletserver.server import TabletServer


class Queries:
    def __init__(self, server: TabletServer, router: Router, limit_bytes: int) -> None:
        async def find_view(name: str, timeout: float) -> Message | None:
            return await Records(server.handle).get(admin.LogicalView, name, timeout)

        # An admission of their own, since they keep their pages while they wait for a worker.
        self.resources = Resources(router, server.workers, Admission(limit_bytes))
        self.plans = Plans(server.workers, server.handle_for_caller, find_view, router.clock)
        self.views = Views(server.handle_for_caller, self.plans)
