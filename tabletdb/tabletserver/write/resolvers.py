"""The four kinds of write. Each turns a request into edits and an outcome, under the tablet's write lock.

A write that comes again finds its earlier outcome, and gives that instead of taking effect twice. An outcome that
changed nothing is logged too, or a delayed copy of the write could later succeed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import (
    FailedPrecondition,
    InvalidArgument,
    OutcomeUnknown,
    PermissionDenied,
    TabletDBError,
)
from tabletdb.protocol.limits import MAX_QUALIFIER_BYTES, check_mutation_count, check_row_key, check_size
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import TOKEN_LIFETIME_US, Schema, parse
from tabletdb.protocol.text import brief
from tabletdb.protocol.visibility import Labels, check_visibility
from tabletdb.storage._edits import encode_edits
from tabletdb.storage._sets import encode_sets
from tabletdb.storage.tablet.ledger import bits_of, bits_to_bytes
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.storage.view import View
from tabletdb.tabletserver.read.pages import row_matches
from tabletdb.tabletserver.tablets.scope import Scope
from tabletdb.tabletserver.write.doomed_rows import DoomedRows
from tabletdb.tabletserver.write.editor import RecordDraft, RowEditor, depends_on_row
from tabletdb.tabletserver.write.mutations import Combine, Step, check_families, check_subset, steps_of
from tabletdb.tabletserver.write.outcomes import (
    entries_outcome,
    failures_among,
    modified_outcome,
    numbers_in,
    reply_of,
    wire_error,
)

_SLICE = 500


class Write(NamedTuple):
    tablet: Tablet
    call: pb.Call
    # The call's, which is copied each time that it is read from there.
    request: bytes
    earlier: pb.WriteOutcome | None
    scope: Scope
    # It has had its turn in a row's queue, so it waits for any further writes where it is.
    has_queued: bool


class RowBusy(Exception):
    """The write must read a row that other writes have yet to reach. It should queue for that row, and try again."""

    def __init__(self, row: bytes) -> None:
        self.row = row


class Resolved(NamedTuple):
    reply: pb.Reply
    # None when there is nothing to log.
    outcome: pb.WriteOutcome | None = None
    edits: bytes = b""
    rows: Set[bytes] = frozenset()
    blind: bool = False
    erased: Sequence[pb.KeyRange] = ()
    has_labels: bool = False
    # For a table with a history.
    described: Sequence[pb.RecordHead.Described] = ()
    kind: "pb.RecordHead.Kind" = pb.RecordHead.CELLS

    @classmethod
    def of(
        cls,
        draft: RecordDraft,
        reply: pb.Reply,
        outcome: pb.WriteOutcome | None,
        rows: Set[bytes],
        *,
        blind: bool = False,
    ) -> "Resolved":
        resolved = cls(reply, outcome, b"".join(draft.edits), rows, blind)
        return resolved._replace(erased=draft.erased, has_labels=draft.has_labels, described=draft.described)

    def describe_in(self, head: pb.RecordHead, scope: Scope) -> None:
        if self.has_labels:
            head.has_labels = True
        if self.described or self.kind:
            head.described.extend(self.described)
            head.kind = self.kind
        if self.erased:
            head.erased.extend(self.erased)
            if scope.labels:
                head.erased_by.CopyFrom(pb.LabelSet(labels=sorted(scope.labels.held)))


async def mutate_rows(write: Write) -> Resolved:
    tablet, call, serialized, earlier, scope, _ = write
    schema, timestamps = tablet.data.schema, tablet.timestamps
    timestamp_us = timestamps.next(schema.granularity_us)
    doubtful = timestamps.doubtful_span(timestamp_us, schema.granularity_us)
    is_plain = not earlier and not scope.subset
    sets = is_plain and encode_sets(serialized, _plain_ids(schema), schema.granularity_us, timestamp_us, doubtful)
    # A history can tell two writes to a row apart only if they are described.
    if sets and not (sets[-1] and timestamps.are_behind) and not (schema.table.history_us and len(sets[1]) < sets[2]):
        edits, rows, count, visibilities, last_timestamp_us = sets
        for visibility in visibilities:
            check_visibility(visibility, scope.labels)
        _check_held(tablet, *(rows if count == 1 else (min(rows), max(rows))))
        timestamps.use(last_timestamp_us)
        outcome = pb.WriteOutcome(entries=call.write.entries or bits_to_bytes((1 << count) - 1))
        return Resolved(pb.Reply(), outcome, edits, rows, blind=True, has_labels=bool(visibilities))

    entries = parse(v2.MutateRowsRequest, serialized, "the MutateRowsRequest").entries
    steps_by_entry = await _validate_entries(tablet, entries, scope.labels)
    last_entries = {entry.row_key: index for index, entry in enumerate(entries)}
    rows = set(last_entries)
    blind = not any(depends_on_row(step, timestamps, doubtful) for steps in steps_by_entry for step in steps)
    if not blind:
        await _settle_rows(write, rows)
    numbers = _entry_numbers(call.write, len(entries))
    done_before, done_now = bits_of(earlier.entries) if earlier else 0, 0
    failed: list[tuple[int, TabletDBError]] = []
    editors: dict[bytes, RowEditor] = {}
    with tablet.view() as view:
        draft = RecordDraft(scope.with_labels(view), timestamps)
        for index, (number, entry, steps) in enumerate(zip(numbers, entries, steps_by_entry, strict=True)):
            row = entry.row_key
            editor = editors.get(row) or editors.setdefault(row, RowEditor(draft, row))
            if not done_before >> number & 1:
                done_now |= 1 << number
                try:
                    if scope.subset:
                        check_subset(row, steps, schema, scope.subset)
                    check_families(steps, schema)
                    if not await _is_replay(editor, entry, steps, view.now_us):
                        await editor.apply(steps)
                except TabletDBError as error:
                    failed.append((number, error.with_traceback(None)))
            if index == last_entries[row]:
                editors.pop(row).finish()
            await draft.pause_after(3)
    outcome = entries_outcome(done_now, failed)
    reply = pb.Reply(failures=failures_among(numbers, [outcome, earlier] if earlier else [outcome]))
    return Resolved.of(draft, reply, outcome if done_now else None, rows, blind=blind)


async def check_and_mutate_row(write: Write) -> Resolved:
    request = parse(v2.CheckAndMutateRowRequest, write.request, "the CheckAndMutateRowRequest")
    schema = write.tablet.data.schema
    schema.role.check_is_home("conditional writes")
    if_true = steps_of(request.true_mutations, schema.granularity_us, write.scope.labels, "true_mutations")
    if_false = steps_of(request.false_mutations, schema.granularity_us, write.scope.labels, "false_mutations")
    if not if_true and not if_false:
        raise InvalidArgument("No mutations provided: true_mutations and false_mutations are both empty")
    if write.scope.subset:
        check_subset(request.row_key, if_true + if_false, schema, write.scope.subset)

    async def edit(view: View, editor: RowEditor) -> tuple[bytes, pb.WriteOutcome]:
        matched = await row_matches(write.scope.narrow(view), request.row_key, request.predicate_filter)
        steps = if_true if matched else if_false
        check_families(steps, schema)
        await editor.apply(steps)
        response = v2.CheckAndMutateRowResponse(predicate_matched=matched).SerializeToString()
        return response, pb.WriteOutcome(response=response)

    return Resolved(reply_of(write.earlier)) if write.earlier else await _edit_row(write, request.row_key, edit)


async def read_modify_write_row(write: Write) -> Resolved:
    request = parse(v2.ReadModifyWriteRowRequest, write.request, "the ReadModifyWriteRowRequest")
    write.tablet.schema.role.check_is_home("increments and appends")
    check_mutation_count(len(request.rules), "rules")
    if not request.rules:
        raise InvalidArgument("No rules provided: rules is empty")
    if subset := write.scope.subset:
        subset.require_row(request.row_key)
        for rule in request.rules:
            subset.require_column(rule.family_name, rule.column_qualifier)

    async def edit(view: View, editor: RowEditor) -> tuple[bytes, pb.WriteOutcome]:
        modified = await editor.read_modify_write(request.rules)
        return (response := modified.SerializeToString()), modified_outcome(modified.row, response)

    if not write.earlier:
        return await _edit_row(write, request.row_key, edit)
    if not write.earlier.cells:
        return Resolved(reply_of(write.earlier))
    await _settle_rows(write, {request.row_key})
    with write.tablet.view() as view:
        editor = RowEditor(RecordDraft(write.scope.with_labels(view), write.tablet.timestamps), request.row_key)
        try:
            recalled = await editor.recall(request.rules, write.earlier.cells)
        except OutcomeUnknown as error:
            return Resolved(pb.Reply(error=wire_error(error, settled=True)))
    return Resolved(pb.Reply(response=recalled.SerializeToString()))


async def delete_range(write: Write) -> Resolved:
    tablet, _, serialized, earlier, scope, _ = write
    if scope.subset:
        raise PermissionDenied("a range of rows cannot be deleted through an authorized view")
    if earlier:
        # The outcome is the reply, with the id of the tablet that gave it: "no more rows" held only for that one.
        reply = pb.Reply.FromString(earlier.response)
        if reply.tablet != tablet.id:
            reply.page.resume_after = reply.page.last_row
        if reply.tablet == tablet.id or reply.page.last_row:
            return Resolved(reply)
    request = parse(pb.KeyRange, serialized, "the KeyRange")
    reply = pb.Reply(tablet=tablet.id, page=pb.Page())
    doomed = DoomedRows(reply.page)
    if within := tablet.bounds.intersect(RowRange(request.start, request.end)):
        await tablet.settle()
        await tablet.before_deleting_rows(within.start)
        with tablet.view() as view:
            await doomed.gather(scope.with_labels(view), within)
        if doomed.keys:
            tablet.note_deleted_rows(doomed.keys, doomed.size, reply.page.last_row)
    outcome = pb.WriteOutcome(response=reply.SerializeToString())
    edits = encode_edits(doomed.edits)
    return Resolved(
        reply, outcome, edits, doomed.rows, erased=doomed.erased, described=doomed.described, kind=doomed.kind
    )


RESOLVERS = {
    pb.Call.MUTATE_ROWS: mutate_rows,
    pb.Call.CHECK_AND_MUTATE_ROW: check_and_mutate_row,
    pb.Call.READ_MODIFY_WRITE_ROW: read_modify_write_row,
    pb.Call.DELETE_RANGE: delete_range,
}


@lru_cache(maxsize=4096)
def _plain_ids(schema: Schema) -> dict[bytes, int]:
    return {name.encode(): family.id for name, family in schema.by_name.items() if not family.aggregate}


def _check_held(tablet: Tablet, *rows: bytes) -> None:
    for row in rows:
        check_row_key(row)
        if not tablet.bounds.holds(row):
            raise InvalidArgument(f"row {brief(row)} is not in tablet {tablet.id}")


async def _settle_rows(write: Write, rows: Set[bytes]) -> None:
    tablet = write.tablet
    if not write.has_queued and (row := tablet.busy_row(rows)):
        if write.call.is_grouped and len(rows) > 1 and row in tablet.row_queues:
            raise FailedPrecondition("one row of the group has a queue, which the others must not wait in")
        raise RowBusy(row)
    await tablet.settle(lambda pending: not pending.rows.isdisjoint(rows))


async def _validate_entries(tablet: Tablet, entries: Message, labels: Labels | None) -> list[list[Step]]:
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
        steps_by_entry.append(steps_of(entry.mutations, tablet.data.schema.granularity_us, labels))
        if index % _SLICE == 0:
            await asyncio.sleep(0)
    return steps_by_entry


def _entry_numbers(write: pb.WriteId, count: int) -> list[int]:
    """Each entry's place in the first attempt."""
    if not write.entries:
        return list(range(count))
    if bits_of(write.entries).bit_count() != count:
        raise InvalidArgument("write.entries does not match the request's entries")
    return numbers_in(write.entries)


