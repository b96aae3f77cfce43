from mmap import mmap

HEADER: bytes

class FileCheck:
    """Checks a file's form, order and limits. Its families and visibilities are left to the caller."""

    family_ids: set[int]
    visibilities: set[bytes]
    first_row: bytes
    last_row: bytes
    def __init__(self, data: bytes, granularity: int) -> None: ...
    def advance(self) -> bool:
        """About a millisecond's work. False once it is done; InvalidArgument for a fault."""

def next_slice(data: bytes | mmap, offset: int, start: bytes, end: bytes, most_bytes: int) -> tuple[int, int, bool]:
    """From `offset` on, where some whole rows within a span of keys begin and end; and whether they are the last."""

def stamp(part: bytes, timestamp_us: int) -> tuple[bytes, set[bytes]]:
    """The edits of a slice, with the server's time filled in, and their rows."""
