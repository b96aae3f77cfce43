"""All that a task needs in order to connect, in a form that travels with it."""

import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from tabletdb.client.blocking import Client, connect
from tabletdb.client.connection import parse_addresses
from tabletdb.client.database import DEFAULT_TIMEOUT
from tabletdb.protocol.errors import DeadlineExceeded, Unavailable
from tabletdb.rpc.credentials import Credentials

_RECONNECT_SECONDS = 0.25
_MAX_LEARNED_SERVERS = 8

_default: ContextVar["Endpoint | None"] = ContextVar("default endpoint", default=None)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """The arguments of `tabletdb.connect`. Defaults from the environment are settled here, on the driver."""

    address: str | None = None
    project: str = "local"
    instance: str = "local"
    timeout: float = DEFAULT_TIMEOUT
    credentials: Credentials = field(default_factory=Credentials.resolve)
    # The driver has reached the cluster, so a task that is refused waits for a restart rather than giving up.
    was_reached: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", ",".join(parse_addresses(self.address)))

    def __repr__(self) -> str:
        """Plans and logs show this, so it names only what is safe to show."""
        return f"Endpoint({self.address!r}, project={self.project!r}, instance={self.instance!r})"

    @classmethod
    def of(cls, address: "Address") -> "Endpoint":
        if isinstance(address, Endpoint):
            return address
        default = _default.get()
        if default is None:
            return cls(address)
        return default if address is None else replace(default, address=address)

    @contextmanager
    def as_default(self) -> Iterator[None]:
        """Stand in for whatever the formats made in this block leave unsaid."""
        previous = _default.set(self)
        try:
            yield
        finally:
            _default.reset(previous)

    def for_tasks(self, servers: Iterable[str]) -> Self:
        """With more servers to try, so that a job outlives the one that it was pointed at."""
        learned = sorted(set(servers) - {""})[:_MAX_LEARNED_SERVERS]
        addresses = dict.fromkeys([*parse_addresses(self.address), *learned])
        return replace(self, address=",".join(addresses), was_reached=True)

    def connect(self) -> Client:
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return connect(
                    self.address,
                    project=self.project,
                    instance=self.instance,
                    timeout=self.timeout,
                    credentials=self.credentials,
                )
            except (Unavailable, DeadlineExceeded) as error:
                if not self.was_reached:
                    raise
                if time.monotonic() >= deadline:
                    raise Unavailable(
                        f"a task on {socket.gethostname()} cannot reach {self.address}, which the driver did reach: "
                        "the servers are down, or executors need another address (to them, localhost is their own "
                        f"machine; see --advertise). The last attempt ended with: {error}"
                    ) from None
            time.sleep(_RECONNECT_SECONDS)


Address: TypeAlias = str | Endpoint | None
