"""A self-hosted Bigtable: a sorted, versioned, distributed key-value store."""

import importlib
from typing import TYPE_CHECKING

from tabletdb.protocol.errors import (
    AlreadyExists,
    Damaged,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    OutcomeUnknown,
    PermissionDenied,
    ResourceExhausted,
    TabletDBError,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)

if TYPE_CHECKING:
    from tabletdb import aio
    from tabletdb.client import filters
    from tabletdb.client.backups import AgeRuleWarning, BackupInfo
    from tabletdb.client.batch import BatchError
    from tabletdb.client.blocking import ArrowStream, Batch, Client, Result, Scan, Table, connect
    from tabletdb.client.blocking_load import Load, LoadPart
    from tabletdb.client.catalog import DroppedTableInfo, Family, FamilyInfo, TableInfo, TabletInfo
    from tabletdb.client.changes_blocking import Changes
    from tabletdb.client.changes_values import Change, ChangeStep
    from tabletdb.client.compare import Comparison, RowDifference
    from tabletdb.client.filters import Filter
    from tabletdb.client.mutation import Mutation
    from tabletdb.client.query_values import Record
    from tabletdb.client.replication import PeerInfo, Replicated
    from tabletdb.client.row import Cell, Row, Version
    from tabletdb.client.tokens import TokenInfo
    from tabletdb.client.values import counter
    from tabletdb.rpc.credentials import Credentials

__all__ = [
    "AgeRuleWarning",
    "AlreadyExists",
    "ArrowStream",
    "BackupInfo",
    "Batch",
    "BatchError",
    "Cell",
    "Change",
    "ChangeStep",
    "Changes",
    "Client",
    "Comparison",
    "Credentials",
    "Damaged",
    "DeadlineExceeded",
    "DroppedTableInfo",
    "FailedPrecondition",
    "Family",
    "FamilyInfo",
    "Filter",
    "InvalidArgument",
    "Load",
    "LoadPart",
    "Mutation",
    "NotFound",
    "OutcomeUnknown",
    "PeerInfo",
    "PermissionDenied",
    "Record",
    "Replicated",
    "ResourceExhausted",
    "Result",
    "Row",
    "RowDifference",
    "Scan",
    "Table",
    "TableInfo",
    "TabletDBError",
    "TabletInfo",
    "TokenInfo",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Version",
    "aio",
    "connect",
    "counter",
    "filters",
]

# Every command and server imports this package, and gRPC and Google's messages take half a second to load.
_MODULES = {"aio": "tabletdb.aio", "filters": "tabletdb.client.filters"}
_HOMES = {
    "client.backups": ("AgeRuleWarning", "BackupInfo"),
    "client.batch": ("BatchError",),
    "client.blocking": ("ArrowStream", "Batch", "Client", "Result", "Scan", "Table", "connect"),
    "client.blocking_load": ("Load", "LoadPart"),
    "client.query_values": ("Record",),
    "client.catalog": ("DroppedTableInfo", "Family", "FamilyInfo", "TableInfo", "TabletInfo"),
    "client.changes_blocking": ("Changes",),
    "client.changes_values": ("Change", "ChangeStep"),
    "client.compare": ("Comparison", "RowDifference"),
    "client.filters": ("Filter",),
    "client.mutation": ("Mutation",),
    "client.replication": ("PeerInfo", "Replicated"),
    "client.row": ("Cell", "Row", "Version"),
    "client.tokens": ("TokenInfo",),
    "client.values": ("counter",),
    "rpc.credentials": ("Credentials",),
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(_MODULES[name])
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"tabletdb.{home}"), name)
        raise AttributeError(f"module 'tabletdb' has no attribute {name!r}")
