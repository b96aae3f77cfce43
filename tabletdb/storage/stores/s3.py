"""A store in an S3 bucket. Objects are written once, so each group of the commit log is an object of its own."""

import logging
import os
import random
import re
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import obstore.store
from obstore import exceptions

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import KIB
from tabletdb.storage.stores.hedge import hedged
from tabletdb.storage.stores.probe import probe_store
from tabletdb.storage.stores.store import AccessRefused

PART_BYTES = 8 << 20
_PARALLEL_PARTS = 4
_MAX_PAUSE_SECONDS = 1.0
# A request is sent a second time after these. A confirm's is well within a lease.
_CONFIRM_PATIENCE_SECONDS = 0.4
_PUT_PATIENCE_SECONDS = 3.0
_PUT_PATIENCE_BYTES_PER_SECOND = 256 * KIB
_SMALL_OBJECT_BYTES = 64 * KIB
_WRITER = "tabletdb-writer"
# Throttling, or no connection: the request is not on its way to being applied. obstore tells of these only in words.
_TURNED_AWAY = re.compile(r"status code: (429|503)|ConnectError")

log = logging.getLogger(__name__)


class S3Store:
    appendable = False

    def __init__(self, url: str, retry_seconds: float = 10.0) -> None:
        """Credentials, region and endpoint come from AWS's usual variables and files."""
        parts = urlsplit(url)
        if not parts.netloc or "@" in parts.netloc or ":" in parts.netloc:
            raise InvalidArgument("an S3 store is s3://BUCKET/PREFIX; name another server in AWS_ENDPOINT_URL")
        self.url = url.rstrip("/")
        self._retry_seconds = retry_seconds
        options: dict[str, Any] = {
            "prefix": parts.path.strip("/") or None,
            "checksum_algorithm": "SHA256",
            "credential_provider": _credential_provider(),
        }
        # A read timeout starts with the request, so it would also end one whose body is still being sent.
        sending: Any = {"allow_http": True, "connect_timeout": "3s", "timeout": "10m"}
        asking: Any = sending | {"read_timeout": "20s"}
        once: Any = {"max_retries": 0}
        retries: Any = {
            "max_retries": 100,
            "retry_timeout": timedelta(seconds=retry_seconds),
            "backoff": {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=_MAX_PAUSE_SECONDS)},
        }
        try:
            bucket = partial(obstore.store.S3Store, parts.netloc, **options)
            self._bucket = bucket(client_options=asking, retry_config=retries)
            self._bucket_for_puts = bucket(client_options=sending, retry_config=retries)
            self._bucket_for_small_creates = bucket(client_options=asking, retry_config=once)
            self._bucket_for_large_creates = bucket(client_options=sending, retry_config=once)
        except (exceptions.BaseError, ValueError) as error:
            raise InvalidArgument(f"cannot open {url}: {_reason(error)}") from None

    def create(self, path: str, data: bytes) -> None:
        # A request of unknown fate is never sent again: it might land after its twin was deleted, and revive a permit.
        writer = uuid.uuid4().hex
        deadline = time.monotonic() + self._retry_seconds
        pauses = _pauses()
        bucket = self._bucket_for_small_creates if len(data) <= _SMALL_OBJECT_BYTES else self._bucket_for_large_creates
        while True:
            try:
                bucket.put(path, data, mode="create", attributes={_WRITER: writer})
                return
            except (exceptions.BaseError, OSError) as error:
                if not _TURNED_AWAY.search(str(error)) and (found := self._writer_of(path)) is not None:
                    if found == writer:
                        return
                    raise FileExistsError(f"{self.url}/{path} already exists") from None
                # "Already exists" with nothing there is a 409, or an object deleted since.
                refused = isinstance(error, exceptions.AlreadyExistsError) or _TURNED_AWAY.search(str(error))
                if not refused or time.monotonic() > deadline:
                    raise self._as_os_error(path, error) from error
            time.sleep(next(pauses))

    def _writer_of(self, path: str) -> str | None:
        with suppress(FileNotFoundError), self._errors(path):
            return self._bucket.get(path, options={"head": True}).attributes.get(_WRITER, "")
        return None

    def read(self, path: str) -> bytes:
        with self._errors(path):
            return bytes(self._bucket.get(path).bytes())

    def read_start(self, path: str, size: int) -> bytes:
        with self._errors(path):
            # A range of an empty object is an error.
            size = min(size, self._bucket.head(path)["size"])
            return bytes(self._bucket.get_range(path, start=0, length=size)) if size else b""

    def upload(self, source: Path, path: str) -> None:
        def put() -> None:
            with source.open("rb") as file:
                self._put(path, file)

        hedged(put, _put_patience(source.stat().st_size))

    def _put(self, path: str, contents: Any) -> None:
        with self._errors(path):
            self._bucket_for_puts.put(path, contents, chunk_size=PART_BYTES, max_concurrency=_PARALLEL_PARTS)

    def download(self, path: str, destination: Path) -> None:
        with self._errors(path):
            size = self._bucket.head(path)["size"]

        def fetch(start: int) -> bytes:
            with self._errors(path):
                return bytes(self._bucket.get_range(path, start=start, end=min(start + PART_BYTES, size)))

        starts = range(0, size, PART_BYTES)
        with destination.open("xb") as file, ThreadPoolExecutor(_PARALLEL_PARTS) as pool:
            try:
                for first in range(0, len(starts), _PARALLEL_PARTS):
                    file.writelines(pool.map(fetch, starts[first : first + _PARALLEL_PARTS]))
            except OSError:
                destination.unlink()
                raise

    def list(self, directory: str) -> list[str]:
        with self._errors(directory):
            return sorted(
                entry["path"] for page in self._bucket.list(directory or None, chunk_size=1000) for entry in page
            )

    def delete(self, *paths: str) -> None:
        if paths:
            with self._errors(paths[0]):
                self._bucket.delete(paths)

    def confirm(self, path: str) -> None:
        with self._errors(path):
            hedged(partial(self._bucket.head, path), _CONFIRM_PATIENCE_SECONDS)

    def open_appender(self, path: str) -> "_SinglePut":
        return _SinglePut(self, path)

    def read_appended(self, path: str) -> bytes:
        return self.read(path)

    def free_bytes(self) -> None:
        return None

    def probe(self) -> None:
        probe_store(self)

    @contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError) as error:
            raise self._as_os_error(path, error) from error

    def _as_os_error(self, path: str, error: Exception) -> OSError:
        if "NoSuchBucket" in str(error):
            return NotADirectoryError(f"{self.url}: no such bucket")
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(f"{self.url}/{path} does not exist")
        denied = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
        return (PermissionError if denied else OSError)(f"{self.url}/{path}: {_reason(error)}")


