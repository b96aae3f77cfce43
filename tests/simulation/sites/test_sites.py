from collections import Counter

import pytest

from tests.simulation.sites.mutants import WITHOUT
from tests.simulation.sites.run import simulate

_DIVERGED = "the sites converge", "the sites equal the model"


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 440), marks=pytest.mark.slow)], ids=str)
def test_the_sites_end_as_the_model_does(seeds):
    outcomes = list(map(simulate, seeds))
    assert not [str(outcome) for outcome in outcomes if outcome.violation]
    done = {"pair", "star", "chain", "one-way", "two-way", "copy in parts", "follower's state", "refused", "erased"}
    done |= {"partition", "duplicate", "kill", "deposed", "split", "merge"}
    assert sum((outcome.counts for outcome in outcomes), Counter()).keys() >= done


def test_a_seed_replays():
    assert simulate(1).digest == simulate(1).digest != simulate(2).digest


@pytest.mark.parametrize(
    ("safeguard", "broken"),
    [
        ("markers", _DIVERGED),
        ("marker-horizon", _DIVERGED),
        ("origin", "nothing is shipped back"),
        pytest.param("version-horizon", _DIVERGED, marks=pytest.mark.slow),
        pytest.param("relayed-horizon", _DIVERGED, marks=pytest.mark.slow),
        pytest.param("bounded-delete-refusal", _DIVERGED, marks=pytest.mark.slow),
        pytest.param("position", (*_DIVERGED, "a follower shows"), marks=pytest.mark.slow),
        pytest.param("order", (*_DIVERGED, "a follower shows"), marks=pytest.mark.slow),
        pytest.param("hybrid-clock", _DIVERGED, marks=pytest.mark.slow),
        pytest.param("joined-positions", _DIVERGED, marks=pytest.mark.slow),
    ],
)
def test_taking_out_a_safeguard_fails_a_history(safeguard, broken):
    with WITHOUT[safeguard]():
        failed = next((run for run in map(simulate, range(1000)) if str(run.violation).startswith(broken)), None)
    assert failed, "no seed noticed"
    assert simulate(failed.seed).violation is None
