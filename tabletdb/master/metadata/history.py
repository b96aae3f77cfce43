"""A table's history as a setting: its window, the earliest time that can be cloned, and its past schemas."""

import copy

from tabletdb.master.metadata import links
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.names import TableName
from tabletdb.protocol.schema import Schema

_SECOND_US = 1_000_000
_LONGEST_WINDOW_US = 30 * 24 * 3600 * _SECOND_US
MAX_PAST_SCHEMAS = 1000


def set_window(table: pb.Table, window_us: int, now_us: int) -> None:
    """In place. A window of 0 turns the history off."""
    if TableName.parse(table.name).is_snapshot:
        raise FailedPrecondition("a snapshot never changes, so it cannot keep a history")
    if window_us and not _SECOND_US <= window_us <= _LONGEST_WINDOW_US:
        raise InvalidArgument(f"a history must last from 1 second to 30 days, not {window_us / _SECOND_US:,} seconds")
    if not window_us:
        table.history_us = table.history_since_us = table.history_kept_from_us = 0
    elif not table.history_us:
        table.history_us = window_us
        start_anew(table, now_us)
    else:
        # What has left the old window may be gone.
        keep_only_from(table, now_us - table.history_us)
        table.history_us = window_us


def start_anew(table: pb.Table, now_us: int) -> None:
    """In place, if it keeps a history. Nothing can be cloned until every range has a base."""
    if table.history_us:
        table.history_since_us, table.history_kept_from_us = max(now_us, table.history_since_us + 1), 0


def earliest_us(table: pb.Table, now_us: int) -> int:
    return max(table.history_kept_from_us, now_us - table.history_us)


def horizon_us(table: pb.Table, lasted_us: int) -> int:
    """What only an earlier moment needs can go. It lies before `earliest_us`, so that a clone has time to finish."""
    return max(table.history_kept_from_us, lasted_us - Schema(table).history_kept_us)


def altered(catalog: Catalog, old: pb.Table, new: pb.Table, now_us: int) -> Change:
    """The new record, and the old schema if a clone could need it."""
    change = Change([new])
    is_same = (old.families, old.annotations) == (new.families, new.annotations)
    if new.history_us and new.history_since_us == old.history_since_us and not is_same:
        past = pb.PastSchema(until_us=now_us)
        past.table.id, past.table.version, past.table.history_since_us = old.id, old.version, old.history_since_us
        past.table.families.extend(old.families)
        past.table.annotations.update(old.annotations)
        change.put.append(past)
        if len(earlier := _past_schemas(catalog, new)) >= MAX_PAST_SCHEMAS:
            change.delete.append(earlier[0])
            keep_only_from(new, earlier[0].until_us)
    return change


def schema_at(catalog: Catalog, table: pb.Table, at_us: int) -> pb.Table:
    """The table with the families and annotations that it had then."""
    then = copy.copy(table)
    if past := next((past for past in _past_schemas(catalog, table) if at_us < past.until_us), None):
        then.ClearField("families")
        then.ClearField("annotations")
        then.families.extend(past.table.families)
        then.annotations.update(past.table.annotations)
    return then


def is_of_history(checkpoint: pb.Checkpoint, table: pb.Table) -> bool:
    """Whether it was made since the table's history was last turned on."""
    return 0 < table.history_since_us == checkpoint.history.since_us


def base_of(tablet: pb.Tablet) -> pb.Base:
    return pb.Base(
        table=tablet.table, tablet=tablet.id, start=tablet.start, end=tablet.end, checkpoint=tablet.checkpoint
    )


def after_repairs(catalog: Catalog, repaired: list[pb.Tablet]) -> list[pb.Base | pb.Table]:
    """Changes before a repair may be missing, so clones begin again from its checkpoint, and links break."""
    bases, tables = [], dict[int, pb.Table]()
    for tablet in repaired:
        before = catalog.tables[tablet.table]
        has_history = is_of_history(tablet.checkpoint, before)
        if has_history or links.working(before):
            table = tables.setdefault(before.id, copy.copy(before))
            table.version = before.version + 1
            links.break_all(table, f"tablet {tablet.id} was repaired, and may have lost rows")
        if has_history:
            bases.append(base_of(tablet))
            keep_only_from(table, tablet.checkpoint.history.latest_us)
    return [*bases, *tables.values()]


def keep_only_from(table: pb.Table, time_us: int) -> None:
    if table.history_kept_from_us:
        table.history_kept_from_us = max(table.history_kept_from_us, time_us)


def _past_schemas(catalog: Catalog, table: pb.Table) -> list[pb.PastSchema]:
    """Oldest first."""
    by_key = catalog.past_schemas.get(table.id, {})
    return [by_key[key] for key in sorted(by_key) if by_key[key].table.history_since_us == table.history_since_us]
