"""Each example's output against a computation from the source files that shares no code with it."""

import csv
import html
import json
import os
import re
import runpy
from collections import Counter, defaultdict
from pathlib import Path
from urllib.parse import urljoin

import pytest

from tabletdb.protocol.text import parse
from tabletdb.tools import cli
from tabletdb.tools.commands.session import Session
from tests.support import flights

EXAMPLES = Path(__file__).parents[3] / "examples"
SITE = "https://docs.python.org/3/"
MARKUP = re.compile(r"<script.*?</script>|<style.*?</style>|<!--.*?-->|<[^>]*>", re.DOTALL)


def key_of(url):
    match = re.match(r"https?://([^/?#:]+)([^#]*)", url)
    return match and (".".join(match[1].lower().split(".")[::-1]) + (match[2] or "/")).encode()


class Expected:
    def __init__(self, folder):
        self.html, self.lines, self.words = {}, [], {}
        self.anchors = defaultdict(dict)
        for path in folder.rglob("*.html"):
            url = SITE + str(path.relative_to(folder))
            key, source = key_of(url), path.read_text(encoding="utf-8")
            self.html[key] = source.encode()
            text = " ".join(html.unescape(piece) for piece in MARKUP.split(source) if piece)
            self.words[key] = Counter(re.findall("[a-z]+", text.lower()))
            self.lines += [(" ".join(line.split()).encode(), key) for line in text.split("\n") if line.split()]
            for address, inside in re.findall(r'<a\s[^>]*?href="([^"]+)"[^>]*>(.*?)</a>', source, re.DOTALL):
                target = key_of(urljoin(url, html.unescape(address)))
                if target and target != key:
                    label = " ".join(html.unescape(MARKUP.sub("", inside)).split())
                    self.anchors[target].setdefault(key, label.encode())


@pytest.fixture(scope="module")
def expected(python_docs):
    found = Expected(python_docs)
    assert len(found.html) > 20
    assert len(found.anchors) > 100
    return found


@pytest.fixture(scope="module")
def webtable(server, db, python_docs):
    db.create_table("webtable", ["contents", "anchor"], splits=["org.python.docs/3/tutorial/"])
    loaded = server.run("job", EXAMPLES / "load_webtable.py", f"folder={python_docs}", "--in-process")
    assert loaded.returncode == 0, loaded.stderr
    return db.table("webtable")


@pytest.fixture(params=["in process", pytest.param("spark", marks=pytest.mark.slow)])
def run_example(request, server, webtable, capsys):
    """Runs the `job` command in this process, so that it finds the shared Spark session. Returns what it printed."""
    engine = ["--in-process"] if request.param == "in process" else []
    if not engine:
        request.getfixturevalue("spark")

    def run(name, *arguments):
        session = Session(address=server.address)
        status = cli.run(["job", str(EXAMPLES / name), *arguments, *engine], session, list(cli.COMMANDS))
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return [tuple(map(parse, line.split("\t"))) for line in printed.out.splitlines()]

    return run


def test_the_webtable(run_example, db, python_docs, expected, table_id):
    run_example("load_webtable.py", f"folder={python_docs}", f"table={table_id}")
    rows = list(db.table(table_id).scan())
    assert {row.key: row["contents:html"] for row in rows if "contents:html" in row} == expected.html
    assert {row.key: row.family("anchor") for row in rows if row.family("anchor")} == expected.anchors
    assert [family.group for family in db.describe(table_id).families.values()] == ["pages", "links"]


def test_word_count(run_example, db, expected, table_id):
    run_example("word_count.py", f"target={table_id}")
    counts = {row.key.decode(): int(row["n:count"]) for row in db.table(table_id).scan()}
    assert counts == sum(expected.words.values(), Counter())


def test_grep(run_example, expected):
    matches = sorted((key, line) for line, key in expected.lines if b"lambda" in line or "Éléo".encode() in line)
    assert len(matches) > 10
    assert sorted(run_example("grep.py", "pattern=lambda|Éléo")) == matches


def test_inverted_index(run_example, db, expected, table_id):
    run_example("inverted_index.py", f"target={table_id}")
    rows = db.table(table_id).scan()
    index = {(row.key.decode(), page): int(count) for row in rows for page, count in row.family("page").items()}
    assert index == {(word, page): count for page, words in expected.words.items() for word, count in words.items()}


def test_inlink_count(run_example, db, expected, table_id):
    run_example("inlink_count.py", f"target={table_id}")
    counts = {row.key: int(row["n:inlinks"]) for row in db.table(table_id).scan()}
    assert counts == {target: len(sources) for target, sources in expected.anchors.items()}


def test_total_sort(run_example, expected):
    assert run_example("total_sort.py") == sorted(expected.lines)


@pytest.mark.slow
def test_the_job_command_starts_spark_itself(server, webtable, expected):
    done = server.run("job", EXAMPLES / "grep.py", "pattern=lambda", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["counters"]["map input records"] == len(expected.html)
    assert len(result["pairs"]) == sum(b"lambda" in line for line, _ in expected.lines)


@pytest.mark.slow
def test_flights_in_spark_sql(spark, server, db, table_id):
    path = flights.flights_csv()
    imported = server.run("import", table_id, path, "--key", flights.KEY)
    assert imported.returncode == 0, imported.stderr
    runpy.run_path(os.fspath(EXAMPLES / "flights_sql.py"))["delays_by_destination"](spark, table_id, f"{table_id}-out")
    db.drop_table(table_id)

    delays = defaultdict(list)
    with open(path, newline="") as file:
        for flight in csv.DictReader(file):
            delays[flight["dest"]].append(flight["arr_delay"])
    rows = {row.key.decode(): row for row in db.table(f"{table_id}-out").scan()}
    assert {dest: int(row["f:flights"]) for dest, row in rows.items()} == {d: len(each) for d, each in delays.items()}
    known = {dest: [int(delay) for delay in each if delay != "NA"] for dest, each in delays.items()}
    means = {dest: sum(each) / len(each) for dest, each in known.items() if each}
    found = {dest: float(row["f:mean_delay"]) for dest, row in rows.items() if "f:mean_delay" in row}
    assert found == pytest.approx(means, abs=0.00501)
