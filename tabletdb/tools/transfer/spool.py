"""Batches kept on disk, so that all of them can be looked at before any is written."""

import struct
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

_LENGTH = struct.Struct("<Q")


class Spool:
    """Each batch may have other columns."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.rows = 0
        # Before compression.
        self.bytes = 0

    def append(self, batch: pa.RecordBatch) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        data = sink.getvalue()
        self._file.write(_LENGTH.pack(data.size))
        self._file.write(memoryview(data))
        self.rows += batch.num_rows
        self.bytes += batch.nbytes

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        while head := self._file.read(_LENGTH.size):
            yield from pa.ipc.open_stream(self._file.read(*_LENGTH.unpack(head)))
