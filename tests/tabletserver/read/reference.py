"""What a RowFilter means, written for plainness alone."""

from typing import NamedTuple

import re2

LATIN1 = re2.Options()
LATIN1.encoding = re2.Options.Encoding.LATIN1


class Cell(NamedTuple):
    family: str
    qualifier: bytes
    timestamp: int
    value: bytes
    label: str = ""
    stripped: bool = False


def in_order(cells):
    """Tests name their families in order of creation. Bigtable leaves the order of one cell's copies open."""
    return sorted(cells, key=lambda c: (c.family, c.qualifier, -c.timestamp, c.label, c.stripped))


def filtered(row_filter, key, cells):
    sunk = []
    return in_order(apply(row_filter, key, cells, sunk) + sunk)


def apply(row_filter, key, cells, sunk):
    kind = row_filter.WhichOneof("filter")
    arg = getattr(row_filter, kind) if kind else None
    match kind:
        case None | "pass_all_filter":
            return cells
        case "block_all_filter":
            return []
        case "chain":
            for member in arg.filters:
                cells = apply(member, key, cells, sunk)
            return cells
        case "interleave":
            return in_order(cell for member in arg.filters for cell in apply(member, key, cells, sunk))
        case "condition":
            branch = "true_filter" if apply(arg.predicate_filter, key, cells, sunk) else "false_filter"
            return apply(getattr(arg, branch), key, cells, sunk) if arg.HasField(branch) else []
        case "sink":
            sunk.extend(cells)
            return []
        case "row_key_regex_filter":
            return cells if matches(arg, key) else []
        case "family_name_regex_filter":
            return [c for c in cells if matches(arg.encode(), c.family.encode())]
        case "column_qualifier_regex_filter":
            return [c for c in cells if matches(arg, c.qualifier)]
        case "value_regex_filter":
            return [c for c in cells if matches(arg, c.value)]
        case "column_range_filter":
            return [c for c in cells if c.family == arg.family_name and within(arg, c.qualifier)]
        case "value_range_filter":
            return [c for c in cells if within(arg, c.value)]
        case "timestamp_range_filter":
            end = arg.end_timestamp_micros or float("inf")
            return [c for c in cells if arg.start_timestamp_micros <= c.timestamp < end]
        case "value_bitmask_filter":
            same_size = [c for c in cells if len(c.value) == len(arg.mask)]
            return [c for c in same_size if all(v & m == m for v, m in zip(c.value, arg.mask, strict=True))]
        case "cells_per_row_offset_filter":
            return cells[arg:]
        case "cells_per_row_limit_filter":
            return cells[:arg]
        case "cells_per_column_limit_filter":
            return [c for i, c in enumerate(cells) if sum(earlier[:2] == c[:2] for earlier in cells[:i]) < arg]
        case "strip_value_transformer":
            return in_order(c._replace(value=b"", stripped=True) for c in cells)
        case "apply_label_transformer":
            return [c._replace(label=arg) for c in cells]
    raise AssertionError(kind)


def matches(pattern, subject):
    return re2.fullmatch(pattern, subject, LATIN1) is not None


def within(bounds, subject):
    """For any of Bigtable's ranges, whose fields are named start_*_closed and so on."""
    for field, bound in bounds.ListFields():
        words = field.name.split("_")
        holds = {
            ("start", "closed"): bytes.__ge__,
            ("start", "open"): bytes.__gt__,
            ("end", "closed"): bytes.__le__,
            ("end", "open"): bytes.__lt__,
        }.get((words[0], words[-1]))
        if holds and not holds(subject, bound):
            return False
    return True
