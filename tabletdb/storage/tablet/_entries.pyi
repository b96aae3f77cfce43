from tabletdb.protocol.visibility import Labels

def with_entries(body: bytes, start: int, commit_us: int, kind: int, link: int, described: dict[bytes, bytes]) -> bytes:
    """The edits from `start` on, and then those that put their entries. Each row's edits must lie together.

    `described` has serialized RowHistories by their rows' prefixes, and is used up.
    """

def split_key(key: bytes) -> tuple[int, bytes]:
    """An entry's commit time and row."""

def split_value(value: bytes) -> tuple[int, int, bytes, int]:
    """An entry's kind, the link that it came over or 0, its serialized RowHistory, and where its edits start."""

def families_in(value: bytes, start: int, labels: Labels | None) -> set[int]:
    """Of the edits that the labels can see."""

def mutations_of(
    value: bytes, start: int, names: dict[int, bytes], labels: Labels | None, granularity: int
) -> list[bytes]:
    """A serialized Mutation for each edit that the labels can see, in the families that have names."""

def page_of_one(row: bytes, commit_us: int, ordinal: int, is_collected: bool, mutations: list[bytes]) -> bytes:
    """A serialized ChangePage with just this change. Joining serialized pages joins their changes."""
