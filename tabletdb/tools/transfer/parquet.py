"""A Parquet file's rows, numbered."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.tools.transfer.readers import CHUNK_BYTES, Chunk, refuse_repeated


def read_parquet(file: IO[bytes]) -> Iterator[Chunk]:
    try:
        parquet = pq.ParquetFile(file, buffer_size=MIB, pre_buffer=False, page_checksum_verification=True)
        refuse_repeated(parquet.schema_arrow.names, "the schema")
        if not parquet.metadata.num_rows:
            yield Chunk([], pa.RecordBatch.from_pylist([], parquet.schema_arrow))
        done = 0
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            rows = max(1, min(8192, group.num_rows * CHUNK_BYTES // max(group.total_byte_size, 1)))
            for batch in parquet.iter_batches(rows, row_groups=[index]):
                yield Chunk(range(done + 1, done + 1 + batch.num_rows), batch)
                done += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise InvalidArgument(f"it is not a whole Parquet file ({error})") from None
