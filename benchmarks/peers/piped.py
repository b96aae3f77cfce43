"""A client in another language, which takes requests on its input and times only its own calls.

A message is a 64-bit number, a count, and that many entries. The number is how many callers share the requests on the
way in, and the nanoseconds that they took together on the way out. An entry is a 64-bit number and a list of rows: the
request's kind on the way in, its nanoseconds on the way out. A row is a list of byte strings: the key, then qualifiers
and values in turn. Counts, lists and strings start with a 32-bit length. All numbers are big-endian.
"""

import struct

from tabletdb.tools.bench.dataset import FAMILY
from tabletdb.tools.bench.driver import Answer, Batch, Get, Put, Scan

GET, PUT, SCAN, BATCH, COMPACT = range(5)

_FAMILY_PREFIX = f"{FAMILY}:"


class PipedDriver:
    def __init__(self, process):
        self._process = process

    def run(self, requests):
        return self.run_together(requests, 1)[1]

    def run_together(self, requests, callers):
        return self.exchange(list(map(_kind_and_rows, requests)), callers)

    def exchange(self, entries, callers):
        message = [struct.pack(">qi", callers, len(entries))]
        for kind, rows in entries:
            message.append(struct.pack(">qi", kind, len(rows)))
            for key, cells in rows:
                message += [(1 + 2 * len(cells)).to_bytes(4), len(key).to_bytes(4), key]
                for column, value in cells.items():
                    qualifier = column.removeprefix(_FAMILY_PREFIX).encode()
                    message += [len(qualifier).to_bytes(4), qualifier, len(value).to_bytes(4), value]
        self._process.stdin.write(b"".join(message))
        self._process.stdin.flush()
        return self._number(8) / 1e9, [self._answer() for _ in range(self._number(4))]

    def _answer(self):
        return Answer(self._number(8) / 1e9, [self._row() for _ in range(self._number(4))])

    def _row(self):
        key, *rest = (self._process.stdout.read(self._number(4)) for _ in range(self._number(4)))
        return key, {_FAMILY_PREFIX + name.decode(): value for name, value in zip(rest[::2], rest[1::2], strict=True)}

    def _number(self, size):
        if not (data := self._process.stdout.read(size)):
            raise RuntimeError(f"the client in {self._process.args[0]} exited with status {self._process.wait()}")
        return int.from_bytes(data)


def _kind_and_rows(request):
    match request:
        case Get(key):
            return GET, [(key, {})]
        case Put(key, cells):
            return PUT, [(key, cells)]
        case Scan(start, stop):
            return SCAN, [(start, {}), (stop, {})]
        case Batch(rows):
            return BATCH, rows
