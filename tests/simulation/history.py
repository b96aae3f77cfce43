"""Judges what clients saw of one row."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    value: bytes | None = None
    counter: int = 0
    total: int = 0


class Operation(NamedTuple):
    start: float
    # Infinite for a write that may take effect at any later time, or never.
    end: float
    text: str
    # The row afterwards, or None if the operation's answer cannot have come from this row.
    step: Callable[[Row], Row | None]
    # It comes after the one listed before it, which has the same start. Both have an end.
    is_sequel: bool = False


def first_unexplained(operations, first_row=Row()):  # noqa: B008 - immutable
    """None if the operations are linearizable; else the one that no order of them gets past.

    A depth-first search over which operation takes effect next, which visits each (set done, row) once.
    """
    operations = sorted(operations, key=lambda operation: operation.start)
    answered = [operation for operation in operations if operation.end < math.inf]
    unanswered = [operation for operation in operations if operation.end == math.inf]
    # The first answered operation not done, a bit set of those done from there on, one of unanswered ones, the row.
    stack = [(0, 0, 0, first_row)]
    seen = set(stack)
    furthest = 0
    while stack:
        first, done, used, row = stack.pop()
        if first == len(answered):
            return None
        furthest = max(furthest, first)
        horizon, moves = math.inf, []
        for offset in range(len(answered) - first):
            if (operation := answered[first + offset]).start > horizon:
                break
            if not done >> offset & 1:
                horizon = min(horizon, operation.end)
                if not (operation.is_sequel and offset) or done >> offset - 1 & 1:
                    moves.append((operation, done | 1 << offset, used))
        moves += [(op, done, used | 1 << bit) for bit, op in enumerate(unanswered) if not used >> bit & 1]
        for operation, now_done, now_used in reversed(moves):
            if operation.start <= horizon and (after := operation.step(row)) is not None:
                leading = (~now_done & now_done + 1).bit_length() - 1
                if (state := (first + leading, now_done >> leading, now_used, after)) not in seen:
                    seen.add(state)
                    stack.append(state)
    return answered[furthest]


class Sighting(NamedTuple):
    """The versions that a read showed."""

    start: float
    end: float
    timestamps: frozenset[int]


def first_revived(written_at, sightings):
    """A version that a read showed after it had been there and then gone, with that read; else None.

    `written_at` gives when each acknowledged version was. No timestamp is written twice.
    """
    there_at = dict(written_at)
    for sighting in sightings:
        for timestamp in sighting.timestamps:
            there_at[timestamp] = min(sighting.end, there_at.get(timestamp, math.inf))
    for timestamp, since in there_at.items():
        gone_at = min((s.end for s in sightings if s.start > since and timestamp not in s.timestamps), default=math.inf)
        for sighting in sightings:
            if sighting.start > gone_at and timestamp in sighting.timestamps:
                return timestamp, sighting
    return None
