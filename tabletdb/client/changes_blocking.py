"""The blocking API's stream of changes."""

from types import TracebackType
from typing import Self

from tabletdb.client import changes
from tabletdb.client.changes_values import Change
from tabletdb.client.driver import Owner, blocking, finish


class Changes:
    __doc__ = changes.Changes.__doc__

    def __init__(self, inner: changes.Changes, owner: Owner) -> None:
        self._inner = finish(inner.open)
        self._owner = owner

    poll = blocking(changes.Changes.poll)

    @property
    def token(self) -> str:
        """Resumes just after what has been taken. Unlike the last change's, it moves on while the table is quiet."""
        return self._inner.token

    @property
    def is_finished(self) -> bool:
        """Every change up to `until` has been taken."""
        return self._inner.is_finished

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        while (change := self._inner.take()) is None:
            if self._inner.is_finished:
                raise StopIteration
            finish(self._inner.receive)
        return change

    def close(self) -> None:
        """End its call to the server, as dropping the stream does too."""
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
