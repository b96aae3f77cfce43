"""A change as it was read. Nothing is decoded until it is asked for."""

from datetime import datetime
from typing import Literal, NamedTuple

from tabletdb.client.mutation import Mutation
from tabletdb.client.values import from_micros
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief
from tabletdb.protocol.visibility import visibility_of
from tabletdb.rpc.changes_cursor import ChangeCursor, Position


class ChangeStep(NamedTuple):
    """One of a change's mutations. What its kind does not have is None."""

    kind: Literal["put", "add", "delete_cells", "delete_family", "delete_row"]
    family: str | None = None
    qualifier: bytes | None = None
    timestamp_us: int | None = None
    # A put's bytes, or the amount of an add.
    value: bytes | int | None = None
    # delete_cells takes the versions from the first time up to but not including the second. None is open.
    since_us: int | None = None
    until_us: int | None = None
    visibility: str = ""

    @property
    def timestamp(self) -> datetime | None:
        return _time(self.timestamp_us)

    @property
    def since(self) -> datetime | None:
        return _time(self.since_us)

    @property
    def until(self) -> datetime | None:
        return _time(self.until_us)

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self._asdict().items() if value not in (None, ""))
        return f"ChangeStep({', '.join(fields)})"


class PageStart(NamedTuple):
    """Where the stream stood before a page, and the rows that the page speaks for."""

    cursor: ChangeCursor
    rows: RowRange


class Change:
    """One atomic write to a row. It keeps in memory the page that it came in, of about 1 MiB at most."""

    __slots__ = ("_change", "_start")

    def __init__(self, change: pb.Change, start: PageStart) -> None:
        self._change = change
        self._start = start

    @property
    def key(self) -> bytes:
        return self._change.row

    @property
    def committed_us(self) -> int:
        return self._change.commit_us

    @property
    def committed(self) -> datetime:
        """The writes of one batch may share it."""
        return from_micros(self._change.commit_us)

    @property
    def is_collected(self) -> bool:
        """A family's rule made it, not a user."""
        return self._change.is_collected

    @property
    def mutations(self) -> tuple[ChangeStep, ...]:
        """In the order in which they applied."""
        return tuple(map(_step, self._change.mutations))

    @property
    def token(self) -> str:
        """Resumes the whole stream just after this change."""
        return self._start.cursor.moved(self._start.rows, Position.after(self._change)).token

    def as_mutation(self, *, any_visibility: bool = False) -> Mutation:
        """For `copy.mutate(change.key, change.as_mutation())`.

        A delete cannot name a visibility, so that of a labelled cell is refused. With `any_visibility` it takes
        every cell of that column and timestamp.
        """
        mutation = Mutation()
        mutation.steps = [v2.Mutation.FromString(step) for step in self._change.mutations]
        for step in mutation.steps:
            if step.HasField("delete_from_column") and (visibility := visibility_of(step)):
                if not any_visibility:
                    cell = step.delete_from_column
                    column = cell.family_name.encode() + b":" + cell.column_qualifier
                    raise FailedPrecondition(
                        f"this change deletes only the cell with visibility {brief(visibility)} in column "
                        f"{brief(column)} of row {brief(self.key)}, but a Mutation would delete those with other "
                        "visibilities at its timestamp too: pass any_visibility=True if there are none, "
                        "or keep an exact copy with `tabletdb replicate`"
                    )
                step.DiscardUnknownFields()
        return mutation

    def __repr__(self) -> str:
        kinds = ", ".join(dict.fromkeys(step.kind for step in self.mutations))
        return f"<change to {brief(self.key)} at {self.committed.isoformat()}: {kinds}>"


def _step(serialized: bytes) -> ChangeStep:
    mutation = v2.Mutation.FromString(serialized)
    kind, visibility = mutation.WhichOneof("mutation"), visibility_of(mutation).decode()
    if kind == "delete_from_row":
        return ChangeStep("delete_row")
    step = getattr(mutation, kind)
    if kind == "delete_from_family":
        return ChangeStep("delete_family", step.family_name)
    family, qualifier = step.family_name, step.column_qualifier
    if kind == "set_cell":
        return ChangeStep("put", family, qualifier, step.timestamp_micros, step.value, None, None, visibility)
    if kind == "add_to_cell":
        timestamp_us, amount = step.timestamp.raw_timestamp_micros, step.input.int_value
        return ChangeStep("add", family, qualifier.raw_value, timestamp_us, amount, None, None, visibility)
    since_us, until_us = step.time_range.start_timestamp_micros, step.time_range.end_timestamp_micros
    return ChangeStep("delete_cells", family, qualifier, None, None, since_us or None, until_us or None, visibility)


def _time(time_us: int | None) -> datetime | None:
    return None if time_us is None else from_micros(time_us)
