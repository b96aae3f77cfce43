"""Counts the imported cells that are too old for their families' rules, which nothing else would tell of."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb import FamilyInfo
from tabletdb.protocol.schema import expiries_of
from tabletdb.tools.output import counted


@dataclass
class TooOld:
    """By family."""

    hidden: Counter[str] = field(default_factory=Counter)
    # Past an age that hides only a version with enough newer ones, which the table may or may not have.
    doubtful: Counter[str] = field(default_factory=Counter)

    def warning(self, table: str) -> str | None:
        claims = []
        if self.hidden:
            claims.append(f"hide {counted(self.hidden.total(), 'imported cell')}")
        if self.doubtful:
            claims.append(f"may hide {counted(self.doubtful.total(), 'old cell')} with newer versions")
        if not claims:
            return None
        families = " ".join(sorted(self.hidden + self.doubtful))
        # Lifting a rule first deletes what it hides, so that alone would bring nothing back.
        return (
            f"the age rules of table {table} {' and '.join(claims)}, and will soon delete them. "
            f"To keep them, run `alter {table} {families} --max-age forever` and then import again"
        )


def count_too_old(batches: Iterable[pa.RecordBatch], families: Mapping[str, FamilyInfo], now_us: int) -> TooOld:
    """`batches` have timestamps, in either layout. They are not read unless a family has an age rule."""
    found = TooOld()
    ages = {
        name: aged
        for name, family in families.items()
        if (aged := [expiry for expiry in expiries_of(family._gc_rule()) if expiry.age_us])
    }
    for batch in batches if ages else ():
        for name, timestamps in _timestamps_by_family(batch, ages):
            older = {expiry.versions: pc.less(timestamps, now_us - expiry.age_us).true_count for expiry in ages[name]}
            found.hidden[name] += older.get(0, 0)
            found.doubtful[name] += max(older.values()) - older.get(0, 0)
    return TooOld(+found.hidden, +found.doubtful)


def _timestamps_by_family(batch: pa.RecordBatch, families: Container[str]) -> Iterator[tuple[str, pa.Array]]:
    """One timestamp for each cell. A family may come several times."""
    timestamps = batch["timestamp"].cast(pa.int64())
    if "family" in batch.schema.names:
        for name in batch["family"].unique().to_pylist():
            if name in families:
                yield name, timestamps.filter(pc.equal(batch["family"], name))
        return
    for column in batch.schema.names:
        name, colon, _ = column.partition(":")
        if colon and name in families:
            yield name, timestamps.filter(batch[column].is_valid())
