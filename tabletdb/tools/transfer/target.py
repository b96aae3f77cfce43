"""The table that an import fills: which family each column goes to, and whether the table can take them."""

from collections.abc import Collection, Mapping

from tabletdb import Client, Family, FamilyInfo
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound

_DEFAULT_FAMILY = "f"


class Target:
    """`by_column` gives some columns' families, `family` that of the others, and `groups` some families' groups."""

    def __init__(
        self, db: Client, name: str, family: str | None, by_column: Mapping[str, str], groups: Mapping[str, str]
    ) -> None:
        self.table = db.table(name)
        self.by_column = by_column
        self.are_families_given = family is not None or bool(by_column)
        self._db = db
        self._groups = groups
        self._filled: set[str] = set()
        self._known: dict[str, FamilyInfo] | None
        try:
            self._known = db.describe(name).families
        except NotFound:
            self._known = None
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

    def fill(self, families: Collection[str]) -> None:
        """Note that the file has cells for these."""
        self._filled.update(families)
        self._check_known(families, "name one with --family, or ")
        for name, family in self.known_families.items():
            if family.aggregate and name in families:
                raise InvalidArgument(f"{name} is a {family.aggregate} family, which only `add` can fill")

    def check_named_columns(self, found: Collection[str]) -> None:
        if missing := [name for name in self.by_column if name not in found]:
            raise InvalidArgument(f"--family names the column {missing[0][:80]!r}, which is not there")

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
