"""Bulk loads for the blocking API."""

import threading
from collections.abc import Callable
from datetime import datetime
from typing import Self

from tabletdb.client import load
from tabletdb.client.driver import Owner, finish, in_turn
from tabletdb.client.values import Text, Values


class _Writer:
    def __init__(self, inner: load.Writer, owner: Owner) -> None:
        self._inner = finish(inner.open)
        self._owner = owner
        self._lock = threading.Lock()
        self.id = inner.id

    @property
    def files(self) -> list[str]:
        """The names of what has been uploaded, in the order in which it takes effect."""
        return self._inner.files

    @property
    def rows(self) -> int:
        """In this writer's own uploads."""
        return self._inner.rows

    @property
    def on_upload(self) -> Callable[[int, int], None] | None:
        """Called now and then during a flush with the bytes uploaded, and about how many there are in all."""
        return self._inner.on_upload

    @on_upload.setter
    def on_upload(self, report: Callable[[int, int], None] | None) -> None:
        self._inner.on_upload = report

    def put(
        self, key: Text, columns: Values, *, timestamp: datetime | None = None, visibility: str | None = None
    ) -> None:
        with self._lock:
            if self._inner._gather(key, columns, timestamp, visibility):
                finish(self._inner._sort_full)

    put_arrow = in_turn(load.Writer.put_arrow)
    flush = in_turn(load.Writer.flush)

    def __enter__(self) -> Self:
        return self


class LoadPart(_Writer):
    __doc__ = load.LoadPart.__doc__

    close = in_turn(load.LoadPart.close)
    __exit__ = in_turn(load.LoadPart.__aexit__)


class Load(_Writer):
    __doc__ = load.Load.__doc__

    add = in_turn(load.Load.add)
    commit = in_turn(load.Load.commit)
    abort = in_turn(load.Load.abort)
    detach = in_turn(load.Load.detach)
    __exit__ = in_turn(load.Load.__aexit__)
