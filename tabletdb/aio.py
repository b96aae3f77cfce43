"""The client for asyncio. A client belongs to the event loop that connected it."""

import os
from collections.abc import Generator, Iterable
from types import TracebackType
from typing import Any

from tabletdb.client.batch import Batch
from tabletdb.client.changes import Changes
from tabletdb.client.connection import parse_addresses
from tabletdb.client.database import DEFAULT_TIMEOUT, Client
from tabletdb.client.load import Load, LoadPart
from tabletdb.client.query import Result
from tabletdb.client.scan import Scan
from tabletdb.client.session import Session
from tabletdb.client.table import Table
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.credentials import Credentials, chosen_credentials

__all__ = ["Batch", "Changes", "Client", "Load", "LoadPart", "Result", "Scan", "Table", "connect"]


def connect(
    address: str | Iterable[str] | None = None,
    *,
    project: str = "local",
    instance: str = "local",
    timeout: float = DEFAULT_TIMEOUT,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    insecure: bool = False,
    credentials: Credentials | None = None,
) -> "_Connecting":
    """As `tabletdb.connect`. Use `async with connect() as db`, or `db = await connect()`."""
    credentials = chosen_credentials(credentials, token, ca, insecure)
    session = Session(parse_addresses(address), timeout, AioNetwork(credentials), credentials=credentials)
    return _Connecting(Client(session, project, instance))


class _Connecting:
    def __init__(self, client: Client) -> None:
        self._client = client

    def __await__(self) -> Generator[Any, None, Client]:
        return self._client.open().__await__()

    async def __aenter__(self) -> Client:
        return await self._client.open()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._client.close()
