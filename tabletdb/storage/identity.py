"""The store's identity: which cluster it is, and in which format."""

import contextlib
import uuid

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.storage.formats import seal, unseal
from tabletdb.storage.layout import CLUSTER, LOGS, ROOTS
from tabletdb.storage.stores.store import Store


def read_cluster_id(store: Store) -> str | None:
    try:
        return unseal(pb.ClusterIdentity, store.read(CLUSTER), f"{store.url}/{CLUSTER}").id
    except FileNotFoundError:
        return None


def create_cluster_id(store: Store) -> str:
    """Several processes may race to do this; all get the winner's id."""
    if not (store.list(ROOTS) or store.list(LOGS)):
        with contextlib.suppress(FileExistsError):
            store.create(CLUSTER, seal(pb.ClusterIdentity(id=uuid.uuid4().hex)))
    if (cluster_id := read_cluster_id(store)) is None:
        raise Damaged(f"{store.url}/{CLUSTER} is missing from a store that holds data")
    return cluster_id
