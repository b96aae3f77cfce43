"""A copy from its start, or from where it was interrupted, to the end of its verification."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.limits import MAX_ROW_KEY_BYTES
from tabletdb.protocol.ranges import RowRange, complement, intersection
from tabletdb.protocol.schema import expiries_of
from tabletdb.tools.commands.session import Session
from tabletdb.tools.copying.checking import Findings
from tabletdb.tools.copying.crew import Crew
from tabletdb.tools.copying.pieces import Job, check_piece, copy_piece
from tabletdb.tools.copying.source import Source, thinned
from tabletdb.tools.copying.target import Target
from tabletdb.tools.output import progress, report_failure

# Enough that workers finish at about the same time.
_RANGES_PER_WORKER = 8


@dataclass
class Outcome:
    is_resumed: bool
    # By this run.
    copied: int = 0
    findings: Findings = field(default_factory=Findings)


def copy_table(session: Session, source: Source, table: str, workers: int, mend: bool) -> Outcome:
    target, description = Target(session.db, table, source.name), source.describe()
    remaining = target.prepare(description)
    rules = {family.name: expiries_of(family.gc_rule) for family in description.table.families}
    samples = [key for key in description.samples if len(key) <= MAX_ROW_KEY_BYTES]
    ranges = [RowRange(*ends) for ends in pairwise([b"", *thinned(samples, workers * _RANGES_PER_WORKER - 1), b""])]
    outcome = Outcome(is_resumed=remaining != [RowRange()])
    with Crew(Job(session, source, table, rules, mend), min(workers, len(ranges))) as crew:
        with _failing_with(f"table {table} is incomplete, and the same command goes on from where it stopped"):
            outcome.copied = _copy(crew, target, ranges, remaining)
        with _failing_with(f"table {table} is copied but not verified, which the same command will do"):
            outcome.findings = _verify(crew, ranges)
    return outcome


def _copy(crew: Crew, target: Target, ranges: list[RowRange], remaining: list[RowRange]) -> int:
    to_do = [part for rows in ranges for part in intersection([rows], remaining)]
    total = max(len(ranges), len(to_do))
    done, copied = total - len(to_do), 0
    with progress("copying", total) as advance:
        advance(done, copied)
        for piece, count, is_last in crew.run(copy_piece, to_do):
            remaining = intersection(remaining, complement([piece]))
            target.save(remaining)
            done, copied = done + is_last, copied + count
            advance(done, copied)
    return copied


def _verify(crew: Crew, ranges: list[RowRange]) -> Findings:
    done, findings = 0, Findings()
    with progress("verifying", len(ranges)) as advance:
        for _, found, is_last in crew.run(check_piece, ranges):
            findings.add(found)
            done += is_last
            advance(done, findings.source.rows)
    return findings


@contextmanager
def _failing_with(outcome: str) -> Iterator[None]:
    try:
        yield
    except TabletDBError as error:
        raise TabletDBError(f"{error}; {outcome}") from None
    except KeyboardInterrupt:
        report_failure(f"interrupted; {outcome}")
        raise
