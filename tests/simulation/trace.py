"""What happened in a run: a story to read, and a digest of every step to compare runs by."""

import hashlib
import logging

from tests.simulation.loop import as_violation, current_process


class Trace(logging.Handler):
    def __init__(self, loop, *, tell_steps=False):
        super().__init__()
        self.story = []
        self._loop = loop
        self._tell_steps = tell_steps
        self._digest = hashlib.sha256()
        self._awaited = []

    @property
    def digest(self):
        return self._digest.hexdigest()

    def next_step(self, word):
        """A future of the process that next takes a step whose text holds `word`."""
        self._awaited.append((word, future := self._loop.create_future()))
        return future

    def step(self, text):
        for word, future in self._awaited:
            if word in text and not future.done():
                future.set_result(current_process())
        self._awaited = [entry for entry in self._awaited if not entry[1].done()]
        self._digest.update(f"{self._loop.now!r} {text}\n".encode())
        if self._tell_steps:
            self.tell(f"    {text}")

    def own_step(self, text):
        self.step(f"{current_process().name} {text}")

    def tell(self, text):
        self.story.append(f"{self._loop.now:9.4f} {text}")

    def emit(self, record):
        # The dispatcher logs what it did not expect, and goes on.
        if record.exc_info:
            self._loop.fail(as_violation(record.exc_info[1]))
        if process := current_process():
            self.tell(f"  {process.name}: {record.getMessage()}")
