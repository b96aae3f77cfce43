"""Views of a scan, deleting versions, splitting without a key, and finding a command."""

import random
import re
import shlex
import sys

import pytest

from tabletdb.tools.cli import COMMANDS, TASKS, command_group
from tabletdb.tools.other_shells import EQUIVALENTS
from tabletdb.tools.shell.shell import split_words
from tests.interop.raw import Api, put


@pytest.fixture
def terminal(monkeypatch, capsys):
    return lambda: monkeypatch.setattr(sys.stdout, "isatty", lambda: True)


def fill(run, keys, value=lambda key: "v"):
    with run.db.create_table("t", "f").batch() as batch:
        for key in keys:
            batch.put(key, {"f:": value(key)})


def times(run, column="f:a"):
    return [cell["timestamp"] for cell in run.json("get", "t", "k", "--column", column, "--versions", "all")["cells"]]


def test_a_row_on_one_line_can_be_put_back(run):
    run("create", "t", "f")
    run("create", "u", "f")
    run("put", "t", "it's a\\x0akey", "f:a=two words", 'f:b\\x3d="\\xff', "f:c=")
    run("put", "t", "z", "f:a=1")
    lines = run("scan", "t", "--oneline").splitlines()
    assert lines[1:] == ["z  f:a=1"]
    for line in lines:
        run("put", "u", *split_words(line))
    assert run.contents("u") == run.contents("t")
    run("put", "t", "y", "f:a=1", "--timestamp", "2026-03-01", "--visibility", "staff")
    assert run("scan", "t", "--prefix", "y", "--oneline") == "y  f:a=1 [staff]\n"
    timed = run("scan", "t", "--prefix", "y", "--oneline", "--versions", "2")
    assert timed == "y  f:a=1 [2026-03-01T00:00:00.000000Z staff]\n"


def test_keys_only(run):
    fill(run, ["a ", "b\n", "c"], value=lambda key: key[0])
    run("put", "t", "c", "f:x=1")
    assert run("scan", "t", "--keys") == "a\\x20\nb\\x0a\nc\n"
    assert run("scan", "t", "--keys", "--column", "f:x") == "c\n"
    assert run.json("scan", "t", "--keys", "--where", "f[''] != 'b'", "--reverse") == ["c", "a "]


@pytest.mark.parametrize("order", [[], ["--reverse"]])
def test_only_a_terminal_gets_part_of_a_scan_and_is_told_how_to_go_on(run, terminal, order):
    fill(run, (f"it's $k\\{number:03}" for number in range(200)))
    scan = ["scan", "t", "--keys", *order]
    whole = run(*scan)
    assert whole.count("\n") == 200
    terminal()
    first, note = run.noting(*scan)
    onward = re.fullmatch("stopped after 100 rows: go on with (.*), or give --limit N or --all\n", note)[1]
    assert shlex.split(onward) == split_words(onward)
    assert first + run(*scan, *split_words(onward)) == whole == run(*scan, "--all")
    assert run(*scan, "--limit", 150).count("\n") == 150
    assert len(run.json(*scan)) == 200


def test_only_a_terminal_gets_part_of_a_query(run, terminal):
    query = "SELECT n FROM UNNEST(GENERATE_ARRAY(1, {})) n".format
    assert run("sql", query(1001)).endswith("\n1001\n")
    terminal()
    shown, note = run.noting("sql", query(1001))
    assert shown.endswith("\n1000\n") and note.startswith("stopped after 1,000 rows")
    assert run("sql", query(1000)) == shown
    assert run("sql", query(1001), "--all").endswith("\n1001\n")


@pytest.mark.parametrize(("granularity", "tick"), [("MICROS", 1), ("MILLIS", 1000)])
def test_each_timestamp_that_get_prints_deletes_just_that_version(server, run, granularity, tick):
    api, last = Api(server.address, f"projects/local/instances/{run.instance}"), (2**63 - 1) // tick * tick
    stamps = [0, tick, 1_772_366_400_000_000, 1_772_366_400_000_000 + tick, 10**18, 10**18 + tick, last]
    with api.channel:
        api.create(granularity=granularity)
        api.mutate(b"k", put(qualifier=b"b"), *(put(timestamp=stamp, qualifier=b"a") for stamp in stamps))
    left = times(run)
    for time in left[1::2] + left[2::2]:
        assert run("delete", "t", "k", "f:a", "--timestamp", time) == "deleted 1 version\n"
        left.remove(time)
        assert times(run) == left
    assert "there is no version at" in run.fails("delete", "t", "k", "f:a", "--timestamp", time)
    run("delete", "t", "k", "--timestamp", left[0])
    assert run.contents("t") == {b"k": {"f:b": b"v"}}


