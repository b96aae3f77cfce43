"""Where things are in the store."""

from typing import NamedTuple

CLUSTER = "cluster"
ROOTS = "root"
LOGS = "logs"
TABLETS = "tablets"


def root_path(number: int) -> str:
    return f"{ROOTS}/{number:012d}"


def log_directory(server: str) -> str:
    return f"{LOGS}/{server}"


def permit_path(server: str) -> str:
    return f"{LOGS}/{server}/permit"


def marker_path(server: str) -> str:
    """It stays as long as the log does, so that a log that is gone is not taken for one that is empty."""
    return f"{LOGS}/{server}/begun"


def segment_path(server: str, segment: int) -> str:
    return f"{LOGS}/{server}/{segment:012d}"


def numbers_in(paths: list[str]) -> list[int]:
    """The numbers of the root records or log segments in a listing, ascending."""
    names = (path.rpartition("/")[2] for path in paths)
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


def tablet_directory(tablet: int) -> str:
    return f"{TABLETS}/{tablet}"


class FileOrigin(NamedTuple):
    """The checkpoint that a file was stored for. LevelDB's file numbers repeat across copies; these never do."""

    tablet: int
    epoch: int
    server: str
    checkpoint: int

    @property
    def prefix(self) -> str:
        """Of the paths of all files of its epoch."""
        return f"{tablet_directory(self.tablet)}/{self.epoch}-{self.server}-"

    def path(self, name: str) -> str:
        return f"{self.prefix}{self.checkpoint}-{name}"

    @classmethod
    def of(cls, path: str) -> "FileOrigin | None":
        """None for a file that is not ours."""
        try:
            _, tablet, name = path.split("/")
            epoch, server, checkpoint, _ = name.split("-")
            return cls(int(tablet), int(epoch), server, int(checkpoint))
        except ValueError:
            return None


def load_id(number: int, nonce: str) -> str:
    return f"{number}-{nonce}"


def load_origin(load: str) -> FileOrigin:
    """A bulk load's number comes from the tablets' sequence, so what protects their files protects its own."""
    number, _, nonce = load.partition("-")
    return FileOrigin(int(number), 0, f"load{nonce}", 0)
