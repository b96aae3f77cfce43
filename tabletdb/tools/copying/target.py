"""The table that a copy fills. Its own record says where it is from and which rows it still lacks.

Invariant: rows leave that record only once they are committed, and writing a row again changes nothing.
"""

import json
from dataclasses import dataclass
from typing import Any

from tabletdb import Client
from tabletdb.client.driver import finish
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import AlreadyExists, FailedPrecondition, InvalidArgument, TabletDBError
from tabletdb.protocol.limits import MAX_FAMILIES, MAX_ROW_KEY_BYTES, MAX_SPLITS
from tabletdb.protocol.names import TableName, check_family_name
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import check_new_value_type, expiries_of
from tabletdb.tools.copying.source import Description, thinned

_SOURCE = "copy.source"
_REMAINING = "copy.remaining"


@dataclass(frozen=True)
class Target:
    db: Client
    name: str
    source: str

    def prepare(self, description: Description) -> list[RowRange]:
        """Create the table, or find it as an earlier run left it. Returns the rows that remain to be copied."""
        self._check_fits(description.table)
        wanted = pb.Table(name=self._full_name)
        wanted.MergeFrom(description.table)
        wanted.annotations.update({_SOURCE: self.source.encode(), _REMAINING: _encode([RowRange()])})
        splits = thinned([key for key in description.splits if len(key) <= MAX_ROW_KEY_BYTES], MAX_SPLITS)
        try:
            table = self._admin("CreateTable", pb.CreateTableRequest(table=wanted, splits=splits))
        except AlreadyExists:
            table = self.own_record()
            present = {family.name for family in table.families}
            new = [family for family in wanted.families if family.name not in present]
            if new:
                self._alter(changes=[pb.FamilyChange(kind=pb.FamilyChange.CREATE, family=family) for family in new])
        return [RowRange(*map(bytes.fromhex, ends)) for ends in json.loads(table.annotations[_REMAINING])]

    def own_record(self) -> pb.Table:
        """Refuses a table that this copy did not make."""
        table: pb.Table = self._admin("GetTable", pb.TableRequest(table=self._full_name))
        if (source := table.annotations.get(_SOURCE, b"").decode()) != self.source:
            what = f"a copy of {source}" if source else "not a copy"
            raise AlreadyExists(f"table {self.name} already exists, and is {what}: drop it, or give another --as")
        return table

    def save(self, remaining: list[RowRange]) -> None:
        self.own_record()
        self._alter(annotations={_REMAINING: _encode(remaining)})

    def _check_fits(self, table: pb.Table) -> None:
        refusal = f"{self.source} cannot be copied"
        if len(table.families) > MAX_FAMILIES:
            raise InvalidArgument(f"{refusal}: it has {len(table.families):,} families; the limit is {MAX_FAMILIES:,}")
        for family in table.families:
            try:
                check_family_name(family.name)
                expiries_of(family.gc_rule)
                check_new_value_type(family.value_type)
            except TabletDBError as error:
                is_sketch = "hllpp" in str(error)
                cause = "it holds HyperLogLog sketches, which tabletdb does not have" if is_sketch else error
                raise FailedPrecondition(f"{refusal}, because of family {family.name[:80]!r}: {cause}") from None

    @property
    def _full_name(self) -> str:
        return str(TableName.parse(str(TableName(self.db.project, self.db.instance, self.name))))

    def _alter(self, **changes: Any) -> None:
        self._admin("AlterTable", pb.AlterTableRequest(table=self._full_name, **changes))

    def _admin(self, method: str, request: Any) -> Any:
        # The client's own calls take no nested rule, granularity or annotation.
        work_seconds = len(request.splits) if method == "CreateTable" else 0
        return finish(self.db._inner._admin, method, request, work_seconds)


def _encode(ranges: list[RowRange]) -> bytes:
    return json.dumps([[each.start.hex(), each.end.hex()] for each in ranges]).encode()
