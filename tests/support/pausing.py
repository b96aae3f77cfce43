"""Stopping a cluster's tablet servers for a while, so that its peers find it silent."""

import os
import signal
from contextlib import contextmanager


@contextmanager
def pausing(serve):
    """Gives a function that stops them. They go on at the end."""
    pids = serve.pids("tabletserver")

    def send(number):
        for pid in pids:
            os.kill(pid, number)

    try:
        yield lambda: send(signal.SIGSTOP)
    finally:
        send(signal.SIGCONT)
