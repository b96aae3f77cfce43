"""What a table's links make of it at one site: a home, a follower, or one of several writable replicas."""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.names import TableName


def token_name(link: int) -> str:
    """Of the token that the link's peer holds."""
    return f"replication-{link:016x}"


class Role:
    """A table without links is its own home."""

    def __init__(self, table: pb.Table) -> None:
        self._name = table.name
        self.links = {link.id: link for link in table.replication.links}
        working = [link for link in self.links.values() if not link.broken]
        self.sends_over = [link for link in working if link.two_way or not link.is_source]
        self.receives_over = [link for link in working if link.two_way or link.is_source]
        # None at the home.
        self.source = next((link for link in self.links.values() if link.is_source and not link.is_promoted), None)
        # It changes only as its source does, so it neither takes writes nor applies its families' rules to its files.
        self.is_follower = self.source is not None and not self.source.two_way
        # Its writes carry stamps, and its deletes leave markers.
        self.is_two_way = any(link.two_way for link in working)
        self.is_copying = table.replication.is_copying

    def check_readable(self) -> None:
        if self.is_copying and self.source:
            raise FailedPrecondition(f"{self._table} is still being copied from {self.source.address}")

    def check_writable(self) -> None:
        if self.is_follower and self.source:
            raise FailedPrecondition(
                f"{self._table} follows {self.source.address} and is read-only here: write there, or `promote` it"
            )
        self.check_readable()

    def check_is_home(self, what: str) -> None:
        """`what` is in the plural, such as "increments"."""
        if self.source:
            raise FailedPrecondition(f"{what} of {self._table} run only on its home site, {self.source.home}")

    @property
    def _table(self) -> str:
        return f"table {TableName.parse(self._name).id}"
