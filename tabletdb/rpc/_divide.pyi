from collections.abc import Iterable

from google.protobuf.message import Message

def first_row_key(request: bytes) -> bytes | None: ...
def row_keys(request: bytes) -> list[bytes]: ...
def divide(request: bytes, starts: list[bytes]) -> list[tuple[int, bytes, list[int]]]: ...
def as_repeated(messages: Iterable[Message]) -> bytes:
    """The serialized message whose first field holds these. protobuf would copy each twice more to make it."""

def as_batch(request: bytes) -> bytes:
    """From a MutateRowRequest, a MutateRowsRequest with that one entry and nothing else."""
