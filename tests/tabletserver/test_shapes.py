"""No shape of data takes a server past its memory, or keeps it from its heartbeats."""

import pytest

from benchmarks.processes import Usage, repeating
from tests.support.cluster import Cluster
from tests.support.shapes import MOST_BYTES, SERVER_ARGUMENTS, SHAPES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "share"), [("versions", 0.25), ("wide-row", 1), ("large-values", 0.5), ("appenders", 0.5)]
)
def test_a_small_server_stays_up_and_within_its_memory(tmp_path, shape, share):
    with (
        Cluster(tmp_path, servers=1, server_arguments=SERVER_ARGUMENTS) as cluster,
        cluster.connect(timeout=120) as db,
        repeating(Usage(cluster.servers[0].pid).private_bytes, 0.01) as memory,
    ):
        SHAPES[shape](cluster, db, share)
        assert cluster.servers[0].starts == 1
    assert max(memory) < MOST_BYTES
