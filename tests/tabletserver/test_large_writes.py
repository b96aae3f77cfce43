import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import tabletdb
from tabletdb.protocol.limits import MAX_MUTATIONS, MIB
from tests.support.serve import Serve, wait_until


def test_the_most_mutations_allowed_in_one_row_apply_in_order(db, table_id):
    table = db.create_table(table_id, ["f"], max_versions=2)
    columns = [f"f:{number}" for number in range(MAX_MUTATIONS // 2)]
    table.put("row", dict.fromkeys(columns, "old"))
    replace_each = tabletdb.Mutation()
    for column in columns:
        replace_each.delete([column]).put({column: "new"})
    table.mutate("row", replace_each)
    assert [cell.value for cell in table.get("row", versions="all").cells()] == [b"new"] * len(columns)


def test_splits_under_a_bulk_load_lose_no_row_and_store_only_short_tails(tmp_path):
    keys, value, stop = [], os.urandom(10_000), threading.Event()

    def load():
        with table.batch() as batch:
            while not stop.is_set():
                keys.append(b"z%08d" % len(keys))
                batch.put(keys[-1], {"f:": value})

    with Serve(tmp_path / "data") as server, tabletdb.connect(server.address) as db, ThreadPoolExecutor() as pool:
        table, tails = db.create_table("t", ["f"]), [0]
        loading = pool.submit(load)
        try:
            wait_until(lambda: len(keys) > 1000)
            for key in "abc":
                db.split("t", key)
                with contextlib.suppress(FileNotFoundError):  # The master has collected one already.
                    tails += [path.stat().st_size for path in server.data.glob("tablets/*/*tail")]
        finally:
            stop.set()
        loading.result()
        assert [row.key for row in table.scan(versions="all") if len(row.cells()) == 1] == keys
    assert max(tails) < 4 * MIB
