import multiprocessing
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.simulation.faults import (
    BULK_LOADS,
    CHANGES,
    CLOCK_LEAPS,
    LARGE_DELETES,
    LATE_MESSAGES,
    MAROONINGS,
    REGROUPING,
    THEMES,
    UNDO,
)
from tests.simulation.mutants import WITHOUT
from tests.simulation.run import simulate

QUICK_SEEDS = range(20)
SLOW_SEEDS = range(20, 220)
# Too rare to count on in the quick seeds.
RARE = {"no groups", "indexed", "replace", "resumed", "replayed", "load in doubt"}
_OF_HISTORY = "changes come once and in order", "a copy equals its table", "a clone equals the past"
_HISTORY_EXPIRED = "no unexpected errors: the run met InvalidArgument('the history of table t does not reach back"


def check(outcomes, also_done=frozenset()):
    counts, failures = Counter(), []
    for outcome in outcomes:
        counts += outcome.counts
        failures += [str(outcome)] if outcome.violation else []
    assert not failures, "\n\n".join(failures)
    # Runs in which nothing got done would prove nothing.
    done = {"get", "scan", "snapshot", "put", "add", "increment", "delete", "unknown"}
    done |= {"split", "merge", "move", "drain", "alter_table", "compact", "drop_table", "erased", "page"}
    done |= {"asyncio", "blocking", "google", "stall", "back-pressure", "reset", "late delivery", "duplicate"}
    done |= {"survey", "groups", "regrouped", "unindexed", "threaded", "attached", "load acknowledged", "load dropped"}
    done |= {"change", "collected change", "resumed stream", "clone checked"}
    done |= {"undrop_table", "rename_table", "swapped", "table away"}
    assert counts.keys() >= done | also_done


def test_the_invariants_hold():
    check(map(simulate, QUICK_SEEDS))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_invariants_hold_for_many_more_seeds():
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        check(pool.map(simulate, SLOW_SEEDS), RARE)


def test_a_seed_replays_step_for_step_in_another_process():
    replay = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "1", "2"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
    )
    second, first = simulate(2).digest, simulate(1).digest
    assert first != second
    assert replay.stdout == f"seed 1: passes, digest {first}\nseed 2: passes, digest {second}\n"


@pytest.mark.parametrize(
    ("safeguard", "theme", "broken"),
    [
        ("confirm", MAROONINGS, ("linearizable rows", "one serving owner")),
        ("lease", MAROONINGS, ("linearizable rows", "one serving owner")),
        ("checkpoint-number", LATE_MESSAGES, ("METADATA never goes back", "named files exist")),
        ("ledger", LATE_MESSAGES, ("linearizable rows", "hidden versions stay hidden")),
        ("steady-clock", CLOCK_LEAPS, ("linearizable rows", _HISTORY_EXPIRED)),
        ("whole-checkpoint", LARGE_DELETES, "linearizable rows: a snapshot shows a torn row"),
        pytest.param("whole-read", LARGE_DELETES, "linearizable rows", marks=pytest.mark.slow),
        pytest.param("purge", LATE_MESSAGES, "hidden versions stay hidden", marks=pytest.mark.slow),
        pytest.param("grace", LATE_MESSAGES, "named files exist", marks=pytest.mark.slow),
        pytest.param("log-cap", LATE_MESSAGES, "bounded store", marks=pytest.mark.slow),
        pytest.param("trim", LATE_MESSAGES, "the cluster settles", marks=pytest.mark.slow),
        pytest.param("old-groups", REGROUPING, "linearizable rows", marks=pytest.mark.slow),
        pytest.param("row-index", REGROUPING, "linearizable rows", marks=pytest.mark.slow),
        pytest.param("whole-batch", REGROUPING, "linearizable rows", marks=pytest.mark.slow),
        pytest.param("load-replay", BULK_LOADS, ("linearizable rows", *_OF_HISTORY), marks=pytest.mark.slow),
        pytest.param("load-progress", BULK_LOADS, ("linearizable rows", *_OF_HISTORY), marks=pytest.mark.slow),
        pytest.param("commit-order", CHANGES, _OF_HISTORY, marks=pytest.mark.slow),
        pytest.param("merged-history", CHANGES, _OF_HISTORY, marks=pytest.mark.slow),
        pytest.param("redo", CHANGES, "a clone equals the past", marks=pytest.mark.slow),
        pytest.param("base-files", CHANGES, "named files exist", marks=pytest.mark.slow),
        pytest.param("dropped-files", UNDO, "named files exist", marks=pytest.mark.slow),
    ],
)
def test_taking_out_a_safeguard_fails_a_seed(safeguard, theme, broken):
    # Any change to the product's timing changes what a seed does, so no one seed can be relied on.
    with WITHOUT[safeguard]():
        failed = next((run for run in map(simulate, range(theme, 1000, THEMES)) if run.violation), None)
    assert failed, "no seed noticed"
    assert str(failed.violation).startswith(broken), failed
    assert f"python -m tests.simulation {failed.seed}" in str(failed)
    assert simulate(failed.seed).violation is None
