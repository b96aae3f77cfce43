"""`copy`, with a tabletdb server as the Bigtable endpoint. The slow tests have Google's emulator and HBase."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tabletdb import Family
from tabletdb.protocol.errors import Unavailable
from tabletdb.protocol.schema import Expiry, expiries_of
from tabletdb.tools.copying import command, pieces
from tabletdb.tools.copying.bigtable import BigtableSource
from tabletdb.tools.copying.checking import Findings
from tabletdb.tools.copying.hbase_model import UNLIMITED, by_column, gc_rule, min_versions_in
from tabletdb.tools.copying.source import thinned
from tabletdb.tools.copying.target import Target
from tests.support.process import free_port

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = datetime(2026, 3, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)


@pytest.fixture
def url(run, server, monkeypatch):
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", server.address)
    return f"bigtable://local/{run.instance}/old"


def cells_of(table):
    return [(row.key, sorted(row.cells())) for row in table.scan(versions="all")]


def test_everything_is_kept(run, url):
    families = {
        "f": Family(),
        "few": Family(max_versions=2, max_age=timedelta(days=36500)),
        **{kind: Family(aggregate=kind) for kind in ("sum", "min", "max")},
    }
    old = run.db.create_table("old", families, splits=[b"b\xff", "m"])
    for key in (b"\x00", b"b\xff", b"z" * 4096):
        for at in (EPOCH, DAY, DAY + TICK):
            old.put(key, {"f:": b"", b"f:\xff:": b"\x00\xfe", "few:q": str(at)}, timestamp=at)
            for kind in ("sum", "min", "max"):
                old.add(key, f"{kind}:", -7, timestamp=at)
    old.put("large", {"f:q": b"x" * (5 << 20)})

    facts = run.json("copy", url, "--as", "new", "--workers", 1)

    assert cells_of(run.db.table("new")) == cells_of(old)
    assert run.db.describe("new").families == run.db.describe("old").families
    assert not run.db.describe("new").millisecond_timestamps
    assert [tablet.start for tablet in run.db.tablets("new")] == [b"", b"b\xff", b"m"]
    assert facts["source"] == facts["here"]
    assert (facts["is_equal"], facts["copied_rows"], facts["here"]["rows"], facts["here"]["cells"]) == (True, 4, 4, 52)


def test_it_resumes_and_a_piece_that_is_copied_twice_counts_once(run, url, monkeypatch):
    old = run.db.create_table("old", {"f": Family(), "sum": Family(aggregate="sum")})
    for key in "abcd":
        old.put(key, {"f:q": key})
        old.add(key, "sum:n", 5, timestamp=DAY)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1)
    save = Target.save

    def fail_after_two(self, remaining):
        if remaining[0].start > b"c":
            raise Unavailable("no master")
        save(self, remaining)

    with monkeypatch.context() as patch:
        patch.setattr(Target, "save", fail_after_two)
        assert "no master; table new is incomplete" in run.fails("copy", url, "--as", "new")
    assert list(run.contents("new")) == [b"a", b"b", b"c"]

    assert run("copy", url, "--as", "new").startswith("copied 2 more rows from bigtable://")
    assert cells_of(run.db.table("new")) == cells_of(old)


def test_differences_are_named_and_mended_only_on_request(run, url, monkeypatch):
    old = run.db.create_table("old", ["f"])
    for key in "abcd":
        old.put(key, {"f:q": "1"}, timestamp=DAY)
    assert "verified: 4 rows, 4 cells, checksum " in run("copy", url, "--as", "new")
    old.delete("a")
    old.put("b", {"f:q": "2"}, timestamp=DAY)
    run.db.alter_table("old", add=["g"])
    old.put("c", {"g:later": "3"})
    old.put("e", {"f:q": "4"})
    before = run.contents("new")
    monkeypatch.setattr(pieces, "PIECE_SECONDS", 0)

    status, out, err = run._run(["copy", url, "--as", "new", "--json"])

    assert status == 1 and "differs from its source in 4 rows" in err and run.contents("new") == before
    facts = json.loads(out)
    assert facts["source"]["checksum"] != facts["here"]["checksum"]
    assert {each["key"]: each["detail"] for each in facts["differences"]} == {
        "a": "only here",
        "b": "1 cell with another value; first in 'f:q'",
        "c": "1 cell only at the source; first in 'g:later'",
        "e": "only at the source",
    }
    assert "mended 4 rows\nverified: 4 rows, 5 cells" in run("copy", url, "--as", "new", "--mend")
    assert cells_of(run.db.table("new")) == cells_of(old)


def test_an_aggregate_that_cannot_be_written_is_named(run, url, monkeypatch):
    run.db.create_table("old", {"sum": Family(aggregate="sum")})
    for cell in [("sum", b"n", 1 << 62, bytes(8)), ("sum", b"n", 0, b"7")]:
        monkeypatch.setattr(BigtableSource, "read", lambda *_, cell=cell: (row for row in [(b"a", [cell])]))
        assert "row 'a', column 'sum:n': an aggregate must be" in run.fails("copy", url, "--as", "new")


def test_only_its_own_table_is_written(run, url):
    run.db.create_table("old", ["f"])
    run.db.create_table("other", ["f"]).put("a", {"f:q": "mine"})
    assert "table other already exists, and is not a copy" in run.fails("copy", url, "--as", "other")
    assert "verified: 0 rows" in run("copy", url, "--as", "new")
    assert f"is a copy of {url}" in run.fails("copy", url.replace("/old", "/other"), "--as", "new")
    assert (run.contents("other"), run.contents("new")) == ({b"a": {"f:q": b"mine"}}, {})


def test_a_source_that_cannot_be_read_leaves_no_table(run, url, monkeypatch):
    closed = f"127.0.0.1:{free_port()}"
    for words, message in [
        ([url], "was not found"),
        (["bigtable://project/table"], "is not of the form bigtable://PROJECT/INSTANCE/TABLE or hbase://"),
        (["hbase://127.0.0.1:99999/t"], "is not of the form"),
        ([url, "--transport", "framed"], "--transport is only for hbase://"),
        ([f"hbase://{closed}/t", "--app-profile", "p"], "--app-profile is only for bigtable://"),
        ([f"hbase://{closed}/t"], f"no Thrift gateway could be reached at {closed}"),
    ]:
        assert message in run.fails("copy", *words, "--as", "new")
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    assert 'pip install ".[hbase]"' in run.fails("copy", f"hbase://{closed}/t", "--as", "new")
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", closed)
    assert "could not be read" in run.fails("copy", url, "--as", "new", "--timeout", "200ms")
    monkeypatch.delenv("BIGTABLE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/no/such/file.json")
    assert "needs Google's credentials" in run.fails("copy", url, "--as", "new", "--endpoint", closed)
    assert run.db.tables() == []


def test_a_cell_past_its_rule_is_no_difference_but_a_live_one_is():
    rules = {"f": [Expiry(2, 0), Expiry(1, 50)]}
    newest, second, third = (("f", b"q", time, b"") for time in (30, 20, 10))
    findings = Findings()
    assert findings.compare(b"a", [third, newest, second], [newest, second], rules, now_us=60)
    assert findings.compare(b"b", [newest, second], [newest], rules, now_us=100)
    assert (findings.expired, findings.source) == (2, findings.here)
    assert not findings.compare(b"c", [newest, second], [newest], rules, now_us=60)
    assert not findings.compare(b"d", [newest], [], rules, now_us=100)


def test_versions_are_given_to_columns_only_if_that_is_certain():
    a3, a1, b2, b1 = (3, b"a"), (1, b"a"), (2, b"b"), (1, b"b")
    assert by_column([a3, b2], [a3, a1, b2, b1]) == [[a3, a1], [b2, b1]]
    assert by_column([a3, a3], [a3, a1, a3]) == [[a3, a1], [a3]]
    assert by_column([a3, b2], [a3, b2, b2]) is None
    assert by_column([b2], [a3, b2]) is None
    assert by_column([b2], [b2, a3]) is None
    assert by_column([b2], []) is None


def test_hbase_rules():
    assert expiries_of(gc_rule(UNLIMITED, UNLIMITED, 0)) == ()
    assert expiries_of(gc_rule(3, 60, 0)) == (Expiry(0, 60_000_000), Expiry(3, 0))
    assert expiries_of(gc_rule(3, 60, 1)) == (Expiry(1, 60_000_000), Expiry(3, 0))
    descriptor = "'t', {NAME => 'a', VERSIONS => '3'}, {NAME => 'b', VERSIONS => '5', MIN_VERSIONS => '2'}"
    assert [min_versions_in(descriptor, family) for family in "abc"] == [None, 2, None]


def test_keys_are_thinned_evenly():
    assert thinned(b"abcdefgh", 3) == list(b"ceg")
    assert thinned(b"ab", 3) == list(b"ab")
