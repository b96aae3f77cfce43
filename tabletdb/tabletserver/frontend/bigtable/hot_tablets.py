"""ListHotTablets, of google.bigtable.admin.v2.BigtableInstanceAdmin.

Servers count a tablet's rows, not its CPU time, and keep only a moving average. So the answer is about the present, and
its percentage is one of rows.
"""

import re

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.text import show
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable.fields import CLUSTER, instance_of, microseconds, parts_of, timestamp
from tabletdb.tabletserver.frontend.bigtable.instances import Instances
from tabletdb.tabletserver.frontend.bigtable.records import AskMaster
from tabletdb.tabletserver.frontend.dispatcher import rpc

# About what one server does in single-row calls. Against less, a trickle on an idle cluster would read as 100%.
_LEAST_FULL_ROWS_PER_SECOND = 10_000
_AVERAGED_US = 5_000_000
# A caller's "now" is older than ours by its clock's error, and by the time that it takes to read its pages.
_PRESENT_US = 300_000_000
# The page's size, then the tablets to come. Ranks change between calls, so an offset would repeat and miss some.
_TOKEN = re.compile(r"[1-9][0-9]{0,9}(-[0-9]{1,18}){1,100}")


class HotTablets:
    def __init__(self, ask_master: AskMaster, instances: Instances, clock: Clock) -> None:
        self._ask_master = ask_master
        self._instances = instances
        self._clock = clock

    @rpc(admin.ListHotTabletsRequest, admin.ListHotTabletsResponse, rights.any_token)
    async def list_hot_tablets(self, request: Message, call: ServerCall) -> Message:
        parts_of(request.parent, CLUSTER, "parent")
        now_us = self._clock.now_us()
        _require_present(request, now_us)
        size, to_come = _paging(request)
        await self._instances.get_cluster(admin.GetClusterRequest(name=request.parent), call)
        prefix = f"{instance_of(request.parent)}/tables/"
        tables = (await self._ask_master("ListTables", pb.ListRequest(prefix=prefix), call.timeout)).tables
        wanted = pb.BusyTabletsRequest(tables=[table.name for table in tables], tablets=to_come)
        busy = await self._ask_master("ListBusyTablets", wanted, call.timeout)
        tablets = sorted(busy.tablets, key=lambda tablet: to_come.index(tablet.id)) if to_come else busy.tablets
        size = size or len(tablets)
        full = max(busy.busiest_server_rows_per_second, _LEAST_FULL_ROWS_PER_SECOND)
        response = admin.ListHotTabletsResponse()
        for tablet in tablets[:size]:
            response.hot_tablets.add(
                name=f"{request.parent}/hotTablets/{tablet.id}",
                table_name=tablet.table,
                start_time=timestamp(now_us - _AVERAGED_US),
                end_time=timestamp(now_us),
                start_key=show(tablet.start),
                end_key=show(tablet.end),
                node_cpu_usage_percent=min(100 * tablet.rows_per_second / full, 100),
            )
        if rest := [tablet.id for tablet in tablets[size:]]:
            response.next_page_token = "-".join(map(str, [size, *rest]))
        return response


def _require_present(request: Message, now_us: int) -> None:
    start_us = microseconds(request.start_time)
    if request.HasField("end_time") and microseconds(request.end_time) < start_us:
        raise InvalidArgument("start_time must not be after end_time")
    end_us = microseconds(request.end_time) if request.HasField("end_time") else now_us
    if start_us > now_us + _PRESENT_US or end_us < now_us - _PRESENT_US:
        raise InvalidArgument("start_time to end_time must include the present: tabletdb keeps no past of hot tablets")


def _paging(request: Message) -> tuple[int, list[int]]:
    if request.page_size < 0:
        raise InvalidArgument("page_size must not be negative")
    if not request.page_token:
        return request.page_size, []
    if not _TOKEN.fullmatch(request.page_token):
        raise InvalidArgument("page_token is not one that this call returned")
    size, *to_come = map(int, request.page_token.split("-"))
    return request.page_size or size, to_come
