from collections.abc import Mapping
from typing import Any

def as_bytes(value: object, what: str) -> bytes: ...
def split_column(column: str | bytes) -> tuple[str, bytes]: ...
def visibility_field(visibility: bytes) -> bytes: ...
def check_columns(
    keys: Column, values: list[Column], families: Column | None = None, qualifiers: Column | None = None
) -> None: ...

class Column:
    def __init__(self, array: Any, name: bytes | None = None) -> None: ...

class Encoder:
    target_bytes: int
    full: list[bytes]
    def __init__(self, target_bytes: int) -> None: ...
    def put(
        self, key: str | bytes, columns: Mapping[Any, str | bytes], timestamp: int, visibility: bytes = b""
    ) -> None: ...
    def add(self, key: bytes, mutations: list[bytes]) -> None: ...
    def put_wide(
        self, keys: Column, columns: list[Column], timestamps: Column, timestamp: int, visibility: bytes, row: int
    ) -> int: ...
    def put_cells(
        self,
        keys: Column,
        families: Column,
        qualifiers: Column,
        timestamps: Column,
        values: Column,
        visibilities: Column | None,
        timestamp: int,
        visibility: bytes,
        row: int,
    ) -> int: ...
    def seal(self) -> None: ...
