import random
from collections import Counter

import pytest

from tabletdb.master.assignment.balance import Load, is_hot, next_moves
from tabletdb.tabletserver.tablets.traffic import Traffic

MB = 1 << 20


def settle(loads, servers):
    """The loads after every worthwhile move, and how many moves that took."""
    for count in range(10 * len(loads)):
        if not (moves := dict(next_moves(loads, servers, 1))):
            return loads, count
        loads = [load._replace(server=moves.get(load.tablet, load.server)) for load in loads]
    pytest.fail("the balancer never came to rest")


def totals(loads, field):
    held = Counter()
    for load in loads:
        held[load.server] += getattr(load, field)
    return sorted(held.values())


def test_a_new_server_gets_its_share_with_no_move_wasted():
    loads, moves = settle([Load(n, "ab"[n % 2], 100 * MB, 0, True) for n in range(12)], "abc")
    assert totals(loads, "bytes") == [400 * MB] * 3
    assert moves == 4


def test_size_and_rate_count_for_more_than_number():
    by_size = [Load(n, "ab"[n // 2], (200 if n < 2 else 1) * MB, 0, True) for n in range(4)]
    assert totals(settle(by_size, "ab")[0], "bytes")[0] >= 200 * MB
    by_rate = [Load(n, "ab"[n // 4], 100 * MB, 5000 if n < 2 else 0, True) for n in range(8)]
    assert totals(settle(by_rate, "ab")[0], "rate") == [5000, 5000]


def test_one_hot_tablet_is_not_chased_around_and_drives_no_others_away():
    loads = [Load(n, "ab"[n % 2], 100 * MB, 9000 if n == 0 else 0, True) for n in range(20)]
    assert next_moves(loads, "ab", 10) == []
    assert is_hot(9000, 9000, servers=2)
    assert not is_hot(9000, 9000, servers=1)
    assert not is_hot(50, 50, servers=2)


def test_a_tablet_that_an_operator_placed_stays():
    loads = [Load(n, "a", 100 * MB, 0, movable=n == 3) for n in range(4)]
    assert next_moves(loads, "ab", 10) == [(3, "b")]


@pytest.mark.parametrize("seed", range(20))
def test_noise_in_the_measurements_causes_no_flapping(seed):
    rng = random.Random(seed)
    servers = "abcde"[: rng.randint(2, 5)]
    loads = [Load(n, rng.choice(servers), rng.randrange(200 * MB), rng.expovariate(1 / 300), True) for n in range(30)]
    loads, _ = settle(loads, servers)
    moved = Counter()
    for _ in range(50):
        noisy = [load._replace(rate=load.rate * rng.uniform(0.9, 1.1)) for load in loads]
        moves = dict(next_moves(noisy, servers, 3))
        moved.update(moves.keys())
        loads = [load._replace(server=moves.get(load.tablet, load.server)) for load in loads]
    assert max(moved.values(), default=0) <= 1


def middle_of(rows):
    traffic = Traffic(0)
    for number, row in enumerate(rows):
        traffic.sample(b"%05d" % row, number * 0.03)
    return traffic.middle()


def test_a_hot_tablet_is_cut_at_its_loads_middle_only_if_that_would_divide_the_load():
    rng = random.Random(1)
    assert 9400 < int(middle_of(rng.randrange(9000, 10_000) for _ in range(400))) < 9600
    assert middle_of(range(400)) == b"", "writes to ever higher keys"
    assert middle_of([7] * 400) == b"", "one row"
