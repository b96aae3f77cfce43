"""The data source's options, which Spark passes as text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, TypeVar

from google.protobuf import text_format

from tabletdb.client.arrow.reads import check_layout
from tabletdb.client.filters import Filter
from tabletdb.client.mapreduce import Endpoint, TableInputFormat, TableOutputFormat
from tabletdb.client.values import row_range
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import parse

T = TypeVar("T")

_SHARED = {"address", "project", "instance", "timeout", "table", "layout", "key", "family", "counters"}
_SHARED |= {"visibility"}
_FOR_READS = {"prefix", "start", "stop", "columns", "since", "until", "versions", "filter", "limit", "reverse"}
_FOR_READS |= {"snapshot", "text", "splits", "where"}
_FOR_WRITES = {"timestamp", "create", "bulk"}
_FOR_CHANGES = {"address", "project", "instance", "timeout", "table", "layout", "prefix", "start", "stop", "since"}
_SPARKS_OWN = {"path", "checkpointlocation", "queryname"}
# What str() makes of bytes or a list.
_PYTHON_LITERAL = re.compile(r"""b(['"]).*\1|\[b?(['"]).*\2\]""", re.DOTALL)


class Options:
    def __init__(self, given: Mapping[str, str], default: Endpoint, *, for_writes: bool) -> None:
        self._given = {name.lower(): value for name, value in given.items() if value is not None}
        self.reads_changes = not for_writes and self._given.get("layout") == "changes"
        known = _FOR_CHANGES if self.reads_changes else _SHARED | (_FOR_WRITES if for_writes else _FOR_READS)
        # A misspelt option would otherwise widen a scan in silence.
        if unknown := self._given.keys() - known - _SPARKS_OWN:
            use = "writing" if for_writes else "reading changes" if self.reads_changes else "reading"
            raise InvalidArgument(f"{min(unknown)!r} is not an option for {use}: they are {', '.join(sorted(known))}")
        self.table = self._given.get("table") or self._given.get("path") or ""
        if not self.table:
            raise InvalidArgument('name the table, as in load("flights"), save("flights") or the option "table"')
        connection = self._parsed(address=str, project=str, instance=str, timeout=float)
        self.endpoint = replace(default, **connection)
        if not self.reads_changes:
            check_layout(self._given.get("layout", "wide"))
        self.layout: Literal["wide", "cells"] = "cells" if self._given.get("layout") == "cells" else "wide"
        self._key = self._given.get("key", "key")
        self._family = self._given.get("family")
        self.text = self._get("text", _boolean) or False
        self.shows_visibility = not for_writes and bool(self._get("visibility", _boolean))
        self.splits = self._get("splits", int)
        self.counters = [self._qualified(name) for name in self._get("counters", _names) or ()]

    def source(self) -> TableInputFormat:
        scan = self._parsed(prefix=_key, start=_key, stop=_key, since=_time, until=_time, filter=_filter)
        scan |= self._parsed(versions=_versions, limit=int, reverse=_boolean, snapshot=_boolean, where=str)
        if (columns := self._get("columns", _names)) is not None:
            scan["columns"] = [self._qualified(name) for name in columns]
        return TableInputFormat(self.endpoint, self.table, **scan)

    def changes(self) -> tuple[datetime | None, RowRange]:
        """From when, and of which rows."""
        if (rows := row_range(*(self._get(name, _key) for name in ("prefix", "start", "stop")))) is None:
            raise InvalidArgument("no row key has this prefix and lies between start and stop")
        return self._get("since", _time), rows

    def sink(self, families: list[str], overwrite: bool) -> TableOutputFormat:
        options = self._parsed(timestamp=_time, create=_boolean, bulk=_boolean, visibility=_expression)
        if overwrite and options.get("bulk") is False:
            raise InvalidArgument("overwriting is always a bulk load: leave out the option bulk")
        return TableOutputFormat(self.endpoint, self.table, families=families, replace=overwrite, **options)

    def stored_name(self, name: str) -> str:
        """What the client calls a DataFrame's column."""
        if name == self._key:
            return "key"
        if self.layout == "cells" or ":" in name:
            return name
        if self._family is None:
            raise InvalidArgument(
                f"column {name!r} is neither the row key ({self._key!r}) nor of the form family:qualifier: "
                'rename it, or set the option "key" or "family"'
            )
        return f"{self._family}:{name}"

    def frame_name(self, stored: str) -> str:
        if stored == "key":
            return self._key
        family, _, qualifier = stored.partition(":")
        is_plain = qualifier not in ("", self._key) and ":" not in qualifier
        return qualifier if family == self._family and is_plain else stored

    def _qualified(self, name: bytes) -> bytes:
        return name if self._family is None or b":" in name else self._family.encode() + b":" + name

    def _parsed(self, **parsers: Callable[[str], Any]) -> dict[str, Any]:
        return {name: self._get(name, parser) for name, parser in parsers.items() if name in self._given}

    def _get(self, name: str, parser: Callable[[str], T]) -> T | None:
        if name not in self._given:
            return None
        try:
            return parser(self._given[name])
        except (ValueError, text_format.ParseError) as error:
            raise InvalidArgument(f"option {name}: {error}") from None


def _key(text: str) -> bytes:
    if _PYTHON_LITERAL.fullmatch(text):
        raise ValueError(rf"{text} looks like Python bytes or a list: pass a str, with \xNN for a byte")
    return parse(text)


def _names(text: str) -> list[bytes]:
    _key(text)
    return [parse(name.strip()) for name in text.split(",")]


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def _expression(text: str) -> str:
    # As a label, it would hide every cell from a user who meant what it means for reading.
    if text.lower() in ("true", "false"):
        raise ValueError(f"for writing it is an expression such as staff&eu, not {text}; the cells layout needs none")
    return text


def _versions(text: str) -> int | str:
    return text if text == "all" else int(text)


def _time(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    if time.tzinfo is None:
        raise ValueError(f"{text!r} needs a time zone, as in 2026-03-01T12:00:00Z")
    return time


def _filter(text: str) -> Filter:
    """A Filter's repr, which wraps a RowFilter in protobuf's text format."""
    if not (text.startswith("Filter(") and text.endswith(")")):
        raise ValueError(f"{text[:80]!r} is not a filter from tabletdb.filters")
    return Filter(text_format.Parse(text.removeprefix("Filter(")[:-1], v2.RowFilter()).SerializeToString())
