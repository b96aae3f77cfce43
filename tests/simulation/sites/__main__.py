"""python -m tests.simulation.sites SEED [LAST]"""

import argparse
import contextlib
import sys
import time
import traceback
from collections import Counter

from tests.simulation.sites.mutants import WITHOUT
from tests.simulation.sites.run import simulate


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation.sites", description="See docs/testing.md.")
    parser.add_argument("seed", type=int)
    parser.add_argument("last", type=int, nargs="?", help="run every seed up to this one")
    parser.add_argument("--story", action="store_true", help="print the writes and the faults")
    parser.add_argument("--without", choices=WITHOUT, help="take a safeguard out of the product")
    arguments = parser.parse_args()
    seeds, failures, counts = range(arguments.seed, (arguments.last or arguments.seed) + 1), Counter(), Counter()
    with WITHOUT[arguments.without]() if arguments.without else contextlib.nullcontext():
        for outcome in map(simulate, seeds):
            counts += outcome.counts
            if arguments.story:
                print(*outcome.story, sep="\n")
            if outcome.violation:
                failures[str(outcome.violation).partition(":")[0]] += 1
                print(f"seed {outcome.seed}: {outcome.violation}", flush=True)
                if arguments.story:
                    traceback.print_exception(outcome.violation, file=sys.stdout)
    print(f"They had {dict(sorted(counts.items()))}")
    print(f"{failures.total()} of {len(seeds)} histories fail, in {time.process_time():.0f} s of CPU", dict(failures))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
