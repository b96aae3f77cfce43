from collections.abc import Container, Iterable, Iterator
from typing import TypeAlias, TypeVar

_Row = TypeVar("_Row", bound=PackedRow)
_Buffers: TypeAlias = tuple[bytes, bytes, bytes]
_Labels: TypeAlias = dict[int, tuple[str, ...]] | None

class PackedRow:
    key: bytes
    # One item for each cell. A timestamp is 8 bytes in the machine's order, and labels go by the cell's place.
    _columns: tuple[str, ...]
    _values: tuple[bytes, ...]
    _timestamps: bytes
    _labels: _Labels
    # Up to the last cell that has one.
    _visibilities: tuple[str, ...] | None
    def __init__(
        self,
        key: bytes,
        columns: Iterable[str],
        values: Iterable[bytes],
        timestamps: bytes,
        labels: _Labels,
        visibilities: tuple[str, ...] | None = None,
    ) -> None: ...
    def __getitem__(self, column: str | bytes) -> bytes: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...

def decode_rows(responses: Iterable[bytes], row_class: type[_Row]) -> list[_Row]: ...
def decode_wide(
    responses: Iterable[bytes], wanted: Container[bytes] | None
) -> tuple[int, _Buffers, dict[bytes, _Buffers]]: ...
def decode_cells(
    responses: Iterable[bytes], batch_bytes: int
) -> Iterator[tuple[int, _Buffers, _Buffers, _Buffers, _Buffers, _Buffers | None, bytes]]: ...
def column_names(responses: Iterable[bytes]) -> list[bytes]: ...
