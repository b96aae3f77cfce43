# cython: auto_pickle=False, nonecheck=True
"""One end of an HTTP/2 connection that carries gRPC's messages. No I/O.

nghttp2 does the framing, header compression and flow control. Its binding is young, so only this module knows it.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from tabletdb.protocol._wire cimport Span, span_of, span_size

import contextlib

import ngh2

cpdef enum:
    NO_ERROR = 0
    REFUSED_STREAM = 7
    CANCEL = 8
    # The flag that says whether a message is compressed, and its length.
    PREFIX_BYTES = 5
    # How much of a request a server takes before it has admitted it. It is HTTP/2's initial window.
    UNADMITTED_BYTES = (1 << 16) - 1
    # How far a sender may be ahead once its bytes are wanted.
    WINDOW_BYTES = 4 << 20
    MAX_CALLS_PER_CONNECTION = 1024
    # An empty one takes more than its bytes.
    MOST_UNREAD_MESSAGES = 1000
    # A call's own objects, its task and its headers.
    CALL_BYTES = 8 << 10

cdef object DataReceived = ngh2.DataReceived, StreamClosed = ngh2.StreamClosed, RequestReceived = ngh2.RequestReceived
cdef object ResponseReceived = ngh2.ResponseReceived, TrailersReceived = ngh2.TrailersReceived
# A client that gives up on thousands of calls at once resets them all.
cdef object configuration = ngh2.Configuration(
    auto_window_update=False, stream_reset_rate_limit=(20_000, 2_000), max_inbound_header_list_size=16 << 10
)


class Compressed(bytes):
    """A message whose flag says so."""


cdef class Stream:
    cdef readonly Endpoint endpoint
    cdef readonly object id
    cdef readonly dict headers, trailers
    cdef readonly list messages
    cdef readonly bint has_ended, was_refused, has_responded, is_compressed
    cdef readonly size_t announced
    cdef public object woken
    cdef public Py_ssize_t wanted
    cdef size_t unacknowledged, received_bytes, queued_bytes, charged_bytes
    # The message that is arriving.
    cdef uint64_t prefix, prefix_bytes, filled_bytes
    cdef bint is_admitted
    cdef bytes partial

    def __cinit__(self):
        self.id, self.messages, self.partial = 0, [], b""

    @property
    def is_satisfied(self):
        return self.has_ended or len(self.messages) >= self.wanted

    @property
    def unsent_bytes(self):
        return self.endpoint.engine.queued_body_size(self.id) if self.id and self.endpoint is not None else 0

    @property
    def moved_bytes(self):
        return self.received_bytes + self.queued_bytes - self.unsent_bytes

    def want(self, Py_ssize_t messages):
        self.wanted = messages
        # Not before the last page in hand, or a window's worth would come for each page that is taken.
        return self.endpoint is not None and len(self.messages) <= messages + 2 and self.acknowledge()

    def widen(self):
        self.is_admitted = True
        size = min(self.announced + UNADMITTED_BYTES, <size_t>WINDOW_BYTES)
        self.endpoint.engine.set_local_window_size(size, stream_id=self.id)

    def respond(self, headers, messages, trailers=None):
        engine = self.endpoint.engine
        if trailers is not None and not (messages or self.has_responded):
            engine.send_response(self.id, [*headers, *trailers], end_stream=True)
            return
        if not self.has_responded:
            self.has_responded = True
            engine.send_response(self.id, headers)
        for message in messages:
            self.queue(message)
        if trailers is None:
            self.endpoint.draining[self] = None
        else:
            engine.send_trailers(self.id, trailers)
            self.charge(min(self.queued_bytes, <size_t>UNADMITTED_BYTES))

    def reset(self, code):
        if self.id:
            with contextlib.suppress(ngh2.NGH2Error):
                self.endpoint.engine.reset_stream(self.id, code)
        self.close(False)

    cpdef int charge(self, size_t size) except -1:
        self.charged_bytes += size
        self.endpoint.budget.used_bytes += size
        return 0

    cdef int queue(self, bytes message) except -1:
        cdef uint32_t size = len(message)
        cdef uint8_t[PREFIX_BYTES] prefix = [0, size >> 24, size >> 16, size >> 8, size]
        self.endpoint.engine.send_data(self.id, prefix[:PREFIX_BYTES])
        self.endpoint.engine.send_data(self.id, message)
        self.queued_bytes += PREFIX_BYTES + size
        return 0

    cdef int receive(self, bytes data) except -1:
        cdef Span rest = span_of(data)
        while rest.at < rest.end:
            self.read_message(&rest)
        self.unacknowledged += len(data)
        self.received_bytes += len(data)
        self.wake() if self.has_ended or len(self.messages) >= self.wanted else self.acknowledge()
        if (budget := self.endpoint.budget) is not None:
            if is_charged := self.charged_bytes < CALL_BYTES + UNADMITTED_BYTES:
                self.charge(len(data))
            if (is_charged and budget.used_bytes > budget.limit_bytes) or len(self.messages) > MOST_UNREAD_MESSAGES:
                self.on_excess()
        return 0

    cdef int read_message(self, Span* rest) except -1:
        while self.prefix_bytes < PREFIX_BYTES:
            if rest.at == rest.end:
                return 0
            self.prefix = self.prefix << 8 | rest.at[0]
            rest.at, self.prefix_bytes = rest.at + 1, self.prefix_bytes + 1
        self.is_compressed, self.announced = <uint8_t>(self.prefix >> 32) != 0, <uint32_t>self.prefix
        cdef size_t size = min(span_size(rest[0]), self.announced - self.filled_bytes), room = self.filled_bytes + size
        if room > <size_t>len(self.partial):
            # A server trusts the length that a peer claims only once it has found room for it.
            room = self.announced if self.is_admitted or self.endpoint.budget is None else min(2 * room, self.announced)
            earlier, self.partial = self.partial, PyBytes_FromStringAndSize(NULL, room)
            memcpy(PyBytes_AS_STRING(self.partial), PyBytes_AS_STRING(earlier), self.filled_bytes)
        memcpy(PyBytes_AS_STRING(self.partial) + self.filled_bytes, rest.at, size)
        rest.at, self.filled_bytes = rest.at + size, self.filled_bytes + size
        if self.filled_bytes == self.announced:
            self.messages.append(Compressed(self.partial) if self.is_compressed else self.partial)
            self.partial, self.announced, self.prefix_bytes, self.filled_bytes, self.is_admitted = b"", 0, 0, 0, False
        return 0

    cdef bint acknowledge(self) except -1:
        size, self.unacknowledged = self.unacknowledged, 0
        return size != 0 and self.endpoint.consume(size, self.id)

    cdef int wake(self) except -1:
        if self.woken is not None and not self.woken.done():
            self.woken.set_result(None)
        return 0

    cdef int close(self, bint was_refused) except -1:
        endpoint = self.endpoint
        endpoint.streams.pop(self.id) if self.id else endpoint.unsent.pop(self)
        endpoint.draining.pop(self, None)
        self.acknowledge()
        self.endpoint, self.partial, self.has_ended, self.was_refused = None, b"", True, was_refused
        if endpoint.budget is None:
            return self.wake()
        endpoint.budget.used_bytes -= self.charged_bytes
        self.on_close()
        return 0


cdef class Endpoint:
    cdef readonly dict streams, unsent
    cdef readonly bint is_greeted, is_closed
    cdef object engine, accept, budget
    cdef dict draining
    cdef bint has_said_goodbye

    def __init__(self, accept=None, budget=None):
        self.streams, self.unsent, self.draining, self.accept, self.budget = {}, {}, {}, accept, budget
        self.engine = ngh2.Connection(ngh2.Role.SERVER if accept else ngh2.Role.CLIENT, configuration)
        self.engine.initiate_connection(
            {ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_CALLS_PER_CONNECTION}
            if accept
            else {ngh2.Setting.INITIAL_WINDOW_SIZE: WINDOW_BYTES, ngh2.Setting.ENABLE_PUSH: 0}
        )
        # Streams that are held back must not hold back the others.
        self.engine.set_local_window_size((1 << 31) - 1)

    @property
    def takes_requests(self):
        return not self.is_closed and self.engine.can_send_request

    def receive(self, data):
        try:
            self.engine.receive_data(data)
            self.deliver_events()
        except (ngh2.NGH2Error, MemoryError):
            self.lose()
        if self.unsent and self.is_greeted:
            for stream, (headers, message) in list(self.unsent.items()):
                self.request(stream, headers, message) if self.takes_requests else (<Stream>stream).close(True)

    def output(self, most_bytes=None):
        try:
            if not self.engine.want_write:
                return b""
            data = self.engine.data_to_send(most_bytes)
        except ngh2.NGH2Error:
            self.lose()
            return b""
        self.deliver_events()
        for stream in [each for each in self.draining if not each.unsent_bytes]:
            del self.draining[stream]
            (<Stream>stream).wake()
        return data

    def lose(self):
        self.is_closed = True
        for stream in [*self.streams.values(), *self.unsent]:
            (<Stream>stream).close(False)

    def request(self, Stream stream not None, headers, bytes message not None):
        stream.endpoint = self
        if not self.is_greeted:
            self.unsent[stream] = headers, message
            return
        self.unsent.pop(stream, None)
        stream.id = self.engine.send_request(headers)
        self.streams[stream.id] = stream
        stream.queue(message)
        self.engine.end_stream(stream.id)

    def go_away(self, *, bint is_notice=False):
        if self.has_said_goodbye:
            return  # A second could name a later stream than the first, which HTTP/2 forbids.
        self.has_said_goodbye = not is_notice
        with contextlib.suppress(ngh2.NGH2Error):
            self.engine.send_shutdown_notice() if is_notice else self.engine.send_goaway()

    cdef bint consume(self, size_t size, stream_id) except -1:
        try:
            self.engine.acknowledge_received_data(size, stream_id)
        except ngh2.ConnectionStateError:
            return False
        return True

    cdef int deliver_events(self) except -1:
        cdef Stream stream
        for event in <list>self.engine.events():
            kind = type(event)
            if kind is DataReceived:
                if (stream := self.streams.get(event.stream_id)) is None:
                    self.consume(len(event.data), event.stream_id)
                else:
                    # Only a status ends a response.
                    stream.has_ended = self.accept is not None and event.end_stream
                    stream.receive(event.data)
            elif kind is StreamClosed:
                if (stream := self.streams.get(event.stream_id)) is not None:
                    stream.close(event.error_code == <int>REFUSED_STREAM)
            elif kind is RequestReceived and not self.has_said_goodbye:
                stream = self.streams[event.stream_id] = self.accept()
                stream.endpoint, stream.id, stream.has_ended = self, event.stream_id, event.end_stream
                stream.headers = dict(event.headers)
                stream.charge(CALL_BYTES)
            elif kind is TrailersReceived or kind is ResponseReceived:
                if (kind is TrailersReceived or event.end_stream) and (stream := self.streams.get(event.stream_id)):
                    stream.has_ended, stream.trailers = True, dict(event.headers)
                    stream.wake()
            elif kind is ngh2.SettingsReceived:
                self.is_greeted = True
            elif kind is ngh2.GoAwayReceived and self.accept is None:
                for stream in [each for each in self.streams.values() if each.id > event.last_stream_id]:
                    stream.close(True)
            elif kind is ngh2.ConnectionClosed:
                self.lose()
        return 0
