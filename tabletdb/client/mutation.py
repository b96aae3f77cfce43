"""Several changes to one row, which apply in order and all or none."""

from datetime import datetime
from typing import Self

from tabletdb.client._encode import Encoder, split_column, visibility_field
from tabletdb.client.values import (
    Columns,
    Text,
    Values,
    int64,
    parse_columns,
    time_range,
    to_micros,
    write_time,
    write_visibility,
)
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument


class Mutation:
    """`Mutation().delete("anchor").put({"contents:html": page})`"""

    def __init__(self) -> None:
        self.steps: list[Message] = []

    def put(self, columns: Values, *, timestamp: datetime | None = None, visibility: str | None = None) -> Self:
        request = v2.MutateRowsRequest.FromString(encode_put(b"(unnamed)", columns, timestamp, visibility))
        self.steps += request.entries[0].mutations
        return self

    def delete(
        self, columns: Columns | None = None, *, since: datetime | None = None, until: datetime | None = None
    ) -> Self:
        """Delete the row, or these families and columns. `since` and `until` choose among a column's versions."""
        targets = [("", None)] if columns is None else parse_columns(columns)
        if (since, until) != (None, None) and any(qualifier is None for _, qualifier in targets):
            raise InvalidArgument("a delete by time must name each column as family:qualifier")
        for family, qualifier in targets:
            if not family:
                self.steps.append(v2.Mutation(delete_from_row={}))
            elif qualifier is None:
                self.steps.append(v2.Mutation(delete_from_family={"family_name": family}))
            else:
                column = {"family_name": family, "column_qualifier": qualifier, "time_range": time_range(since, until)}
                self.steps.append(v2.Mutation(delete_from_column=column))
        return self

    def add(self, column: Text, amount: int, *, timestamp: datetime, visibility: str | None = None) -> Self:
        """Fold `amount` into a cell of a sum, min or max family. Only amounts with one timestamp combine."""
        family, qualifier = split_column(column)
        step = v2.Mutation.AddToCell(
            family_name=family,
            column_qualifier={"raw_value": qualifier},
            timestamp={"raw_timestamp_micros": to_micros(timestamp)},
            input={"int_value": int64(amount)},
        )
        mutation = v2.Mutation(add_to_cell=step)
        mutation.MergeFromString(visibility_field(write_visibility(visibility)))
        self.steps.append(mutation)
        return self

    def encode(self, encoder: Encoder, key: bytes) -> None:
        if not self.steps:
            raise InvalidArgument("No mutations provided: the Mutation is empty")
        encoder.add(key, [step.SerializeToString() for step in self.steps])


def encode_put(key: bytes, columns: Values, timestamp: datetime | None, visibility: str | None = None) -> bytes:
    encoder = Encoder(0)
    encoder.put(key, columns, write_time(timestamp), write_visibility(visibility))
    encoder.seal()
    return encoder.full[0]
