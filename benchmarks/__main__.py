"""python -m benchmarks [SUITE...]"""

import argparse
import shlex
import signal
import tempfile
import time
from datetime import date
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.options import Options
from benchmarks.report import LATEST, describe_machine

# Each module of benchmarks.suites, and the scale that it runs at unless told otherwise.
SUITES = {
    "plyvel": 1,
    "peers": 1,
    "callers": 1,
    "disk": 1,
    "concurrency": 1,
    "failover": 1,
    "stores": 1,
    "startup": 1,
    "growth": 0.1,
    "overwrite": 0.05,
    "load": 0.1,
    "imports": 1,
    "groups": 1,
    "labels": 1,
    "history": 1,
    "replication": 1,
    "sql": 1,
    "spark": 1,
    "master": 1,
    "shapes": 1,
}


def main():
    arguments = _parse_arguments()
    # Stop the servers and remove their data, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in arguments.suites or SUITES:
        print(f"## {name}\n", flush=True)
        started = time.monotonic()
        psutil.cpu_times_percent()
        scale = arguments.scale or SUITES[name]
        with tempfile.TemporaryDirectory(prefix=f"tabletdb-{name}-", dir=arguments.scratch) as directory:
            options = Options(Path(directory), scale, arguments.seconds, arguments.rounds, tuple(arguments.only))
            report = import_module(f"benchmarks.suites.{name}").run(options)
        words = [name, f"--scale={scale:g}", f"--seconds={options.seconds:g}", f"--rounds={options.rounds}"]
        command = shlex.join([*words, *(f"--only={word}" for word in options.only)])
        machine = (
            f"{describe_machine()}; the hypervisor withheld {psutil.cpu_times_percent().steal:.0f}% of the CPU time"
        )
        report.caption = f'From `make bench ARGS="{command}"` on {date.today()}: {machine}.'
        report.save(LATEST / f"{name}.json")
        print(f"\n{report.markdown()}\n\nThe suite took {time.monotonic() - started:.0f} s.\n", flush=True)


def _parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description="See docs/performance.md.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--scale", type=_positive(float), help="the share of a suite's full size or duration")
    parser.add_argument("--seconds", type=_positive(float), default=0.5, help="the length of a sample (0.5)")
    parser.add_argument("--rounds", type=_positive(int), default=3, help="the samples behind each median (3)")
    parser.add_argument(
        "--only", action="append", default=[], metavar="NAME", help="a system, workload, store or shape"
    )
    parser.add_argument("--scratch", metavar="DIR", help="where servers keep their data (the temporary directory)")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite named {min(unknown)}; there are {', '.join(SUITES)}")
    return arguments


def _positive(number):
    def positive_number(text):
        if not number(text) > 0:
            raise ValueError(text)
        return number(text)

    return positive_number


if __name__ == "__main__":
    main()
