"""Which old checkpoints the master keeps, and which a clone is made of."""

import copy

from tabletdb.master.metadata import bases, history, tables
from tabletdb.master.metadata.catalog import Catalog, Change, record_from, row_key
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.limits import MIB

NAME, SECOND = "projects/p/instances/i/tables/t", 1_000_000


class Story:
    """A table made at second 1000 with a window of 100. Times are in seconds."""

    def __init__(self, *splits):
        self.catalog = Catalog()
        table = pb.Table(name=NAME, history_us=100 * SECOND, families=[{"name": "f"}])
        request = pb.CreateTableRequest(table=table, splits=splits)
        self.catalog.apply(tables.create(self.catalog, request, 1000 * SECOND))
        for tablet in self.tablets:
            self.checkpoint(tablet.start, 0, 0)
        self.upkeep(1000)

    @property
    def table(self):
        return self.catalog.table(NAME)

    @property
    def tablets(self):
        return self.catalog.tablets_of(self.table.id)

    def checkpoint(self, key, at, written, files=()):
        tablet = copy.copy(self.catalog.tablet_at(NAME, key))
        mark = pb.HistoryMark(since_us=self.table.history_since_us, written_bytes=written)
        mark.complete_us = mark.latest_us = at * SECOND
        number = tablet.checkpoint.number + 1
        tablet.checkpoint.CopyFrom(pb.Checkpoint(number=number, history=mark, tables=[{"path": p} for p in files]))
        self.catalog.apply(Change([tablet]))

    def reshape(self, *starts):
        old = self.tablets
        new = [copy.copy(old[0]) for _ in starts]
        for number, (tablet, start, end) in enumerate(zip(new, starts, [*starts[1:], b""], strict=True)):
            tablet.id, tablet.start, tablet.end = max(each.id for each in old) + 1 + number, start, end
        self.catalog.apply(Change(new, old))

    def upkeep(self, at):
        self.catalog.apply(change := bases.upkeep(self.catalog, self.table.id, at * SECOND))
        return change

    def alter(self, at, **fields):
        self.catalog.apply(tables.alter(self.catalog, pb.AlterTableRequest(table=NAME, **fields), at * SECOND))

    def kept(self):
        return sorted((base.start, base.checkpoint.history.latest_us // SECOND) for base in self.catalog.all_bases())

    def floors(self):
        return [tablet.history_floor_us // SECOND for tablet in self.tablets]


def test_a_table_that_is_only_read_costs_no_write_and_no_checkpoint():
    story = Story(b"m")
    assert story.table.history_kept_from_us == 1000 * SECOND
    story.checkpoint(b"", 5000, 0)
    assert not story.upkeep(9000)
    assert not bases.lagging(story.catalog, story.table, {}, 9000 * SECOND)


def test_a_base_is_taken_after_many_bytes_or_a_quarter_of_the_window():
    story = Story()
    story.checkpoint(b"", 1001, 16 * MIB)
    assert not story.upkeep(1001)
    story.checkpoint(b"", 1002, 17 * MIB)
    assert story.upkeep(1002)
    written = {story.tablets[0].id: 17 * MIB + 1}
    assert not bases.lagging(story.catalog, story.table, written, 1027 * SECOND)
    assert bases.lagging(story.catalog, story.table, written, 1028 * SECOND) == story.tablets
    story.checkpoint(b"", 1010, 17 * MIB + 1)
    story.upkeep(1028)
    assert story.kept() == [(b"", 0), (b"", 1002), (b"", 1010)]


def test_bases_are_bounded_by_the_window_and_the_floor_follows_them():
    story = Story()
    for now in range(1001, 2000):
        story.checkpoint(b"", now, now)
        story.upkeep(now)
        assert len(story.kept()) <= 6
        assert story.floors() == [story.kept()[0][1]]
        assert bases.tablets_at(story.catalog, story.table, history.earliest_us(story.table, now * SECOND))


def test_a_quiet_half_of_a_split_does_not_hold_back_the_others_floor():
    story = Story()
    story.reshape(b"", b"m")
    story.checkpoint(b"", 1050, 1)
    story.upkeep(1050)
    story.upkeep(1200)
    assert (story.kept(), story.floors()) == ([(b"", 0), (b"", 1050)], [1050, 0])


def test_a_quiet_tablets_base_lets_go_of_files_that_were_compacted_away():
    story = Story()
    story.checkpoint(b"", 1050, 1, ["with entries"])
    story.upkeep(1050)
    story.checkpoint(b"", 1050, 1, ["trimmed"])
    assert not story.upkeep(1100)
    story.upkeep(1200)
    assert [file.path for base in story.catalog.all_bases() for file in base.checkpoint.tables] == ["trimmed"]
    assert not story.upkeep(1300)


def test_a_clone_is_cut_where_its_bases_or_the_present_tablets_are():
    story = Story(b"m")
    story.checkpoint(b"m", 1030, 1)
    story.upkeep(1030)
    story.reshape(b"", b"t")
    for key in b"", b"t":
        story.checkpoint(key, 1050, 2)
    clone = bases.tablets_at(story.catalog, story.table, 1040 * SECOND)
    assert [(tablet.start, tablet.end, tablet.redo.after_us // SECOND) for tablet in clone] == [
        (b"", b"m", 0),
        (b"m", b"t", 1030),
        (b"t", b"", 1030),
    ]
    assert {tablet.redo.through_us for tablet in clone} == {1040 * SECOND}


def test_a_longer_window_promises_nothing_that_the_shorter_one_let_go():
    story = Story()
    story.alter(2000, history_us=5000 * SECOND)
    assert story.table.history_since_us == 1000 * SECOND
    assert history.earliest_us(story.table, 2001 * SECOND) == 1900 * SECOND


def test_past_schemas_are_bounded_in_number_and_age(monkeypatch):
    monkeypatch.setattr(history, "MAX_PAST_SCHEMAS", 3)
    story = Story()
    for now in range(1001, 1006):
        story.alter(now, changes=[{"family": {"name": f"f{now}"}}])
    assert history.earliest_us(story.table, 1006 * SECOND) == 1002 * SECOND
    assert history.schema_at(story.catalog, story.table, 1002 * SECOND).families[-1].name == "f1002"
    records = [*story.catalog.past_schemas[story.table.id].values(), *story.catalog.all_bases()]
    assert [record_from(row_key(record), record.SerializeToString()) for record in records] == records
    assert len(records) == 4
    story.upkeep(1200)
    assert not story.catalog.past_schemas


def test_turning_the_history_off_and_on_leaves_nothing_of_the_old_one():
    story = Story()
    story.alter(1001, changes=[{"family": {"name": "g"}}])
    story.alter(1002, history_us=0)
    story.alter(1003, history_us=100 * SECOND)
    story.upkeep(1003)
    assert (story.catalog.bases, story.catalog.past_schemas, story.table.history_kept_from_us) == ({}, {}, 0)
    story.checkpoint(b"", 1004, 9)
    story.upkeep(1005)
    assert story.table.history_kept_from_us == 1004 * SECOND
