"""The four kinds of write. Each turns a request into edits and an outcome, while its caller holds the tablet's gate.

A write that comes again finds its earlier outcome, and gives that instead of taking effect twice. An outcome that
changed nothing is logged too, or a delayed copy of the write could later succeed.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Set
from functools import lru_cache
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, Overloaded, TabletDBError
from tabletdb.protocol.limits import MAX_QUALIFIER_BYTES, check_mutation_count, check_row_key, check_size
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import TOKEN_FAMILY, TOKEN_LIFETIME_US, Schema, parse
from tabletdb.protocol.text import brief
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.ledger import bits_of, bits_to_bytes
from tabletdb.storage.tablet import Tablet
from tabletdb.storage.view import View
from tabletdb.tabletserver._sets import encode_sets
from tabletdb.tabletserver.editor import RowEditor
from tabletdb.tabletserver.mutations import Combine, SetCell, Step, check_families, steps_of
from tabletdb.tabletserver.permissions import narrowed
from tabletdb.tabletserver.reads import row_matches

_DELETE_PAGE_KEYS = 20_000
_SLICE = 500


class Write(NamedTuple):
    tablet: Tablet
    call: pb.Call
    earlier: pb.WriteOutcome | None
    # The families that its condition may see, if not all.
    readable: frozenset[str] | None


class Resolved(NamedTuple):
    reply: pb.Reply
    # None when there is nothing to log.
    outcome: pb.WriteOutcome | None = None
    edits: bytes = b""
    rows: Set[bytes] = frozenset()
    blind: bool = False


async def mutate_rows(write: Write) -> Resolved:
    tablet, call, earlier, _ = write
    schema = tablet.contents.schema
    timestamp_us = tablet.next_timestamp_us()
    if earlier is None and (sets := encode_sets(call.request, _plain_ids(schema), schema.granularity_us, timestamp_us)):
        edits, rows, count, last_timestamp_us = sets
        _check_held(tablet, *(rows if count == 1 else (min(rows), max(rows))))
        tablet.used_timestamps_to(last_timestamp_us)
        outcome = pb.WriteOutcome(entries=call.write.entries or bits_to_bytes((1 << count) - 1))
        return Resolved(pb.Reply(), outcome, edits, rows, blind=True)

    entries = parse(v2.MutateRowsRequest, call.request, "the MutateRowsRequest").entries
    steps_by_entry = await _validate_entries(tablet, entries)
    rows = {entry.row_key for entry in entries}
    blind = all(isinstance(step, SetCell) for steps in steps_by_entry for step in steps)
    if not blind:
        await _settle_rows(tablet, rows)
    numbers = _entry_numbers(call.write, len(entries))
    done_before, done_now = bits_of(earlier.entries) if earlier else 0, 0
    reply = pb.Reply()
    editors: dict[bytes, RowEditor] = {}
    with view_of(tablet) as view:
        for index, (number, entry, steps) in enumerate(zip(numbers, entries, steps_by_entry, strict=True)):
            if done_before >> number & 1:
                continue
            editor = editors.get(entry.row_key) or editors.setdefault(entry.row_key, RowEditor(view, entry.row_key))
            try:
                check_families(steps, schema)
                if not _is_replay(editor, entry, steps, view.now_us):
                    await editor.apply(steps, tablet.next_timestamp_us())
                done_now |= 1 << number
            except TabletDBError as error:
                reply.failures.add(index=index, error=wire_error(error))
            if index % _SLICE == _SLICE - 1:
                await asyncio.sleep(0)
    if not done_now:
        return Resolved(reply)
    edits = encode_edits(edit for editor in editors.values() for edit in editor.edits.items())
    return Resolved(reply, pb.WriteOutcome(entries=bits_to_bytes(done_now)), edits, rows, blind)


async def check_and_mutate_row(write: Write) -> Resolved:
    tablet, call, earlier, _ = write
    request = parse(v2.CheckAndMutateRowRequest, call.request, "the CheckAndMutateRowRequest")
    schema = tablet.contents.schema
    if_true = steps_of(request.true_mutations, schema.granularity_us, "true_mutations")
    if_false = steps_of(request.false_mutations, schema.granularity_us, "false_mutations")
    if not if_true and not if_false:
        raise InvalidArgument("No mutations provided: true_mutations and false_mutations are both empty")

    async def edit(view: View, editor: RowEditor) -> Message:
        matched = await row_matches(narrowed(view, write.readable), request.row_key, request.predicate_filter)
        steps = if_true if matched else if_false
        check_families(steps, schema)
        await editor.apply(steps, tablet.next_timestamp_us())
        return v2.CheckAndMutateRowResponse(predicate_matched=matched)

    return await _edit_row(tablet, request.row_key, earlier, edit)


async def read_modify_write_row(write: Write) -> Resolved:
    tablet, call, earlier, _ = write
    request = parse(v2.ReadModifyWriteRowRequest, call.request, "the ReadModifyWriteRowRequest")
    check_mutation_count(len(request.rules), "rules")
    if not request.rules:
        raise InvalidArgument("No rules provided: rules is empty")

    async def edit(view: View, editor: RowEditor) -> Message:
        row = await editor.read_modify_write(request.rules, tablet.next_timestamp_us())
        return v2.ReadModifyWriteRowResponse(row=row)

    return await _edit_row(tablet, request.row_key, earlier, edit)


async def delete_range(write: Write) -> Resolved:
    tablet, call, earlier, _ = write
    if earlier:
        # The outcome is the reply, with the id of the tablet that gave it: "no more rows" held only for that one.
        reply = pb.Reply.FromString(earlier.response)
        if reply.id != tablet.id:
            reply.page.resume_after = reply.page.last_row
        if reply.id == tablet.id or reply.page.last_row:
            return Resolved(reply)
    request = parse(pb.KeyRange, call.request, "the KeyRange")
    reply = pb.Reply(id=tablet.id, page=pb.Page())
    doomed: list[bytes] = []
    rows: set[bytes] = set()
    if within := tablet.bounds.intersect(RowRange(request.start, request.end)):
        await tablet.settle()
        with view_of(tablet) as view:
            await _list_doomed(view, within, reply.page, doomed, rows)
    outcome = pb.WriteOutcome(response=reply.SerializeToString())
    return Resolved(reply, outcome, encode_edits((key, None) for key in doomed), rows)


RESOLVERS = {
    pb.Call.MUTATE_ROWS: mutate_rows,
    pb.Call.CHECK_AND_MUTATE_ROW: check_and_mutate_row,
    pb.Call.READ_MODIFY_WRITE_ROW: read_modify_write_row,
    pb.Call.DELETE_RANGE: delete_range,
}


@contextlib.contextmanager
def view_of(tablet: Tablet) -> Iterator[View]:
    with tablet.contents.copy.iterator() as iterator:
        yield View(iterator, tablet.bounds, tablet.contents.schema, tablet.now_us())


def wire_error(error: TabletDBError) -> pb.Error:
    return pb.Error(code=error.code, message=str(error), overloaded=isinstance(error, Overloaded))


@lru_cache(maxsize=4096)
def _plain_ids(schema: Schema) -> dict[bytes, int]:
    return {name.encode(): family.id for name, family in schema.by_name.items() if not family.aggregate}


def _check_held(tablet: Tablet, *rows: bytes) -> None:
    for row in rows:
        check_row_key(row)
        if not tablet.bounds.holds(row):
            raise InvalidArgument(f"row {brief(row)} is not in tablet {tablet.id}")


async def _settle_rows(tablet: Tablet, rows: Set[bytes]) -> None:
    await tablet.settle(lambda pending: not pending.rows.isdisjoint(rows))


async def _validate_entries(tablet: Tablet, entries: Message) -> list[list[Step]]:
    if not entries:
        raise InvalidArgument("No mutations provided: entries is empty")
    check_mutation_count(sum(len(entry.mutations) for entry in entries))
    steps_by_entry = []
    for index, entry in enumerate(entries, 1):
        _check_held(tablet, entry.row_key)
        if not entry.mutations:
            raise InvalidArgument(f"No mutations provided for row {brief(entry.row_key)}")
        if token := entry.idempotency.token:
            check_size("idempotency.token", len(token), MAX_QUALIFIER_BYTES)
            if len(token) < 8:
                raise InvalidArgument("idempotency.token must be at least 8 bytes")
        steps_by_entry.append(steps_of(entry.mutations, tablet.contents.schema.granularity_us))
        if index % _SLICE == 0:
            await asyncio.sleep(0)
    return steps_by_entry


def _entry_numbers(write: pb.WriteId, count: int) -> list[int]:
    """Each entry's place in the first attempt."""
    if not write.entries:
        return list(range(count))
    if bits_of(write.entries).bit_count() != count:
        raise InvalidArgument("write.entries does not match the request's entries")
    return [8 * at + bit for at, byte in enumerate(write.entries) if byte for bit in range(8) if byte >> bit & 1]


