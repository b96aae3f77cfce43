"""A daemon's settings for the interpreter, the allocator and the scheduler. None bears on what it answers."""

import contextlib
import ctypes
import gc
import os
import resource
import sys
import threading
from pathlib import Path

from tabletdb.protocol.limits import MIB

# On a busy core it still gets a third of another thread's time, so flushes never starve.
_LEVELDB_NICENESS = 5


def tune_process() -> None:
    # LevelDB reads the limit once, and each tablet holds several descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A thread that has finished a sync should not wait long for a busy event loop.
    sys.setswitchinterval(0.001)
    _tune_allocator()
    gc.freeze()
    # By default the objects of a few dozen calls in hand set off a collection, which then finds them all alive.
    gc.set_threshold(20_000)


def lower_leveldb_priority(cache: Path) -> None:
    """Blocks. LevelDB's one background thread inherits from whichever thread first needs it."""
    from tabletdb.storage.leveldb.working_copy import BROKEN, start_background_thread

    def start() -> None:
        with contextlib.suppress(*BROKEN):  # A full disk is for the tablets to report.
            os.nice(_LEVELDB_NICENESS)
            start_background_thread(cache / "work")

    # Elsewhere, all of a process's threads have one priority.
    if sys.platform == "linux":
        (thread := threading.Thread(target=start)).start()
        thread.join()


def _tune_allocator() -> None:
    """glibc would otherwise keep, for good, the memory of the largest burst of large requests."""
    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 4 * MIB)
        mallopt(trim_threshold, 16 * MIB)
        mallopt(arena_max, 2)
    threading.stack_size(2 * MIB)
