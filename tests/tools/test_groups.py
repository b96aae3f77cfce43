import pytest


def groups(run, table="t"):
    return {name: family["group"] for name, family in run.json("describe", table)["families"].items()}


@pytest.fixture
def flights(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("id,dep,arr,dest\n1,2,3,HNL\n4,,6,\n")
    return path


def test_create_alter_and_describe(run):
    run("create", "t", "a", "b", "c", "--group", "small=a, b", "--max-versions", "3")
    run("put", "t", "k", "a:q=1", "b:q=2", "c:q=3")
    assert groups(run) == {"a": "small", "b": "small", "c": None}
    assert [line.split()[-1] for line in run("describe", "t").splitlines()[1:]] == ["GROUP", "small", "small", "3"]

    run("alter", "t", "a", "--max-versions", "2")
    assert groups(run)["a"] == "small"
    run("alter", "t", "b", "--max-versions", "1", "--group", "big=b,d", "--add", "d", "--ungroup", "a")
    assert groups(run) == {"a": None, "b": "big", "c": None, "d": "big"}
    assert [family.max_versions for family in run.db.describe("t").families.values()] == [2, 1, 3, 1]

    run("alter", "t", "--ungroup", "b", "--ungroup", "d")
    assert "GROUP" not in run("describe", "t")
    assert run.contents("t") == {b"k": {"a:q": b"1", "b:q": b"2", "c:q": b"3"}}


def test_mistakes_change_nothing(run):
    run("create", "t", "a", "b")
    for words, message in [
        ("create u a --group small", "--group takes GROUP=FAMILY"),
        ("create u a --group =a", "--group takes GROUP=FAMILY"),
        ("create u a --group x=a,", "--group takes GROUP=FAMILY"),
        ("create u a --group x/y=a", "group name 'x/y' is not valid"),
        ("create u a --group x=b", "'b', which is not among the families"),
        ("create u a a", "'a' is given twice"),
        ("alter t --group x=a --group y=a", "in both x and y"),
        ("alter t --group x=a --ungroup a", "both --group and --ungroup"),
        ("alter t --group x=a,typo", "no column family 'typo'"),
    ]:
        assert message in run.fails(*words.split())
    assert (run.db.tables(), groups(run)) == (["t"], {"a": None, "b": None})


def test_import_fills_several_families(run, flights):
    words = ["import", "t", flights, "--key", "id", "--family", "delays=dep,arr", "--group", "hot=delays"]
    run(*words)
    run(*words)
    assert groups(run) == {"delays": "hot", "f": None}
    assert run.contents("t") == {
        b"1": {"f:id": b"1", "f:dest": b"HNL", "delays:dep": b"2", "delays:arr": b"3"},
        b"4": {"f:id": b"4", "delays:arr": b"6"},
    }
    assert "alter t --group cold=f" in run.fails(*words, "--group", "cold=f")


def test_the_other_columns_go_to_the_family_that_is_left(run, flights):
    run("create", "t", "main", "delays")
    run("import", "t", flights, "--key", "id", "--family", "delays=dep,arr")
    run("import", "u", flights, "--key", "id", "--family", "delays=dep", "--family", "main", "--family", "delays=arr")
    assert run.contents("t") == run.contents("u")
    assert run.contents("t")[b"4"] == {"main:id": b"4", "delays:arr": b"6"}


def test_a_json_field_may_first_appear_far_down(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tabletdb.tools.transfer.readers.CHUNK_FIELDS", 0)
    path = tmp_path / "in.jsonl"
    path.write_text('{"id": 1}\n{"id": 2, "late": 3}\n')
    assert "column 'never', which is not there" in run.fails("import", "t", path, "--key", "id", "--family", "g=never")
    run("import", "t", path, "--key", "id", "--family", "g=late")
    assert run.contents("t")[b"2"] == {"f:id": b"2", "g:late": b"3"}


def test_a_wrong_import_makes_no_table(run, flights):
    for words, message in [
        ("--family g=dep,typo", "column 'typo', which is not there"),
        ("--family g=dep --family h=dep", "column 'dep' in both g and h"),
        ("--family g --family h", "only one --family"),
        ("--family g=", "--family takes FAMILY=COLUMN"),
        ("--group x=g", "'g', which is not among its families: f"),
    ]:
        assert message in run.fails("import", "t", flights, "--key", "id", *words.split())
    assert run.db.tables() == []
