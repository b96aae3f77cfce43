"""A page of a tablet's changes, from its history, as one caller may see them."""

from collections.abc import Awaitable, Callable, Iterable

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.text import iso_time
from tabletdb.protocol.visibility import visibility_of
from tabletdb.storage.tablet._entries import families_in, mutations_of, page_of_one, split_key, split_value
from tabletdb.storage.tablet.history import entry_key, lost_through_us
from tabletdb.storage.view import RawIterator
from tabletdb.tabletserver.tablets.scope import Scope

_PAGE_BYTES = MIB
# About a millisecond's work, where an entry counts as this many bytes and its own.
_ENTRY_BYTES, _SLICE_BYTES = 1000, 400_000
_MOST_SLICES = 20
_DELETE_ROW = v2.Mutation(delete_from_row={}).SerializeToString()


def starting_point(
    request: pb.ChangesRequest, state: pb.HistoryState, schema: Schema, now_us: int
) -> pb.ChangePosition:
    """Refuses a position from which changes may be missing."""
    if not (window_us := schema.table.history_us):
        raise FailedPrecondition(f"table {schema.name.id} keeps no history: turn it on with `alter --history`")
    if request.until_us < 0:
        raise InvalidArgument("a stream cannot end before 1970")
    kept_from_us = max(lost_through_us(state, RowRange(request.rows.start, request.rows.end)) + 1, state.since_us)
    earliest_us = max(kept_from_us, now_us - window_us)
    if not (wanted_us := request.position.commit_us):
        return pb.ChangePosition(commit_us=earliest_us)
    # A reader that began at the window's edge may take a while to get away from it.
    if wanted_us < max(kept_from_us, now_us - schema.history_kept_us):
        raise outside_window(schema.name.id, wanted_us, earliest_us)
    return request.position


def outside_window(table: str, wanted_us: int, earliest_us: int) -> InvalidArgument:
    return InvalidArgument(
        f"the history of table {table} does not reach back to {iso_time(wanted_us)}: "
        f"the earliest time kept is {iso_time(earliest_us)}"
    )


class ChangeReader:
    def __init__(self, schema: Schema, state: pb.HistoryState, scope: Scope, by_family: bool) -> None:
        """With `by_family`, a row's deletion comes as that of each family that it had."""
        families = {family.id: family.name for family in schema.by_id.values()}
        families |= {family: dropped.name for family, dropped in state.dropped.items()}
        self._readable = scope.families
        self._names = {family: name.encode() for family, name in families.items() if self._may_read(name)}
        self._dropped_us = {family: dropped.commit_us for family, dropped in state.dropped.items()}
        self._swept_us = {family: dropped.swept_us for family, dropped in state.dropped.items() if dropped.swept_us}
        self._labels = scope.labels
        self._by_family = by_family or scope.families is not None
        self._granularity_us = schema.granularity_us

    async def page(
        self,
        entries: RawIterator,
        rows: RowRange,
        start: pb.ChangePosition,
        through_us: int,
        pause: Callable[[], Awaitable[object]],
    ) -> tuple[pb.ChangePage, list[bytes]]:
        """The page, and its changes as `page_of_one` gives them.

        It ends between two commit times, or else at a change that it holds: so its `next` names no hidden row.
        """
        changes: list[bytes] = []
        page = pb.ChangePage(next=pb.ChangePosition(commit_us=max(through_us + 1, start.commit_us)))
        if start.commit_us > through_us:
            page.next.CopyFrom(start)
        first, end = entry_key(start.commit_us, start.row), entry_key(through_us + 1)
        size = work = slices = previous_us = 0
        entries.seek(first)
        while entries.valid() and (key := entries.key()) < end:
            (commit_us, row), value = split_key(key), entries.value()
            if commit_us != previous_us and slices >= _MOST_SLICES:
                page.next.commit_us, page.has_more = commit_us, True
                break
            if row and rows.holds(row):
                for ordinal, (is_collected, mutations) in enumerate(self.changes_in(value, commit_us)):
                    if mutations and (key != first or ordinal >= start.ordinal):
                        changes.append(change := page_of_one(row, commit_us, ordinal, is_collected, mutations))
                        if (size := size + len(change)) >= _PAGE_BYTES:
                            page.next.CopyFrom(pb.ChangePosition(commit_us=commit_us, row=row, ordinal=ordinal + 1))
                            page.has_more = True
                            return page, changes
            if (work := work + _ENTRY_BYTES + len(value)) >= _SLICE_BYTES:
                work, slices = 0, slices + 1
                await pause()
            previous_us = commit_us
            entries.next()
        return page, changes

    def changes_in(self, value: bytes, commit_us: int) -> Iterable[tuple[bool, list[bytes]]]:
        """For each of an entry's writes: whether a rule made it, and its serialized mutations."""
        kind, _, described, start = split_value(value)
        history = pb.RowHistory.FromString(described) if described else None
        if kind == pb.RecordHead.DROPPED_FAMILIES:
            # Stray cells of a family that went earlier must not pass for those of its namesake.
            gone = {family for family, swept_us in self._swept_us.items() if swept_us < commit_us}
            return [(False, self._deletes_of(families_in(value, start, self._labels) - gone))]
        if kind == pb.RecordHead.DELETED_ROWS:
            return [(False, self._row_delete(value, start, history))]
        if history is None:
            names = self._names
            if self._dropped_us:
                # A load that was committed before the drop may still put such cells, which nobody ever sees.
                names = {id: name for id, name in names.items() if commit_us < self._dropped_us.get(id, commit_us + 1)}
            mutations = mutations_of(value, start, names, self._labels, self._granularity_us)
            return [(kind == pb.RecordHead.COLLECTED, mutations)]
        return [(each.is_collected, self._visible(each.mutations, value, start, history)) for each in history.changes]

    def _visible(self, mutations: Iterable[bytes], value: bytes, start: int, history: pb.RowHistory) -> list[bytes]:
        visible = []
        for mutation in mutations:
            if mutation == _DELETE_ROW:
                visible += self._row_delete(value, start, history)
            elif (self._readable is None and self._labels is None) or self._may_see(v2.Mutation.FromString(mutation)):
                visible.append(mutation)
        return visible

    def _row_delete(self, value: bytes, start: int, history: pb.RowHistory | None) -> list[bytes]:
        return self._family_deletes(value, start, history) if self._by_family else [_DELETE_ROW]

    def _family_deletes(self, value: bytes, start: int, history: pb.RowHistory | None) -> list[bytes]:
        return self._deletes_of(
            families_in(value, start, self._labels).union(history.erased_families if history else ())
        )

    def _deletes_of(self, families: set[int]) -> list[bytes]:
        return [
            v2.Mutation(delete_from_family={"family_name": name}).SerializeToString()
            for name in dict.fromkeys(self._names[family].decode() for family in sorted(families & self._names.keys()))
        ]

    def _may_see(self, mutation: Message) -> bool:
        family = getattr(mutation, mutation.WhichOneof("mutation")).family_name
        return self._may_read(family) and (not self._labels or self._labels.satisfy(visibility_of(mutation)))

    def _may_read(self, family: str) -> bool:
        return self._readable is None or family in self._readable
