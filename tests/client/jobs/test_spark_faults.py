import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import tabletdb
from tabletdb.client.mapreduce import Job, TableInputFormat, TableOutputFormat
from tests.support.serve import Serve, wait_until

ROWS = 12_000


class Troubled(Job):
    """Its first map task halts part way until told to go on. Its first reduce task fails once, after writing."""

    mappers, reducers = 4, 2

    def __init__(self, address, signals):
        self.input = TableInputFormat(address, "in")
        self.output = TableOutputFormat(address, "out", families="f", create=True)
        self.signals = signals

    def map(self, row):
        self.counters["rows"] += 1
        if self.counters["rows"] == 10:
            (self.signals / "halted").touch()
            while not (self.signals / "go").exists():
                time.sleep(0.05)
        yield row["f:group"], int(row.key)

    def reduce(self, group, numbers):
        # Large, so that the failing attempt has sent requests by its end.
        yield group, {"f:sum": str(sum(numbers)), "f:padding": bytes(100_000)}

    def cleanup(self):
        if self.task == ("reduce", 0, 0):
            with self.output.endpoint.connect() as db:
                (self.signals / "failed").write_text(str(db.table("out").count()))
            raise RuntimeError("this attempt is lost")


@pytest.mark.slow
def test_a_job_outlives_a_killed_server_a_split_and_a_failed_task(spark, tmp_path):
    noise, sums = random.Random(5), Counter()
    with Serve(None, "--servers", "2") as server, tabletdb.connect(server.address) as db:
        # Each split is several pages, so the halted scans have more to fetch afterwards.
        with db.create_table("in", "f").batch() as batch:
            for number in range(ROWS):
                group = b"%d" % noise.randrange(200)
                sums[group] += number
                batch.put(f"{number:05}", {"f:group": group, "f:noise": noise.randbytes(1500)})
        db.move("in", "", server.address)
        [victim] = [each.pid for each in db.servers() if each.address == server.address]

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(Troubled(server.address, tmp_path).run, spark)
            try:
                wait_until(lambda: (tmp_path / "halted").exists() or running.done(), 120)
                db.split("in", "02500")
                os.kill(victim, signal.SIGKILL)
            finally:
                (tmp_path / "go").touch()
            result = running.result()

        assert int((tmp_path / "failed").read_text()) > 0
        rows = list(db.table("out").scan(columns="f:sum", versions="all"))
        assert {row.key: int(row["f:sum"]) for row in rows} == sums
        assert [len(row.cells()) for row in rows] == [1] * len(sums)
        assert (result.counters["rows"], result.counters["rows written"]) == (ROWS, len(sums))
