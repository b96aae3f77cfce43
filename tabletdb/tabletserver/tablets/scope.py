"""What of a tablet exists for one caller."""

import copy
from collections.abc import Set
from functools import lru_cache
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.subset import Subset
from tabletdb.protocol.visibility import Labels
from tabletdb.storage.view import View


class Scope(NamedTuple):
    """None is no limit."""

    # The families that it may read.
    families: frozenset[str] | None = None
    labels: Labels | None = None
    # Of the authorized view that it calls through.
    subset: Subset | None = None

    def hides_rows(self, has_labels: bool) -> bool:
        return self.families is not None or self.subset is not None or (has_labels and self.labels is not None)

    def narrow(self, view: View) -> View:
        """As a reader has it."""
        if self.families is None and self.subset is None:
            return self.with_labels(view)
        schema = _narrowed(view.schema, self.families, self.subset)
        return self.with_labels(view)._replace(schema=schema, partial=True)

    def with_labels(self, view: View) -> View:
        """As a writer has it, which may change families that it cannot read."""
        # A delete's marker must spare what another site has labelled, even before any such cell is here.
        if self.labels and (view.has_labels or view.schema.role.is_two_way):
            return view._replace(labels=self.labels, partial=view.has_labels)
        return view


def with_only(table: pb.Table, families: Set[str]) -> pb.Table:
    kept = copy.copy(table)
    del kept.families[:], kept.views[:]
    kept.families.extend(family for family in table.families if family.name in families)
    return kept


@lru_cache(maxsize=1024)
def _narrowed(schema: Schema, families: frozenset[str] | None, subset: Subset | None) -> Schema:
    names = set(schema.by_name if families is None else families)
    return Schema(with_only(schema.table, names & subset.qualifiers.keys() if subset else names), subset)