def test_deleting_a_time_range(server, run):
    api = Api(server.address, f"projects/local/instances/{run.instance}")
    with api.channel:
        api.create({"f": {}, "g": {}})
    for day in "1234":
        run("put", "t", "k", "f:a=", "f:b=", "g:a=", "--timestamp", f"2026-03-0{day}")

    def days(column):
        return "".join(time[9] for time in times(run, column))

    # The table counts milliseconds, and these bounds lie between two.
    between = ["--since", "2026-03-01T00:00:00.000001", "--until", "2026-03-03T00:00:00.000001"]
    assert run.json("delete", "t", "k", "f", *between) == {"key": "k", "versions": 4}
    assert (days("f:a"), days("f:b"), days("g:a")) == ("41", "41", "4321")
    assert run("delete", "t", "k", "--until", "2026-03-02") == "deleted 3 versions\n"
    assert run("delete", "t", "k", "--until", "2026-03-02") == "deleted 0 versions\n"
    for words, cause in [
        (["k", "--since", ""], "is not a time"),
        (["k", "--timestamp", "1772366400000"], "is not a time"),
        (["k", "--until", "1970-01-01"], "until must be after"),
        (["k", "--since", "1h", "--until", "2h"], "until must be after"),
        (["k", "--since", "1h", "--timestamp", "2026-03-04"], "in one way"),
        (["k", "nope", "--since", "1h"], "nope"),
        (["--all", "--since", "1h"], "in one ROW"),
    ]:
        assert cause in run.fails("delete", "t", *words)
    assert (days("f:a"), days("g:a")) == ("4", "432")


def test_split_halves_the_largest_tablet_by_bytes(run):
    noise = random.Random(1).randbytes
    fill(run, (f"{number:04}" for number in range(1000)), value=lambda key: noise(10_000 if key < "0200" else 1))
    run("split", "t", "0500")
    assert "0085" < run.json("split", "t")["key"] < "0115"
    assert len(run.db.tablets("t")) == 3


def test_split_halves_a_small_table_until_there_is_too_little(run):
    fill(run, "abcd")
    assert run("split", "t") == "split table t at 'c'\n"
    assert {run.json("split", "t")["key"] for _ in range(2)} == {"b", "d"}
    assert "too little to split" in run.fails("split", "t")
    run("create", "empty", "f")
    assert "too little to split" in run.fails("split", "empty")
    assert "empty" in run.fails("split", "t", "")


@pytest.mark.parametrize(
    ("word", "answer"),
    [
        ("list", "Use `tables`."),
        ("SHOW", "Use `tables`."),
        ("truncate", "Use `delete TABLE --all`."),
        ("disable", "A table is always enabled: `alter` and `drop` work on it as it is."),
        ("scna", "Did you mean 'scan'?"),
        ("whoami", "--help lists the commands."),
    ],
)
def test_a_word_that_is_no_command(run, word, answer):
    assert run.fails(word, "t") == f"tabletdb: No such command {word!r}. {answer}\n"


def test_each_equivalent_is_a_command_with_those_options():
    root = command_group(list(COMMANDS))
    for line, foreign in EQUIVALENTS.items():
        command, words = root, line.split()
        while words and words[0].isalpha() and words[0].islower():
            command = command.commands[words.pop(0)]
        options = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert {word for word in words if word.startswith("--")} <= options, line
        assert not COMMANDS.keys() & foreign.split()


def test_help_has_each_command_under_its_task(run):
    sections = dict(re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", run("--help"), re.MULTILINE))
    del sections["Options"]
    listed = {task: re.findall(r"^  (\w+)", lines, re.MULTILINE) for task, lines in sections.items()}
    assert listed == {task: list(commands) for task, commands in TASKS.items()}
