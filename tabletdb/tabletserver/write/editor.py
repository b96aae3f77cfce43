"""Resolves one row's mutations, in order, into puts and deletes of exact LevelDB keys, and spans too long to list."""

import asyncio
import heapq
import operator
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.limits import KIB, MAX_ROW_BYTES, MIB, check_size
from tabletdb.protocol.schema import TOKEN_FAMILY, Family
from tabletdb.protocol.text import brief
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.markers import marker_edit
from tabletdb.storage.tablet.timestamps import Timestamps
from tabletdb.storage.view import View
from tabletdb.tabletserver.write.description import RowDescription, families_within, names_each_cell
from tabletdb.tabletserver.write.mutations import (
    SERVER_TIME,
    Combine,
    DeleteCells,
    DeleteFamily,
    DeleteRow,
    SetCell,
    Step,
    checked_qualifier,
    checked_value,
    plain_family,
)
from tabletdb.tabletserver.write.outcomes import recognised

_AGGREGATORS: dict[str | None, Callable[[int, int], int]] = {"sum": operator.add, "min": min, "max": max}
_SLICE_KEYS = 2000
_VALUE_BYTES_PER_KEY = 1000
# How many bytes of deleted keys a record lists, for one delete and in all. It names the spans that hold the rest.
_LISTED_SPAN_BYTES = 512 * KIB
_LISTED_BYTES = 8 * MIB


class _Cell(NamedTuple):
    timestamp_us: int
    value: bytes
    visibility: bytes = b""


class RecordDraft:
    """What the editors of one log record have made so far."""

    def __init__(self, view: View, timestamps: Timestamps) -> None:
        self.view = view
        self.timestamps = timestamps
        self.doubtful = timestamps.doubtful_span(view.now_us, view.schema.granularity_us)
        self.edits: list[bytes] = []
        self.erased: list[pb.KeyRange] = []
        self.listed_bytes = 0
        # An edit puts a cell that has a visibility.
        self.has_labels = False
        self.described: list[pb.RecordHead.Described] = []
        self._work = 0

    async def pause_after(self, work: int) -> None:
        self._work += work
        if self._work >= _SLICE_KEYS:
            self._work = 0
            await asyncio.sleep(0)


def depends_on_row(step: Step, timestamps: Timestamps, doubtful: range) -> bool:
    if not isinstance(step, SetCell):
        return True
    if step.timestamp_us == SERVER_TIME:
        return timestamps.are_behind
    return step.may_be_rounded and step.timestamp_us in doubtful


