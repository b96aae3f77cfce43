"""The command line, with a disk for working copies that is full while the cache holds a file named `full`."""

import errno
import os
from pathlib import Path

from tabletdb.tools import cli

write_bytes = Path.write_bytes


def write_unless_full(path, data):
    if any(folder.name == "cache" and (folder / "full").exists() for folder in path.parents):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return write_bytes(path, data)


if __name__ == "__main__":
    Path.write_bytes = write_unless_full
    cli.main()
