"""Says what a row's writes meant, for a table's history. Their edits alone would not: a delete lists only keys."""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.visibility import with_visibility
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.tablet._entries import mutations_of
from tabletdb.storage.view import View
from tabletdb.tabletserver.write.mutations import Combine, DeleteCells, DeleteFamily, DeleteRow


def names_each_cell(view: View) -> bool:
    """Among labelled cells a delete means something else to each reader, so a history says which cells it took."""
    return view.has_labels and bool(view.schema.table.history_us)


def families_within(view: View, start: bytes, end: bytes) -> list[int]:
    """The ids of those that have a key in a span of one row."""
    families, iterator = [], view.iterator
    iterator.seek(start)
    while iterator.valid() and (key := iterator.key()) < end:
        families.append(keys.family_of(key))
        iterator.seek(keys.family_prefix(keys.row_of(key), families[-1] + 1))
    return families


class RowDescription:
    def __init__(self, view: View) -> None:
        self.history = pb.RowHistory()
        self._granularity_us = view.schema.granularity_us
        self._names = {family.id: family.name.encode() for family in view.schema.by_id.values()}
        self._collected: list[bytes] = []
        self._mutations: list[bytes] = []

    def end_write(self) -> None:
        for is_collected, mutations in ((True, self._collected), (False, self._mutations)):
            if mutations:
                self.history.changes.add(is_collected=is_collected, mutations=mutations)
                mutations.clear()

    def edit(self, key: bytes, value: bytes | None, *, is_collected: bool = False) -> None:
        mutations = mutations_of(encode_edits([(key, value)]), 0, self._names, None, self._granularity_us)
        self._add(mutations, is_collected)

    def combine(self, step: Combine) -> None:
        change = {
            "family_name": step.family,
            "column_qualifier": {"raw_value": step.qualifier},
            "timestamp": {"raw_timestamp_micros": step.timestamp_us},
            "input": {"int_value": step.number},
        }
        self._add([with_visibility(v2.Mutation(add_to_cell=change).SerializeToString(), step.visibility)], False)

    def delete(self, step: DeleteCells | DeleteFamily | DeleteRow, *, is_collected: bool = False) -> None:
        self._add([self._deletion(step).SerializeToString()], is_collected)

    def _add(self, mutations: list[bytes], is_collected: bool) -> None:
        # What is collected goes ahead of the write, unless the write itself has put some of it.
        (self._collected if is_collected and not self._mutations else self._mutations).extend(mutations)

    def _deletion(self, step: DeleteCells | DeleteFamily | DeleteRow) -> Message:
        if isinstance(step, DeleteRow):
            return v2.Mutation(delete_from_row={})
        if isinstance(step, DeleteFamily):
            return v2.Mutation(delete_from_family={"family_name": step.family})
        end_us = step.last_us - step.last_us % self._granularity_us + self._granularity_us
        times = {
            "start_timestamp_micros": step.start_us,
            "end_timestamp_micros": end_us if end_us <= keys.MAX_TIMESTAMP else 0,
        }
        change = {"family_name": step.family, "column_qualifier": step.qualifier, "time_range": times}
        return v2.Mutation(delete_from_column=change)
