"""The two ways for checked batches to reach a table. A failure says what each has left there."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from tabletdb import Table
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, PermissionDenied, TabletDBError
from tabletdb.tools.output import progress, report_failure
from tabletdb.tools.transfer.aggregates import AggregateWriter

# A commit that ends with any other error may have been made.
_REFUSALS = (FailedPrecondition, InvalidArgument, NotFound, PermissionDenied)
_NOTHING = "nothing was loaded"
_UNKNOWN = "the load was being committed, so the table gets either all of it or none"


@dataclass(frozen=True)
class Shipment:
    batches: Iterable[pa.RecordBatch]
    # Of the batches' rows.
    total: int
    layout: Literal["wide", "cells"]
    visibility: str
    # The kind of each of the table's sum, min and max families.
    aggregates: Mapping[str, str]

    def write(self, table: Table) -> None:
        writer = table.batch()

        def how_far(error: BaseException) -> str:
            # Of cells, one write holds as many as are next to each other in a row.
            whole = f" of {self.total:,}" if self.layout == "wide" else ""
            is_refusal = isinstance(error, _REFUSALS) or isinstance(error.__cause__, _REFUSALS)
            advice = f"{'once that is mended, ' if is_refusal else ''}importing again completes the table"
            return f"{writer.written:,}{whole} rows were written for certain; {advice}"

        with _failing_with(how_far), writer:
            is_mixed = self.aggregates and self.layout == "cells"
            self._put("writing", (AggregateWriter(table, writer, self.aggregates) if is_mixed else writer).put_arrow)

    def load(self, table: Table) -> None:
        is_committing = False

        def what_is_left(error: BaseException) -> str:
            return _UNKNOWN if is_committing and not isinstance(error, _REFUSALS) else _NOTHING

        with _failing_with(what_is_left), table.begin_load() as load:
            self._put("sorting", load.put_arrow)
            with progress("uploading", 100) as advance:
                load.on_upload = lambda sent, of: advance(100 * sent // max(of, 1), load.rows)
                load.flush()
                load.on_upload = None
            with progress("committing", None) as advance:
                advance(0, load.rows)
                is_committing = True
                load.commit()

    def _put(self, label: str, put_arrow: Callable[..., None]) -> None:
        with progress(label, self.total) as advance:
            sent = 0
            for batch in self.batches:
                put_arrow(batch, layout=self.layout, visibility=self.visibility)
                sent += batch.num_rows
                advance(sent, sent)


@contextmanager
def _failing_with(outcome: Callable[[BaseException], str]) -> Iterator[None]:
    try:
        yield
    except TabletDBError as error:
        cause = error.__cause__ if isinstance(error.__cause__, TabletDBError) else error
        raise TabletDBError(f"{cause}; {outcome(error)}") from None
    except OSError as error:
        raise TabletDBError(f"a file under $TMPDIR failed ({error.strerror or error}); {outcome(error)}") from None
    except KeyboardInterrupt as error:
        report_failure(f"interrupted; {outcome(error)}")
        raise
