"""Everything that the commands print. No control character in a key, value or message reaches the terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from rich.cells import cell_len

from tabletdb.protocol.text import show

FAILURE_PREFIX = "tabletdb: "

# A long table is printed as it arrives, with columns that widen from one block of lines to the next.
_LINES_PER_BLOCK = 500
# A longer entry sticks out, rather than pushing every other line apart.
_MAX_COLUMN_WIDTH = 60


def plain(text: str) -> str:
    """One line of printable characters. Backslashes stay as they are, since `text` may have been through `show`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else show(each.encode("utf-8", "surrogateescape")) for each in text)


def visible(text: str) -> str:
    """Spell out a space at either end, where it could not be seen or would be trimmed."""
    if text.startswith(" "):
        text = r"\x20" + text[1:]
    return text[:-1] + r"\x20" if text.endswith(" ") else text


def show_column(family: str, qualifier: bytes) -> str:
    """`put` takes the first = for the end of the column."""
    return show(family.encode() + b":" + qualifier).replace("=", r"\x3d")


def quoted(text: str) -> str:
    """As one word of the shell's, which needs no escape for a backslash."""
    return "'" + text.replace("'", r"\x27") + "'" if not text or any(each in text for each in " '\"") else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def report_failure(message: str) -> None:
    print(FAILURE_PREFIX + plain(message), file=sys.stderr)


def note(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_json_array(values: Iterable[Any]) -> None:
    """One element on each line, as they arrive. A failure part way leaves the array open, so it cannot be parsed."""
    lead = "["
    for value in values:
        sys.stdout.write(lead + json.dumps(value))
        lead = ",\n "
    print("[]" if lead == "[" else "]")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = chain([[title.upper() for title in header]], rows)
    widths = [0] * len(header)
    while block := [[visible(plain(str(entry))) for entry in line] for line in islice(lines, _LINES_PER_BLOCK)]:
        lengths = [[len(entry) if entry.isascii() else cell_len(entry) for entry in line] for line in block]
        widest = map(max, zip(widths, *lengths, strict=True))
        widths = [min(width, _MAX_COLUMN_WIDTH) for width in widest]
        for line, sizes in zip(block, lengths, strict=True):
            padded = (entry + " " * (width - size) for entry, size, width in zip(line, sizes, widths, strict=True))
            print("  ".join(padded).rstrip(" "))


@contextmanager
def progress(
    label: str, total: int | None, *, hidden: bool = False, unit: str = "rows"
) -> Iterator[Callable[[int, int], None]]:
    """A bar on the terminal, if there is one. Call the result with how much of `total`, and how many rows, are done."""
    if hidden or not sys.stderr.isatty():
        yield lambda done, rows: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = [TextColumn(label), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[rows]:,} " + unit)]
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total, rows=0)
        yield lambda done, rows: bar.update(task, completed=done, rows=rows)
