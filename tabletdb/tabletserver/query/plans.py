"""Turns a query's text into a plan for its caller, and remembers recent plans.

A prepared query holds its own text, so any server can run it. Nothing in it is trusted.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from google.rpc import error_details_pb2, status_pb2

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import caller
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import FailedPrecondition, NotFound, PermissionDenied, TabletDBError
from tabletdb.protocol.limits import KIB, MAX_QUERY_BYTES, MIB, check_size
from tabletdb.protocol.schema import parse
from tabletdb.protocol.sql_types import SqlType, declared_parameters, metadata_message
from tabletdb.sql.plan import Plan, Request, Source, View
from tabletdb.sql.workers import Workers
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable.fields import INSTANCE, parts_of, table_name
from tabletdb.tabletserver.frontend.bigtable.records import AskMaster

# For so long, a prepared query may go on without seeing a change to its table's families or to its views.
VALID_SECONDS = 60

_REMEMBERED_BYTES = 16 * MIB
# By a full name, whatever the caller's rights.
FindView = Callable[[str, float], Awaitable[Message | None]]


@dataclass(slots=True)
class Prepared:
    plan: Plan
    parameters: dict[str, SqlType]
    # A serialized ResultSetMetadata.
    metadata: bytes
    message: pb.PreparedQuery
    sources: dict[str, Source]
    checked_at: float

    @property
    def size(self) -> int:
        """Roughly, in memory."""
        sources = sum(len(source if isinstance(source, bytes) else source.query) for source in self.sources.values())
        return 4 * KIB + len(self.plan.statement.text) + 10 * (len(self.message.request) + sources)


class Plans:
    def __init__(self, workers: Workers, ask: AskMaster, find_view: FindView, clock: Clock) -> None:
        """`ask` has the rights of `access.caller`."""
        self._workers = workers
        self._ask = ask
        self._find_view = find_view
        self._clock = clock
        # By the caller's token and the request, with the longest unused first.
        self._remembered: OrderedDict[tuple[bytes, bytes], Prepared] = OrderedDict()
        self._remembered_bytes = 0

    async def prepare(self, request: Message, timeout: float) -> Prepared:
        """From a PrepareQueryRequest, by the tables and views as they are now."""
        check_size("the query", len(request.query.encode()), MAX_QUERY_BYTES)
        check_size("the query with its parameters' types", request.ByteSize(), 2 * MAX_QUERY_BYTES)
        parts_of(request.instance_name, INSTANCE, "instance_name")
        serialized = request.SerializeToString(deterministic=True)
        key, now = (caller.get().token.sha256, serialized), self._clock.monotonic()
        if (known := self._remembered.get(key)) and await self._is_current(known, request.instance_name, timeout):
            known.checked_at = now
            return known
        parameters = declared_parameters(request.param_types)
        plan, sources = await self.plan(request.instance_name, Request(request.query, parameters, {}), timeout)
        metadata = metadata_message(plan.columns).SerializeToString()
        message = pb.PreparedQuery(
            request=serialized, sources_digest=_digest(repr(sources).encode()), columns_digest=_digest(metadata)
        )
        self._remember(key, prepared := Prepared(plan, dict(parameters), metadata, message, sources, now))
        return prepared

    async def prepare_text(self, request: Message, timeout: float) -> Prepared:
        """From an ExecuteQueryRequest that has the query's text."""
        types = {name: request.params[name].type_ for name in request.params}
        text = v2.PrepareQueryRequest(instance_name=request.instance_name, query=request.query, param_types=types)
        return await self.prepare(text, timeout)

    async def recall(self, prepared_query: bytes, timeout: float) -> Prepared:
        message = parse(pb.PreparedQuery, prepared_query, "prepared_query")
        known = self._remembered.get(key := (caller.get().token.sha256, message.request))
        if known and known.message == message and self._clock.monotonic() - known.checked_at < VALID_SECONDS:
            self._remembered.move_to_end(key)
            return known
        prepared = await self.prepare(parse(v2.PrepareQueryRequest, message.request, "prepared_query"), timeout)
        if prepared.message.columns_digest != message.columns_digest:
            raise _expired()
        return prepared

    async def plan(self, instance: str, request: Request, timeout: float) -> tuple[Plan, dict[str, Source]]:
        """With the sources that it rests on."""
        sources = dict(request.sources)
        while isinstance(planned := await self._workers.plan(request._replace(sources=sources)), str):
            try:
                sources[planned] = await self._source(instance, planned, timeout)
            except PermissionDenied:
                if not sources:
                    raise
                # The other refusal would name the view's table.
                raise caller.get().denial(f"read on the table behind the view {next(iter(sources))}") from None
        return planned, sources

    async def _is_current(self, known: Prepared, instance: str, timeout: float) -> bool:
        try:
            return known.sources == {name: await self._source(instance, name, timeout) for name in known.sources}
        except (NotFound, PermissionDenied):
            return False

    async def _source(self, instance: str, name: str, timeout: float) -> Source:
        try:
            lookup = pb.LocateRequest(table=table_name(f"{instance}/tables/{name}", "the table"), limit=1)
            table = rights.readable_part(caller.get(), (await self._ask("Locate", lookup, timeout)).table)
        except (NotFound, PermissionDenied, ValueError):
            if view := await self._find_view(f"{instance}/logicalViews/{name}", timeout):
                return View(view.query)
            raise
        return bytes(table.SerializeToString(deterministic=True))

    def _remember(self, key: tuple[bytes, bytes], prepared: Prepared) -> None:
        if earlier := self._remembered.pop(key, None):
            self._remembered_bytes -= earlier.size
        self._remembered[key] = prepared
        self._remembered_bytes += prepared.size
        while self._remembered_bytes > _REMEMBERED_BYTES:
            self._remembered_bytes -= self._remembered.popitem(last=False)[1].size


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:12]


def _expired() -> TabletDBError:
    """Google's clients know it by its details, and prepare the query again."""
    error = FailedPrecondition("the query's columns have changed since it was prepared: prepare it again")
    status = status_pb2.Status(code=error.code, message=str(error))
    status.details.add().Pack(error_details_pb2.PreconditionFailure(violations=[{"type": "PREPARED_QUERY_EXPIRED"}]))
    error.details = status.SerializeToString()
    return error
