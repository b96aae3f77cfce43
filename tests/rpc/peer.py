"""An HTTP/2 client that does only what it is told, so that it can stall, lie and stop halfway."""

import contextlib
import socket
import struct
from collections import defaultdict

import ngh2

from tabletdb.rpc.framing import CONTENT_TYPE

PREFIX = struct.Struct(">BI")


def framed(message, flag=0):
    return PREFIX.pack(flag, len(message)) + message


class Peer:
    """With no I/O. It never lets the server send more than `window` on a stream."""

    def __init__(self, window=65_535):
        self.engine = ngh2.Connection(ngh2.Role.CLIENT, ngh2.Configuration(auto_window_update=False))
        self.engine.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: window})
        self.engine.set_local_window_size(2**31 - 1)
        self.headers, self.data = defaultdict(dict), defaultdict(bytearray)
        # The error code of each stream that has closed, and of each GOAWAY.
        self.closed, self.goodbyes = {}, []
        self.pongs, self.has_hung_up = [], False

    def call(self, path, body, headers=(), *, ends=True):
        start = [(b":method", b"POST"), (b":scheme", b"http"), (b":path", path.encode()), (b":authority", b"test")]
        stream = self.engine.send_request([*start, CONTENT_TYPE, *headers])
        self.engine.send_data(stream, body, end_stream=ends)
        return stream

    def status(self, stream):
        return self.headers[stream].get(b"grpc-status")

    def receive(self, data):
        with contextlib.suppress(ngh2.ConnectionStateError):  # It has closed, and an event says why.
            self.engine.receive_data(data)
        for event in self.engine.events():
            if isinstance(event, ngh2.ResponseReceived | ngh2.TrailersReceived):
                self.headers[event.stream_id].update(event.headers)
            elif isinstance(event, ngh2.DataReceived):
                self.data[event.stream_id] += event.data
            elif isinstance(event, ngh2.StreamClosed):
                self.closed[event.stream_id] = event.error_code
            elif isinstance(event, ngh2.PingAcknowledged):
                self.pongs.append(event.opaque_data)
            elif isinstance(event, ngh2.ConnectionClosed):
                assert not event.error_code, event
                self.has_hung_up = True
            elif isinstance(event, ngh2.GoAwayReceived):
                self.goodbyes.append(event.error_code)


def connect_to(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), 60)


class SocketPeer(Peer):
    def __init__(self, address, **options):
        super().__init__(**options)
        self.socket = connect_to(address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def until(self, condition):
        while True:
            self.socket.sendall(self.engine.data_to_send())
            if value := condition():
                return value
            data = self.socket.recv(1 << 20)
            assert data, "the server hung up"
            self.receive(data)
