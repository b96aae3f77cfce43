"""A TCP connection in memory. Its bytes stay in order, but are cut up, delayed, held by partitions and lost."""

import asyncio
from collections import deque
from functools import partial

# The longest that bytes can linger on a clear path, and that a broken connection can go unnoticed.
LINGER_SECONDS = 5.0

_RESEND_SECONDS = 0.2
_END = b""


def connect(wires, caller, callers_protocol, listener, listeners_protocol):
    near, far = _StreamEnd(wires, caller, callers_protocol), _StreamEnd(wires, listener, listeners_protocol)
    near.peer, far.peer = far, near
    far.tell(listeners_protocol.connection_made, far)
    callers_protocol.connection_made(near)


class _StreamEnd(asyncio.Transport):
    """The kernel's part goes on while its process is paused, and after it has died."""

    def __init__(self, wires, process, protocol):
        super().__init__()
        self.peer = None
        self._wires, self._loop, self._random = wires, wires.loop, wires.random
        self._name = process.name
        self._context = process.context.copy()
        self._protocol = protocol
        self._buffer_bytes = self._random.choice([300, 4000, 1 << 20])
        # Each piece with the earliest time of its arrival.
        self._on_the_way = deque()
        self._for_protocol = deque()
        # Written here, and not yet read by the peer's process.
        self._unread_bytes = 0
        self._is_closing = self._is_paused = self._is_broken = False
        process.at_exit.append(self.close)

    def write(self, data):
        if self._is_closing:
            return
        data = bytes(data)
        self._unread_bytes += len(data)
        while len(data) > 1 and self._random.random() < self._wires.cutting:
            at = self._random.randrange(1, len(data))
            self._send(data[:at])
            data = data[at:]
        self._send(data)
        if self._unread_bytes > self._buffer_bytes and not self._is_paused:
            self._is_paused = True
            self._wires.counts["back-pressure"] += 1
            self._protocol.pause_writing()

    def is_closing(self):
        return self._is_closing

    def close(self):
        """What it has written still arrives."""
        if not self._is_closing:
            self._is_closing = True
            self._send(_END)
            self.tell(self._protocol.connection_lost, None)

    abort = close

    def tell(self, function, *arguments):
        """Through a queue, since a process that wakes may run its callbacks out of order."""
        self._for_protocol.append(partial(function, *arguments))
        self._loop.call_soon(lambda: self._for_protocol.popleft()(), context=self._context)

    def _send(self, piece):
        if not self._is_broken:
            self._on_the_way.append((self._loop.now + self._wires.latency(), piece))
            if len(self._on_the_way) == 1:
                self._move_at(self._on_the_way[0][0])

    def _move_at(self, when):
        self._loop.call_at(when, self._move, context=self._loop.outside)

    def _move(self):
        if self._is_broken:
            return
        is_cut, chance = not self._wires.connects(self._name, self.peer._name), self._random.random()
        if chance < (0.03 if is_cut else self._wires.loss / 2):
            self._reset()
        elif is_cut:
            self._move_at(self._loop.now + _RESEND_SECONDS)
        elif chance < self._wires.loss and not self._is_closing:
            # The sender gives the connection up, and what it wrote arrives after it has tried again on another.
            self._wires.counts["late delivery"] += 1
            self.close()
            self._move_at(self._loop.now + self._linger())
        else:
            self.peer.tell(self.peer._read, self._on_the_way.popleft()[1])
            if self._on_the_way:
                self._move_at(self._on_the_way[0][0])

    def _reset(self):
        """Whatever is on its way is lost, and each end finds out in its own time."""
        self._wires.counts["reset"] += 1
        for end in self, self.peer:
            end._is_broken = True
            self._loop.call_later(self._linger(), end.close, context=self._loop.outside)

    def _linger(self):
        return LINGER_SECONDS * self._random.random() ** 4

    def _read(self, piece):
        if piece == _END:
            self.close()
        elif not self._is_closing:
            self.peer._note_read(len(piece))
            self._protocol.data_received(piece)

    def _note_read(self, size):
        self._unread_bytes -= size
        if self._is_paused and self._unread_bytes <= self._buffer_bytes // 4:
            self.tell(self._resume)

    def _resume(self):
        if self._is_paused and not self._is_closing:
            self._is_paused = False
            self._protocol.resume_writing()
