"""Send a slow request again without giving up on it, since it may be either stuck or just long."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_MOST_ATTEMPTS = 4


def hedged(request: Callable[[], object], patience_seconds: float) -> None:
    """End as the first attempt to finish does. The others run on, so `request` must be safe to repeat late."""
    outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    def attempt() -> None:
        try:
            request()
        except Exception as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    for number in range(1, _MOST_ATTEMPTS + 1):
        threading.Thread(target=attempt, name="hedged", daemon=True).start()
        try:
            error = outcomes.get(timeout=patience_seconds if number < _MOST_ATTEMPTS else None)
        except Empty:
            patience_seconds *= 2
            continue
        if error:
            raise error
        return
