"""CAST, and the functions that read numbers from their big-endian bytes. `times` has the casts of its types."""

import math
import re
import struct
from functools import partial

from tabletdb.protocol.sql_types import INT64S
from tabletdb.protocol.text import brief
from tabletdb.sql.functions.catalog import native, python

_SPACE = " \t\n\v\f\r"
_INTEGER = re.compile(r"[-+]?(\d+|0[xX][\da-fA-F]+)", re.ASCII)
_HEXADECIMAL = re.compile(r"[-+]?0x([\da-f]+\.?[\da-f]*|\.[\da-f]+)(p[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_REAL = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.ASCII | re.IGNORECASE)


def _tried(converted: str, problem: str) -> str:
    return f"CASE WHEN {{0}} IS NOT NULL THEN coalesce({converted}, FAIL('{problem}')) END"


native("CAST AS BYTES", "STRING -> BYTES", "encode({0})")
native("CAST AS ARRAY<BYTES>", "ARRAY<STRING> -> ARRAY<BYTES>", "list_transform({0}, lambda e: encode(e))")
native("CAST AS STRING", "INT64 -> STRING", "{0}")
native("CAST AS STRING", "BOOL -> STRING", "{0}")
native("CAST AS BOOL", "INT64 -> BOOL", "{0} != 0")
native("CAST AS INT64", "BOOL -> INT64", "{0}")
native("CAST AS INT64", "FLOAT -> INT64", _tried("try_cast(round({0}) AS BIGINT)", "the float does not fit an INT64"))
native("CAST AS FLOAT64", "INT64 -> FLOAT64", "{0}")
native("CAST AS FLOAT64", "FLOAT32 -> FLOAT64", "{0}")
native("CAST AS FLOAT32", "INT64 -> FLOAT32", "{0}")
native("CAST AS FLOAT32", "FLOAT64 -> FLOAT32", _tried("try_cast({0} AS FLOAT)", "the float does not fit a FLOAT32"))


@python("CAST AS STRING", "BYTES -> STRING")
def _decoded(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise ValueError(f"{brief(value)} is not UTF-8") from None


@python("CAST AS INT64", "STRING -> INT64")
def _integer(text: str) -> int:
    if _INTEGER.fullmatch(digits := text.strip(_SPACE)):
        number = int(digits, 16 if "x" in digits.lower() else 10)
        if number in INT64S:
            return number
    raise ValueError(f"{text[:80]!r} is no INT64")


@python("CAST AS FLOAT64", "STRING -> FLOAT64")
def _real(text: str) -> float:
    if _HEXADECIMAL.fullmatch(digits := text.strip(_SPACE)):
        return float.fromhex(digits)
    if not _REAL.fullmatch(digits):
        raise ValueError(f"{text[:80]!r} is no number")
    return float(digits)


@python("CAST AS FLOAT32", "STRING -> FLOAT32")
def _short_real(text: str) -> float:
    return _shortened(_real(text))


@python("CAST AS BOOL", "STRING -> BOOL")
def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"{text[:80]!r} is neither true nor false")
    return text.lower() == "true"


@python("CAST AS STRING", "FLOAT64 -> STRING")
def real_text(number: float) -> str:
    return text if float(text := f"{number + 0:.15g}") == number else f"{number:.17g}"


@python("CAST AS STRING", "FLOAT32 -> STRING")
def short_real_text(number: float) -> str:
    texts = (f"{number + 0:.{digits}g}" for digits in (6, 8))
    return next((text for text in texts if _shortened(float(text)) == number), f"{number:.9g}")


def _shortened(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


def _unpacked(layout: struct.Struct, value: bytes) -> float:
    if len(value) != layout.size:
        raise ValueError(f"{brief(value)} is {len(value):,} bytes, not {layout.size}")
    number: float = layout.unpack(value)[0]
    return number


for _type, _code in (("INT64", ">q"), ("FLOAT32", ">f"), ("FLOAT64", ">d")):
    python(f"TO_{_type}", f"BYTES -> {_type}")(partial(_unpacked, struct.Struct(_code)))
