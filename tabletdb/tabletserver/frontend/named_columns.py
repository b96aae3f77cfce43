"""What a filter names outright. A pattern names nothing: it simply matches no hidden column."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.ranges import RowRange, successor

_FAMILY = re.compile(r"[-\w]+")
# Clients escape a literal's punctuation.
_QUALIFIER = re.compile(rb"(?:[^\\.+*?()|\[\]{}^$]|\\[^a-zA-Z0-9])+")


class Named(NamedTuple):
    # None is any.
    family: str | None
    qualifiers: RowRange = RowRange()


def named_in(row_filter: Message, family: str | None = None) -> Iterator[Named]:
    """`family` is the one that a chain around the filter keeps."""
    kind = row_filter.WhichOneof("filter")
    if kind == "column_range_filter":
        yield Named(row_filter.column_range_filter.family_name, _qualifiers(row_filter.column_range_filter))
    elif named := _family_of(row_filter):
        yield Named(named)
    elif kind == "column_qualifier_regex_filter" and _QUALIFIER.fullmatch(row_filter.column_qualifier_regex_filter):
        literal = re.sub(rb"\\(.)", rb"\1", row_filter.column_qualifier_regex_filter, flags=re.DOTALL)
        yield Named(family, RowRange.of_row(literal))
    elif kind == "chain":
        family = next(filter(None, map(_family_of, row_filter.chain.filters)), family)
        for member in row_filter.chain.filters:
            yield from named_in(member, family)
    elif kind == "interleave":
        for member in row_filter.interleave.filters:
            yield from named_in(member, family)
    elif kind == "condition":
        for _, member in row_filter.condition.ListFields():
            yield from named_in(member, family)


def families_in(row_filter: Message) -> set[str]:
    return {named.family for named in named_in(row_filter) if named.family is not None}


def _family_of(row_filter: Message) -> str | None:
    pattern: str = row_filter.family_name_regex_filter
    return pattern if _FAMILY.fullmatch(pattern) else None


def _qualifiers(bounds: Message) -> RowRange:
    is_open, is_closed = bounds.HasField("start_qualifier_open"), bounds.HasField("end_qualifier_closed")
    return RowRange(
        successor(bounds.start_qualifier_open) if is_open else bounds.start_qualifier_closed,
        successor(bounds.end_qualifier_closed) if is_closed else bounds.end_qualifier_open,
    )
