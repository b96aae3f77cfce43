"""The names that an expression may use. They ignore case, unless that would leave a choice."""

from collections.abc import Sequence
from typing import NamedTuple

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import Kind
from tabletdb.sql.tree import Expr, Named, call

_NAMES_SHOWN = 12


class Scope(NamedTuple):
    columns: Sequence[Named] = ()
    # Its names are hidden by these.
    outer: "Scope | None" = None
    # Why no aggregate may stand here. Empty where one may.
    without_aggregates: str = ""
    # How many lambdas it lies in.
    lambdas: int = 0

    def column(self, name: str, source: str = "") -> Expr | None:
        offered = [column for column in self.columns if not source or column.source.lower() == source.lower()]
        if (found := _matching(offered, name)) is None and self.outer:
            return self.outer.column(name, source)
        return found

    def has_source(self, name: str) -> bool:
        if any(column.source.lower() == name.lower() for column in self.columns):
            return True
        is_hidden = any(column.name.lower() == name.lower() for column in self.columns)
        return not is_hidden and self.outer is not None and self.outer.has_source(name)

    def missing(self, name: str) -> InvalidArgument:
        if self.outer:
            return self.outer.missing(name)
        names = [column.name for column in self.columns if column.name]
        if not names:
            return InvalidArgument(f"there is no column {name[:80]}")
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
        families = [column.name for column in self.columns if column.expr.type.kind is Kind.MAP]
        hint = f". A family's column is written {families[0]}['{name[:80]}']" if families else ""
        return InvalidArgument(f"there is no column {name[:80]}: the columns are {shown}{hint}")


def fields_of(struct: Expr, source: str = "") -> list[Named]:
    if struct.type.kind is not Kind.STRUCT:
        raise InvalidArgument(f"a value of type {struct.type} has no fields")
    return [
        Named(name, call(".", of, f"struct_extract({{0}}, 'f{place}')", struct), source)
        for place, (name, of) in enumerate(zip(struct.type.names, struct.type.members, strict=True))
    ]


def field_of(struct: Expr, name: str) -> Expr:
    if struct.type.kind is Kind.MAP:
        raise InvalidArgument(f"a map has no fields: a family's column is written family['{name[:80]}']")
    if (found := _matching(fields_of(struct), name)) is None:
        raise InvalidArgument(f"{struct.type} has no field {name[:80]}")
    return found


def _matching(columns: Sequence[Named], name: str) -> Expr | None:
    found = {column.expr for column in columns if column.name == name}
    found = found or {column.expr for column in columns if column.name.lower() == name.lower()}
    if len(found) > 1:
        raise InvalidArgument(f"the name {name[:80]} is ambiguous")
    return next(iter(found), None)
