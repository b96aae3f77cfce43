"""Watches the system calls on a real directory, to know what a power failure would leave of it.

As POSIX has it, syncing a file saves its bytes but not its name, and syncing a directory saves its entries alone.
"""

import contextlib
import os
import stat
from unittest import mock

# What a disk may have done of its own accord with changes that were not synced.
NOTHING = "nothing unsynced is kept"
DELETIONS = "only unsynced deletions are kept"
NAMES = "unsynced names are kept, with half of the unsynced bytes"


class Disk:
    def __init__(self, root):
        self._root = root
        # By inode: a file's bytes, or a directory's entries as {name: (inode, is a directory)}.
        self._synced = {}
        # Held open, so that no inode number is used twice and what was deleted can still be read.
        self._descriptors = {}
        self._root_inode = self._hold(root)

    @contextlib.contextmanager
    def traced(self, before_step=lambda: None):
        """`before_step` is called ahead of every sync, and of every change to a name on this disk."""

        def syncing(sync):
            def call(descriptor):
                before_step()
                sync(descriptor)
                self._save(self._hold(f"/proc/self/fd/{descriptor}"))

            return call

        def renaming(change):
            def call(*arguments, **options):
                if any(str(argument).startswith(str(self._root)) for argument in arguments):
                    before_step()
                return change(*arguments, **options)

            return call

        calls = {name: syncing(getattr(os, name)) for name in ("fsync", "fdatasync")}
        calls |= {name: renaming(getattr(os, name)) for name in ("link", "replace", "unlink", "rmdir")}
        with mock.patch.multiple(os, **calls):
            yield

    def after_power_loss(self, kept=NOTHING):
        """The bytes of each file, by its relative path."""
        return dict(self._walk(self._root_inode, "", kept))

    def close(self):
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _walk(self, directory, prefix, kept):
        entries = self._synced.get(directory, {})
        if kept == NAMES:
            entries = self._present(directory)
        elif kept == DELETIONS:
            present = self._present(directory)
            entries = {name: entry for name, entry in entries.items() if name in present}
        for name, (inode, is_directory) in sorted(entries.items()):
            if is_directory:
                yield from self._walk(inode, f"{prefix}{name}/", kept)
            elif kept == NAMES:
                yield prefix + name, _half_written(self._synced.get(inode, b""), self._present(inode))
            else:
                yield prefix + name, self._synced.get(inode, b"")

    def _save(self, inode):
        self._synced[inode] = self._present(inode)

    def _present(self, inode):
        descriptor = self._descriptors[inode]
        if not stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            return os.pread(descriptor, status.st_size, 0)
        with os.scandir(f"/proc/self/fd/{descriptor}") as entries:
            return {entry.name: (self._hold(entry.path), entry.is_dir()) for entry in entries}

    def _hold(self, path):
        if (inode := os.stat(path).st_ino) not in self._descriptors:
            self._descriptors[inode] = os.open(path, os.O_RDONLY)
        return inode


def _half_written(synced, present):
    changed = [at for at in range(len(present)) if present[at : at + 1] != synced[at : at + 1]]
    if not changed:
        return present
    middle = (changed[0] + changed[-1] + 1) // 2
    return present[:middle] + synced[middle:]
