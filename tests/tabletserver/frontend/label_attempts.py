"""What test_labels.py tries, and the cells that it tries it on. An attempt returns all that it has learnt."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa

from tabletdb import Family, Mutation, filters
from tabletdb.protocol.bigtable import admin, v2
from tests.interop.raw import DATA, put
from tests.interop.test_authorized_views import EVERY_QUALIFIER, create, through

HELD, SHOWN, HIDDEN = ["staff"], "staff|audit", ["secret", "staff&secret"]
# Both servers have each kind of row, so one of each pair of Google's calls is forwarded.
MIXED, ONLY_HIDDEN = [b"a", b"x"], [b"b-hidden", b"y-hidden"]
ROWS = sorted(MIXED + ONLY_HIDDEN)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FUTURE = 4_000_000_000

ATTEMPTS = defaultdict(list)
READS, WRITES = [], []


class Twin(NamedTuple):
    name: str
    db: Any
    table: Any
    api: Any


def at(seconds):
    return EPOCH + timedelta(seconds=seconds)


def attempt(kind, *methods):
    def register(function):
        kind.append(function)
        for method in methods:
            ATTEMPTS[method].append(function)
        return function

    return register


def cells_of(rows):
    """The twins are written at different moments, so a time that a server gave is shown as "now"."""
    return [
        (
            row.key,
            *cell[:2],
            "now" if at(100) < cell.timestamp < at(FUTURE) else cell.timestamp,
            *cell[3:],
            cell.visibility,
        )
        for row in rows
        if row is not None
        for cell in row.cells()
    ]


def contents(table):
    return cells_of(table.scan(versions="all"))


def hidden_in(table):
    return [cell for cell in contents(table) if cell[-1] in HIDDEN]


def fill(table, with_hidden):
    with table.batch() as batch:
        for row in ROWS:
            mutation = Mutation()
            if row in MIXED:
                mutation.put({"f:q": "old", "f:n": (1).to_bytes(8), "one:q": "only"}, timestamp=at(2))
                mutation.put({"f:q": "shown", "g:q": "shown"}, timestamp=at(4), visibility=SHOWN)
                mutation.add("sum:q", 1, timestamp=at(2))
            # Older than, as old as, between and newer than what is shown; and in columns before and after it.
            for visibility in HIDDEN if with_hidden else ():
                for second in (1, 2, 3, 4, FUTURE):
                    hidden = dict.fromkeys(["f:a", "f:q", "f:n", "f:z", "g:z"], "hidden")
                    mutation.put(hidden, timestamp=at(second), visibility=visibility)
                mutation.put(
                    {"one:q": "hidden"}, timestamp=at(1 if visibility == "secret" else 3), visibility=visibility
                )
                mutation.add("sum:q", 1000, timestamp=at(2), visibility=visibility)
            if mutation.steps:
                batch.mutate(row, mutation)


ANY_HIDDEN = filters.value_regex("hidden")
FILTERS = [
    filters.pass_all(),
    filters.block_all(),
    filters.key_regex(".*hidden|a"),
    filters.family_regex("f|one"),
    filters.qualifier_regex("[aqz]"),
    filters.column_range("f", "a", "r"),
    filters.timestamp_range(at(3), at(5)),
    ANY_HIDDEN,
    filters.value_range("h", "p"),
    filters.value_bitmask(b"hidden"),
    filters.skip_cells(2),
    filters.first_cells(1),
    filters.newest(1),
    filters.newest(2) & filters.value_equals("old"),
    filters.strip_values(),
    filters.label("marked"),
    filters.sink(),
    filters.interleave(filters.newest(1), filters.first_cells(2), ANY_HIDDEN),
    filters.condition(ANY_HIDDEN, filters.first_cells(1), filters.strip_values()),
    filters.condition(ANY_HIDDEN & filters.label("general"), filters.label("yes"), filters.label("no")),
    filters.sample(0.999_999_999),
]


@attempt(READS, "Read", "READ_ROWS")
def read_rows(twin):
    table = twin.table
    return (
        [cells_of([table.get(row)]) for row in ROWS],
        [cells_of(table.get_many(ROWS, versions=versions)) for versions in (1, 2, "all")],
        [cells_of(table.scan(limit=2, reverse=reverse)) for reverse in (False, True)],
        [table.count(), table.count(prefix="b"), table.count(columns="g")],
        [table.scan().to_arrow(layout=layout).to_pydict() for layout in ("wide", "cells")],
    )


@attempt(READS, "Read")
def read_with_every_filter(twin):
    return [
        cells_of(twin.table.scan(filter=each, versions="all", reverse=way)) for each in FILTERS for way in (False, True)
    ]


@attempt(READS, "Read")
def read_where(twin):
    conditions = ["f['q'] = 'hidden'", "f['q'] = 'shown'", "f['z'] IS NULL", "LENGTH(f['q']) + LENGTH(_key) = 6"]
    return [cells_of(twin.table.scan(where=where)) for where in conditions]


def read_as_google(api, **target):
    answers = []
    for each in FILTERS:
        *responses, last = api.data("ReadRows", filter=each.message, request_stats_view="REQUEST_STATS_FULL", **target)
        counts = last.request_stats.full_read_stats_view.read_iteration_stats
        answers.append(([chunk for part in responses for chunk in part.chunks], counts.rows_returned_count))
        assert counts.rows_seen_count <= len(MIXED) and counts.cells_seen_count <= len(MIXED) * 6 * 3
        assert not any(b"hidden" in response.SerializeToString() for response in responses)
    return answers


@attempt(READS, "ReadRows")
def read_rows_and_their_stats_as_google(twin):
    return read_as_google(twin.api), [twin.api.cells(row) for row in ROWS]


@attempt(READS, "CreateAuthorizedView")
def read_through_an_authorized_view(twin):
    view = create(
        twin.api, subset={"row_prefixes": [b""], "family_subsets": dict.fromkeys(["f", "one"], EVERY_QUALIFIER)}
    )
    return read_as_google(twin.api, **through(view))


@attempt(READS, "SampleRowKeys")
def sample_as_google(twin):
    return [sample.row_key for sample in twin.api.data("SampleRowKeys")]


@attempt(READS, "Query", "QUERY")
def query(twin):
    twin.db.create_view(f"v{twin.name}", f"SELECT * FROM {twin.name}")
    queries = [
        "SELECT * FROM {}",
        "SELECT COUNT(*), SUM(sum['q']) FROM {}",
        "SELECT _key FROM {} WHERE f['q'] = 'hidden'",
        "SELECT f['q'] AS q, COUNT(*) FROM {} GROUP BY q",
        "SELECT f, one FROM {}(with_history => TRUE, latest_n => 2)",
        "SELECT f FROM {}(as_of => TIMESTAMP_FROM_UNIX_MICROS(3000000))",
        "SELECT * FROM v{}",
    ]
    return [list(twin.db.sql(text.format(twin.name))) for text in queries]


@attempt(READS, "PrepareQuery", "ExecuteQuery")
def query_as_google(twin):
    api = twin.api
    request = v2.PrepareQueryRequest(instance_name=api.instance, query=f"SELECT * FROM {twin.name}")
    [prepared] = map(v2.PrepareQueryResponse.FromString, api.send(DATA, "PrepareQuery", request.SerializeToString()))
    request = v2.ExecuteQueryRequest(instance_name=api.instance, prepared_query=prepared.prepared_query)
    responses = api.send(DATA, "ExecuteQuery", request.SerializeToString())
    assert b"hidden" not in b"".join(responses)
    return b"".join(v2.ExecuteQueryResponse.FromString(each).results.proto_rows_batch.batch_data for each in responses)


@attempt(WRITES, "Send", "MUTATE_ROWS")
def overwrite_at_the_same_timestamps(twin):
    for row in ROWS:
        twin.table.put(row, {"f:q": "mine", "f:z": "mine"}, timestamp=at(2))
        twin.table.put(row, {"f:q": "ours"}, timestamp=at(4), visibility=SHOWN)
        twin.table.put(row, {"f:a": "stamped by the server"})
        twin.table.add(row, "sum:q", 10, timestamp=at(2))


@attempt(WRITES, "Compact", "Split", "Merge")
def age_out_by_versions(twin):
    for second in (5, 6):
        for row in ROWS:
            twin.table.put(row, {"one:q": "newer"}, timestamp=at(second))
    twin.db.split(twin.name, "b")
    twin.db.compact(twin.name)
    twin.db.merge(twin.name, "b")
    # Relaxing a rule first purges under the old one.
    twin.db.alter_table(twin.name, rules={"one": Family()})


@attempt(WRITES, "MUTATE_ROWS")
def delete_parts_of_rows(twin):
    left = []
    for columns, span in [("f:q", {"since": at(4)}), ("f:q", {}), ("one:q", {}), ("f", {}), ("sum", {}), (None, {})]:
        for row in ROWS:
            twin.table.delete(row, columns, **span)
        left.append(contents(twin.table))
    return left


@attempt(WRITES, "DELETE_RANGE")
def delete_ranges(twin):
    return twin.table.delete_rows(prefix="b"), twin.table.delete_rows(stop="c"), twin.table.truncate()


@attempt(WRITES, "CHECK_AND_MUTATE_ROW")
def write_on_conditions(twin):
    table, nothing = twin.table, Mutation().delete("f:absent")
    verdicts = [table.check_and_mutate(row, each, nothing) for row in ROWS[:2] for each in FILTERS]
    for row in ROWS:
        verdicts += [table.check_and_put(row, "f:q", value, {"g:": value}) for value in ("hidden", "shown")]
        verdicts.append(table.check_and_put(row, "f:z", None, {"f:z": "first"}))
        verdicts.append(table.check_and_mutate(row, filters.columns("g:q"), otherwise=Mutation().delete()))
    return verdicts


@attempt(WRITES, "READ_MODIFY_WRITE_ROW")
def increment_and_append(twin):
    table = twin.table
    return [
        (table.increment(row, "f:n"), table.append(row, "f:q", "+"), table.append(row, "one:q", "+")) for row in ROWS
    ]


@attempt(WRITES, "MutateRow", "MutateRows", "CheckAndMutateRow", "ReadModifyWriteRow")
def write_as_google(twin):
    api, answers = twin.api, []
    cell = {
        "family_name": "sum",
        "column_qualifier": {"raw_value": b"q"},
        "timestamp": {"raw_timestamp_micros": 2_000_000},
    }
    sums = [
        {"add_to_cell": {**cell, "input": {"int_value": 5}}},
        {"merge_to_cell": {**cell, "input": {"raw_value": bytes(8)}}},
    ]
    rules = [{"family_name": "f", "column_qualifier": b"n", "increment_amount": 1}]
    for row in ROWS:
        for predicate in (ANY_HIDDEN.message, None):
            answers += api.data("CheckAndMutateRow", row_key=row, predicate_filter=predicate, true_mutations=[put()])
        [modified] = api.data("ReadModifyWriteRow", row_key=row, rules=rules)
        answers.append(modified.row.families[0].columns[0].cells[0].value)
        api.mutate(row, put(b"mine", 2_000_000), *sums)
    answers.append(contents(twin.table))
    return answers, api.bulk([(row, [{"delete_from_row": {}}, put(b"replaced")]) for row in ROWS])


@attempt(WRITES, "DropRowRange")
def drop_rows_as_google(twin):
    twin.api.admin("DropRowRange", name=twin.api.table, row_key_prefix=b"a")
    left = contents(twin.table)
    twin.api.admin("DropRowRange", name=twin.api.table, delete_all_data_from_table=True)
    return left


@attempt(WRITES, "BeginLoad", "UploadLoadFile", "CommitLoad")
def load_and_replace(twin):
    twin.table.load(pa.table({"key": ROWS, "f:q": ["loaded"] * 4, "one:q": ["loaded"] * 4}), timestamp=at(4))
    loaded = contents(twin.table)
    twin.table.load(pa.table({"key": [b"a"], "f:z": ["alone"]}), replace=True, visibility=SHOWN)
    return loaded


def copy_by_snapshot(twin, _):
    twin.db.create_snapshot(twin.name, twin.name)
    assert contents(twin.db.snapshot(twin.name)) == contents(twin.table)
    twin.db.restore_snapshot(twin.name, f"copy{twin.name}")


def copy_by_backup(twin, folder):
    twin.db.backup(twin.name, str(folder))
    twin.db.restore_backup(str(folder), f"copy{twin.name}")


def copy_as_google(twin, _):
    api, cluster = twin.api, f"{twin.api.instance}/clusters/local-c1"
    expiry = {"expire_time": datetime.now(UTC) + timedelta(days=1)}
    made = api.operation(
        "CreateBackup", admin.Backup, parent=cluster, backup_id=twin.name, backup={"source_table": api.table, **expiry}
    )
    copied = api.operation(
        "CopyBackup", admin.Backup, parent=cluster, backup_id=f"c{twin.name}", source_backup=made.name, **expiry
    )
    api.operation("RestoreTable", admin.Table, parent=api.instance, table_id=f"copy{twin.name}", backup=copied.name)


def copy_by_clone_and_bring_back(twin, _):
    clone, renamed = f"clone{twin.name}", f"copy{twin.name}"
    twin.db.clone_table(twin.name, clone)
    twin.db.drop_table(clone)
    twin.api.operation("UndeleteTable", admin.Table, name=f"{twin.api.instance}/tables/{clone}")
    twin.db.rename_table(clone, renamed)


COPIES = {
    copy_by_clone_and_bring_back: ["UndropTable", "UndeleteTable", "RenameTable"],
    copy_by_snapshot: ["CloneTable"],
    copy_by_backup: ["Backup", "RestoreBackup"],
    copy_as_google: ["CreateBackup", "CopyBackup", "RestoreTable"],
}
