"""Refuse a cluster's store on a network mount that could hide the end of another host's log."""

from pathlib import Path

import psutil

from tabletdb.protocol.errors import FailedPrecondition

# What `actimeo=0` is listed as.
_NO_ATTRIBUTE_CACHE = {"acregmin=0", "acregmax=0", "acdirmin=0", "acdirmax=0"}


def check_mount(directory: Path) -> None:
    """The directory need not exist yet."""
    path = directory.resolve()
    above = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of two mounts in one place, the later hides the earlier.
    mount = max(reversed(above), key=lambda mount: len(mount.mountpoint), default=None)
    if mount and (lacking := _lacking(mount.fstype, set(mount.opts.split(",")))):
        raise FailedPrecondition(
            f"the store {directory} could lose data: {mount.mountpoint} is {mount.fstype}, "
            f"and must be mounted with {','.join(lacking)}"
        )


def _lacking(file_system: str, options: set[str]) -> list[str]:
    has = {}
    if file_system in ("nfs", "nfs4"):
        has = {
            "hard": "hard" in options,
            "noac": "noac" in options or options >= _NO_ATTRIBUTE_CACHE,
            "lookupcache=none": "lookupcache=none" in options,
            "cto": "nocto" not in options,
        }
    elif file_system in ("cifs", "smb3", "smbfs"):
        has = {option: option in options for option in ("cache=none", "actimeo=0")}
    return [option for option, present in has.items() if not present]