class _SinglePut:
    """Takes one append. Sending the same bytes to the same name again is harmless, so it outlasts an outage.

    That includes a refusal, as while credentials are being replaced.
    """

    def __init__(self, store: S3Store, path: str) -> None:
        self._store = store
        self._path = path
        self._closed = threading.Event()

    def append(self, data: bytes) -> None:
        if self._closed.is_set():
            raise OSError(f"{self._store.url}/{self._path} is finished: an S3 object takes one append")
        for pause in _pauses():
            try:
                hedged(partial(self._store._put, self._path, data), _put_patience(len(data)))
                break
            except NotADirectoryError:
                raise
            except OSError as error:
                log.warning("writes are waiting for the store: %s", error)
                if self._closed.wait(pause):
                    raise
        self.close()

    def close(self) -> None:
        self._closed.set()


def _put_patience(size: int) -> float:
    return _PUT_PATIENCE_SECONDS + size / _PUT_PATIENCE_BYTES_PER_SECOND


def _pauses() -> Iterator[float]:
    longest = 0.05
    while True:
        yield random.uniform(longest / 2, longest)
        longest = min(2 * longest, _MAX_PAUSE_SECONDS)


def _reason(error: Exception) -> str:
    """Without obstore's account of the request before it, or its dump after."""
    return " ".join(str(error).partition("\n\nDebug source")[0].split(" - ", 1)[-1].split())


def _credential_provider() -> Any:
    """obstore reads keys from the environment; profiles, single sign-on and roles are boto3's to resolve."""
    if "AWS_ACCESS_KEY_ID" in os.environ:
        return None
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        # boto3 does not read AWS_REGION, and the region that it finds instead would override obstore's.
        session = boto3.Session(region_name=os.getenv("AWS_REGION") or None)
        return Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
    except (BotoCoreError, ClientError, ValueError) as error:
        raise AccessRefused(
            f"found no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE ({error})"
        ) from None
