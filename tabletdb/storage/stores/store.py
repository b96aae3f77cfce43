"""The store: the only durable state, and where fencing is decided.

Every call blocks, and may come from any thread. Paths are relative, with `/` between parts. A missing object is
FileNotFoundError; any other failure is an OSError, after which the call may or may not have taken effect.
"""

from pathlib import Path
from typing import Protocol

from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.limits import KIB

# What an appender may put after its data, to overwrite later. It is not zero, which is what damage tends to leave.
PADDING = b"~"
# A transfer that keeps up this rate is slow, not stuck.
SLOWEST_BYTES_PER_SECOND = 32 * KIB


class AccessRefused(FailedPrecondition):
    """A remote store took no credentials of ours. They may be wrong, or whatever issues or checks them may be down."""


class Appender(Protocol):
    def append(self, data: bytes) -> None:
        """Return once `data` and the object's name are durable. After a failure, never call it again."""

    def close(self) -> None: ...


class Store(Protocol):
    url: str
    # False where an object is written once, so that each append needs a new one.
    appendable: bool

    def create(self, path: str, data: bytes) -> None:
        """Create an object durably, whole or not at all. FileExistsError if another writer's is there."""

    def read(self, path: str) -> bytes: ...

    def read_start(self, path: str, size: int) -> bytes:
        """An object's first bytes: fewer if it is shorter."""

    def upload(self, source: Path, path: str) -> None:
        """Durably store a finished local file, whole or not at all, replacing an earlier attempt."""

    def download(self, path: str, destination: Path) -> None:
        """Make a new local file with the object's bytes. It may share them, so never write to it."""

    def list(self, directory: str) -> list[str]:
        """The sorted full paths of all objects below `directory`, with every change finished before the call."""

    def delete(self, *paths: str) -> None:
        """Remove objects durably; an absent one is no error."""

    def confirm(self, path: str) -> None:
        """Ask the store itself, past every cache, whether an object exists. FileNotFoundError if not."""

    def open_appender(self, path: str) -> Appender:
        """Start a new object beside an existing one."""

    def read_appended(self, path: str) -> bytes:
        """Everything acknowledged to the object's appender, which may be dead, or may hold it open and go on.

        Unless the appender was closed, `PADDING` may follow.
        """

    def free_bytes(self) -> int | None:
        """None where there is no practical limit."""

    def probe(self) -> None:
        """Raise FailedPrecondition, naming what is missing, unless the store keeps this contract."""