async def _is_replay(editor: RowEditor, entry: Message, steps: list[Step], now_us: int) -> bool:
    """Whether an idempotency token shows that the entry was added to its aggregates already."""
    idempotency = entry.idempotency
    if not idempotency.token or not any(isinstance(step, Combine) for step in steps):
        return False
    if 0 < idempotency.start_time.seconds * 1_000_000 < now_us - TOKEN_LIFETIME_US:
        raise FailedPrecondition("idempotency.start_time is over 15 minutes ago, so a replay cannot be recognised")
    return not await editor.claim_token(idempotency.token)


async def _edit_row(
    write: Write, row: bytes, edit: Callable[[View, RowEditor], Awaitable[tuple[bytes, pb.WriteOutcome]]]
) -> Resolved:
    """`edit` gives the response and the outcome."""
    _check_held(write.tablet, row)
    await _settle_rows(write, {row})
    with write.tablet.view() as view:
        editor = RowEditor(draft := RecordDraft(write.scope.with_labels(view), write.tablet.timestamps), row)
        try:
            response, outcome = await edit(view, editor)
        except TabletDBError as error:
            outcome = pb.WriteOutcome(error=wire_error(error))
            return Resolved(reply_of(outcome), outcome, rows={row})
    editor.finish()
    return Resolved.of(draft, pb.Reply(response=response), outcome, {row})
