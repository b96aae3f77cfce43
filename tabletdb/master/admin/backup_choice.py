"""Which backup to restore and which to prune. Each function takes a URL's backups, the last to finish first."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, NotFound

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def backup_to_restore(backups: Sequence[pb.BackupInfo], at_us: int | None, url: str) -> pb.BackupInfo:
    """Never an older one in silence, where a record that cannot be read may be the one that is meant."""
    if not backups:
        raise NotFound(f"there is no finished backup at {url}")
    readable = [each for each in backups if not each.problem]
    if at_us is None:
        chosen = next(iter(readable), None)
    else:
        chosen = max((each for each in readable if each.made_us <= at_us), key=lambda each: each.made_us, default=None)
    if chosen and chosen.made_us == at_us:
        return chosen
    # An unreadable record's time lies between those of its neighbours.
    later = [each for each in backups if not chosen or each.path > chosen.path]
    if later and later[-1].problem:
        way_out = f"; the backup before it can be restored with --at {_shown(chosen.made_us)}" if chosen else ""
        if not chosen and readable:
            way_out = f"; the earliest backup that can be read was made at {_earliest(readable)}"
        raise Damaged(later[-1].problem + way_out)
    if not chosen:
        raise NotFound(f"{url} has no backup that old: the earliest was made at {_earliest(readable)}")
    return chosen


def surplus_backups(backups: Sequence[pb.BackupInfo], made: pb.BackupInfo, keep: int) -> list[str]:
    """The paths of those to prune, oldest first. One that began or finished after `made` is never among them."""
    of_table = [each for each in backups if each.origin.table == made.origin.table]
    return [each.path for each in reversed(of_table[keep:]) if each.path < made.path and each.made_us <= made.made_us]


def _earliest(backups: Sequence[pb.BackupInfo]) -> str:
    return _shown(min(each.made_us for each in backups))


def _shown(time_us: int) -> str:
    return f"{_EPOCH + timedelta(microseconds=time_us):%Y-%m-%dT%H:%M:%S.%fZ}"
