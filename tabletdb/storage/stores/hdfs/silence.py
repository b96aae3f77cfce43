"""Gets streams past a DataNode that has fallen silent, as when its host loses power.

Left alone, Hadoop's client times out before the DataNodes do, blames the pipeline's first node whichever is at fault,
and does the same for each new file. It offers no way to name the node, so this reaches into its streams. Only progress
depends on that: whatever is done to a stream here, a failing network could do too.
"""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from tabletdb.storage.stores.hdfs.hadoop import call_private, os_errors, private

_STUCK_SECONDS = 1.5
_ANSWER_SECONDS = 2.0
_TICK_SECONDS = 0.5
_ASK_AGAIN_SECONDS = 10.0
# By then the NameNode has given the node up.
_FORGET_SECONDS = 900.0

_logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Call:
    stream: Any
    path: Any
    began: float = field(default_factory=time.monotonic)
    is_narrowed: bool = False


class Narrowed(OSError):
    """The pipeline may have lost a healthy DataNode along with a silent one. A new stream will have a full one."""


class SilentNodes:
    def __init__(self, file_system: Any) -> None:
        self._fs = file_system
        self._calls: set[_Call] = set()
        # By the address of its RPC port: the node, and when it was found silent.
        self._silent: dict[str, tuple[Any, float]] = {}
        threading.Thread(target=self._watch, name="datanodes", daemon=True).start()

    def avoid_in_reading(self, stream: Any) -> None:
        """They are tried only if the others fail."""
        for node, _ in self._silent.copy().values():
            with suppress(OSError), os_errors(""):
                call_private(_innermost(stream), "addToLocalDeadNodes", node)

    @contextmanager
    def writing(self, stream: Any, path: Any, url: str) -> Iterator[None]:
        """Put this around each call that may wait for a stream's pipeline. It raises OSErrors."""
        if self._silent:
            with suppress(OSError), os_errors(""):
                self._exclude(_streamer(stream))
        self._calls.add(call := _Call(stream, path))
        try:
            with os_errors(url):
                yield
        except OSError:
            if not call.is_narrowed:
                raise
        finally:
            self._calls.discard(call)
        if call.is_narrowed:
            raise Narrowed(f"{url}: a DataNode does not answer")

    def _exclude(self, streamer: Any) -> None:
        for node, _ in self._silent.copy().values():
            private(streamer, "excludedNodes").asMap().put(node, node)

    def _watch(self) -> None:
        asked_at = time.monotonic()
        while True:
            time.sleep(_TICK_SECONDS)
            for call in self._calls.copy():
                if call in self._calls and time.monotonic() - call.began > _STUCK_SECONDS:
                    try:
                        with os_errors(str(call.path)):
                            self._free(call)
                    except OSError as error:
                        _logger.info("could not look into a slow write: %s", error)
                    if not call.is_narrowed:  # Hadoop may try the silent node once more for each one that it blames.
                        call.began = time.monotonic()
            if self._silent and time.monotonic() - asked_at > _ASK_AGAIN_SECONDS:
                self._forget_those_back()
                asked_at = time.monotonic()

    def _free(self, call: _Call) -> None:
        streamer = _streamer(call.stream)
        connection, pipeline = private(streamer, "s"), private(streamer, "nodes")
        addresses = self._find_silent([*(pipeline or self._offered_nodes(call.path))])
        self._exclude(streamer)
        at_fault = next((index for index, address in enumerate(addresses) if address in self._silent), None)
        if at_fault is None or connection is None or not connection.equals(private(streamer, "s")):
            return
        if pipeline and private(streamer, "response"):
            call_private(private(streamer, "errorState"), "setBadNodeIndex", at_fault)
        else:
            call.is_narrowed = True  # While it sets a pipeline up, Hadoop will not be told whom to blame.
        # Closing it would not wake the threads that wait on it.
        with suppress(OSError), os_errors(""):
            connection.shutdownInput()
            connection.shutdownOutput()

    def _offered_nodes(self, path: Any) -> Any:
        blocks = self._fs.getClient().getLocatedBlocks(path.toUri().getPath(), 0)
        return block.getLocations() if blocks and (block := blocks.getLastLocatedBlock()) else ()

    def _find_silent(self, nodes: list[Any]) -> list[str]:
        """Note which of the nodes are silent, and return the addresses of all."""
        by_name = self._fs.getClient().getConf().isConnectToDnViaHostname()
        addresses = [node.getIpcAddr(by_name) for node in nodes]
        if self._silent.keys().isdisjoint(addresses):
            answers = _ask(addresses)
            # If none answers, the trouble may be at this end.
            for node, address, answered in zip(nodes, addresses, answers, strict=True) if any(answers) else ():
                if not answered:
                    _logger.warning("the DataNode at %s does not answer: writing around it", address)
                    self._silent[address] = node, time.monotonic()
        return addresses

    def _forget_those_back(self) -> None:
        addresses = [*self._silent]
        for address, answered in zip(addresses, _ask(addresses), strict=True):
            if answered or time.monotonic() - self._silent[address][1] > _FORGET_SECONDS:
                del self._silent[address]


def _ask(addresses: list[str]) -> list[bool]:
    with ThreadPoolExecutor(len(addresses) or 1) as pool:
        return [*pool.map(_answers, addresses)]


def _answers(address: str) -> bool:
    """A Hadoop RPC port tells anyone who speaks HTTP to it that it is no web server."""
    host, _, port = address.rpartition(":")
    with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), _ANSWER_SECONDS) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        with suppress(ConnectionResetError):
            connection.recv(1)
        return True
    return False


def _innermost(stream: Any) -> Any:
    while hasattr(stream, "getWrappedStream"):
        stream = stream.getWrappedStream()
    return stream


def _streamer(stream: Any) -> Any:
    return private(_innermost(stream), "streamer")
