import pytest

from tests.chaos.network import in_a_private_network

pytestmark = pytest.mark.slow


def test_two_sites_that_are_cut_off_under_load_converge_and_lose_nothing(tmp_path):
    assert in_a_private_network("tests.chaos.sites", "partition", tmp_path).returncode == 0


def test_a_follower_is_copied_anew_past_its_backlog_and_takes_over_from_a_lost_source(tmp_path):
    assert in_a_private_network("tests.chaos.sites", "loss", tmp_path).returncode == 0
