"""What the client's calls stand on: its session's life, and full names within its instance."""

import os
import re
from collections.abc import Iterable
from types import TracebackType
from typing import Any, Self

from tabletdb.client.session import Session
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import METADATA, TableName

DEFAULT_ADDRESS = "localhost:8086"
# Calls whose work grows with the data may take this much longer than the client's timeout.
LONG_WORK_SECONDS = 24 * 3600.0

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[-\w.]+):(\d{1,5})", re.ASCII)


def parse_addresses(address: str | Iterable[str] | None) -> list[str]:
    if address is None:
        address = os.environ.get("TABLETDB_ADDRESS") or DEFAULT_ADDRESS
    addresses = [each.strip() for each in (address.split(",") if isinstance(address, str) else address)]
    for each in addresses or [""]:
        match = _ADDRESS.fullmatch(each)
        if not match or not 0 < int(match[2]) < 1 << 16:
            raise InvalidArgument(f"address {each!r} is not of the form HOST:PORT, such as {DEFAULT_ADDRESS}")
    return addresses


class Connection:
    def __init__(self, session: Session, project: str, instance: str) -> None:
        for what, name in (("project", project), ("instance", instance)):
            if not 0 < len(name) <= 256 or "/" in name:
                raise InvalidArgument(f"{what} {name[:80]!r} is not valid: the limit is 256 characters, without '/'")
        if not 0 < session.timeout <= LONG_WORK_SECONDS:
            raise InvalidArgument(f"timeout must be above 0 and at most a day, in seconds, not {session.timeout!r}")
        self._session = session
        self.project = project
        self.instance = instance
        self._instance_name = f"projects/{project}/instances/{instance}"

    async def open(self) -> Self:
        """Reach a server, and learn of the others."""
        try:
            await self._session.router.locate(self._table_name(METADATA), self._session.timeout)
        except BaseException:
            await self.close()
            raise
        return self

    async def close(self) -> None:
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self.close()

    async def _admin(self, method: str, request: Any, work_seconds: float = 0.0) -> Any:
        return await self._session.router.admin(method, request, self._session.timeout, work_seconds)

    def _forget(self, name: str) -> None:
        self._session.router.locator.cached.pop(name, None)

    def _prefix(self, is_snapshot: bool = False) -> str:
        return TableName(self.project, self.instance, "", is_snapshot).prefix

    def _name(self, name: str, *, is_snapshot: bool) -> TableName:
        if not isinstance(name, str):
            raise InvalidArgument(f"a table's or snapshot's name must be a str, not a {type(name).__name__}")
        return TableName.parse(str(TableName(self.project, self.instance, name, is_snapshot)))

    def _table_name(self, name: str) -> str:
        return str(self._name(name, is_snapshot=False))

    def _view_name(self, name: str) -> str:
        return f"{self._instance_name}/logicalViews/{name}"

    def _snapshot_name(self, name: str) -> str:
        return str(self._name(name, is_snapshot=True))
