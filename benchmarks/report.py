"""What a suite found, and how it is saved and shown."""

import json
import math
import operator
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).parents[1]
LATEST = REPOSITORY / "build" / "benchmarks"

_COMPARISONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list]
    # Draw it too: the first column names a workload, and each other column is one system's rate.
    chart: bool = False

    def markdown(self):
        return f"{self.title}:\n\n{_grid(self.columns, self.rows)}"


@dataclass
class Target:
    name: str
    value: float
    comparison: str
    bound: float
    unit: str = "x"

    @property
    def met(self):
        return _COMPARISONS[self.comparison](self.value, self.bound)


@dataclass
class Report:
    tables: list[Table]
    targets: list[Target]
    # How and where it was measured; the harness fills it in.
    caption: str = ""
    # Each round's figures, for judging the spread behind a median.
    rounds: dict = field(default_factory=dict)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), ensure_ascii=False) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path):
        saved = json.loads(path.read_text(encoding="utf-8"))
        tables = [Table(**table) for table in saved.pop("tables")]
        return cls(tables, [Target(**target) for target in saved.pop("targets")], **saved)

    def markdown(self):
        parts = [targets_markdown(self.targets)] if self.targets else []
        return "\n\n".join([*parts, *(table.markdown() for table in self.tables), self.caption])

    def summary(self):
        """Its targets, or its first table if it has none."""
        return f"{targets_markdown(self.targets) if self.targets else self.tables[0].markdown()}\n\n{self.caption}"


def targets_markdown(targets):
    return _grid(["Target", "Measured", "Wanted", "Met"], list(map(_target_row, targets)))


def describe_machine():
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    # Arm's /proc/cpuinfo names no model.
    processor = next(models, platform.machine()).rpartition(": ")[2]
    memory = round(psutil.virtual_memory().total / 2**30)
    return f"{psutil.cpu_count()} cores ({processor}), {memory} GB, Linux, Python {platform.python_version()}"


def figure(value):
    """Three significant digits, and never fewer than the whole number has."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int) or value == 0:
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def _target_row(target):
    unit = target.unit if target.unit in ("x", "%", "") else f" {target.unit}"
    wanted = f"{target.comparison} {target.bound:,g}{unit}"
    return [target.name, figure(target.value) + unit, wanted, "yes" if target.met else "**no**"]


def _grid(columns, rows):
    """A Markdown table, padded so that it also reads well in a terminal."""
    lines = [columns, *([figure(value) for value in row] for row in rows)]
    first, *others = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    padded = ([name.ljust(first), *map(str.rjust, values, others)] for name, *values in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)
