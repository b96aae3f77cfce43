"""Counts the imported cells that are too old for their families' rules, which nothing else would tell of."""

from collections import Counter
from collections.abc import Iterable, Mapping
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


def count_too_old(cells: Iterable[pa.RecordBatch], families: Mapping[str, FamilyInfo], now_us: int) -> TooOld:
    """`cells` is not read unless a family has an age rule."""
    found = TooOld()
    ages = {
        name: aged
        for name, family in families.items()
        if (aged := [expiry for expiry in expiries_of(family._gc_rule()) if expiry.age_us])
    }
    for batch in cells if ages else ():
        for name in ages.keys() & batch["family"].unique().to_pylist():
            timestamps = batch["timestamp"].cast(pa.int64()).filter(pc.equal(batch["family"], name))
            older = {expiry.versions: pc.less(timestamps, now_us - expiry.age_us).true_count for expiry in ages[name]}
            found.hidden[name] += older.get(0, 0)
            found.doubtful[name] += max(older.values()) - older.get(0, 0)
    return TooOld(+found.hidden, +found.doubtful)
