"""Lists, structs and maps as JSON, whose numbers and times are written as they are in a column of their own."""

import json
from itertools import islice

import pyarrow as pa

from tabletdb.client.arrow.text import as_binary
from tabletdb.protocol.text import show

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def as_bytes(values: pa.Array, name: str) -> pa.Array:
    if not pa.types.is_nested(values.type):
        return as_binary(values, name)
    return pa.array(_json(values, name), pa.large_binary(), mask=values.is_null())


def _json(values: pa.Array, name: str, is_pair: bool = False) -> list[str]:
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _json(values.dictionary_decode(), name)
    if pa.types.is_struct(kind):
        labels = ["" if is_pair else _dump(field.name) + ":" for field in kind]
        members = zip(*(_json(member, name) for member in values.flatten()), strict=True)
        texts = [("[%s]" if is_pair else "{%s}") % ",".join(map(str.__add__, labels, row)) for row in members]
    elif pa.types.is_nested(kind):
        # A map's keys need not be text, so it is a list of pairs.
        if is_map := pa.types.is_map(kind):
            values = values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        items = iter(_json(values.flatten(), name, is_map))
        texts = [f"[{','.join(islice(items, size or 0))}]" for size in values.value_lengths().to_pylist()]
    elif pa.types.is_floating(kind):
        texts = [_NOT_FINITE.get(text, text) for text in _texts(values, name)]
    elif pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        texts = [f'"{text}"' for text in _texts(values, name)]
    else:
        texts = [*map(_dump, values.to_pylist())]
    return [text if is_valid else "null" for text, is_valid in zip(texts, values.is_valid().to_pylist(), strict=True)]


def _texts(values: pa.Array, name: str) -> list[str]:
    texts: list[str] = as_binary(values, name).cast(pa.large_string()).to_pylist()
    return texts


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda leaf: (show if type(leaf) is bytes else str)(leaf))
