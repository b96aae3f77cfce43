from collections import Counter

import pytest

from tests.simulation.clusters.run import simulate
from tests.simulation.sites.mutants import WITHOUT


def check(seeds, done):
    outcomes = list(map(simulate, seeds))
    assert not [str(outcome) for outcome in outcomes if outcome.violation]
    # Runs in which nothing got done would prove nothing.
    assert sum((outcome.counts for outcome in outcomes), Counter()).keys() >= done | {"put", "delete", "get", "split"}


def test_the_sites_converge():
    check(range(3), {"one-way", "change before promotion"})


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_sites_converge_for_many_more_seeds():
    check(range(3, 20), {"3 sites", "two-way", "new copy", "increment", "load", "merge", "move", "compact", "alter"})


@pytest.mark.slow
def test_without_markers_they_do_not():
    with WITHOUT["markers"]():
        failed = next((run for run in map(simulate, range(0, 200, 4)) if run.violation), None)
    assert failed and str(failed.violation).startswith("the sites converge"), failed
