"""An event loop on virtual time, on which many processes run, pause and die.

Each callback belongs to the process in whose context it was scheduled. Work sent to an executor runs in a greenlet,
which gives way wherever it calls `block`, so a thread's steps interleave with everything else, yet repeatably.
"""

import asyncio
import contextvars
import heapq
import itertools
import math
from collections import deque
from dataclasses import dataclass

from greenlet import GreenletExit, getcurrent, greenlet

EPOCH_US = 1_700_000_000_000_000
_PROCESS = contextvars.ContextVar("process", default=None)
# Far more callbacks than any one instant has work for.
_SPIN_LIMIT = 2_000_000


class Violation(AssertionError):
    """The product broke a promise. The message starts with which."""


def as_violation(error):
    if isinstance(error, Violation):
        return error
    process = current_process()
    violation = Violation(f"no unexpected errors: {process.name if process else 'the run'} met {error!r}")
    violation.__cause__ = error
    return violation


def current_process():
    return _PROCESS.get()


@dataclass
class Machine:
    """The faults that outlast a restart of the process."""

    leap_us: int = 0
    # While it is above 0, no working copy can be opened.
    disk_faults: int = 0


class Process:
    """One start of a program, and its Clock."""

    def __init__(self, loop, name, machine=None):
        self.name = name
        self.machine = machine or Machine()
        self.alive = True
        self.paused = False
        self.skew_us = 0
        self.at_exit = []
        self.held = []
        self.context = contextvars.Context()
        self.context.run(_PROCESS.set, self)
        self._loop = loop

    def monotonic(self):
        return self._loop.now

    def now_us(self):
        return EPOCH_US + int(self._loop.now * 1e6) + self.skew_us + self.machine.leap_us

    def spawn(self, coroutine):
        return self._loop.create_task(coroutine, context=self.context.copy())

    def pause(self):
        self.paused = True

    def resume(self):
        if self.alive:
            self.paused = False
            self._loop.ready.extend(self.held)
            self.held.clear()

    def kill(self):
        """As SIGKILL does: not even a `finally` runs."""
        self.alive, self.paused = False, True
        while self.at_exit:
            self.at_exit.pop()()


class _Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function = function
        self.arguments = arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.function = self.arguments = None


class _Task(asyncio.Task):
    """Hashed by its number, since a TaskGroup cancels its tasks in the order of a set."""

    def __init__(self, number, coroutine, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self, random):
        self.now = 0.0
        self.ready = deque()
        # For callbacks that belong to no process.
        self.outside = contextvars.Context()
        self._random = random
        self._timers = []
        self._order = itertools.count()
        # Held, so that the garbage collector never runs a dead process's `finally`.
        self._tasks = {}
        self._threads = {}
        self._failure = None
        self._closing = False

    def run(self, coroutine):
        """Run it to its end, or to the first `fail`; then dispose of everything else."""
        asyncio._set_running_loop(self)
        try:
            main = self.create_task(coroutine, context=contextvars.Context())
            while not main.done() and not self._failure:
                self._advance()
            if self._failure:
                raise self._failure
            return main.result()
        finally:
            self._dispose()
            asyncio._set_running_loop(None)

    def fail(self, error):
        """End the run. Raising instead would let the product catch it."""
        self._failure = self._failure or error

    def block(self, seconds):
        """From work in an executor: let that much time pass."""
        thread = getcurrent()
        self.call_later(seconds, thread.switch)
        thread.parent.switch()

    def block_until(self, future, timeout=math.inf):
        """From work in an executor: wait for it, and say whether it is done."""
        if self._closing:
            raise GreenletExit
        thread, is_waiting = getcurrent(), True

        def wake(_=None):
            if is_waiting:
                thread.switch()

        future.add_done_callback(wake)
        timer = self.call_later(timeout, wake) if timeout < math.inf else None
        thread.parent.switch()
        is_waiting = False
        if timer:
            timer.cancel()
        return future.done()

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        self.ready.append(handle := _Callback(callback, args, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = _Callback(callback, args, context)
        # Time always moves, or a wait for a rounding error's worth of it would never end.
        heapq.heappush(self._timers, (max(when, self.now + 1e-6), next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = _Task(next(self._order), coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(self, executor, func, *args):
        future = self.create_future()

        def work():
            try:
                outcome = future.set_result, func(*args)
            except Exception as error:
                outcome = future.set_exception, error
            del self._threads[thread]
            if not future.done():
                outcome[0](outcome[1])

        thread = greenlet(work)
        thread.gr_context = contextvars.copy_context()
        self._threads[thread] = None
        self.call_later(self._random.expovariate(5000), thread.switch)
        return future

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return self._closing

    def call_exception_handler(self, context):
        if not self._closing:
            self.fail(as_violation(context.get("exception") or RuntimeError(context["message"])))

    def _advance(self):
        ready = self.ready
        if not ready:
            if not self._timers:
                raise Violation("progress: every task waits, and nothing can wake one")
            self.now, _, handle = heapq.heappop(self._timers)
            ready.append(handle)
        for _ in range(_SPIN_LIMIT):
            if not ready or self._failure:
                return
            handle = ready.popleft()
            if handle.function:
                process = handle.context.get(_PROCESS)
                if process and process.paused:
                    process.held.append(handle)
                else:
                    handle.context.run(handle.function, *handle.arguments)
        raise Violation(f"progress: a task spins without waiting, in {ready[0].function if ready else None}")

    def _dispose(self):
        self._closing = True
        for thread in list(self._threads):
            thread.throw()
        while self._tasks:
            task, _ = self._tasks.popitem()
            # Each `finally` that awaits needs one more throw. A TaskGroup waits through any number of cancellations.
            for throws in range(100):
                try:
                    task.get_coro().throw(asyncio.CancelledError() if throws < 5 else SystemExit())
                except BaseException:
                    break
        self.ready.clear()
        self._timers.clear()
