"""Where the time of Google's single-row calls goes: the client, grpcio's server, and tabletdb's own work."""

import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack

import grpc
import uvloop

from benchmarks.comparison import Figures
from benchmarks.options import progress
from benchmarks.peers.google import emulator, google_driver
from benchmarks.processes import Usage, running
from benchmarks.report import Report, Table
from tabletdb.protocol.bigtable import v2
from tabletdb.tools.bench.dataset import FAMILY, Rows
from tabletdb.tools.bench.runner import check
from tests.support.serve import Serve

KEY, CELLS = Rows("unary", 1).row(0)
EMULATOR, CANNED, OURS = "Google's emulator", "grpcio, doing nothing", "tabletdb"

_WRITTEN = Rows("written", 1, scattered=True)
_CALLS = {"get": lambda driver: driver.get(KEY), "put": lambda driver: driver.put(*_WRITTEN.add(1)[0])}


def run(options):
    figures = Figures()
    with ExitStack() as stack:
        canned = stack.enter_context(running([sys.executable, "-m", __name__], stdout=subprocess.PIPE, text=True))
        ours = stack.enter_context(Serve(options.directory / "data"))
        servers = {
            EMULATOR: stack.enter_context(emulator()),
            CANNED: (canned, canned.stdout.readline().strip()),
            OURS: (ours.process, ours.address),
        }
        drivers = {name: stack.enter_context(google_driver(address, "t")) for name, (_, address) in servers.items()}
        for driver in drivers.values():
            driver.put(KEY, CELLS)
            check([driver.plain(driver.get(KEY))], [(KEY, CELLS)])
        for number in range(options.rounds):
            progress(f"round {number + 1} of {options.rounds}")
            for call, make in _CALLS.items():
                for name, driver in drivers.items():
                    usage = Usage(servers[name][0].pid)
                    figures.add(call, name, **_measure(make, driver, usage, options.seconds))
    rows = [
        [
            f"{call}: {name}",
            figures.median(call, name) / figures.median(call, EMULATOR),
            *(figures.median(call, name, measure) for measure in ("per_second", "server_cpu_us", "client_cpu_us")),
        ]
        for call in _CALLS
        for name in servers
    ]
    columns = ["Call and server", "Against the emulator", "Calls/s", "Server CPU, µs", "Client CPU, µs"]
    return Report([Table("Google's Python client, one caller", columns, rows)], [], rounds=dict(figures.rounds))


def _measure(make, driver, usage, seconds):
    calls, server_before, client_before, started = 0, usage.cpu_seconds(), time.process_time(), time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        make(driver)
        calls += 1
    return {
        "per_second": calls / elapsed,
        "server_cpu_us": (usage.cpu_seconds() - server_before) / calls * 1e6,
        "client_cpu_us": (time.process_time() - client_before) / calls * 1e6,
    }


class _Canned(grpc.GenericRpcHandler):
    """Answers ReadRows with the one row and all else with an empty message, without looking at a request."""

    def __init__(self):
        chunk = {"row_key": KEY, "family_name": {"value": FAMILY}, "qualifier": {"value": b"0"}, "commit_row": True}
        row = v2.ReadRowsResponse(chunks=[{**chunk, "value": CELLS[f"{FAMILY}:0"]}])
        self._row, self._empty = (self._answering(response) for response in (row.SerializeToString(), b""))

    def service(self, details):
        return self._row if details.method.endswith("/ReadRows") else self._empty

    @staticmethod
    def _answering(response):
        async def answer(request, context):
            return response

        return grpc.unary_unary_rpc_method_handler(answer)


async def _serve_canned():
    server = grpc.aio.server(handlers=[_Canned()])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(_serve_canned())
