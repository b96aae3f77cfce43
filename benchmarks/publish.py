"""python -m benchmarks.publish [SUITE...]

Keep the latest runs of the suites named as the project's results, then redraw the pages that show them.

A page asks for figures with `<!-- KIND of SUITE -->` and `<!-- end of results -->`. KIND is `results`, `summary` or
`chart`. `<!-- missed targets -->` asks for those of every suite.
"""

import argparse
import re
import shutil
from dataclasses import replace

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.report import LATEST, REPOSITORY, Report, targets_markdown

RESULTS = REPOSITORY / "benchmarks" / "results"
FULL_TABLES = RESULTS / "README.md"
PAGES = [REPOSITORY / "docs" / "performance.md", FULL_TABLES]

_SECTION = re.compile(
    r"(<!-- (?:(results|summary|chart) of (\w+)|missed targets) -->\n).*?(<!-- end of results -->)", re.DOTALL
)
# Okabe and Ito's colours, which stay distinct with colour blindness; the shapes survive printing.
_STYLES = [("#0072b2", "o"), ("#56b4e9", "D"), ("#009e73", "s"), ("#e69f00", "^"), ("#d55e00", "v")]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__.split("\n\n")[1])
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    names = parser.parse_args().suites
    for name in names:
        if not (LATEST / f"{name}.json").exists():
            parser.error(f"there is no run of {name} in {LATEST}")
        if f"<!-- results of {name} -->" not in FULL_TABLES.read_text(encoding="utf-8"):
            parser.error(f"{FULL_TABLES} has no section for the results of {name}")
    for name in names:
        shutil.copy(LATEST / f"{name}.json", RESULTS)
    for page in PAGES:
        redraw(page, RESULTS)


def redraw(page, results):
    reports = {path.stem: Report.load(path) for path in sorted(results.glob("*.json"))}

    def section(match):
        opening, kind, name, closing = match.groups()
        if not kind:
            text = _missed(reports)
        elif name not in reports:
            text = "Not measured yet."
        elif kind == "chart":
            table = next(table for table in reports[name].tables if table.chart)
            _draw(table, page.with_name(f"performance-{name}.svg"))
            text = f"![{table.title}](performance-{name}.svg)"
        else:
            text = reports[name].markdown() if kind == "results" else reports[name].summary()
        return f"{opening}\n{text}\n\n{closing}"

    page.write_text(_SECTION.sub(section, page.read_text(encoding="utf-8")), encoding="utf-8")


def _missed(reports):
    targets = [
        replace(target, name=f"`{name}`: {target.name}")
        for name, report in reports.items()
        for target in report.targets
    ]
    missed = [target for target in targets if not target.met]
    count = f"{len(targets) - len(missed)} of the {len(targets)} targets are met."
    return f"{count} The others:\n\n{targets_markdown(missed)}" if missed else count


def _draw(table, path):
    workloads, *systems = zip(*table.rows, strict=True)
    figure = Figure(figsize=(9, 1.8 + 0.3 * len(workloads)), layout="constrained")
    axes = figure.subplots()
    for order, (name, rates, (colour, marker)) in enumerate(zip(table.columns[1:], systems, _STYLES, strict=False)):
        axes.scatter(rates, workloads, s=48, color=colour, marker=marker, label=name, zorder=10 - order)
    axes.set(xscale="log", xlabel=f"{table.title} (logarithmic; further right is faster)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.invert_yaxis()
    axes.grid(which="both", color="#e6e6e6")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    # Fixed ids and no date, so that the same results draw the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tabletdb"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main()
