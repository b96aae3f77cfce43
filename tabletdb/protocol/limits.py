"""Bigtable's limits, and the refusals that name them."""

from tabletdb.protocol.errors import InvalidArgument

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

MAX_ROW_KEY_BYTES = 4 * KIB
MAX_QUALIFIER_BYTES = 16 * KIB
MAX_VALUE_BYTES = 100 * MIB
MAX_ROW_BYTES = 256 * MIB
MAX_REQUEST_BYTES = 256 * MIB
MAX_MUTATIONS = 100_000
MAX_FILTER_BYTES = 20_480
MAX_FILTER_DEPTH = 20
MAX_GC_RULE_BYTES = 500
MAX_TABLES_PER_INSTANCE = 1_000
# The rest are our own.
MAX_FAMILIES = 1_000
MAX_SPLITS = 10_000
MAX_QUERY_BYTES = 256 * KIB
MAX_QUERY_NESTING = 32
MAX_GROUPS = 16
MAX_VISIBILITY_BYTES = KIB
MAX_VISIBILITY_NESTING = 32
MAX_LABELS = 1_000

# A client stops resending a write this long after its first attempt; tablets remember writes for longer.
MAX_RESEND_SECONDS = 600


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        unit = f" ({limit // MIB} MiB)" if limit >= MIB else f" ({limit // KIB} KiB)" if limit >= KIB else ""
        raise InvalidArgument(f"{what} is {size:,} bytes; the limit is {limit:,} bytes{unit}")


def check_row_key(key: bytes) -> None:
    if not key:
        raise InvalidArgument("Row keys must be non-empty (row_key)")
    if len(key) > MAX_ROW_KEY_BYTES:
        check_size("the row key (row_key)", len(key), MAX_ROW_KEY_BYTES)


def check_mutation_count(count: int, field: str = "mutations") -> None:
    if count > MAX_MUTATIONS:
        raise InvalidArgument(f"the request has {count:,} {field}; the limit is {MAX_MUTATIONS:,}")
