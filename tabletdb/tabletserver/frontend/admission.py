"""Limits on the work that a server has in hand. Past one, a caller is refused at once instead of queueing."""

from tabletdb.protocol import measures
from tabletdb.protocol.errors import Overloaded
from tabletdb.tabletserver.settings import Settings


class Quota:
    """One request is always let in, however large."""

    def __init__(self, limit: int, what: str) -> None:
        self.used = 0
        self._limit = limit
        self._what = what

    def check(self, amount: int = 1) -> None:
        if amount and self.used and self.used + amount > self._limit:
            measures.refusals["overload"] += 1
            raise Overloaded(f"the server is at its limit of {self._limit:,} {self._what}: try again later")

    def take(self, amount: int = 1) -> None:
        self.check(amount)
        self.used += amount

    def give_back(self, amount: int = 1) -> None:
        self.used -= amount


class Admission:
    def __init__(self, settings: Settings) -> None:
        self.scans = Quota(settings.max_scans, "open scans")
        self.requests = Quota(settings.max_requests, "concurrent requests")
        self._bytes = Quota(settings.max_request_bytes, "bytes of concurrent requests")

    def enter(self, size: int, scans: int = 0) -> None:
        """Each must be followed by `leave`, unless it raises."""
        self.requests.check()
        self._bytes.check(size)
        self.scans.take(scans)
        self.requests.used += 1
        self._bytes.used += size

    def leave(self, size: int, scans: int = 0) -> None:
        self.requests.give_back()
        self._bytes.give_back(size)
        self.scans.give_back(scans)
