"""A store in memory that is slow, fails before or after taking effect, and forgets what was not synced."""

import contextlib
import errno
from collections import Counter
from functools import partial

from tests.simulation.network import LINGER_SECONDS

URL = "memory:"
OPERATIONS = ("create", "read", "upload", "download", "list", "delete", "confirm", "append")


class Disks:
    """What all processes' stores share."""

    def __init__(self, loop, random, trace, appendable):
        self.objects = {}
        self.appendable = appendable
        # The shares of calls that fail and that stall, and of downloads that arrive with a flipped bit.
        self.failure = self.slowness = self.garbling = 0.0
        # By process name and operation: it always fails, or it hangs.
        self.failing = Counter()
        self.hanging = Counter()
        self.full = 0
        self.garbled = set()
        # Each is called with a path: after it was written, and before it is deleted.
        self.on_write = self.on_delete = lambda path: None
        self.random = random
        self.unsynced_from = {}
        self._loop = loop
        self._trace = trace

    def put(self, path, data):
        self.objects[path] = data
        self.on_write(path)

    def put_new(self, path, data):
        if path in self.objects:
            raise FileExistsError(errno.EEXIST, "the object exists", path)
        self.put(path, data)

    def remove(self, path):
        if path in self.objects:
            self.on_delete(path)
            del self.objects[path]

    def get(self, path):
        if path not in self.objects:
            raise FileNotFoundError(errno.ENOENT, "no such object", path)
        return self.objects[path]

    def lose_power(self):
        """Of what was not synced, some leading part stays, and zeros may follow it."""
        for path, synced in self.unsynced_from.items():
            if data := self.objects.get(path):
                kept = self.random.choice([synced, self.random.randint(synced, len(data))])
                self.objects[path] = data[:kept].ljust(self.random.choice([kept, len(data)]), b"\0")
        self.unsynced_from.clear()

    @contextlib.contextmanager
    def call(self, process, operation, path):
        """The body takes effect at some moment between the call and its return."""
        self._travel(process, operation)
        self._trace.step(f"{process.name} {operation} {path}")
        yield
        self._travel(process, operation)

    def change(self, process, operation, path, effect):
        """A request that its caller saw fail may still be on its way, and take effect later."""
        arrived = False
        try:
            with self.call(process, operation, path):
                arrived = True
                effect()
        except OSError:
            if not arrived and self.random.random() < 0.3:
                self._loop.call_later(self.random.uniform(0, LINGER_SECONDS), _late, effect, context=self._loop.outside)
            raise

    def _travel(self, process, operation):
        slow = self.random.random() < self.slowness
        self._loop.block(4 * self.random.random() ** 3 if slow else self.random.expovariate(1000))
        while self.hanging[process.name, operation]:
            self._loop.block(0.1)
        if self.failing[process.name, operation] or self.random.random() < self.failure:
            raise OSError(errno.EIO, f"the store failed to {operation}")


def _late(effect):
    with contextlib.suppress(FileExistsError):
        effect()


class SimulatedStore:
    """One process's Store."""

    url = URL

    def __init__(self, disks, process):
        self.appendable = disks.appendable
        self._disks = disks
        self._process = process

    def create(self, path, data):
        self._disks.change(self._process, "create", path, partial(self._disks.put_new, path, data))

    def read(self, path):
        with self._call("read", path):
            return self._disks.get(path)

    read_appended = read

    def read_start(self, path, size):
        return self.read(path)[:size]

    def upload(self, source, path):
        self._disks.change(self._process, "upload", path, partial(self._disks.put, path, source.read_bytes()))

    def download(self, path, destination):
        disks = self._disks
        with self._call("download", path):
            data = bytearray(disks.get(path))
        if data and disks.random.random() < disks.garbling:
            data[disks.random.randrange(len(data))] ^= 1
            disks.garbled.add(path)
        with destination.open("xb") as file:
            file.write(data)

    def list(self, directory):
        with self._call("list", directory):
            return sorted(path for path in self._disks.objects if path.startswith(f"{directory}/"))

    def delete(self, *paths):
        for path in paths:
            self._disks.change(self._process, "delete", path, partial(self._disks.remove, path))

    def confirm(self, path):
        with self._call("confirm", path):
            self._disks.get(path)

    def open_appender(self, path):
        if self.appendable:
            directory = path.rpartition("/")[0] + "/"
            with self._call("append", path):
                if not any(other.startswith(directory) for other in self._disks.objects):
                    raise FileNotFoundError(errno.ENOENT, "no such directory", directory)
                self._disks.put(path, b"")
        return _Appender(self, self._disks, path)

    def free_bytes(self):
        return 0 if self._disks.full else None

    def _call(self, operation, path):
        return self._disks.call(self._process, operation, path)


class _Appender:
    def __init__(self, store, disks, path):
        self._store = store
        self._disks = disks
        self._path = path

    def append(self, data):
        disks, path = self._disks, self._path
        if not disks.appendable:
            self._store.create(path, data)
            return
        cut = disks.random.randrange(len(data))
        for part in data[:cut], data[cut:]:
            with self._store._call("append", path):
                if path in disks.objects:  # Writing to a file that was deleted succeeds.
                    disks.unsynced_from.setdefault(path, len(disks.objects[path]))
                    disks.put(path, disks.objects[path] + part)
        disks.unsynced_from.pop(path, None)

    def close(self):
        pass
