"""Functions of STRING, which count characters, and of BYTES, which count bytes. DuckDB has few of the latter."""

import base64
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, AnyStr

import re2

from tabletdb.protocol.limits import MIB
from tabletdb.sql.functions.catalog import native, python

_LONGEST_PADDED_BYTES = MIB
# Unicode's White_Space. Python's own list has four control characters more.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

native("LENGTH, CHAR_LENGTH, CHARACTER_LENGTH", "STRING -> INT64", "length({0})")
native("BYTE_LENGTH, OCTET_LENGTH", "STRING -> INT64", "strlen({0})")
native("LENGTH, BYTE_LENGTH, OCTET_LENGTH", "BYTES -> INT64", "octet_length({0})")
native("||, CONCAT", "TEXT, TEXT -> TEXT", "{0} || {1}")
native("STARTS_WITH", "STRING, STRING -> BOOL", "starts_with({0}, {1})")
native("ENDS_WITH", "STRING, STRING -> BOOL", "ends_with({0}, {1})")
native("STRPOS", "STRING, STRING -> INT64", "strpos({0}, {1})")
native("TO_HEX", "BYTES -> STRING", "lower(hex({0}))")
native("TO_BASE64", "BYTES -> STRING", "to_base64({0})")
for _name in ("MD5", "SHA1", "SHA256"):
    native(_name, "TEXT -> BYTES", f"unhex({_name.lower()}({{0}}))")

python("STARTS_WITH", "BYTES, BYTES -> BOOL")(bytes.startswith)
python("ENDS_WITH", "BYTES, BYTES -> BOOL")(bytes.endswith)
python("STRPOS", "BYTES, BYTES -> INT64")(lambda value, part: value.find(part) + 1)
python("UPPER", "TEXT -> TEXT")(lambda value: value.upper())
python("LOWER", "TEXT -> TEXT")(lambda value: value.lower())
python("REVERSE", "TEXT -> TEXT")(lambda value: value[::-1])
python("REPLACE", "TEXT, TEXT, TEXT -> TEXT")(lambda value, old, new: value.replace(old, new) if old else value)
python("SAFE_CONVERT_BYTES_TO_STRING", "BYTES -> STRING")(
    lambda value: re.sub("[\udc80-\udcff]", "\ufffd", value.decode(errors="surrogateescape"))
)
python("TO_CODE_POINTS", "TEXT -> ARRAY<INT64>")(
    lambda value: [*map(ord, value)] if isinstance(value, str) else [*value]
)
python("UNICODE", "STRING -> INT64")(lambda value: ord(value[0]) if value else 0)
python("TO_BASE32", "BYTES -> STRING")(lambda value: base64.b32encode(value).decode())
python("FROM_BASE32", "STRING -> BYTES")(lambda text: base64.b32decode(text + "=" * (-len(text) % 8), casefold=True))
python("FROM_HEX", "STRING -> BYTES")(lambda text: base64.b16decode("0" * (len(text) % 2) + text, casefold=True))


def _trimmed(method: str, value: Any, characters: Any = _WHITESPACE) -> Any:
    return getattr(value, method)(characters)


for _name, _method in (("TRIM", "strip"), ("LTRIM", "lstrip"), ("RTRIM", "rstrip")):
    python(_name, "STRING, STRING? -> STRING")(partial(_trimmed, _method))
    python(_name, "BYTES, BYTES -> BYTES")(partial(_trimmed, _method))


@python("FROM_BASE64", "STRING -> BYTES")
def _from_base64(text: str) -> bytes:
    packed = "".join(text.split())
    return base64.b64decode(packed if packed.endswith("=") else packed + "=" * (-len(packed) % 4), validate=True)


@python("ASCII", "TEXT -> INT64")
def _ascii(value: AnyStr) -> int:
    if isinstance(value, str) and not value[:1].isascii():
        raise ValueError("the first character is not ASCII")
    return ord(value[:1]) if value else 0


@python("CHR", "INT64 -> STRING")
def _character(code: int) -> str:
    if not (0 <= code < 0xD800 or 0xE000 <= code < 0x110000):
        raise ValueError(f"{code} is no code point")
    return chr(code)


@python("CODE_POINTS_TO_STRING", "ARRAY<INT64> -> STRING")
def _characters(codes: list[Any]) -> str | None:
    return None if None in codes else "".join(map(_character, codes))


@python("CODE_POINTS_TO_BYTES", "ARRAY<INT64> -> BYTES")
def _bytes(codes: list[Any]) -> bytes | None:
    return None if None in codes else bytes(codes)


@python("SUBSTR, SUBSTRING", "TEXT, INT64, INT64? -> TEXT")
def _substring(value: AnyStr, position: int, length: int | None = None) -> AnyStr:
    start = max(position - 1 if position >= 0 else len(value) + position, 0)
    return value[start:] if length is None else value[start : start + _not_negative(length)]


@python("LEFT", "TEXT, INT64 -> TEXT")
def _left(value: AnyStr, length: int) -> AnyStr:
    return value[: _not_negative(length)]


@python("RIGHT", "TEXT, INT64 -> TEXT")
def _right(value: AnyStr, length: int) -> AnyStr:
    return value[max(len(value) - _not_negative(length), 0) :]


