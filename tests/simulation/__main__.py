"""python -m tests.simulation SEED [LAST]"""

import argparse
import contextlib
import sys
import traceback

from tests.simulation.mutants import WITHOUT
from tests.simulation.run import simulate


def main(module="tests.simulation", simulate=simulate, without=WITHOUT):
    parser = argparse.ArgumentParser(f"python -m {module}", description="See docs/testing.md.")
    parser.add_argument("seed", type=int)
    parser.add_argument("last", type=int, nargs="?", help="run every seed up to this one")
    parser.add_argument("--story", action="store_true", help="print the faults, the admin calls and the servers' logs")
    parser.add_argument("--steps", action="store_true", help="and every message, store call and answer")
    parser.add_argument("--without", choices=without, help="take a safeguard out of the product")
    arguments = parser.parse_args()
    failures = 0
    for seed in range(arguments.seed, (arguments.last or arguments.seed) + 1):
        with without[arguments.without]() if arguments.without else contextlib.nullcontext():
            outcome = simulate(seed, tell_steps=arguments.steps)
        if arguments.story or arguments.steps:
            print(*outcome.story, sep="\n")
            if outcome.violation:
                traceback.print_exception(outcome.violation, file=sys.stdout)
        failures += bool(outcome.violation)
        print(f"seed {seed}: {outcome.violation or f'passes, digest {outcome.digest}'}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
