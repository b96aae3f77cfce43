"""Says which disk is full. The system's own message does not, and a process writes to two."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# By their words, since LevelDB's errors have no number.
_SIGNS = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT)))
_IS_FULL = " is full: "


def cache_disk(cache: Path, address: str) -> str:
    return f"the disk for the working copies of {address}, {cache} (--cache),"


def naming_full_disk(error: object, disk: str) -> str:
    """The error's text. If it tells of a full disk and names none yet, that disk is `disk`."""
    text = str(error)
    return f"{disk}{_IS_FULL}{text}" if _IS_FULL not in text and any(sign in text for sign in _SIGNS) else text


@contextmanager
def writing_to_store(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if (text := naming_full_disk(error, f"the store {url}")) == str(error):
            raise
        raise OSError(text) from error
