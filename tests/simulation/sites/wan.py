"""What lies between two sites, in the place of a router: it delays, loses and repeats calls, and is cut."""

from types import SimpleNamespace

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotServed, TabletDBError, Unavailable
from tabletdb.rpc.router import error_of
from tabletdb.tabletserver.write.outcomes import wire_error

_TIMEOUT_SECONDS = 0.3


class WanRouter:
    def __init__(self, world, near, far, clock):
        self.clock = clock
        self.network, self.locator = None, self
        self._world = world
        self._near, self._far = near, far

    async def find(self, *_):
        return SimpleNamespace(tablets=[_located(owner) for owner in self._far.owners])

    async def route(self, table, row, attempts, attempt):
        return await attempt(_located(self._far.owner_of(row)), _TIMEOUT_SECONDS, None)

    async def send(self, call, tablet, *_):
        world, owner = self._world, tablet.address
        world.on_shipment(self._near, self._far, shipment := pb.Shipment.FromString(call.request))
        if world.random.random() < world.duplication:
            world.loop.call_later(1.5 * world.random.random(), self._repeat, shipment, call, context=world.loop.outside)
        answer = world.loop.create_future()
        if self._gets_through(self._near, self._far):
            world.loop.call_later(world.latency(), self._arrive, owner, call, answer, context=world.loop.outside)
        timer = world.loop.call_later(_TIMEOUT_SECONDS + 0.5 * world.random.random(), _settle, answer, None)
        reply = await answer
        timer.cancel()
        if reply is None:
            raise Unavailable("the peer did not answer")
        if reply.HasField("error"):
            raise error_of(reply.error)
        return reply

    def _gets_through(self, sender, receiver):
        return not self._world.cuts[sender, receiver] and self._world.random.random() >= self._world.loss

    def _repeat(self, shipment, call):
        owner = self._far.owner_of(shipment.rows.start)
        if not owner.bounds.end or b"" < shipment.rows.end <= owner.bounds.end:
            self._world.counts["duplicate"] += 1
            self._arrive(owner, call, self._world.loop.create_future())

    def _arrive(self, owner, call, answer):
        async def reply():
            try:
                found = pb.Reply(response=await owner.replicator.answer(owner, owner.tablet, call))
            except NotServed as error:
                found = pb.Reply(error=wire_error(error))
            except TabletDBError as error:
                if "takes no changes over this link" not in str(error):
                    raise
                found = pb.Reply(error=wire_error(error))
            if owner.serving and self._gets_through(self._far, self._near):
                world.loop.call_later(world.latency(), _settle, answer, found, context=world.loop.outside)

        world = self._world
        if owner.serving:
            owner.spawn(reply())


def _located(owner):
    return SimpleNamespace(rows=owner.bounds, address=owner)


def _settle(future, result):
    if not future.done():
        future.set_result(result)
