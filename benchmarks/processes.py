"""What servers use, and work that repeats beside a measurement."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_IDLE_CORES = 0.25
_IDLE_WINDOW_SECONDS = 0.1


class Usage:
    """The CPU time and memory of some processes and their descendants."""

    def __init__(self, *pids):
        roots = [psutil.Process(pid) for pid in pids]
        self._processes = [*roots, *(child for root in roots for child in root.children(recursive=True))]
        self.pids = [process.pid for process in self._processes]

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)

    def private_bytes(self):
        """Resident memory that no file backs. Mapped table files are left out, since they are the kernel's cache."""
        return sum(memory.rss - memory.shared for memory in map(psutil.Process.memory_info, self._processes))

    def read_bytes(self):
        """From the disk, and not from the page cache."""
        return sum(process.io_counters().read_bytes for process in self._processes)

    def written_bytes(self):
        return sum(process.io_counters().write_bytes for process in self._processes)

    def settle(self, limit_seconds=5):
        """Wait for background work to end, so that it is not charged to whatever is measured next."""
        deadline = time.monotonic() + limit_seconds
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(_IDLE_WINDOW_SECONDS)
            if self.cpu_seconds() - before < _IDLE_CORES * _IDLE_WINDOW_SECONDS:
                return


def disk_bytes(*directories):
    """The size of the files below these directories. One with several hard links counts once."""
    sizes = {}
    for directory in directories:
        for parent, _, names in os.walk(directory):
            for name in names:
                with suppress(FileNotFoundError):
                    status = Path(parent, name).stat()
                    sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


@contextmanager
def repeating(action, pause_seconds):
    """Keep calling `action` on a thread. Yields the list of its results so far; its failure is raised at the end."""
    results, stop = [], threading.Event()

    def repeat():
        results.append(action())
        while not stop.wait(pause_seconds):
            results.append(action())

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(repeat)
        try:
            yield results
        finally:
            stop.set()
        outcome.result()
