import math

from tests.simulation.history import Operation, Sighting, first_revived, first_unexplained


def add(start, end):
    return Operation(start, end, "add", lambda row: row._replace(total=row.total + 1))


def read(start, end, total):
    return Operation(start, end, "read", lambda row: row if row.total == total else None)


def test_overlapping_operations_take_any_order():
    assert first_unexplained([add(0, 10), read(1, 9, 1), read(2, 3, 0), read(11, 12, 1)]) is None


def test_a_stale_read_is_found():
    assert first_unexplained([add(0, 1), stale := read(2, 3, 0)]) is stale


def test_a_read_may_not_go_back_while_a_write_is_under_way():
    assert first_unexplained([add(0, 10), read(1, 2, 1), read(3, 4, 0)])


def test_an_unanswered_write_takes_effect_late_or_never_but_not_twice_or_early():
    assert first_unexplained([add(0, math.inf), read(1, 2, 0)]) is None
    assert first_unexplained([add(0, math.inf), read(1, 2, 0), read(3, 4, 1)]) is None
    assert first_unexplained([add(0, math.inf), read(1, 2, 2)])
    assert first_unexplained([add(3, math.inf), read(1, 2, 1)])


def test_a_sequel_never_comes_before_what_it_follows():
    clear = Operation(0, 10, "clear", lambda row: row._replace(total=0))
    assert first_unexplained([clear, add(0, 10), read(11, 12, 0)]) is None
    assert first_unexplained([clear, add(0, 10)._replace(is_sequel=True), read(11, 12, 0)])
    assert first_unexplained([clear, add(0, 10)._replace(is_sequel=True), read(1, 2, 0), read(11, 12, 1)]) is None


def test_a_version_is_revived_only_if_it_was_there_before_it_was_missed():
    missed, shown = Sighting(2, 3, frozenset()), Sighting(4, 5, frozenset([7]))
    assert first_revived({7: 1}, [missed, shown]) == (7, shown)
    assert first_revived({}, [Sighting(0, 1, frozenset([7])), missed, shown]) == (7, shown)
    assert first_revived({7: 2.5}, [missed, shown]) is None
