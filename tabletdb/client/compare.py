"""Compares a table with one in another cluster."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Literal, NamedTuple, TypedDict

from tabletdb.client.catalog import FamilyInfo
from tabletdb.client.session import Session
from tabletdb.client.values import Text, row_range, whole_number
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange, intersection
from tabletdb.protocol.schema import expiries_of
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.digest import Pair, Side, Step, Survey

DEFAULT_LIMIT = 1000
DEFAULT_WAIT = timedelta(seconds=2)

_RANGES_AT_ONCE = 4
# So that one wait serves many rows.
_SUSPECTS_PER_WAIT = 1000
# Of the whole wait, before each further look. Most changes arrive by the first.
_PAUSES = (1 / 8, 3 / 8, 1 / 2)


class CompareOptions(TypedDict, total=False):
    prefix: Text | None
    start: Text | None
    stop: Text | None
    # How many differing rows to list.
    limit: int
    # How long a row that differs has to become equal.
    wait: timedelta


class RowDifference(NamedTuple):
    key: bytes
    kind: Literal["only_here", "only_there", "different"]
    # It changed at either site during the wait, so it may only be busy.
    is_changing: bool = False


@dataclass(frozen=True)
class Comparison:
    # The first that differ, in key order.
    differences: list[RowDifference]
    # More rows differ than the limit, so the comparison stopped, and the counts are of the part that it had read.
    is_cut: bool
    # In words. Locality groups do not count, since no reader sees them.
    schema_differences: list[str]
    rows_here: int
    rows_there: int
    # How many rows differed at first, and were equal when looked at again.
    settled: int

    @property
    def is_equal(self) -> bool:
        return not self.differences and not self.schema_differences

    @property
    def rows(self) -> list[bytes]:
        """The keys of `differences`."""
        return [difference.key for difference in self.differences]


async def compare_with_peer(
    session: Session,
    table: str,
    peer_table: str,
    addresses: Sequence[str],
    credentials: Credentials,
    options: CompareOptions,
) -> Comparison:
    if unknown := options.keys() - CompareOptions.__optional_keys__:
        raise TypeError(f"compare() got an unexpected keyword argument {min(unknown)!r}")
    rows = row_range(options.get("prefix"), options.get("start"), options.get("stop"))
    limit, wait = whole_number(options.get("limit", DEFAULT_LIMIT), "limit", 1), options.get("wait", DEFAULT_WAIT)
    if not isinstance(wait, timedelta) or wait < timedelta(0):
        raise InvalidArgument(f"wait must be a timedelta that is not negative, not {wait!r}")

    async def on_loop() -> Comparison:
        peer, address = Session(addresses, session.timeout, AioNetwork(credentials)), ",".join(addresses)
        here = Side(session.loop_router, table, session.timeout)
        there = Side(peer.router, peer_table, session.timeout, address)
        try:
            ours = await here.locate()
            _check_apart(ours.servers, addresses, address)
            theirs = await there.locate()
            _check_apart(ours.servers, theirs.servers, address)
            pair = Pair(here, there, _has_age_rules(ours.table) or _has_age_rules(theirs.table))
            await pair.begin()
            search = _Search(pair, limit, wait.total_seconds())
            await search.run(_pieces(rows, [*ours.tablets, *theirs.tablets]) if rows else [])
            # Afresh, since a change of schema may have been on its way too.
            schema = list(schema_differences((await here.locate()).table, (await there.locate()).table))
        finally:
            await peer.close()
        found = search.found
        return Comparison(
            found[:limit], len(found) > limit, schema, search.rows_here, search.rows_there, search.settled
        )

    return await session.on_loop(on_loop())


def schema_differences(here: pb.Table, there: pb.Table) -> Iterator[str]:
    ours, theirs = ({family.name: FamilyInfo.of(family) for family in table.families} for table in (here, there))
    for name in sorted(ours.keys() | theirs.keys()):
        if name not in ours or name not in theirs:
            yield f"family {name} is only {'here' if name in ours else 'there'}"
            continue
        if ours[name].rule != theirs[name].rule:
            yield f"family {name} has the rule '{ours[name].rule}' here, and '{theirs[name].rule}' there"
        if ours[name].aggregate != theirs[name].aggregate:
            kinds = [f"a {kind}" if (kind := each[name].aggregate) else "plain" for each in (ours, theirs)]
            yield f"family {name} is {kinds[0]} here, and {kinds[1]} there"


def _check_apart(ours: Sequence[str], theirs: Sequence[str], address: str) -> None:
    if set(ours) & set(theirs):
        raise InvalidArgument(f"{address} is this cluster's own address: give that of another cluster")


def _has_age_rules(table: pb.Table) -> bool:
    return any(expiry.age_us for family in table.families for expiry in expiries_of(family.gc_rule))


def _pieces(rows: RowRange, tablets: list[pb.Location]) -> list[RowRange]:
    """Each lies in one tablet of each table, for now."""
    starts = sorted({b"", *(tablet.start for tablet in tablets)})
    return intersection([rows], list(map(RowRange, starts, [*starts[1:], b""])))


class _Search:
    """Goes on in key order until it has found more than `limit` rows that stay different."""

    def __init__(self, pair: Pair, limit: int, wait_seconds: float) -> None:
        self._pair, self._limit, self._wait_seconds = pair, limit, wait_seconds
        self.found: list[RowDifference] = []
        self.rows_here = self.rows_there = self.settled = 0

    async def run(self, pieces: list[RowRange]) -> None:
        suspects: list[Step] = []
        async with aclosing(self._suspects(pieces)) as steps:
            async for step in steps:
                suspects.append(step)
                if len(suspects) > max(self._limit - len(self.found), _SUSPECTS_PER_WAIT):
                    await self._confirm(suspects)
                    if len(self.found) > self._limit:
                        return
                    suspects = []
        await self._confirm(suspects)

    async def _suspects(self, pieces: list[RowRange]) -> AsyncGenerator[Step]:
        unstarted = (asyncio.create_task(self._pair.survey(piece)) for piece in pieces)
        surveys: deque[asyncio.Task[Survey]] = deque(islice(unstarted, _RANGES_AT_ONCE))
        try:
            while surveys:
                survey = await surveys[0]
                surveys.popleft()
                surveys.extend(islice(unstarted, 1))
                self.rows_here += survey.rows_here
                self.rows_there += survey.rows_there
                async with aclosing(self._pair.differing_rows(survey.differing)) as steps:
                    async for step in steps:
                        yield step
        finally:
            for task in surveys:
                task.cancel()
            await asyncio.gather(*surveys, return_exceptions=True)

    async def _confirm(self, suspects: list[Step]) -> None:
        first = {step.last_row: step for step in suspects}
        for share in _PAUSES:
            if suspects and self._wait_seconds:
                await asyncio.sleep(share * self._wait_seconds)
                rows = [RowRange.of_row(step.last_row) for step in suspects]
                suspects = [step async for step in self._pair.differing_rows(rows)]
        self.settled += len(first) - len(suspects)
        for step in suspects:
            key, here, there = step
            is_changing = step != first[key]
            self.found.append(
                RowDifference(
                    key, "only_there" if not here.rows else "different" if there.rows else "only_here", is_changing
                )
            )
