"""Google's clients know one address and retry few writes, so the server rides out whatever happens to a tablet."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.interop.raw import Api, put
from tests.support.serve import Serve, wait_until

ROWS = [b"a", b"z"]


@pytest.mark.slow
def test_no_call_fails_or_repeats_through_a_split_a_move_and_a_crash():
    with Serve(None, "--servers", "2") as server, ThreadPoolExecutor() as pool:

        def command(*arguments):
            result = server.run(*arguments)
            assert result.returncode == 0, result.stderr
            return result.stdout

        api = Api(server.address, "projects/local/instances/local")
        api.create()
        rounds, stop = [], threading.Event()

        def work():
            increment = {"family_name": "f", "column_qualifier": b"count", "increment_amount": 1}
            while not stop.wait(0.005):
                number = (len(rounds) + 1).to_bytes(8)
                for row in ROWS:
                    api.data("ReadModifyWriteRow", row_key=row, rules=[increment])
                assert api.bulk([(row, [put(number)]) for row in ROWS]) == [0, 0]
                newest = api.rows(filter={"cells_per_column_limit_filter": 1})
                assert [[cell.value for cell in cells] for _, cells in newest] == [[number, number]] * 2
                rounds.append(number)

        def await_progress():
            target = len(rounds) + 5
            wait_until(lambda: len(rounds) >= target or worker.done())

        worker = pool.submit(work)
        try:
            [other] = [s for s in json.loads(command("servers", "--json")) if s["address"] != server.address]
            for step in (
                ["split", "t", "m"],
                ["move", "t", "a", other["address"]],
                ["move", "t", "z", other["address"]],
            ):
                await_progress()
                command(*step)
            await_progress()
            os.kill(other["pid"], signal.SIGKILL)
            await_progress()
        finally:
            stop.set()
        worker.result()
        api.channel.close()
