"""What the status page is told of tables and tablets."""

import json
import shlex
from itertools import zip_longest

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabletdb.monitoring import heat, keys, table_views, tablet_views
from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot, TableSeen, TabletSeen
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.text import parse
from tabletdb.tools.shell.shell import split_words


def table(name, tablets=1, rate=0.0, kind="tables", key=lambda number: b"%05d" % number, instance="local"):
    starts = [b"", *map(key, range(1, tablets))]
    history = [rate] * heat.SAMPLES if rate else ()
    seen = [
        TabletSeen(pb.Tablet(id=number, start=start, end=end), start, "a:1", "serving", "", 10, rate, 0, history, 0)
        for number, (start, end) in enumerate(zip_longest(starts, starts[1:]))
    ]
    return TableSeen(f"projects/local/instances/{instance}/{kind}/{name}", seen, keeps_history=False)


def changed(seen, index, **fields):
    seen.tablets[index] = seen.tablets[index]._replace(**fields)
    return seen


def describe(*tables, **query):
    labels = {each.name: each.name.rpartition("/")[2] for each in tables}
    return table_views.describe_tables(ClusterSnapshot(tables=dict(enumerate(tables))), labels, query)


def names(summaries):
    return [summary["name"] for summary in summaries]


def test_10_000_tablets_with_the_longest_keys_make_small_answers_with_the_same_totals():
    wide = table("wide", 10_000, 2.0, key=lambda number: b"\xff" * 2000 + b"%05d" % number + b"\xff" * 2091)
    for query in ({}, {"table": "0", "key": "id:5000", "sort": "-reads"}):
        described = describe(wide, **query)
        columns = described["tables"][0]["columns"]
        assert len(columns) <= table_views.MAX_COLUMNS and len(json.dumps(described)) < 400_000
        assert len({column["start"] for column in columns}) == len(columns)
        assert sum(column["tablets"] for column in columns) == described["totals"]["tablets"] == 10_000
        assert sum(column["heat"][-1] for column in columns) == described["totals"]["reads"] == 20_000


def test_many_tables_make_a_small_answer_too():
    tables = [table(f"t{number}", 160 if number < 20 else 1, 2.0) for number in range(3000)]
    assert len(json.dumps(describe(*tables))) < 1_000_000


def test_failed_and_then_busy_tables_come_first_and_any_other_can_be_found():
    tables = [changed(table("zz"), 0, state="failed"), *(table(f"t{number}", 1, number) for number in range(200))]
    described = describe(*tables)
    assert names(described["names"]) == ["zz", *(f"t{number}" for number in reversed(range(200)))]
    assert names(described["tables"]) == ["zz", *(f"t{number}" for number in range(189, 200))]
    assert names(described["hottest"]) == [f"t{number}" for number in range(199, 189, -1)]
    assert names(describe(*tables, find="T23")["tables"]) == ["t23"]
    assert "t1" in names(describe(*tables, find="t1")["tables"])


def test_a_snapshot_is_named_but_adds_no_table_tablet_or_size():
    described = describe(table("t", 3), table("s", 3, kind="snapshots"))
    assert described["totals"] == {"tables": 1, "snapshots": 1, "tablets": 3, "bytes": 30, "reads": 0, "writes": 0}
    assert names(described["names"]) == ["t", "s"] and names(described["tables"]) == ["t"]


def test_a_hot_or_failed_tablet_shares_its_column_with_no_other():
    wide = changed(changed(table("t", 500), 301, reads_per_second=90), 77, state="failed")
    columns = describe(wide)["tables"][0]["columns"]
    assert [(column["id"], column["tablets"]) for column in columns if column["apart"]] == [(77, 1), (301, 1)]


def test_a_zoom_and_a_choice_outlast_the_tablets_that_they_were_made_by():
    opened = describe(table("t", 500), table="0", **{"from": "id:10", "to": "text:00020", "key": "id:15"})["opened"]
    assert [row["id"] for row in opened["list"]["rows"]] == list(range(10, 20))
    merged = table("t", 50, key=lambda number: b"%05d" % (number * 7))
    later = describe(merged, table="0", **opened["places"])["opened"]
    assert [row["start"] for row in later["list"]["rows"]] == ["00007", "00014"]
    assert later["tablet"]["start_word"] == "00014"


def test_pages_of_a_sorted_list_hold_each_tablet_once():
    wide = changed(table("t", 120), 99, bytes=11)
    pages = [describe(wide, table="0", sort="-bytes", page=page)["opened"]["list"] for page in ("0", "1", "9")]
    assert [row["id"] for page in pages for row in page["rows"]] == [99, *range(99), *range(100, 120)]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"key": "text:a\\"}, "lone backslash"),
        ({"key": "text:" + "k" * 5000}, "limit"),
        ({"from": "id:99"}, "split or merged"),
        ({"to": "hex:f"}, "a place is"),
        ({"from": "text:b", "to": "text:a"}, "after its start"),
    ],
)
def test_a_bad_place_is_explained_and_the_table_is_still_shown(query, cause):
    opened = describe(table("t", 3), table="0", sort="?", page="-1", **query)["opened"]
    assert cause in opened["error"] and opened["list"]["count"] == 3


def test_commands_name_another_instance_and_the_key_that_halves_the_load():
    details = tablet_views.details(changed(table("t", instance="it's"), 0, load_middle=b"m n"), 0, b"", [])
    [line] = [command["line"] for command in details["commands"]]
    assert shlex.split(line) == split_words(line) == ["tabletdb", "split", "--instance=it's", "t", "m n"]


@pytest.mark.parametrize("shared", ["x" * 100, "語" * 100, "x" + "é" * 100, "🙂" * 100, "e\u0301" * 100])
def test_labels_show_where_keys_differ_and_cut_between_characters(shared):
    starts = [f"{shared}{middle}{shared}".encode() for middle in "一丁七"]
    for middle, start in zip("一丁七", starts, strict=True):
        label = keys.label(start, starts)
        assert middle in label and len(label) < 40 and "\\x" not in label
        assert "…\u0301" not in label and "e…" not in label


def test_a_key_that_differs_at_once_shows_its_first_40_characters():
    assert keys.label(b"a" * 40, [b"b"]) == "a" * 40
    assert keys.label(b"a" * 41, [b"b"]) == "a" * 40 + "…"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.binary() | st.text("-='\"\\ x0#$!\n\u00a0é").map(str.encode))
def test_a_word_means_its_key_in_both_shells(key):
    word = keys.word(key)
    [argument] = shlex.split(word)
    assert split_words(f"split {word}") == ["split", argument]
    assert parse(argument) == key and not argument.startswith("-") and word.isprintable()
