"""What a client learns of backups, and its warning that a restored table's age rules hide cells."""

import sys
import warnings
from dataclasses import dataclass
from datetime import datetime
from types import FrameType
from typing import Self

from tabletdb.client.values import from_micros
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.names import TableName
from tabletdb.protocol.schema import expiries_of

_FAMILIES_NAMED = 5


@dataclass(frozen=True)
class BackupInfo:
    # Its record, below the URL.
    path: str
    # Why the record cannot be read. The rest is then unknown.
    problem: str | None = None
    # What `restore_backup` compares `at` with.
    time: datetime | None = None
    table: str | None = None
    # The moment of its cells, which is before `time` if it was made from a snapshot.
    as_of: datetime | None = None
    files: int | None = None
    bytes: int | None = None

    @classmethod
    def of(cls, backup: pb.BackupInfo) -> Self:
        if backup.problem:
            return cls(backup.path, backup.problem)
        return cls(
            backup.path,
            time=from_micros(backup.made_us),
            table=backup.origin.table.rpartition("/")[2],
            as_of=from_micros(backup.origin.finished_us),
            files=backup.files,
            bytes=backup.bytes,
        )


class AgeRuleWarning(UserWarning):
    """A restored table has age rules, which hide any cell that has grown too old since the copy was made."""

    def __init__(self, hidden: str) -> None:
        super().__init__(hidden)
        self.hidden = hidden

    def __str__(self) -> str:
        return f"{self.hidden}. The source is untouched: to keep them, restore it again with without_age_rules=True"


def warn_of_age_rules(restored: pb.Table) -> None:
    """Only a scan could tell whether such cells exist, so this says which they would be."""
    copied_us, now_us = restored.origin.started_us, restored.created_us
    spans = [
        f"{family.name} from {_shown(copied_us - max(ages_us))} to {_shown(now_us - min(ages_us))}"
        for family in restored.families
        # An age that reaches back before 1970 hides nothing.
        if (ages_us := [expiry.age_us for expiry in expiries_of(family.gc_rule) if 0 < expiry.age_us < now_us])
    ]
    if spans:
        more = f", and {len(spans) - _FAMILIES_NAMED:,} more" if len(spans) > _FAMILIES_NAMED else ""
        hidden = (
            f"the age rules of table {TableName.parse(restored.name).id} hide, and will soon delete, any cells that "
            f"have grown too old since the copy was made (family {', '.join(spans[:_FAMILIES_NAMED])}{more})"
        )
        warnings.warn(AgeRuleWarning(hidden), stacklevel=_callers_level())


def _shown(time_us: int) -> str:
    return f"{from_micros(max(time_us, 0)):%Y-%m-%dT%H:%M:%SZ}"


def _callers_level() -> int:
    """The blocking client and the asyncio one are at different depths."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("tabletdb.client."):
        frame, level = frame.f_back, level + 1
    return level
