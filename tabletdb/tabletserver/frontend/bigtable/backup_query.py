"""The `filter` and `order_by` of ListBackups.

A filter is comparisons such as `source_table:prod` or `size_bytes > 1000`, joined by NOT, OR and AND, which bind in
that order, and by parentheses. Case does not matter.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tabletserver.frontend.bigtable.fields import microseconds

_Test = Callable[[Message], bool]

_TIME_FIELDS = ("start_time", "end_time", "expire_time")
_FIELDS = ("name", "source_table", "state", "size_bytes", *_TIME_FIELDS)
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
    ":": lambda value, wanted: str(wanted) in str(value),
}
_TOKEN = re.compile(r'"[^"]*"|[<>!]=|[<>=:()]|[^\s<>!=:()"]+|\S')
_MOST_TOKENS = 200


def select_backups(backups: list[Message], filter_text: str, order_by: str) -> list[Message]:
    tokens = _TOKEN.findall(filter_text.lower())[::-1]
    if len(tokens) > _MOST_TOKENS:
        raise InvalidArgument(f"filter is too long; the limit is {_MOST_TOKENS} words and signs")
    test = _all_of(tokens) if tokens else None
    if tokens:
        raise InvalidArgument("filter has an unmatched ')'")
    selected = [backup for backup in backups if test is None or test(backup)]
    for term in reversed((order_by.lower().strip() or "start_time desc").split(",")):
        field, *direction = term.split() or [""]
        if field not in _FIELDS or direction not in ([], ["asc"], ["desc"]):
            raise InvalidArgument(f"order_by: {term[:80]!r} is not one of {', '.join(_FIELDS)}, with or without desc")
        selected.sort(key=_reader(field), reverse=direction == ["desc"])
    return selected


def _all_of(tokens: list[str]) -> _Test:
    tests = [_any_of(tokens)]
    while tokens and tokens[-1] != ")":
        _accept(tokens, "and")
        tests.append(_any_of(tokens))
    return lambda backup: all(test(backup) for test in tests)


def _any_of(tokens: list[str]) -> _Test:
    tests = [_term(tokens)]
    while _accept(tokens, "or"):
        tests.append(_term(tokens))
    return lambda backup: any(test(backup) for test in tests)


def _term(tokens: list[str]) -> _Test:
    if _accept(tokens, "not"):
        negated = _term(tokens)
        return lambda backup: not negated(backup)
    if _accept(tokens, "("):
        inner = _all_of(tokens)
        if not _accept(tokens, ")"):
            raise InvalidArgument("filter has an unmatched '('")
        return inner
    if len(tokens) < 3 or tokens[-1] not in _FIELDS or tokens[-2] not in _COMPARISONS:
        raise InvalidArgument(f"filter must compare these fields with values: {', '.join(_FIELDS)}")
    field, compare, text = tokens.pop(), _COMPARISONS[tokens.pop()], tokens.pop().strip('"')
    read, wanted = _reader(field), _literal(field, text)
    return lambda backup: compare(read(backup), wanted)


def _accept(tokens: list[str], word: str) -> bool:
    return tokens[-1:] == [word] and bool(tokens.pop())


def _reader(field: str) -> Callable[[Message], Any]:
    if field in _TIME_FIELDS:
        return lambda backup: microseconds(getattr(backup, field))
    if field == "state":
        return lambda backup: admin.Backup.State.Name(backup.state).lower()
    return lambda backup: backup.size_bytes if field == "size_bytes" else getattr(backup, field).lower()


def _literal(field: str, text: str) -> int | str:
    try:
        if field not in _TIME_FIELDS:
            return int(text) if field == "size_bytes" else text
        time = Timestamp()
        time.FromJsonString(text.upper())
        return microseconds(time)
    except ValueError:
        example = "1000" if field == "size_bytes" else '"2030-01-31T12:00:00Z"'
        raise InvalidArgument(f"filter: {field} needs a value such as {example}, not {text[:80]!r}") from None