class RowEditor:
    """Each step sees the view with the edits made so far. The view must hold all earlier writes to the row.

    A cell that the view's labels do not satisfy is neither read nor changed.
    """

    def __init__(self, draft: RecordDraft, row: bytes) -> None:
        self._draft = draft
        self._view = draft.view
        self._row = row
        self._edits: dict[bytes, bytes | None] = {}
        # In order, the keys that were put.
        self._written: list[bytes] = []
        # The spans in which nothing of the view is left.
        self._cleared: set[tuple[bytes, bytes]] = set()
        # In order, the starts and ends of those whose keys are not among the edits.
        self._erased: list[bytes] = []
        self._description = RowDescription(draft.view) if draft.view.schema.table.history_us else None

    def finish(self) -> None:
        """Add the edits to the draft."""
        self._draft.edits.append(encode_edits(self._edits.items()))
        spans = list(zip(self._erased[::2], self._erased[1::2], strict=True))
        self._draft.erased += [pb.KeyRange(start=start, end=end) for start, end in spans]
        if self._description:
            self._description.end_write()
            history = self._description.history
            history.erased_families.extend(family for span in spans for family in families_within(self._view, *span))
            if history.changes or spans:
                self._draft.described.append(pb.RecordHead.Described(key=self._row, value=history))

    async def apply(self, steps: list[Step]) -> None:
        """Cannot fail on steps that have passed `check_families`."""
        server_timestamp_us = self._draft.timestamps.next(self._view.schema.granularity_us)
        for step in steps:
            if isinstance(step, SetCell):
                await self._set(step, server_timestamp_us)
            elif isinstance(step, Combine):
                self._combine(step)
            elif isinstance(step, DeleteCells):
                await self._delete_cells(step)
            elif isinstance(step, DeleteFamily):
                first = self._family(step).id
                start, end = keys.family_prefix(self._row, first), keys.family_prefix(self._row, first + 1)
                await self._delete_as_asked(step, start, end)
            else:
                await self._delete_as_asked(step, *keys.cells_span(self._row))
            await self._draft.pause_after(1)
        if self._description:
            self._description.end_write()

    async def claim_token(self, token: bytes) -> bool:
        """False if the row has seen this idempotency token lately."""
        key = keys.cell_key(self._column(TOKEN_FAMILY, token), self._view.now_us)
        if key in self._edits or await self._newest(TOKEN_FAMILY, token):
            return False
        self._edits[key] = keys.PLAIN_VALUE
        return True

    async def read_modify_write(self, rules: Message) -> Message:
        """The response. If it raises, the edits must be thrown away."""
        server_timestamp_us = self._draft.timestamps.next(self._view.schema.granularity_us)
        self._draft.timestamps.use(server_timestamp_us)
        touched: dict[tuple[int, bytes], _Cell] = {}
        size = 0
        for rule in rules:
            family = plain_family(self._view.schema, rule.family_name)
            qualifier = checked_qualifier(rule.column_qualifier)
            earlier = touched.get((family.id, qualifier))
            old = earlier or await self._newest(family, qualifier)
            timestamp_us = max(server_timestamp_us, old.timestamp_us if old else 0)
            # What is made of a labelled value must be as hidden as that was.
            new = _Cell(timestamp_us, self._modified(old, rule), old.visibility if old else b"")
            touched[family.id, qualifier] = new
            size += len(new.value) - (len(earlier.value) if earlier else 0)
            check_size("the size of the modified cells", size, MAX_ROW_BYTES)
            await self._draft.pause_after(1 + len(new.value) // _VALUE_BYTES_PER_KEY)
        for (family_id, qualifier), cell in touched.items():
            self._put(keys.column_prefix(self._row, family_id, qualifier), *cell)
            await self._draft.pause_after(1)
        return await self._response(touched)

    async def recall(self, rules: Message, kept: Sequence[pb.ResultCell]) -> Message:
        """The response that these rules once had."""
        columns = sorted({(self._view.schema.family(rule.family_name).id, rule.column_qualifier) for rule in rules})
        touched = {}
        for (family_id, qualifier), cell in zip(columns, kept, strict=False):
            column = keys.column_prefix(self._row, family_id, qualifier)
            starts, end = (keys.cell_key(column, cell.timestamp_us), column), keys.past(column)
            found = [keys.cell_bytes(self._view.iterator.value()) for at in starts if await self._first_key(at, end)]
            touched[family_id, qualifier] = _Cell(cell.timestamp_us, recognised(cell, found))
            await self._draft.pause_after(1 + cell.size // _VALUE_BYTES_PER_KEY)
        return await self._response(touched)

    async def _response(self, cells: dict[tuple[int, bytes], _Cell]) -> Message:
        response = v2.ReadModifyWriteRowResponse()
        row = response.row
        row.key = self._row
        for (family_id, qualifier), cell in sorted(cells.items()):
            name = self._view.schema.by_id[family_id].name
            if not row.families or row.families[-1].name != name:
                row.families.add(name=name)
            column = row.families[-1].columns.add(qualifier=qualifier)
            column.cells.add(timestamp_micros=cell.timestamp_us, value=cell.value)
            await self._draft.pause_after(1)
        return response

    async def _set(self, step: SetCell, server_timestamp_us: int) -> None:
        column, timestamps = self._column(self._family(step), step.qualifier), self._draft.timestamps
        timestamp_us = server_timestamp_us if step.timestamp_us == SERVER_TIME else step.timestamp_us
        if depends_on_row(step, timestamps, self._draft.doubtful) and (newest := await self._version(column, 0)):
            newest_us = keys.timestamp_of(newest)
            if step.timestamp_us == SERVER_TIME:
                timestamp_us = timestamps.above_earlier(timestamp_us, newest_us, self._view.schema.granularity_us)
            else:
                timestamp_us = timestamps.within_millisecond(timestamp_us, newest_us)
        if step.timestamp_us == SERVER_TIME:
            timestamps.use(server_timestamp_us)
        self._put(column, timestamp_us, step.value, step.visibility)

    def _modified(self, old: _Cell | None, rule: Message) -> bytes:
        match rule.WhichOneof("rule"):
            case "append_value":
                return checked_value((old.value if old else b"") + rule.append_value)
            case "increment_amount":
                if old and len(old.value) != 8:
                    raise FailedPrecondition(
                        f"cannot increment {rule.family_name}:{brief(rule.column_qualifier)} "
                        f"in row {brief(self._row)}: its value is {len(old.value)} bytes, and a counter is 8"
                    )
                return _int64((int.from_bytes(old.value) if old else 0) + rule.increment_amount)
        raise InvalidArgument("one of the rules has neither append_value nor increment_amount")

    def _combine(self, step: Combine) -> None:
        if (number := step.number) is None:
            return
        family = self._family(step)
        column = self._column(family, step.qualifier)
        if state := self._value_at(keys.cell_key(column, step.timestamp_us, step.visibility)):
            number = _AGGREGATORS[family.aggregate](int.from_bytes(keys.cell_bytes(state), signed=True), number)
        self._put(column, step.timestamp_us, _int64(number), step.visibility, step)

    async def _delete_cells(self, step: DeleteCells) -> None:
        family = self._family(step)
        column = self._column(family, step.qualifier)
        # Where several sites write, such a delete has no lower bound, so it uncovers nothing.
        if family.rule.versions_that_count and not self._view.schema.role.is_two_way:
            await self._delete_hidden(step, family, column)
        start, end = keys.cell_key(column, step.last_us), keys.past_timestamp(column, step.start_us)
        await self._delete_as_asked(step, start, end, column)

    async def _delete_as_asked(
        self, step: DeleteCells | DeleteFamily | DeleteRow, start: bytes, end: bytes, column: bytes = b""
    ) -> None:
        await self._delete(step, start, end)
        if self._view.schema.role.is_two_way:
            self._edits.update([marker_edit(self._row, start, end, self._view.labels, column)])

    async def _delete_hidden(self, step: DeleteCells, family: Family, column: bytes) -> None:
        """What is hidden by versions that are about to be deleted must not come back."""
        if self._view.has_labels or self._draft.has_labels:
            counts, hidden = Counter[bytes](), []
            async for key in self._versions(column):
                if family.rule.hides(
                    counts[visibility := keys.visibility_of(key)], keys.timestamp_of(key), self._view.now_us
                ):
                    hidden.append(key)
                counts[visibility] += 1
            for key in hidden:
                await self._delete(None, key, key + b"\x00", is_collected=True)
            return
        for versions, age_us in family.expiries:
            youngest_us = self._view.now_us - age_us - 1 if age_us else keys.MAX_TIMESTAMP
            if versions and youngest_us >= 0 and (first := await self._version(column, versions)):
                hidden_step = step._replace(start_us=0, last_us=min(keys.timestamp_of(first), youngest_us))
                start = keys.cell_key(column, hidden_step.last_us)
                await self._delete(hidden_step, start, keys.past(column), is_collected=True)

    async def _delete(
        self,
        step: DeleteCells | DeleteFamily | DeleteRow | None,
        start: bytes,
        end: bytes,
        *,
        is_collected: bool = False,
    ) -> None:
        """A span, which `step` describes if it is given."""
        draft, description = self._draft, self._description
        by_cell = description is not None and (step is None or names_each_cell(self._view) or draft.has_labels)
        if description and step is not None and not by_cell:
            description.delete(step, is_collected=is_collected)

        def remove(key: bytes) -> None:
            if description and by_cell and not self._is_deleted(key):
                description.edit(key, None, is_collected=is_collected)
            self._edits[key] = None

        written = slice(bisect_left(self._written, start), bisect_left(self._written, end))
        for key in self._written[written]:
            remove(key)
        del self._written[written]
        if (start, end) in self._cleared:
            return
        self._cleared.add((start, end))
        most_bytes = min(draft.listed_bytes + _LISTED_SPAN_BYTES, _LISTED_BYTES)
        for key in self._stored_keys(start, end):
            if draft.listed_bytes > most_bytes and not by_cell:
                low, high = bisect_left(self._erased, key), bisect_right(self._erased, end)
                # An edge that falls inside an earlier span is dropped, which joins the two.
                self._erased[low:high] = [edge for edge, at in ((key, low), (end, high)) if at % 2 == 0]
                return
            if self._view.shows(key):
                remove(key)
                draft.listed_bytes += len(key)
            await draft.pause_after(1 + len(self._view.iterator.value()) // _VALUE_BYTES_PER_KEY)

    async def _version(self, column: bytes, newer: int) -> bytes | None:
        """The key of the version that has this many newer ones, hidden or not."""
        async with aclosing(self._versions(column)) as versions:
            async for key in versions:
                if not newer:
                    return key
                newer -= 1
        return None

    async def _versions(self, column: bytes) -> AsyncGenerator[bytes]:
        """The keys of a column as it has been edited, newest first, whatever the family's rule."""
        end, previous = keys.past(column), b""
        written = self._written[bisect_left(self._written, column) : bisect_left(self._written, end)]
        await self._draft.pause_after(len(written) // 100)
        for key in heapq.merge(written, self._stored_keys(column, end)):
            if key != previous and not self._is_deleted(key) and self._view.shows(key):
                yield key
            previous = key
            await self._draft.pause_after(1)

    async def _first_key(self, start: bytes, end: bytes) -> bytes | None:
        """In the view, whose iterator is left on it."""
        for key in self._stored_keys(start, end):
            if self._view.shows(key):
                return key
            await self._draft.pause_after(1)
        return None

    def _is_deleted(self, key: bytes) -> bool:
        if key in self._edits:
            return self._edits[key] is None
        return bisect_right(self._erased, key) % 2 == 1

    def _stored_keys(self, start: bytes, end: bytes) -> Iterator[bytes]:
        iterator = self._view.iterator
        iterator.seek(start)
        while iterator.valid() and (key := iterator.key()) < end:
            yield key
            iterator.next()

    def _value_at(self, key: bytes) -> bytes | None:
        if key in self._edits or self._is_deleted(key):
            return self._edits.get(key)
        return self._view.iterator.value() if any(self._stored_keys(key, key + b"\x00")) else None

    async def _newest(self, family: Family, qualifier: bytes) -> _Cell | None:
        """The newest visible version in the view, whatever has been edited."""
        column = self._column(family, qualifier)
        key = await self._first_key(column, keys.past(column))
        if key is None or family.rule.hides(0, keys.timestamp_of(key), self._view.now_us):
            return None
        return _Cell(keys.timestamp_of(key), keys.cell_bytes(self._view.iterator.value()), keys.visibility_of(key))

    def _family(self, step: SetCell | Combine | DeleteCells | DeleteFamily) -> Family:
        return self._view.schema.by_name[step.family]

    def _column(self, family: Family, qualifier: bytes) -> bytes:
        return keys.column_prefix(self._row, family.id, qualifier)

    def _put(
        self, column: bytes, timestamp_us: int, value: bytes, visibility: bytes, by: Combine | None = None
    ) -> None:
        key = keys.cell_key(column, timestamp_us, visibility)
        self._draft.has_labels |= bool(visibility)
        self._edits[key] = keys.PLAIN_VALUE + value
        insort(self._written, key)
        if self._description:
            self._description.combine(by) if by else self._description.edit(key, self._edits[key])


def _int64(number: int) -> bytes:
    return (number % (1 << 64)).to_bytes(8)
