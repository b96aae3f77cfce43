"""Try a remote store for what fencing leans on. Some accept a condition and ignore it, or apply it loosely."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.storage.stores.store import AccessRefused, Store

_RACERS = 4


def probe_store(store: Store) -> None:
    """FailedPrecondition for what an operator should look at; OSError during an outage."""
    try:
        lack = _find_lack(store, f"probes/{uuid.uuid4().hex}")
    except PermissionError as error:
        raise AccessRefused(f"cannot use the store {store.url}: {error}") from error
    except NotADirectoryError as error:
        raise FailedPrecondition(f"cannot use the store {store.url}: {error}") from error
    if lack:
        raise FailedPrecondition(f"the store {store.url} could lose data: it lacks {lack}")


def _find_lack(store: Store, directory: str) -> str | None:
    record, log = f"{directory}/record", f"{directory}/log"
    winners = _race_to_create(store, record)
    try:
        if len(winners) != 1:
            return f"an atomic create-if-absent ({len(winners)} of {_RACERS} writers created the same object)"
        if store.read(record) != winners[0]:
            return "reads that show the latest write"
        store.confirm(record)
        appender = store.open_appender(log)
        try:
            appender.append(b"probe")
        finally:
            appender.close()
        if store.list(directory) != [log, record]:
            return "listings that show new objects at once"
    finally:
        store.delete(record, log)
    with suppress(FileNotFoundError):
        store.confirm(record)
        return "deletes that take effect at once"
    return "listings that drop deleted objects at once" if store.list(directory) else None


def _race_to_create(store: Store, path: str) -> list[bytes]:
    start = threading.Barrier(_RACERS)

    def create(racer: int) -> bytes | None:
        data = b"racer %d" % racer
        start.wait()
        with suppress(FileExistsError):
            store.create(path, data)
            return data
        return None

    with ThreadPoolExecutor(_RACERS) as pool:
        return list(filter(None, pool.map(create, range(_RACERS))))
