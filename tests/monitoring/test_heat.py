import math

from hypothesis import given, settings
from hypothesis import strategies as st

from tabletdb.monitoring import heat

STARTS = st.sets(st.binary(min_size=1, max_size=1), max_size=8).map(lambda keys: [b"", *sorted(keys)])


def inherited(*arguments):
    return [list(history) for history in heat.inherited(*arguments)]


def test_a_split_shares_the_past_and_leaves_the_neighbours():
    assert inherited([b"", b"m"], [[8, 4], [1]], [b"", b"f", b"m"]) == [[4, 2], [4, 2], [1]]


def test_a_merge_adds_the_pasts():
    assert inherited([b"", b"f", b"m"], [(), [8, 4], [1]], [b"", b"f"]) == [[], [9, 4]]


def test_a_new_table_has_no_past():
    assert inherited([], [], [b"", b"m"]) == [[], []]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(STARTS, STARTS)
def test_no_change_of_bounds_makes_or_loses_requests(old, new):
    rates = range(1, len(old) + 1)
    after = heat.inherited(old, [[rate] for rate in rates], new)
    assert math.isclose(sum(history[0] for history in after), sum(rates), rel_tol=1e-5)


def test_history_is_bounded_and_an_idle_tablet_keeps_none():
    history = ()
    for rate in range(1, heat.SAMPLES + 50):
        history = heat.extended(history, rate)
    assert list(history) == list(range(heat.SAMPLES + 49, 49, -1))
    for _ in range(heat.SAMPLES + 1):
        history = heat.extended(history, 0.001)
    assert history == ()
