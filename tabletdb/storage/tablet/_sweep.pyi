from tabletdb.protocol.schema import Family
from tabletdb.storage.view import RawIterator

def find_dead(
    iterator: RawIterator,
    position: bytes,
    counted: dict[bytes, int],
    end: bytes,
    families: dict[int, Family],
    now_us: int,
    most_steps: int,
    horizon_us: int = ...,
) -> tuple[list[bytes], int, int, bytes | None, dict[bytes, int]]: ...
