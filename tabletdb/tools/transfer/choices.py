"""What the options of import say to make of a file's columns. The help loads this, so it does not load pyarrow."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tabletdb.protocol.errors import InvalidArgument

MICROSECONDS_IN = {"seconds": "1000000", "millis": "1000", "micros": "1", "nanos": "0.001"}

_MAX_BUCKETS = 10_000
_KEY_PART = re.compile(r"\s*(?:(salt|desc|reverse)\((.*?)\)\s*|([^,]*))(?:,|$)", re.DOTALL)


@dataclass(frozen=True)
class KeyPart:
    column: str
    # "salt", "desc", "reverse", or none for the value itself.
    function: str | None = None
    buckets: int = 0
    # To pad the value to, before the function.
    width: int = 0


class TimeColumn(NamedTuple):
    column: str
    # What its numbers count since 1970, unless it holds times.
    unit: str | None


@dataclass(frozen=True)
class Choices:
    key: Sequence[KeyPart]
    timestamp: TimeColumn | None = None
    nulls: Sequence[str] = ()
    # The columns that become cells, unless all do.
    only: Sequence[str] = ()

    @classmethod
    def parse(
        cls, key: str, pad: Sequence[str], timestamp: str | None, nulls: Sequence[str], only: Sequence[str]
    ) -> Self:
        parts = _padded(_key_parts(key), _listed(pad))
        return cls(parts, None if timestamp is None else _time_column(timestamp), nulls, _listed(only))

    @property
    def key_columns(self) -> list[str]:
        """One for each part."""
        return [part.column for part in self.key]

    @property
    def named_columns(self) -> dict[str, str]:
        """Those that the file must have beside the key's, each with the option that names it."""
        named = dict.fromkeys(self.only, "--only")
        return named | {self.timestamp.column: "--timestamp-column"} if self.timestamp else named


def _listed(typed: Sequence[str]) -> list[str]:
    return [each.strip() for group in typed for each in group.split(",")]


def _key_parts(typed: str) -> list[KeyPart]:
    parts = []
    for match in _KEY_PART.finditer(typed):
        function, inside, plain = match.groups()
        if function == "salt":
            salt = re.fullmatch(r"(.+),\s*([0-9]{1,5})\s*", inside, re.DOTALL)
            if not salt or not 2 <= int(salt[2]) <= _MAX_BUCKETS:
                raise InvalidArgument(
                    f"salt takes a column and from 2 to {_MAX_BUCKETS:,} buckets, such as salt(id,8), not {inside!r}"
                )
            parts.append(KeyPart(salt[1].strip(), function, int(salt[2])))
        else:
            parts.append(KeyPart((inside if function else plain).strip(), function))
        if not match[0].endswith(","):
            break
    return parts


def _padded(parts: list[KeyPart], typed: list[str]) -> list[KeyPart]:
    for each in typed:
        match = re.fullmatch(r"(.+)=([1-9][0-9]?)", each)
        names = {part.column for part in parts}
        if match and match[1] not in names:
            names = {name for name in names if name.casefold() == match[1].casefold()}
        elif match:
            names = {match[1]}
        if not match or len(names) != 1:
            example = f"{parts[-1].column}=6"
            raise InvalidArgument(f"--pad takes a key column and a width below 100, such as {example}, not {each!r}")
        parts = [replace(part, width=int(match[2])) if part.column in names else part for part in parts]
    return parts


def _time_column(typed: str) -> TimeColumn:
    match = re.fullmatch(rf"({'|'.join(MICROSECONDS_IN)})\((.+)\)", typed.strip(), re.DOTALL)
    return TimeColumn(match[2].strip(), match[1]) if match else TimeColumn(typed.strip(), None)
