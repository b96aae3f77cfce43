"""Consistency tokens. One holds a time, and passes once every site of its table has every write up to that time."""

import re
from collections.abc import AsyncIterator
from functools import partial

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.replication import Role
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router


async def new_token(router: Router, table: pb.Table, now_us: int, timeout: float) -> str:
    """Commit times can run ahead of this server's clock, so the tablets are asked too."""
    time_us = now_us
    if _has_peers(Role(table)):
        async for progress in _progress_of_tablets(router, table, timeout):
            time_us = max(time_us, progress.last_commit_us)
    return f"{table.id}-{table.created_us}-{time_us}"


async def is_consistent(router: Router, table: pb.Table, token: str, timeout: float) -> bool:
    if not (match := re.fullmatch(f"{table.id}-{table.created_us}-([0-9]{{1,19}})", token)):
        raise InvalidArgument("consistency_token was not generated for this table")
    role = Role(table)
    if any(link.broken and not link.is_promoted for link in role.links.values()):
        return False
    if _has_peers(role):
        async for progress in _progress_of_tablets(router, table, timeout):
            if not has_reached(role, progress, int(match[1])):
                return False
    return True


def has_reached(role: Role, progress: pb.TabletProgress, time_us: int) -> bool:
    """A link that the tablet does not mention has reached nowhere."""
    reports = {report.link: report for report in progress.links if not report.broken}
    silent = pb.LinkReport()
    reached = [reports.get(link.id, silent).delivered_us for link in role.sends_over]
    reached += [reports.get(link.id, silent).complete_us for link in role.receives_over]
    return all(each >= time_us for each in reached)


def _has_peers(role: Role) -> bool:
    return bool(role.sends_over or role.receives_over)


async def _progress_of_tablets(router: Router, table: pb.Table, timeout: float) -> AsyncIterator[pb.TabletProgress]:
    """Each answer says which rows it covers, so none is missed in a split or merge."""

    ask = partial(router.send, pb.Call(method=pb.Call.PROGRESS))
    key, attempts = b"", Attempts(router.clock, timeout)
    while True:
        progress = pb.TabletProgress.FromString((await router.route(table.name, key, attempts, ask)).response)
        yield progress
        if not (key := progress.rows.end):
            return
