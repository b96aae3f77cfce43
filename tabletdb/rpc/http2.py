"""One end of an HTTP/2 connection that carries gRPC calls. No I/O.

nghttp2 does the framing, header compression and flow control. Its binding is young, so only this module knows it.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence

import ngh2

from tabletdb.protocol.limits import GIB, KIB, MIB
from tabletdb.rpc.framing import PREFIX, Headers, MessageReader

NO_ERROR, REFUSED_STREAM, CANCEL = 0, 7, 8
# How much of a request a server takes before it has admitted it. It is HTTP/2's initial window.
UNADMITTED_BYTES = 64 * KIB - 1
# How far a sender may be ahead once its bytes are wanted.
WINDOW_BYTES = 4 * MIB
MAX_CALLS_PER_CONNECTION = 1024
# The calls of one turn of the loop share a write, but no more than this: the peer works on them while we make the rest.
CALLS_PER_WRITE = 8

# A client that gives up on thousands of calls at once resets them all.
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False, stream_reset_rate_limit=(20_000, 2_000), max_inbound_header_list_size=16 * KIB
)


class Stream:
    """One call. Its peer may send more only as `acknowledge` is called."""

    __slots__ = ("endpoint", "has_ended", "id", "reader", "unacknowledged")

    def __init__(self) -> None:
        self.endpoint: Endpoint | None = None
        self.id = 0
        self.reader = MessageReader()
        self.unacknowledged = 0
        # The peer will send no more.
        self.has_ended = False

    def on_headers(self, headers: Iterable[tuple[bytes, bytes]], is_last: bool) -> None:
        """A response's, or its trailers."""

    def on_data(self, data: bytes) -> None: ...

    def on_close(self, was_refused: bool) -> None:
        """Also when the connection is lost. A stream that was refused had no effect at the peer."""


class Endpoint:
    """Its driver feeds `receive`, writes what `output` gives, and closes the socket once `is_closed`."""

    def __init__(self, accept: Callable[[dict[bytes, bytes]], Stream] | None = None) -> None:
        """A server's has `accept`, which is given each request's headers."""
        self.streams: dict[int, Stream] = {}
        # The peer has shown that it speaks HTTP/2.
        self.is_greeted = False
        self.is_closed = self._has_said_goodbye = False
        self._accept = accept
        self._engine = ngh2.Connection(ngh2.Role.SERVER if accept else ngh2.Role.CLIENT, _CONFIGURATION)
        self._engine.initiate_connection(
            {ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_CALLS_PER_CONNECTION}
            if accept
            else {ngh2.Setting.INITIAL_WINDOW_SIZE: WINDOW_BYTES, ngh2.Setting.ENABLE_PUSH: 0}
        )
        # Streams that are held back must not hold back the others.
        self._engine.set_local_window_size(2 * GIB - 1)

    @property
    def takes_requests(self) -> bool:
        return not self.is_closed and self._engine.can_send_request

    def receive(self, data: bytes | memoryview) -> None:
        try:
            self._engine.receive_data(data)
        except ngh2.NGH2Error:
            self.lose()
        else:
            self._deliver_events()

    def output(self, most_bytes: int | None = None) -> bytes:
        try:
            data = self._engine.data_to_send(most_bytes)
        except ngh2.NGH2Error:
            self.lose()
            return b""
        self._deliver_events()
        return data

    def lose(self) -> None:
        self.is_closed = True
        for stream in list(self.streams.values()):
            self._close(stream, False)

    def request(self, stream: Stream, headers: Headers, message: bytes) -> None:
        stream.endpoint, stream.id = self, self._engine.send_request(headers)
        self.streams[stream.id] = stream
        self.send(stream, (message,))
        self._engine.end_stream(stream.id)

    def respond(self, stream: Stream, headers: Headers, *, is_last: bool = False) -> None:
        self._engine.send_response(stream.id, headers, end_stream=is_last)

    def send(self, stream: Stream, messages: Sequence[bytes]) -> None:
        for message in messages:
            self._engine.send_data(stream.id, PREFIX.pack(0, len(message)))
            self._engine.send_data(stream.id, message)

    def end_response(self, stream: Stream, trailers: Headers) -> None:
        self._engine.send_trailers(stream.id, trailers)

    def unsent_bytes(self, stream: Stream) -> int:
        return self._engine.queued_body_size(stream.id)

    def acknowledge(self, stream: Stream) -> None:
        amount, stream.unacknowledged = stream.unacknowledged, 0
        self._consume(amount, stream.id)

    def widen(self, stream: Stream) -> None:
        """For the message that is announced, and no more than it needs: what follows it is not counted."""
        size = min(stream.reader.announced + UNADMITTED_BYTES, WINDOW_BYTES)
        self._engine.set_local_window_size(size, stream_id=stream.id)

    def reset(self, stream: Stream, code: int) -> None:
        with contextlib.suppress(ngh2.NGH2Error):
            self._engine.reset_stream(stream.id, code)
        self._close(stream, False)

    def go_away(self, *, is_notice: bool = False) -> None:
        """A notice asks the peer to start no more calls; after that, any that it does start is refused."""
        if self._has_said_goodbye:
            return  # A second could name a later stream than the first, which HTTP/2 forbids.
        self._has_said_goodbye = not is_notice
        with contextlib.suppress(ngh2.NGH2Error):
            self._engine.send_shutdown_notice() if is_notice else self._engine.send_goaway()

    def _consume(self, amount: int, stream_id: int) -> None:
        try:  # noqa: SIM105 - every call comes by here
            self._engine.acknowledge_received_data(amount, stream_id)
        except ngh2.ConnectionStateError:
            pass

    def _close(self, stream: Stream, was_refused: bool) -> None:
        del self.streams[stream.id]
        self.acknowledge(stream)
        stream.endpoint = None
        stream.on_close(was_refused)

    def _deliver_events(self) -> None:
        for event in self._engine.events():
            if type(event) is ngh2.DataReceived:
                if stream := self.streams.get(event.stream_id):
                    stream.unacknowledged += len(event.data)
                    stream.has_ended = event.end_stream
                    stream.on_data(event.data)
                else:
                    self._consume(len(event.data), event.stream_id)
            elif type(event) is ngh2.StreamClosed:
                if stream := self.streams.get(event.stream_id):
                    self._close(stream, event.error_code == REFUSED_STREAM)
            elif type(event) is ngh2.RequestReceived and self._accept and not self._has_said_goodbye:
                stream = self.streams[event.stream_id] = self._accept(dict(event.headers))
                stream.endpoint, stream.id, stream.has_ended = self, event.stream_id, event.end_stream
            elif type(event) is ngh2.ResponseReceived or type(event) is ngh2.TrailersReceived:
                if stream := self.streams.get(event.stream_id):
                    stream.on_headers(event.headers, isinstance(event, ngh2.TrailersReceived) or event.end_stream)
            elif type(event) is ngh2.SettingsReceived:
                self.is_greeted = True
            elif type(event) is ngh2.GoAwayReceived:
                for stream in [s for s in self.streams.values() if not self._accept and s.id > event.last_stream_id]:
                    self._close(stream, True)
            elif type(event) is ngh2.ConnectionClosed:
                self.lose()
