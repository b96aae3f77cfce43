import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.steady_clock import LASTING_US, SteadyClock

SECOND = 1_000_000
YEAR = 365 * 86_400 * SECOND
START = 50 * YEAR


class Machine:
    """`true_us` is the time. Its wall clock is `error_us` ahead of that."""

    def __init__(self, error_us=0):
        self.true_us, self.error_us = START, error_us
        self.clock = SteadyClock(self)

    def monotonic(self):
        return (self.true_us - START) // SECOND

    def now_us(self):
        return self.true_us + self.error_us

    def errors(self):
        return self.clock.now_us() - self.true_us, self.clock.lasted_us() - self.true_us

    def hear(self, error_us=0, *, has_lasted):
        reading = pb.ClockReading(now_us=self.true_us + error_us, lasted_us=self.true_us, has_lasted=has_lasted)
        self.clock.compare(reading, "the master's")


@pytest.mark.parametrize("uptime_us", [0, 2 * LASTING_US])
@pytest.mark.parametrize("leap_us", [YEAR, -YEAR, 10 * SECOND])
def test_a_leap_is_followed_only_once_it_has_lasted(uptime_us, leap_us, caplog):
    machine = Machine()
    machine.true_us += uptime_us
    for error_us in (leap_us, 0, leap_us):
        machine.error_us = error_us
        assert machine.errors() == (0, 0)
        machine.true_us += LASTING_US - SECOND
        assert machine.errors() == (0, 0)
    machine.true_us += SECOND
    assert machine.errors() == (leap_us, leap_us)
    assert [word for word in ("leapt", "come back", "has lasted") if word not in caplog.text] == []


def test_waking_from_suspension_is_no_leap(caplog):
    machine = Machine()
    machine.true_us += YEAR
    assert machine.errors() == (0, 0) and not caplog.text


def test_a_small_step_back_only_holds_the_time_still():
    machine = Machine()
    machine.clock.now_us()
    machine.error_us = -2 * SECOND
    assert machine.errors() == (0, 0)
    machine.true_us += 3 * SECOND
    assert machine.errors() == (-2 * SECOND, -2 * SECOND)


@pytest.mark.parametrize("has_lasted", [False, True])
@pytest.mark.parametrize("error_us", [YEAR, -YEAR])
def test_a_new_process_with_a_wrong_clock_follows_the_master(error_us, has_lasted):
    machine = Machine(error_us)
    machine.hear(has_lasted=has_lasted)
    now_error_us, lasted_error_us = machine.errors()
    assert now_error_us == 0 and lasted_error_us <= 0


def test_a_new_master_with_a_wrong_clock_misleads_nobody():
    for uptime_us in (0, LASTING_US):
        machine = Machine()
        machine.true_us += uptime_us
        machine.hear(YEAR, has_lasted=False)
        assert machine.errors() == (0, 0)


def test_nothing_is_purged_by_a_time_that_the_master_disputes():
    machine = Machine(YEAR)
    machine.true_us += LASTING_US
    machine.hear(has_lasted=True)
    assert machine.errors() == (YEAR, 0)


def test_time_spent_stopped_counts_at_once_but_purges_only_when_the_clock_has_lasted():
    machine = Machine()
    machine.clock.resume_from(START - YEAR)
    assert machine.errors() == (0, -YEAR)
    machine.true_us += LASTING_US
    assert machine.errors() == (0, 0)


def test_a_machine_that_boots_in_1970_goes_on_from_the_stored_time_until_its_clock_is_set():
    machine = Machine(-START)
    machine.clock.resume_from(START - 60 * SECOND)
    assert machine.errors()[0] == -60 * SECOND
    machine.error_us = 0
    assert machine.errors()[0] == 0
