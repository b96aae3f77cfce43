"""The `tabletdb` command line with a slower store: python -m benchmarks.delayed ARGUMENTS...

SYNC_DELAY_MS is added to each append to the commit log, and REQUEST_DELAY_MS to every request to the store.
"""

import os
import time

from tabletdb.storage.stores import urls
from tabletdb.tools import cli

_SYNC_SECONDS = float(os.environ.get("SYNC_DELAY_MS", 0)) / 1000
_REQUEST_SECONDS = float(os.environ.get("REQUEST_DELAY_MS", 0)) / 1000
# A remote store answers these without a request, or with the one that `append` makes.
_LOCAL_CALLS = {"free_bytes", "open_appender", "close"}


def delayed(sync_ms=0, request_ms=0):
    """The settings that make a Cluster's daemons start through this module."""
    return {"module": __name__, "environment": {"SYNC_DELAY_MS": str(sync_ms), "REQUEST_DELAY_MS": str(request_ms)}}


class Delayed:
    """Stands in for a Store or an Appender."""

    def __init__(self, wrapped):
        self._wrapped = wrapped

    def __getattr__(self, name):
        attribute = getattr(self._wrapped, name)
        if not callable(attribute):
            return attribute
        seconds = 0 if name in _LOCAL_CALLS else _REQUEST_SECONDS + (_SYNC_SECONDS if name == "append" else 0)

        def call(*arguments, **options):
            if seconds:
                time.sleep(seconds)
            result = attribute(*arguments, **options)
            return Delayed(result) if name == "open_appender" else result

        return call


if __name__ == "__main__":
    open_store = urls.open_store
    urls.open_store = lambda url: Delayed(open_store(url))
    cli.main()
