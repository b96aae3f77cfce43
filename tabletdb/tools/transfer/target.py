"""The table that an import fills: which family each column goes to, and whether the table can take them."""

from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb import Client, Family, FamilyInfo
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound
from tabletdb.tools.transfer.escapes import MARK

_DEFAULT_FAMILY = "f"


class Target:
    """`by_column` gives some columns' families, `family` that of the others, and `groups` some families' groups.

    `named` has the columns that other options name, each with its option.
    """

    def __init__(
        self,
        db: Client,
        name: str,
        family: str | None,
        by_column: Mapping[str, str],
        groups: Mapping[str, str],
        named: Mapping[str, str],
    ) -> None:
        self.table = db.table(name)
        self.by_column = by_column
        self.are_families_given = family is not None or bool(by_column)
        # How many timestamps were finer than the table's.
        self.rounded = 0
        self._named = dict.fromkeys(by_column, "--family") | dict(named)
        self._db = db
        self._groups = groups
        self._filled: set[str] = set()
        self._known: dict[str, FamilyInfo] | None
        try:
            info = db.describe(name)
            self._known, self._counts_milliseconds = info.families, info.millisecond_timestamps
        except NotFound:
            self._known, self._counts_milliseconds = None, False
        others = [each for each in self._known or () if each not in by_column.values()]
        self.family = family if family is not None else others[0] if len(others) == 1 else _DEFAULT_FAMILY
        self._check_groups_in_force()

    @property
    def is_new(self) -> bool:
        return self._known is None

    @property
    def known_families(self) -> Mapping[str, FamilyInfo]:
        """Those that the table had before the import."""
        return self._known or {}

    @property
    def aggregates(self) -> dict[str, str]:
        """The kind of each sum, min or max family."""
        return {name: family.aggregate for name, family in self.known_families.items() if family.aggregate}

    def fit(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Note the families that the batch fills, and round its timestamps down to what the table counts."""
        names = batch.schema.names
        if "family" in names:
            families = set(batch["family"].unique().to_pylist())
        else:
            families = {name.partition(":")[0] for name in names if ":" in name}
            if name := min(families & self.aggregates.keys(), default=None):
                raise InvalidArgument(
                    f"{name} is a {self.aggregates[name]} family, which only a file from `export --layout cells` "
                    "can fill"
                )
        self._filled.update(families)
        self._check_known(families, "name one with --family, or ")
        if not self._counts_milliseconds or "timestamp" not in names:
            return batch
        whole = pc.multiply(pc.divide(batch["timestamp"].cast(pa.int64()), 1000), 1000).cast(batch["timestamp"].type)
        self.rounded += pc.not_equal(whole, batch["timestamp"]).true_count
        return batch.set_column(names.index("timestamp"), "timestamp", whole)

    def is_bulk(self, chosen: bool | None, is_large: bool) -> bool:
        """Once the whole file is read."""
        name = min(self._filled & self.aggregates.keys(), default=None)
        if chosen and name:
            raise InvalidArgument(
                f"{name} is a {self.aggregates[name]} family, which a bulk load cannot fill: leave out --bulk"
            )
        return is_large and not name if chosen is None else chosen

    def named_among(self, names: Iterable[str]) -> set[str]:
        return self._named.keys() & {spelling for name in names for spelling in (name, name.removeprefix(MARK))}

    def check_named_columns(self, found: Iterable[str]) -> None:
        if (name := min(self._named.keys() - self.named_among(found), default=None)) is not None:
            raise InvalidArgument(f"{self._named[name]} names the column {name[:80]!r}, which is not there")

    def check_grouped_families(self) -> None:
        """Once the whole file is read."""
        if self.is_new and (stray := [name for name in self._groups if name not in self._new_families()]):
            filled = ", ".join(self._new_families())
            raise InvalidArgument(f"--group names {stray[0][:80]!r}, which is not among its families: {filled}")

    def create(self) -> None:
        families = {name: Family(group=self._groups.get(name)) for name in self._new_families()}
        self._db.create_table(self.table.name, families, exist_ok=True)

    def _new_families(self) -> list[str]:
        return sorted(self._filled) or [self.family]

    def _check_known(self, families: Collection[str], advice: str = "") -> None:
        if self._known is not None and (missing := sorted(set(families).difference(self._known))):
            raise NotFound(
                f"table {self.table.name} has no column family {missing[0]!r} (it has: {', '.join(self._known)}): "
                f"{advice}run: alter {self.table.name} --add {missing[0]}"
            )

    def _check_groups_in_force(self) -> None:
        """An import rewrites no table, but can be repeated with the same options."""
        self._check_known(self._groups)
        for name, group in self._groups.items():
            if self._known is not None and self._known[name].group != group:
                raise FailedPrecondition(
                    f"table {self.table.name} exists, and its family {name} is not in group {group}: "
                    f"leave out --group, or run: alter {self.table.name} --group {group}={name}"
                )
