"""The memory that pages on their way to readers may take. Past it, scans wait."""

from tabletdb.protocol import measures
from tabletdb.protocol.errors import NotServed
from tabletdb.protocol.limits import MIB
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.server import SMALL_BYTES, ServerCall


class Admission:
    """Google's calls have one and ours another: a forwarded call must never wait for one that waits for it."""

    def __init__(self, limit_bytes: int) -> None:
        self._responses = Budget(limit_bytes)

    @property
    def has_room_to_read_ahead(self) -> bool:
        """What other servers send ahead is not counted, so only a few forwarded scans may have any."""
        return self._responses.used_bytes <= self._responses.limit_bytes / 4

    async def await_room_for_page(self, call: ServerCall) -> None:
        """Before each page of a scan."""
        call.release(self._responses)
        await call.hold(self._responses, MIB)

    def count_page(self, call: ServerCall, page: list[bytes], *, had_room: bool) -> None:
        """A row's size is known only once it has been read. A large one is dropped while too many wait to be sent."""
        call.is_repeatable = True
        if (excess := sum(map(len, page)) - had_room * MIB) > SMALL_BYTES:
            if self._responses.used_bytes > 2 * self._responses.limit_bytes:
                measures.refusals["overload"] += 1
                raise NotServed("the server has too many large rows left to send: try again")
            call.overdraw(self._responses, excess)
