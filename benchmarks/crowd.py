"""Workloads whose requests several callers share."""

import asyncio
import time
from contextlib import contextmanager
from dataclasses import dataclass

import tabletdb.aio
from tabletdb.tools.bench.driver import Answer, Batch, Get, Put
from tabletdb.tools.bench.runner import Runner, Sample, check
from tabletdb.tools.bench.workloads import WORKLOADS

# Each of their operations is one request, and depends on no other.
CALLS = {"get": WORKLOADS["random-read"], "put": WORKLOADS["random-write"], "scan": WORKLOADS["scan"]}

# Callers fall idle one by one at the end of a burst, so it must be long beside their number.
_LEAST_CALLS_EACH = 10


@dataclass
class SharedSample(Sample):
    """Calls overlap, so the rate goes by the clock and not by the sum of their latencies."""

    seconds: float = 0

    @property
    def per_second(self):
        return self.units / self.seconds


class Crowd(Runner):
    """For more than one caller, the driver needs `run_together(requests, callers) -> (seconds, answers)`."""

    def __init__(self, driver, rows):
        super().__init__(driver, rows)
        self._rates = {}

    def sample_together(self, workload, callers, seconds):
        """Bursts that take `seconds` in all. The last rate sizes the next, so that one is usually enough."""
        sample = SharedSample()
        while sample.seconds < seconds:
            expected = self._rates.get((workload, callers), 0) * (seconds - sample.seconds)
            count = 1 if workload.bulk else max(_LEAST_CALLS_EACH * callers, round(1.1 * expected))
            self.burst(workload, callers, count, sample)
            self._rates[workload, callers] = sample.per_second
        return sample

    def burst(self, workload, callers, count, sample):
        """Add `count` operations to `sample`. They are made before the clock starts, and checked after it stops."""
        operations = [workload.step(self.context) for _ in range(count)]
        requests = [request for operation in operations for request in operation.requests]
        if callers == 1:
            answers = self.driver.run(requests)
            seconds = sum(answer.seconds for answer in answers)
        else:
            seconds, answers = self.driver.run_together(requests, callers)
        sample.seconds += seconds
        for operation, answer in zip(operations, answers, strict=True):
            check(answer.rows, operation.expected)
            self._remember(operation)
            sample.units += operation.units
            sample.latencies.append(answer.seconds)


@contextmanager
def asyncio_driver(address, table_name):
    """On the standard library's event loop, which is what a user has unless they choose another."""

    async def connect():
        return await tabletdb.aio.connect(address, timeout=120)

    with asyncio.Runner() as loop:
        db = loop.run(connect())
        try:
            yield AsyncioDriver(loop, db.table(table_name))
        finally:
            loop.run(db.close())


class AsyncioDriver:
    def __init__(self, loop, table):
        self._loop, self._table = loop, table

    def run(self, requests):
        return self.run_together(requests, 1)[1]

    def run_together(self, requests, callers):
        outcomes, waiting = [None] * len(requests), enumerate(requests)

        async def caller():
            for index, request in waiting:
                started = time.perf_counter()
                row = await self._perform(request)
                outcomes[index] = time.perf_counter() - started, row

        async def share():
            started = time.perf_counter()
            await asyncio.gather(*(caller() for _ in range(callers)))
            return time.perf_counter() - started

        seconds = self._loop.run(share())
        return seconds, [Answer(took, [(row.key, dict(row))] if row else []) for took, row in outcomes]

    async def _perform(self, request):
        match request:
            case Get(key):
                # As in ClientDriver, the test makes the row index its columns while the clock runs.
                return await self._table.get(key) or None
            case Put(key, cells):
                await self._table.put(key, cells)
            case Batch(rows):
                async with self._table.batch() as batch:
                    for key, cells in rows:
                        await batch.put(key, cells)
            case _:
                raise NotImplementedError(request)
        return None
