"""The command line, with disks that fill.

The one for working copies is full while the cache holds a file named `full`. The store takes no checkpoints of tables,
though its logs go on, while the folder above it holds one.
"""

import errno
import os
from pathlib import Path

from tabletdb.storage.stores.directory import DirectoryStore
from tabletdb.tools import cli

write_bytes, upload = Path.write_bytes, DirectoryStore.upload


def fail_if_marked(folder):
    if (folder / "full").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def write_unless_full(path, data):
    for folder in path.parents:
        if folder.name == "cache":
            fail_if_marked(folder)
    return write_bytes(path, data)


def upload_unless_full(store, source, path):
    if not path.startswith("tablets/0/"):
        fail_if_marked(Path(store.url).parent)
    return upload(store, source, path)


if __name__ == "__main__":
    Path.write_bytes, DirectoryStore.upload = write_unless_full, upload_unless_full
    cli.main()
