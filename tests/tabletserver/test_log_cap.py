"""A load that outruns its checkpoints, on real processes."""

import os

import pytest

import tabletdb
from tests.support.serve import Serve

TABLETS, ROWS = 100, 60_000


@pytest.mark.parametrize("reads_rows", [False, True])
def test_a_load_on_many_tablets_waits_at_the_cap_and_is_not_refused(tmp_path, reads_rows):
    splits = [b"%02d" % number for number in range(1, TABLETS)]
    rows = ROWS // 4 if reads_rows else ROWS
    with Serve(tmp_path / "data", "--log-cap", "4MB") as serve, tabletdb.connect(serve.address, timeout=120) as db:
        table = db.create_table("t", ["f"], splits)
        with table.batch() as batch:
            for number in range(rows):
                key, columns = b"%02d/%d" % (number % TABLETS, number), {"f:": os.urandom(2000 if reads_rows else 500)}
                batch.mutate(key, tabletdb.Mutation().delete().put(columns)) if reads_rows else batch.put(key, columns)
        assert table.count() == rows
