"""A table at any Bigtable endpoint, through Google's client."""

import os
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import grpc
from google.api_core import exceptions
from google.api_core.client_options import ClientOptions
from google.api_core.retry import Retry
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.cloud.bigtable import data
from google.cloud.bigtable_admin_v2 import BigtableTableAdminClient
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import BigtableTableAdminGrpcTransport

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import NotFound, TabletDBError, Unauthenticated
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import ROW_KEY_SCHEMA
from tabletdb.tools.copying.source import Description, Row

_EMULATOR = "BIGTABLE_EMULATOR_HOST"
# Bigtable's samples are its tablets' boundaries. The emulator has none and picks rows at random, seldom this often.
_SAMPLINGS = 4


@dataclass(frozen=True)
class BigtableSource:
    project: str
    instance: str
    table: str
    timeout: float
    endpoint: str | None = None
    admin_endpoint: str | None = None
    app_profile: str | None = None

    @property
    def name(self) -> str:
        url = f"bigtable://{self.project}/{self.instance}/{self.table}"
        return f"{url} at {address}" if (address := os.environ.get(_EMULATOR, self.endpoint)) else url

    def describe(self) -> Description:
        with self._explaining():
            with self._admin() as admin:
                found = admin.get_table(
                    name=admin.table_path(self.project, self.instance, self.table),
                    retry=Retry(timeout=self.timeout),
                    timeout=self.timeout,
                )
            with self._open() as table:
                samplings = [
                    {key for key, _ in table.sample_row_keys(operation_timeout=self.timeout) if key}
                    for _ in range(_SAMPLINGS)
                ]
        return Description(_table_of(type(found).pb(found)), sorted(set.intersection(*samplings)), sorted(samplings[0]))

    def read(self, rows: RowRange) -> Generator[Row, None, None]:
        query = data.ReadRowsQuery(row_ranges=data.RowRange(rows.start or None, rows.end or None))
        with self._explaining(), self._open() as table, closing(table.read_rows_stream(query)) as stream:
            for row in stream:
                yield row.row_key, [(c.family, c.qualifier, c.timestamp_micros, c.value) for c in row.cells]

    def _admin(self) -> BigtableTableAdminClient:
        if _EMULATOR in os.environ:
            return BigtableTableAdminClient(transport=BigtableTableAdminGrpcTransport(channel=_emulator_channel()))
        return BigtableTableAdminClient(client_options=ClientOptions(self.admin_endpoint or self.endpoint))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        # The client has no switch for its cloud metrics, but exports none if it is told its endpoint.
        usual = f"bigtable.{os.environ.get('GOOGLE_CLOUD_UNIVERSE_DOMAIN', 'googleapis.com')}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Connecting to Bigtable emulator")
            client = _DataClient(project=self.project, client_options=ClientOptions(self.endpoint or usual))
        with client, client.get_table(self.instance, self.table, app_profile_id=self.app_profile) as table:
            yield table

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except DefaultCredentialsError as error:
            raise Unauthenticated(f"{self.name} needs Google's credentials, or {_EMULATOR}: {error}") from None
        except exceptions.NotFound as error:
            raise NotFound(f"{self.name} was not found: {error.message}") from None
        except (exceptions.GoogleAPIError, GoogleAuthError) as error:
            raise TabletDBError(f"{self.name} could not be read: {error}") from None


class _DataClient(data.BigtableDataClient):
    def _build_grpc_channel(self, *arguments: Any, **options: Any) -> Any:
        # Google's own channel to an emulator takes no message above 4 MiB, and the emulator sends a row in one.
        return _emulator_channel() if _EMULATOR in os.environ else super()._build_grpc_channel(*arguments, **options)


def _emulator_channel() -> grpc.Channel:
    return grpc.insecure_channel(os.environ[_EMULATOR], [("grpc.max_receive_message_length", -1)])


def _table_of(found: Message) -> pb.Table:
    table = pb.Table(millisecond_timestamps=found.granularity != found.MICROS)
    for name, family in sorted(found.column_families.items()):
        if family.value_type.HasField("aggregate_type"):
            family.value_type.aggregate_type.ClearField("state_type")
        table.families.add(
            name=name, gc_rule=family.gc_rule.SerializeToString(), value_type=family.value_type.SerializeToString()
        )
    if key_schema := found.row_key_schema.SerializeToString():
        table.annotations[ROW_KEY_SCHEMA] = key_schema
    return table
