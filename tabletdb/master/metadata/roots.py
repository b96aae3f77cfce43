"""Root records: the numbered chain in the store that says where METADATA is, and which master may write it."""

import logging

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.storage.fencing import Fenced
from tabletdb.storage.formats import seal, unseal
from tabletdb.storage.layout import ROOTS, numbers_in, root_path
from tabletdb.storage.stores.store import Store

_logger = logging.getLogger(__name__)


def newest_number(store: Store) -> int:
    """0 for a store that has had no master."""
    return max(numbers_in(store.list(ROOTS)), default=0)


def read_root(store: Store, number: int) -> pb.RootRecord:
    data, name = store.read(root_path(number)), f"{store.url}/{root_path(number)}"
    intact = []
    for half in data[: len(data) // 2], data[len(data) // 2 :]:
        try:
            intact.append(unseal(pb.RootRecord, half, name))
        except Damaged as damage:
            _logger.error("one copy of the root record in %s", damage)
    if not intact:
        raise Damaged(f"{name} is damaged: both copies of the root record fail their checksums")
    return intact[0]


def publish_root(store: Store, number: int, root: pb.RootRecord) -> None:
    """Make `root` the newest record, or raise Fenced. After an OSError it may be called again."""
    # Twice over, because everything else is found through it.
    data = seal(root) * 2
    try:
        store.create(root_path(number), data)
    except FileExistsError:
        if store.read(root_path(number)) != data:
            raise Fenced("another master has taken over") from None
    # The number may have been free only because a later master had collected it.
    if newest_number(store) != number:
        raise Fenced("another master has taken over")
