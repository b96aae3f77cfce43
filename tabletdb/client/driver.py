"""Runs the asyncio API's coroutines to their end on the caller's thread, for the blocking API."""

import functools
import operator
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from tabletdb.client.session import BlockingSession

P = ParamSpec("P")
T = TypeVar("T")

_start = operator.methodcaller("send", None)


class Owner:
    """Closes the session once no client, table, scan, batch or load refers to it."""

    def __init__(self, session: BlockingSession) -> None:
        weakref.finalize(self, session.close_soon)


def finish(method: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        # Made and started with no bytecode between, where Ctrl-C could strand it and set off a warning.
        next(map(_start, map(operator.call, [functools.partial(method, *args, **kwargs)])))
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method, self._inner, *args, **kwargs)

    return call


def in_turn(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lock:
            return finish(method, self._inner, *args, **kwargs)

    return call
