"""Finds a filter that looks at a column which `columns` has already removed, and so would quietly match nothing."""

from collections.abc import Sequence

import re2

from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.text import brief

# Each a family and a qualifier, or None for all of the family.
Kept = Sequence[tuple[str, bytes | None]]


def refuse_removed_columns(row_filter: Message, kept: Kept) -> None:
    if removed := _removed(row_filter, kept, is_test=False):
        raise InvalidArgument(
            f"the filter looks at {removed}, which `columns` has removed by then: add it to `columns`, "
            "or choose rows with `where`, which sees the whole row"
        )


def _removed(row_filter: Message, kept: Kept, *, is_test: bool) -> str | None:
    """In a condition's test any such column changes the answer; elsewhere only one without which nothing is left."""
    match row_filter.WhichOneof("filter"):
        case "chain" | "interleave" as kind:
            found = [_removed(member, kept, is_test=is_test) for member in getattr(row_filter, kind).filters]
            return next(filter(None, found), None) if is_test or kind == "chain" or all(found) else None
        case "condition":
            (_, test), *branches = row_filter.condition.ListFields() or [(None, type(row_filter)())]
            found = [_removed(branch, kept, is_test=is_test) for _, branch in branches]
            is_passed_on = is_test or all(found)
            return _removed(test, kept, is_test=True) or (next(filter(None, found), None) if is_passed_on else None)
        case "column_range_filter":
            columns = row_filter.column_range_filter
            if not any(
                family == columns.family_name and (name is None or _holds(columns, name)) for family, name in kept
            ):
                return brief(
                    columns.family_name.encode()
                    + b":"
                    + (columns.start_qualifier_closed or columns.start_qualifier_open)
                )
        case "family_name_regex_filter":
            if not _matches_any(pattern := row_filter.family_name_regex_filter.encode(), [f.encode() for f, _ in kept]):
                return f"the family {brief(pattern)}"
        case "column_qualifier_regex_filter":
            if not _matches_any(pattern := row_filter.column_qualifier_regex_filter, [name for _, name in kept]):
                return f"the qualifier {brief(pattern)}"
    return None


def _holds(columns: Message, qualifier: bytes) -> bool:
    tests = {
        "start_qualifier_closed": qualifier.__ge__,
        "start_qualifier_open": qualifier.__gt__,
        "end_qualifier_closed": qualifier.__le__,
        "end_qualifier_open": qualifier.__lt__,
    }
    return all(tests[field.name](bound) for field, bound in columns.ListFields() if field.name in tests)


def _matches_any(pattern: bytes, names: Sequence[bytes | None]) -> bool:
    options = re2.Options()
    options.encoding, options.log_errors = re2.Options.Encoding.LATIN1, False
    try:
        regex = re2.compile(pattern, options)
    except re2.error:
        return True  # The server says what is wrong with it.
    return any(name is None or regex.fullmatch(name) for name in names)
