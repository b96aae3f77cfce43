"""Our own call Follow."""

import asyncio

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import READ, caller
from tabletdb.protocol.errors import DeadlineExceeded
from tabletdb.protocol.schema import parse
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.changes_cursor import ChangeCursor
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.changes.follower import ChangeSources, Follower, Following
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.write.outcomes import wire_error

# Something goes out this often, so that the caller can tell a quiet table from a server that is stuck.
_PULSE_SECONDS = 0.2
_MAY_READ = rights.on_table("table", READ)


class NativeChanges:
    def __init__(self, sources: ChangeSources) -> None:
        self._sources = sources

    async def follow(self, outer: pb.Call, call: ServerCall) -> list[bytes]:
        request = parse(pb.FollowRequest, outer.request, "the FollowRequest")
        if not caller.get().is_admin:
            _MAY_READ(caller.get(), request)
        until_us = max(request.until_us, 0) if request.HasField("until_us") else None
        following = Following(request.table, until_us, outer.timeout_ms / 1000 or 60)
        try:
            async with Follower(self._sources, following, call) as follower:
                cursor = await run_together(follower.check(ChangeCursor.of(request.cursor)), _pulse(call))
                follower.start(cursor)
                await call.send([_summary(pb.FollowNews(start=cursor.message))])
                while not follower.is_finished:
                    pages = [read.serialized for read in await follower.take(_PULSE_SECONDS)]
                    await call.send([pb.Page(following=len(pages), has_more=True).SerializeToString(), *pages])
                    del pages
        except DeadlineExceeded as error:
            return [_summary(pb.FollowNews(gave_up=wire_error(error)), has_more=False)]
        return [_summary(pb.FollowNews(), has_more=False)]


async def _pulse(call: ServerCall) -> None:
    while True:
        await asyncio.sleep(_PULSE_SECONDS)
        await call.send([_summary(pb.FollowNews())])


def _summary(news: pb.FollowNews, *, has_more: bool = True) -> bytes:
    return pb.Page(resume_after=news.SerializeToString(), has_more=has_more).SerializeToString()
