import pytest

from tests.chaos.faults import fault_names, run_chaos

pytestmark = pytest.mark.slow


def test_one_fault_of_each_kind(tmp_path, zookeeper, store_service):
    summary = run_chaos(tmp_path, zookeeper, store_service, len(fault_names(store_service)), seed=1)
    assert summary["reshapes"].keys() == {"split", "merge", "move"}
    assert summary["answers to contending clients"].keys() == {"asyncio", "blocking"}
    assert summary["history"].keys() >= {"starts", "changes", "clones"}
