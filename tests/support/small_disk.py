"""The command line on a directory store that holds as many bytes as a file says. Mounting a tmpfs would need root."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from tabletdb.storage.stores import directory
from tabletdb.tools import cli


def capacity():
    return int(Path(os.environ["SMALL_DISK_CAPACITY_FILE"]).read_text())


def free_bytes(store):
    if capacity() < 0:
        return 1 << 40
    used = 0
    for path in store.list(""):
        with suppress(FileNotFoundError):
            used += Path(store.url, path).stat().st_size
    return max(capacity() - used, 0)


def needing_space(write, store_of):
    def checked(self, *arguments):
        if capacity() < 0 or not free_bytes(store_of(self)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(self, *arguments)

    return checked


class SmallStore(directory.DirectoryStore):
    free_bytes = free_bytes
    create = needing_space(directory.DirectoryStore.create, lambda store: store)
    upload = needing_space(directory.DirectoryStore.upload, lambda store: store)

    def open_appender(self, path):
        appender = super().open_appender(path)
        append = needing_space(type(appender).append, lambda _: self)
        appender.append = lambda data: append(appender, data)
        return appender


if __name__ == "__main__":
    directory.DirectoryStore = SmallStore
    cli.main()
