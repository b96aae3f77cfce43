"""A tablet server's limits, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property

from tabletdb.protocol.limits import GIB, KIB, MIB


@dataclass(frozen=True)
class Settings:
    memory_bytes: int = GIB
    # For each of its query workers, which are processes of their own.
    query_memory_bytes: int = GIB
    log_cap_bytes: int = 2 * GIB
    reserve_bytes: int = 256 * MIB
    segment_bytes: int = 8 * MIB
    # How long a tablet goes without writes before it is checkpointed and compacted.
    idle_seconds: float = 10.0
    # See CommitLog. It is measured in real time, so a simulation leaves it at 0.
    quick_sync_seconds: float = 0.0

    @property
    def call_budget_bytes(self) -> int:
        """For the large requests in hand, and again for the pages. A request is copied a few times on its way."""
        return max(self.memory_bytes // 32, 8 * MIB)

    def most_connections(self, most_open_files: int) -> int:
        """Tablets may take half of the files. A connection with TLS takes up to 256 KiB."""
        return min(most_open_files // 4, max(self.memory_bytes // (512 * KIB), 256))

    @cached_property
    def memtable_budget_bytes(self) -> int:
        """For all tablets together. The rest of the memory is for caches, indexes, requests and Python itself."""
        return self.memory_bytes * 35 // 100

    @property
    def ledger_budget_bytes(self) -> int:
        return self.memory_bytes // 4

    def flush_bytes(self, split_bytes: int) -> int:
        """For one tablet. Only flushed data can be measured for a split."""
        return min(32 * MIB, self.memory_bytes // 16, split_bytes)

    def log_target_bytes(self, tablets: int) -> int:
        """A short log makes recovery quick, but each time round it costs a checkpoint of every tablet."""
        return min(max(8 * self.segment_bytes, tablets * self.segment_bytes // 2), self.log_cap_bytes // 4)
