"""Single-row calls and the pages of scans, made on the caller's own thread, for the blocking client.

Through gRPC a call and its reply cross six threads, which takes several times as long as a get itself. A line
is a plain socket (TLS where the cluster has it) that carries one call at a time:

    client: the ticket of a LineOffer        server: the offer's proof
    then for each call, each after its length as 4 bytes, big-endian:    client: Call    server: Reply
    and after the Reply to a scan:                                        server: the responses that it says will follow

The offer comes over gRPC, so the token never travels here, and a stranger at that port is found out at once.
"""

import contextlib
import socket
import ssl
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Unavailable
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.network import checked

LONGEST_WAIT_SECONDS = 1.0
# How long a server may hold a call, so that its refusal still arrives within that wait.
HOLD_MS = 900
LENGTH_BYTES = 4

_CONNECT_SECONDS = 0.25


class Arrival(NamedTuple):
    page: pb.Page
    responses: list[bytes]
    # The line is still borrowed, for the next page.
    has_more: bool


class Lines:
    """Safe to share between threads: each borrows a line for the length of a call."""

    def __init__(self, credentials: Credentials) -> None:
        self._tls = None if credentials.ca is None else ssl.create_default_context(cadata=credentials.ca.decode())
        self._idle: defaultdict[str, deque[Line]] = defaultdict(deque)
        self._closed = False

    def borrow(self, address: str) -> "Line | None":
        try:
            return self._idle[address].pop()
        except IndexError:
            return None

    def open(self, address: str, offer: pb.LineOffer) -> "Line | None":
        """None if the port cannot be reached, as behind a firewall or a tunnel."""
        host = address.rpartition(":")[0].strip("[]")
        with contextlib.ExitStack() as unless_opened, contextlib.suppress(OSError):
            connection = unless_opened.enter_context(socket.create_connection((host, offer.port), _CONNECT_SECONDS))
            connection.settimeout(LONGEST_WAIT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = unless_opened.enter_context(self._tls.wrap_socket(connection, server_hostname=host))
            connection.sendall(offer.ticket)
            line = Line(address, connection)
            unless_opened.callback(line.close)
            if line.receive(len(offer.proof)) == offer.proof:
                unless_opened.pop_all()
                return line
        return None

    def send(self, line: "Line", call: pb.Call) -> None:
        try:
            line.connection.sendall(framed(call.SerializeToString()))
        except BaseException as error:
            raise line.broken_by(error) from None

    def reply(self, line: "Line") -> pb.Reply:
        """As from `Network.call`, waiting `LONGEST_WAIT_SECONDS` at most for the server to say anything."""
        try:
            reply = line.receive_reply()
        except BaseException as error:
            raise line.broken_by(error) from None
        self._give_back(line)
        return checked(reply)

    def page(self, line: "Line", call_after: Callable[[pb.Page], pb.Call | None]) -> "Arrival":
        """As `reply`, to a scan's call. The server begins on the next while this page's rows are on their way."""
        try:
            reply = line.receive_reply()
            if call := None if self._closed else call_after(reply.page):
                call.timeout_ms = HOLD_MS
                line.connection.sendall(framed(call.SerializeToString()))
            responses = [*reply.page.responses, *map(line.receive, reply.page.following)]
        except BaseException as error:
            raise line.broken_by(error) from None
        if not call:
            self._give_back(line)
        return Arrival(checked(reply).page, responses, call is not None)

    def _give_back(self, line: "Line") -> None:
        self._idle[line.address].append(line)
        if self._closed:
            self.close()

    def close(self) -> None:
        self._closed = True
        for address in list(self._idle):
            while line := self.borrow(address):
                line.close()


class Line:
    def __init__(self, address: str, connection: socket.socket) -> None:
        self.address = address
        self.connection = connection
        self._incoming = connection.makefile("rb")

    def __del__(self) -> None:
        """A scan that is dropped leaves its line borrowed, with a page on the way."""
        self.close()

    def broken_by(self, error: BaseException) -> BaseException:
        self.close()
        return Unavailable(f"{self.address} is unavailable ({error})") if isinstance(error, OSError) else error

    def receive_reply(self) -> pb.Reply:
        return pb.Reply.FromString(self.receive(int.from_bytes(self.receive(LENGTH_BYTES))))

    def receive(self, size: int) -> bytes:
        if len(data := self._incoming.read(size)) < size:
            raise ConnectionResetError("it hung up")
        return data

    def close(self) -> None:
        self._incoming.close()
        self.connection.close()


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(LENGTH_BYTES) + message