def _is_replay(editor: RowEditor, entry: Message, steps: list[Step], now_us: int) -> bool:
    """Whether an idempotency token shows that the entry was added to its aggregates already."""
    idempotency = entry.idempotency
    if not idempotency.token or not any(isinstance(step, Combine) for step in steps):
        return False
    if 0 < idempotency.start_time.seconds * 1_000_000 < now_us - TOKEN_LIFETIME_US:
        raise FailedPrecondition("idempotency.start_time is over 15 minutes ago, so a replay cannot be recognised")
    return not editor.claim_token(idempotency.token)


async def _edit_row(
    tablet: Tablet,
    row: bytes,
    earlier: pb.WriteOutcome | None,
    edit: Callable[[View, RowEditor], Awaitable[Message]],
) -> Resolved:
    if earlier:
        return Resolved(_reply_of(earlier))
    _check_held(tablet, row)
    await _settle_rows(tablet, {row})
    with view_of(tablet) as view:
        editor = RowEditor(view, row)
        try:
            outcome = pb.WriteOutcome(response=(await edit(view, editor)).SerializeToString())
        except TabletDBError as error:
            outcome = pb.WriteOutcome(error=wire_error(error))
            editor.edits.clear()
    return Resolved(_reply_of(outcome), outcome, encode_edits(editor.edits.items()), {row})


def _reply_of(outcome: pb.WriteOutcome) -> pb.Reply:
    return pb.Reply(error=outcome.error) if outcome.HasField("error") else pb.Reply(response=outcome.response)


async def _list_doomed(view: View, within: RowRange, page: pb.Page, doomed: list[bytes], rows: set[bytes]) -> None:
    """Gather the keys of a page of whole rows, counting in `page` the rows that a reader could see."""
    start, end = keys.key_span(within)
    iterator = view.iterator
    row_end, counted = b"", False
    iterator.seek(start)
    while iterator.valid() and (key := iterator.key()) < end:
        if key >= row_end:
            if len(doomed) >= _DELETE_PAGE_KEYS:
                page.resume_after = page.last_row
                return
            page.last_row = keys.row_of(key)
            rows.add(page.last_row)
            row_end, counted = keys.past(keys.row_prefix(page.last_row)), False
        if (family_id := keys.family_of(key)) != TOKEN_FAMILY.id:
            doomed.append(key)
            family = view.schema.by_id.get(family_id)
            if not counted and family and not family.hides(0, keys.timestamp_of(key), view.now_us):
                page.rows += 1
                counted = True
            if len(doomed) % _SLICE == 0:
                await asyncio.sleep(0)
        iterator.next()
