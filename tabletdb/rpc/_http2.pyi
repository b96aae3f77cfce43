import asyncio
from collections.abc import Callable, Sequence

from tabletdb.rpc.budget import Budget
from tabletdb.rpc.framing import Headers

NO_ERROR: int
REFUSED_STREAM: int
CANCEL: int
PREFIX_BYTES: int
UNADMITTED_BYTES: int
WINDOW_BYTES: int
MOST_UNREAD_MESSAGES: int

class Compressed(bytes): ...

class Stream:
    """One call. A server's also has `on_excess`, for data that comes while its budget is overdrawn, and `on_close`."""

    # None once it has closed. Its id is 0 until its request leaves.
    endpoint: Endpoint | None
    id: int
    headers: dict[bytes, bytes]
    trailers: dict[bytes, bytes] | None
    messages: list[bytes]
    # The length and the flag of the message that is arriving, once its prefix has.
    announced: int
    is_compressed: bool
    # The peer will send no more. If it refused the stream, that had no effect there.
    has_ended: bool
    was_refused: bool
    has_responded: bool
    # Past this many messages in hand, flow control holds the peer back.
    wanted: int
    # It has ended, or has the messages that are wanted.
    is_satisfied: bool
    unsent_bytes: int
    moved_bytes: int
    # Resolved when it is satisfied, and when all that it had to send has left.
    woken: asyncio.Future[None] | None
    def want(self, messages: int) -> bool:
        """Let the peer send until that many are in hand. True if there is now something to tell it."""
    def widen(self) -> None:
        """For the message that is announced, and no more than it needs: what follows it is not counted."""
    def respond(self, headers: Headers, messages: Sequence[bytes], trailers: Headers | None = None) -> None: ...
    def reset(self, code: int) -> None: ...
    def charge(self, size: int) -> int: ...

class Endpoint:
    """Its driver feeds `receive`, writes what `output` gives, and closes the socket once `is_closed`."""

    streams: dict[int, Stream]
    # No request leaves before the peer's greeting, so a failure to connect leaves none in doubt.
    unsent: dict[Stream, object]
    is_greeted: bool
    is_closed: bool
    takes_requests: bool
    def __init__(self, accept: Callable[[], Stream] | None = None, budget: Budget | None = None) -> None:
        """A server's has both. Each stream, with its first bytes in each direction, counts against `budget`."""
    def receive(self, data: bytes | memoryview) -> None: ...
    def output(self, most_bytes: int | None = None) -> bytes: ...
    def lose(self) -> None: ...
    def request(self, stream: Stream, headers: Headers, message: bytes) -> None: ...
    def go_away(self, *, is_notice: bool = False) -> None:
        """A notice asks the peer to start no more calls; after that, any that it does start is refused."""
