from dataclasses import dataclass

from tabletdb.protocol.limits import MIB


@dataclass(frozen=True)
class Settings:
    split_bytes: int = 200 * MIB
    # How long a server may be silent before it is fenced.
    session_timeout_seconds: float = 4.0
    segment_bytes: int = MIB
    # How long neighbours that were split for their size must have been tiny before they are merged.
    merge_after_seconds: float = 30.0
    keep_dropped_seconds: float = 24 * 3600.0
