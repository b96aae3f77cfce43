"""Vectors, which are stored as their elements' big-endian bytes, and the distances between them."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tabletdb.sql.functions.catalog import native, python


def _vectors(size: int, stored: Any, *, is_safe: bool) -> Any:
    values = stored.to_pylist()
    if not is_safe and (odd := next((value for value in values if value and len(value) % size), None)):
        raise ValueError(f"a value of {len(odd):,} bytes is no whole number of elements of {size}")
    is_null = [value is None or len(value) % size > 0 for value in values]
    kept = [b"" if null else value for value, null in zip(values, is_null, strict=True)]
    elements = np.frombuffer(b"".join(kept), f">f{size}").astype(f"f{size}")
    offsets = np.cumsum([0, *(len(value) // size for value in kept)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, elements, mask=pa.array(is_null))


for _size in (4, 8):
    _bits = 8 * _size
    python(f"TO_VECTOR{_bits}", f"BYTES -> ARRAY<FLOAT{_bits}>", is_vectorized=True)(partial(_vectors, _size))
    _pack = partial(lambda size, vector: np.array(_whole(vector), f">f{size}").tobytes(), _size)
    python(f"TO_VECTOR{_bits}", f"ARRAY<FLOAT{_bits}> -> BYTES")(_pack)


def _whole(vector: list[float | None]) -> list[float | None]:
    if None in vector:
        raise ValueError("a vector has a NULL element")
    return vector


_A, _B = "{0}::DOUBLE[]", "{1}::DOUBLE[]"
_CHECKED = (
    "CASE WHEN {0} IS NULL OR {1} IS NULL THEN NULL "
    "WHEN len({0}) != len({1}) THEN FAIL('the vectors differ in length') "
    "WHEN list_count({0}) < len({0}) OR list_count({1}) < len({1}) THEN FAIL('a vector has a NULL element') "
)
_SQUARE_A, _SQUARE_B, _PRODUCT = (f"list_inner_product({a}, {b})" for a, b in ((_A, _A), (_B, _B), (_A, _B)))
_SIGNATURE = "ARRAY<FLOAT>, ARRAY<FLOAT> -> FLOAT64"


def _unless_overflow(sum_: str) -> str:
    are_finite = "list_bool_and(list_transform(list_concat({0}, {1}), lambda e: isfinite(e)))"
    return f"WHEN CASE WHEN NOT isfinite({sum_}) THEN {are_finite} END THEN FAIL('FLOAT64 overflow') "


for _name, _result in (("EUCLIDEAN_DISTANCE", f"list_distance({_A}, {_B})"), ("DOT_PRODUCT", _PRODUCT)):
    native(_name, _SIGNATURE, f"{_CHECKED}{_unless_overflow(_result)}ELSE {_result} END")
native(
    "COSINE_DISTANCE",
    _SIGNATURE,
    f"{_CHECKED}WHEN {_SQUARE_A} = 0 OR {_SQUARE_B} = 0 THEN FAIL('a vector of zeros has no direction') "
    f"{_unless_overflow(f'greatest({_SQUARE_A}, {_SQUARE_B})')}"
    f"ELSE 1 - {_PRODUCT} / sqrt({_SQUARE_A}) / sqrt({_SQUARE_B}) END",
)
