import fcntl
import os
import uuid

import pytest

import tabletdb
from tests.support.serve import Serve

# Cloud libraries look for metadata servers and real credentials unless told not to.
os.environ.update(
    NO_GCE_CHECK="true",
    METADATA_SERVER_DETECTION="none",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    BIGTABLE_EMULATOR_HOST="127.0.0.1:1",
    # grpcio's fork handlers can abort a child even between fork and exec, which is how pyspark starts Java.
    GRPC_ENABLE_FORK_SUPPORT="0",
)
os.environ.pop("TABLETDB_ADDRESS", None)

# The slow tests that run on virtual time, or only compute, install or run applications.
_UNTIMED = (
    "tests/applications/",
    "tests/simulation/",
    "tests/power_loss/",
    "tests/sql/",
    "tests/tools/test_install.py",
)

pytest_plugins = ["tests.support.services", "tests.support.sites"]


@pytest.fixture(scope="session")
def server():
    with Serve(None, "--servers", "2") as serve:
        yield serve


@pytest.fixture(scope="session")
def db(server):
    with tabletdb.connect(server.address) as client:
        yield client


@pytest.fixture
def table_id():
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test-slow` runs two queues. Tests that wait on real time share one, so they never run beside each other."""
    for item in items:
        if item.get_closest_marker("slow"):
            is_untimed = item.nodeid.startswith(_UNTIMED)
            item.add_marker(pytest.mark.xdist_group("untimed" if is_untimed else "timed"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """A slow test that is marked `alone` has the machine to itself. Two files of the checkout serve as locks."""
    if not item.get_closest_marker("slow"):
        return (yield)
    with open(__file__) as running:
        with open(item.config.inipath) as next_in_line:
            fcntl.flock(next_in_line, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            # A forked child may still have the file open.
            fcntl.flock(running, fcntl.LOCK_UN)
