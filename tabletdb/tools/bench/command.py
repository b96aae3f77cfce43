"""`tabletdb bench`: measure a running cluster."""

from statistics import median
from typing import Annotated

from typer import Argument, Option

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.bench.runner import Runner, Sample
from tabletdb.tools.bench.workloads import WORKLOADS, Workload
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import print_json_array, print_table, progress
from tabletdb.tools.units import parse_duration


@with_session
def bench(
    session: Session,
    workloads: Annotated[
        list[str] | None, Argument(metavar="[WORKLOAD]...", help=f"Any of {', '.join(WORKLOADS)}. [default: all]")
    ] = None,
    rows: Annotated[int, Option(min=1, max=100_000_000, help="Rows of 1,000 bytes for each kind of read.")] = 30_000,
    duration: Annotated[str, Option(metavar="TIME", help="The length of each sample.")] = "500ms",
    rounds: Annotated[int, Option(min=1, help="Samples of each workload; their median is shown.")] = 3,
) -> None:
    """Measure this cluster with one caller, checking the results, in a table of its own that it then drops."""
    # It loads gRPC, which `tabletdb --help` should not wait for.
    from tabletdb.tools.bench.client import ClientDriver, scratch_table

    for name in workloads or []:
        if name not in WORKLOADS:
            raise InvalidArgument(f"there is no workload named {name!r}; there are {', '.join(WORKLOADS)}")
    seconds = parse_duration(duration).total_seconds()
    if not seconds:
        raise InvalidArgument("--duration must be longer than zero")
    samples: dict[Workload, list[Sample]] = {WORKLOADS[name]: [] for name in workloads or WORKLOADS}

    with scratch_table(session.db) as table, progress("Measuring", rounds * len(samples)) as report:
        runner = Runner(ClientDriver(table), rows)
        runner.load(samples)
        units = 0
        for done, workload in enumerate(list(samples) * rounds, 1):
            samples[workload].append(runner.sample(workload, seconds))
            runner.read_back()
            units += samples[workload][-1].units
            report(done, units)

    lines = [_medians(workload, taken) for workload, taken in samples.items()]
    if session.json:
        print_json_array(
            dict(zip(("workload", "per_second", "unit", "p50_ms", "p99_ms"), line, strict=True)) for line in lines
        )
    else:
        shown = [
            [name, f"{rate:,.0f} {unit}/s", *("" if ms is None else f"{ms:.2f} ms" for ms in latencies)]
            for name, rate, unit, *latencies in lines
        ]
        print_table(["workload", "rate", "p50", "p99"], shown)


def _medians(workload: Workload, samples: list[Sample]) -> tuple[str, float, str, float | None, float | None]:
    rate = median(sample.per_second for sample in samples)
    if workload.bulk:
        return workload.name, rate, "rows", None, None
    p50, p99 = (median(sample.percentile_ms(percent) for sample in samples) for percent in (50, 99))
    return workload.name, rate, "operations", p50, p99
