"""From what an operator types to a store."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.storage.stores.directory import DirectoryStore
from tabletdb.storage.stores.store import Store


def open_store(url: str) -> Store:
    """Open a path, or a file://, s3:// or hdfs:// URL."""
    if not url:
        raise InvalidArgument("the store's URL is empty")
    if "://" not in url:
        return DirectoryStore(Path(url).expanduser().absolute())
    parts = urlsplit(url)
    if parts.scheme == "file" and parts.netloc in ("", "localhost"):
        return DirectoryStore(Path(unquote(parts.path)))
    try:
        if parts.scheme == "s3":
            from tabletdb.storage.stores.s3 import S3Store

            return S3Store(url)
        if parts.scheme == "hdfs":
            from tabletdb.storage.stores.hdfs.store import HdfsStore

            return HdfsStore(url)
    except ModuleNotFoundError as error:
        raise FailedPrecondition(
            f"{url} needs {error.name}: install tabletdb with its [{parts.scheme}] extra"
        ) from None
    raise InvalidArgument(f"cannot open {url}: a store is a path, s3://BUCKET/PREFIX or hdfs://NAMENODE/PATH")