@python("INSTR", "TEXT, TEXT, INT64?, INT64? -> INT64")
def _occurrence(value: AnyStr, part: AnyStr, position: int = 1, occurrence: int = 1) -> int:
    if not position or occurrence < 1:
        raise ValueError("the position must not be 0, and the occurrence must be positive")
    # Where a match may start, at the earliest or else at the latest.
    start, found = position - 1 if position > 0 else len(value) + position + (not part), -1
    for _ in range(occurrence):
        found = value.find(part, start) if position > 0 else value.rfind(part, 0, start + len(part))
        if start < 0 or found < 0:
            return 0
        start = found + (1 if position > 0 else -1)
    return found + 1


@python("SPLIT", "STRING, STRING? -> ARRAY<STRING>")
@python("SPLIT", "BYTES, BYTES -> ARRAY<BYTES>")
def _split(value: Any, delimiter: Any = ",") -> list[Any]:
    return list(value.split(delimiter)) if delimiter else [value[at : at + 1] for at in range(len(value))] or [value]


@python("REPEAT", "TEXT, INT64 -> TEXT")
def _repeated(value: AnyStr, count: int) -> AnyStr:
    _check_length(len(value) * _not_negative(count))
    return value * count


def _padded(is_left: bool, value: AnyStr, length: int, pattern: AnyStr | None = None) -> AnyStr:
    if pattern is None:
        pattern = " " if isinstance(value, str) else b" "
    if not pattern:
        raise ValueError("the pattern must not be empty")
    _check_length(_not_negative(length))
    padding = (pattern * (length // len(pattern) + 1))[: max(length - len(value), 0)]
    return padding + value[:length] if is_left else value[:length] + padding


python("LPAD", "TEXT, INT64, TEXT? -> TEXT")(partial(_padded, True))
python("RPAD", "TEXT, INT64, TEXT? -> TEXT")(partial(_padded, False))


def _not_negative(number: int) -> int:
    if number < 0:
        raise ValueError("a length or a count cannot be negative")
    return number


def _check_length(length: int) -> None:
    if length > _LONGEST_PADDED_BYTES:
        raise ValueError(f"the result would be longer than the limit of {_LONGEST_PADDED_BYTES:,}")


@python("LIKE", "TEXT, TEXT -> BOOL")
def _is_like(value: AnyStr, pattern: AnyStr) -> bool:
    return _like(pattern).fullmatch(value) is not None


@lru_cache(maxsize=64)
def _like(pattern: str | bytes) -> Any:
    def translated(part: re.Match[str]) -> str:
        if part[0] == "\\":
            raise ValueError("the pattern ends with a backslash")
        return {"%": ".*", "_": "."}.get(part[0]) or f"\\x{{{ord(part[0][-1]):x}}}"

    text = pattern if isinstance(pattern, str) else pattern.decode("latin-1")
    regex = "(?s)" + re.sub(r"\\?.", translated, text, flags=re.DOTALL)
    return _regex(regex if isinstance(pattern, str) else regex.encode())


@lru_cache(maxsize=64)
def _regex(pattern: str | bytes) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.encoding = re2.Options.Encoding.UTF8 if isinstance(pattern, str) else re2.Options.Encoding.LATIN1
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"the pattern is not valid RE2: {error.args[0].decode(errors='replace')}") from None


@python("REGEXP_CONTAINS", "TEXT, TEXT -> BOOL")
def _contains(value: AnyStr, pattern: AnyStr) -> bool:
    return _regex(pattern).search(value) is not None


@python("REGEXP_EXTRACT", "TEXT, TEXT -> TEXT")
def _extracted(value: AnyStr, pattern: AnyStr) -> Any:
    group = _sole_group(pattern)
    return (match := _regex(pattern).search(value)) and match[group]


@python("REGEXP_EXTRACT_ALL", "TEXT, TEXT -> ARRAY<TEXT>")
def _all_extracted(value: AnyStr, pattern: AnyStr) -> list[Any]:
    group = _sole_group(pattern)
    matches = (match for match in _matches(value, pattern) if match.start() < len(value) or not value)
    return [match[group] or value[:0] for match in matches]


@python("REGEXP_REPLACE", "TEXT, TEXT, TEXT -> TEXT")
def _replaced(value: AnyStr, pattern: AnyStr, replacement: AnyStr) -> AnyStr:
    # Text, and between each two pieces of it a group's digit or a backslash.
    pieces: list[Any] = re.split(r"\\(.?)" if isinstance(value, str) else rb"\\(.?)", replacement)
    if not all(
        mark in ("\\", b"\\") or (mark.isdigit() and int(mark) <= _regex(pattern).groups) for mark in pieces[1::2]
    ):
        raise ValueError("in the replacement, a backslash must come before another, or before a group's number")
    parts: list[Any] = []
    end = 0
    for match in _matches(value, pattern):
        # An empty match right after another is none.
        if parts and match.end() == end:
            continue
        parts.append(value[end : match.start()])
        parts += [match[int(piece)] if at % 2 and piece.isdigit() else piece for at, piece in enumerate(pieces)]
        end = match.end()
    return value[:0].join([*filter(None, parts), value[end:]])


def _matches(value: AnyStr, pattern: AnyStr) -> Iterator[Any]:
    start = 0
    while start <= len(value) and (match := _regex(pattern).search(value, start)):
        yield match
        start = match.end() + (match.end() == match.start())


def _sole_group(pattern: AnyStr) -> int:
    if (groups := _regex(pattern).groups) > 1:
        raise ValueError("the pattern may have at most one capturing group")
    return int(groups)
