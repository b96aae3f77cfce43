import pytest

from tests.chaos.history import build_checker
from tests.chaos.network import in_a_private_network
from tests.support.s3 import fetch_minio

pytestmark = pytest.mark.slow


def test_a_server_that_is_cut_off_serves_nothing_stale_and_loses_nothing(tmp_path):
    build_checker()
    fetch_minio()
    assert in_a_private_network("tests.chaos.partitions", tmp_path).returncode == 0
