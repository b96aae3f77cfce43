"""A table in HBase, through its Thrift gateway and happybase's connection."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from typing import Any

import happybase
from thriftpy2.protocol.cybin import ProtocolError
from thriftpy2.thrift import TApplicationException, TException

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, TabletDBError, Unavailable
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief
from tabletdb.tools.copying.hbase_model import UNLIMITED, Version, by_column, gc_rule, has_ttl, min_versions_in
from tabletdb.tools.copying.source import Cell, Description, Row

# happybase makes this module as it is imported.
_thrift = import_module("Hbase_thrift")

_PAGE_BYTES = 4 * MIB
_PAGE_ROWS = 500
_LATEST_MILLISECOND = ((1 << 63) - 1) // 1000
# HBase lets no family's name start with a period.
_NO_FAMILY = b".tabletdb-copy"


@dataclass(frozen=True)
class HBaseSource:
    host: str
    port: int
    table: str
    timeout: float
    transport: str = "buffered"
    protocol: str = "binary"

    @property
    def name(self) -> str:
        return f"hbase://{self.host}:{self.port}/{self.table.removeprefix('default:')}"

    def describe(self) -> Description:
        table = pb.Table(millisecond_timestamps=True)
        with self._connect() as client:
            for raw, family in sorted(self._families(client).items()):
                name = raw.decode(errors="backslashreplace")
                min_versions = self._min_versions(client, name) if has_ttl(family.timeToLive) else 0
                table.families.add(name=name, gc_rule=gc_rule(family.maxVersions, family.timeToLive, min_versions))
            splits = sorted({region.startKey for region in client.getTableRegions(self.table)} - {b""})
        return Description(table, splits, splits)

    def read(self, rows: RowRange) -> Generator[Row, None, None]:
        with self._connect() as client:
            versioned = {name for name, family in self._families(client).items() if family.maxVersions > 1}
            with closing(self._scan(client, rows)) as results:
                for result in results:
                    if cells := self._cells(client, result, versioned):
                        yield result.row, cells

    def _families(self, client: Any) -> dict[bytes, Any]:
        return {name.removesuffix(b":"): family for name, family in client.getColumnDescriptors(self.table).items()}

    def _min_versions(self, client: Any, family: str) -> int:
        """No call gives it, but HBase quotes the table's whole descriptor when asked for a family that it lacks."""
        answer = ""
        try:
            client.get(self.table, b"\0", _NO_FAMILY, {})
        except _thrift.IOError as error:
            answer = _text_of(error)
        if (found := min_versions_in(answer, family)) is None:
            raise FailedPrecondition(
                f"{self.name}: family {family!r} has a TTL, and HBase did not tell its MIN_VERSIONS, without which "
                f"cells could be lost: {_first_line(answer)}"
            )
        return found

    def _scan(self, client: Any, rows: RowRange) -> Generator[Any, None, None]:
        """Each column's newest version, which is all that a Thrift scanner gives."""
        scan = _thrift.TScan(startRow=rows.start, stopRow=rows.end, sortColumns=True)
        scanner, count = client.scannerOpenWithScan(self.table, scan, {}), 1
        try:
            while page := client.scannerGetList(scanner, count):
                yield from page
                size = sum(len(c.columnName) + len(c.cell.value) for result in page for c in result.sortedColumns)
                count = max(1, min(2 * count, _PAGE_ROWS, _PAGE_BYTES * len(page) // size))
        except GeneratorExit:
            pass
        # Not after a failure, when the connection may be in the middle of a message.
        with suppress(_thrift.IllegalArgument):
            client.scannerClose(scanner)

    def _cells(self, client: Any, result: Any, versioned: set[bytes]) -> list[Cell]:
        cells: list[Cell] = []
        for family, members in groupby(result.sortedColumns, lambda column: column.columnName.partition(b":")[0]):
            newest = {column.columnName: (column.cell.timestamp, column.cell.value) for column in members}
            if family in versioned:
                columns = by_column(list(newest.values()), self._versions(client, result.row, family))
                columns = columns or [self._versions(client, result.row, column) for column in newest]
            else:
                columns = [[version] for version in newest.values()]
            name = family.decode(errors="backslashreplace")
            for column, versions in zip(newest, columns, strict=True):
                if versions and versions[0][0] > _LATEST_MILLISECOND:
                    raise InvalidArgument(
                        f"row {brief(result.row)}, column {brief(column)}: the timestamp is {versions[0][0]:,} ms; "
                        f"the limit is {_LATEST_MILLISECOND:,} ms"
                    )
                cells += [(name, column[len(family) + 1 :], time * 1000, value) for time, value in versions]
        return cells

    def _versions(self, client: Any, key: bytes, family_or_column: bytes) -> list[Version]:
        return [(c.timestamp, c.value) for c in client.getVer(self.table, key, family_or_column, UNLIMITED, {})]

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        options = {"timeout": self.timeout * 1000, "transport": self.transport, "protocol": self.protocol}
        try:
            connection = happybase.Connection(self.host, self.port, **options)
        except (TException, OSError):
            raise Unavailable(f"{self.name}: no Thrift gateway could be reached at {self.host}:{self.port}") from None
        try:
            with closing(connection):
                yield connection.client
        except (_thrift.IOError, _thrift.IllegalArgument) as error:
            if "TableNotFoundException" in (cause := _first_line(_text_of(error))):
                raise NotFound(f"{self.name} was not found: HBase has no such table") from None
            raise TabletDBError(f"{self.name} could not be read: {cause}") from None
        except TApplicationException as error:
            is_other = error.type == error.UNKNOWN_METHOD
            hint = "; the gateway must be `hbase thrift`, not `hbase thrift2`" if is_other else ""
            raise TabletDBError(f"{self.name} could not be read: {_text_of(error)}{hint}") from None
        except (TException, ProtocolError, OSError) as error:
            raise Unavailable(
                f"{self.name}: the gateway gave no answer ({_text_of(error)}). It has stopped, needs a longer "
                f"--timeout, or does not use --transport {self.transport} and --protocol {self.protocol}"
            ) from None


def _text_of(error: Exception) -> str:
    message = getattr(error, "message", None) or str(error)
    return message.decode(errors="replace") if isinstance(message, bytes) else message


def _first_line(stack_trace: str) -> str:
    return stack_trace.partition("\n")[0][:500]
