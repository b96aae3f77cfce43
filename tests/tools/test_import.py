import gzip
import re
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabletdb.tools.transfer import importing, readers
from tests.support.serve import wait_until

CLEAN = 'id,name,note\n007,Zoë,NA\n8,"a, ""b""\nc",\n1e3,C:\\x41, 1.50\n'
EXPECTED = {
    b"007": {"f:id": b"007", "f:name": "Zoë".encode(), "f:note": b"NA"},
    b"8": {"f:id": b"8", "f:name": b'a, "b"\nc'},
    b"1e3": {"f:id": b"1e3", "f:name": rb"C:\x41", "f:note": b" 1.50"},
}
SEMICOLONS = 'id;name;note\n007;Zoë;NA\n8;"a, ""b""\nc";\n1e3;C:\\x41; 1.50\n'
JSON_LINES = (
    '{"id": "007", "name": "Zo\\u00eb", "note": "NA"}\r\n\r\n'
    '{"id": 8, "name": "a, \\"b\\"\\nc", "note": null, "other": null}\r\n'
    '{"id": 1e3, "name": "C:\\\\x41", "note": " 1.50"}'
)


@pytest.fixture
def save(tmp_path):
    def save(content, name="in.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SAME = {
    "clean": ("in.csv", CLEAN),
    "byte-order mark, CRLF": ("IN.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
    "CR, no last newline": ("in.csv", CLEAN.replace("\n", "\r")[:-1]),
    "blank rows": ("in.csv", "\n" + CLEAN.replace("NA\n", "NA\n\n,,\n  \n") + ",,\n\n"),
    "quotes, spaces in the header": ("in.csv", CLEAN.replace('c",', 'c",""').replace("id,name", '"id", name ')),
    "unnamed empty column": ("in.csv", CLEAN.replace("\n", ",\n").replace(",\nc", "\nc")),
    "a space after each comma": ("in.csv", 'id, name, note\n007, Zoë, NA\n8, "a, ""b""\nc", \n1e3, C:\\x41, " 1.50"\n'),
    "tabs": ("in.tsv", SEMICOLONS.replace(";", "\t")),
    "gzip": ("in.csv.gz", gzip.compress(CLEAN.encode())),
    "JSON Lines": ("in.jsonl", "\ufeff" + JSON_LINES),
    "a JSON array": ("in.json", "[\n" + JSON_LINES.replace("}\r", "},\r").replace(', "n', ',\n"n') + "]\n"),
    "a JSON array on one line": (
        "in.json",
        "[" + JSON_LINES.replace("}\r", "},").replace("\n", "").replace("\r", "") + "]",
    ),
    "text": ("in.txt", CLEAN),
}


@pytest.fixture(params=[7, readers.CHUNK_BYTES], ids=["in pieces", "at once"])
def any_pieces(request, monkeypatch):
    monkeypatch.setattr(readers, "CHUNK_BYTES", request.param)


@pytest.mark.parametrize("case", SAME)
def test_cells_stay_as_typed(run, save, case, any_pieces):
    name, content = SAME[case]
    assert run("import", "t", save(content, name), "--key", "id") == "imported 3 rows into new table t\n"
    assert run.contents("t") == EXPECTED


ASSUMED = {
    "the separator is ';'": SEMICOLONS,
    "the separator is a tab": SEMICOLONS.replace(";", "\t"),
    "the separator is '|'": SEMICOLONS.replace(";", "|"),
    "the header is on line 3, below the title 'Staff list'": "Staff list\n\n" + CLEAN,
    "the header is on line 3, below the title 'Staff'": "Staff,,\n,,\n" + CLEAN,
    "the header is on line 2, below the title 'sep='": "sep=;\n" + SEMICOLONS,
    "the encoding is cp1252, in which line 2 has 'Zoë'": CLEAN.encode("cp1252"),
    "the encoding is utf-16": SEMICOLONS.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("assumed", ASSUMED)
def test_what_is_assumed_is_said(run, save, assumed):
    _, said = run.noting("import", "t", save(ASSUMED[assumed]), "--key", "id")
    assert f"in.csv: assumed that {assumed}\n" in said
    assert run.contents("t") == EXPECTED


def test_what_is_given_is_not_assumed(run, save):
    path = save(("a,b,c\n" + SEMICOLONS.replace(";", "§")).encode("mac-roman"))
    run("import", "t", path, "--key", "id", "--skip", 1, "--delimiter", "§", "--encoding", "mac-roman")
    assert run.contents("t") == EXPECTED
    assert "no column 'id'" in run.fails("import", "t", save(SEMICOLONS), "--key", "id", "--delimiter", ",")
    assert "no column 'id'" in run.fails("import", "t", save("Title\n" + CLEAN), "--key", "id", "--skip", 0)


def test_the_first_letter_that_is_not_ascii_may_come_late(run, save, monkeypatch):
    monkeypatch.setattr(readers, "CHUNK_BYTES", 100)
    path = save(("id,a\n" + "".join(f"{n},x\n" for n in range(200)) + "z,São Paulo €5\n").encode("cp1252"))
    assert "line 202 has 'São'" in run.noting("import", "t", path, "--key", "id")[1]
    assert run.contents("t")[b"z"]["f:a"] == "São Paulo €5".encode()


def test_signs_and_accents_in_cp1252(run, save):
    for number, value in enumerate(["£5", "20°", "5 €", "Été à Nîmes", "“so” ± ½"]):
        run.noting("import", "t", save(f"id,a\n{number},{value}\n".encode("cp1252")), "--key", "id")
        assert run.db.table("t").get(str(number))["f:a"] == value.encode()


def test_a_key_column_in_another_case(run, save):
    _, said = run.noting("import", "t", save("id,a\n7,x\n"), "--key", "ID", "--pad", "ID=2")
    assert "'ID' means the column 'id'" in said
    assert run.contents("t") == {b"07": {"f:id": b"7", "f:a": b"x"}}


@pytest.mark.parametrize(("name", "separator"), [("in.tsv", "\t"), ("in.csv", ",")])
def test_a_quote_that_swallows_whole_rows_is_ambiguous(run, save, name, separator, any_pieces):
    path = save('id,t\n0,x\na,"so it began\nb,plain\nc,screen of 15"\n'.replace(",", separator), name)
    line = run.fails("import", "t", path, "--key", "id")
    assert "lines 3 to 5 are ambiguous" in line and "give --quotes" in line and "give --no-quotes" in line
    run("import", "rows", path, "--key", "id", "--no-quotes")
    assert [row["f:t"] for row in run.contents("rows").values()] == [b"x", b'"so it began', b"plain", b'screen of 15"']
    run("import", "one", path, "--key", "id", "--quotes")
    assert run.contents("one")[b"a"]["f:t"].decode() == "so it began\nb,plain\nc,screen of 15".replace(",", separator)


def test_an_export_is_never_ambiguous(run, tmp_path):
    run.db.create_table("t", "f").put("a", {"f:t": "x\nb,y\nc,z"})
    run("export", "t", tmp_path / "out.csv")
    run("import", "copy", tmp_path / "out.csv")
    assert run.contents("copy") == run.contents("t")


@pytest.mark.parametrize("text", [CLEAN, SEMICOLONS])
def test_no_header(run, save, text):
    path = save(text.partition("\n")[2])
    assert "--names" in run.fails("import", "t", path, "--key", "id")
    assert "but --names has 2" in run.fails("import", "t", path, "--key", "id", "--names", "id,name")
    run.noting("import", "t", path, "--key", "id", "--names", "id,name,note")
    assert run.contents("t") == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (",a\n0,x\n", [], {b"0": {"f:a": b"x"}}),
        (",a\n0,x\n", ["--key", "a"], {b"x": {"f:index": b"0", "f:a": b"x"}}),
        ('"","a"\n"0","x"\n', ["--key", "a,index"], {b"x#0": {"f:index": b"0", "f:a": b"x"}}),
        (",g,,h\n,a,b,a\nr,1,2,3\ns,,4,\n", [], {b"r": {"g:a": b"1", "g:b": b"2", "h:a": b"3"}, b"s": {"g:b": b"4"}}),
    ],
    ids=["as the key", "pandas", "R", "cbt"],
)
def test_a_nameless_first_column(run, save, text, options, expected):
    assert "nameless first column" in run.noting("import", "t", save(text), *options)[1]
    assert run.contents("t") == expected


def test_an_empty_first_column_is_no_key(run, save):
    assert "nameless" not in run.noting("import", "t", save(",Title,\n,key,a\n,1,x\n"))[1]
    assert run.contents("t") == {b"1": {"f:key": b"1", "f:a": b"x"}}
    assert "no column 'key'" in run.fails("import", "t", save("id,a\n,x\n2,y\n"))


def test_a_row_past_the_limit(run, save, monkeypatch):
    monkeypatch.setattr(readers, "CHUNK_BYTES", 100)
    monkeypatch.setattr("tabletdb.tools.transfer.text.MAX_ROW_CHARACTERS", 1000)
    monkeypatch.setattr("tabletdb.tools.transfer.delimited._SEARCHED_CHARACTERS", 100)
    for name, start in [("in.csv", "id,a\n1,"), ("in.csv", 'id,a\n1,"'), ("in.json", '[\n{"id": "')]:
        assert "line 2 is past the limit of 1,000" in run.fails(
            "import", "t", save(start + "x" * 5000, name), "--key", "id"
        )


REFUSED = {
    "line 6 has 2 fields, but the header has 3": ("in.csv", CLEAN + "9,x\n"),
    "line 7 has 4 fields": ("in.csv", CLEAN + "\n9,x,y,z\n"),
    "line 6 has nothing in the key column 'id'": ("in.csv", CLEAN + " ,x,y\n"),
    "line 6 has a quote that is not closed": ("in.csv", CLEAN + '9,x,"y\n10,x,y\n'),
    "line 6 repeats the header": ("in.csv", CLEAN + CLEAN),
    "line 2 and line 6 share the key '007'": ("in.csv", CLEAN + "007,x,y\n"),
    "line 6: the row key is 4,097 bytes": ("in.csv", CLEAN + "k" * 4097 + ",x,y\n"),
    "line 56 is not utf-8": ("in.csv", CLEAN.encode() + b",,\n" * 50 + b"9,\xe9,y\n"),
    "no column 'id': give --key some of 'ID', 'Id', or --names": ("in.csv", "ID,Id\n1,x\n"),
    "no column 'id': give --key some of 'nr', 'a', 'b'": ("in.csv", "Title\nnr;a;b\n1;2;3\n"),
    "line 1 is as wide and may be the header or data": ("in.csv", "a,b\n1,2\nid,3\n4,5\n"),
    "line 8 has 2 fields, but the header has 3 (assuming": ("in.csv", "Title\n\n" + SEMICOLONS + "9;x\n"),
    "line 2 has a quote that is not closed": ("in.tsv", 'id\ta\n1\t"so" it began\n'),
    "such as --encoding cp1251": ("in.csv", "id,a\n1,Привет мир\n2,Москва\n".encode("cp1251")),
    "line 3 looks like UTF-8": (
        "in.csv",
        "id,a\n1,Müller and sons of the old town\n".encode("cp1252") + "2,café\n".encode(),
    ),
    "NUL bytes": ("in.csv", "id,a\n1,2\n".encode("utf-16-le")),
    "'a' more than once": ("in.csv", "id,a,a\n1,2,3\n"),
    "line 2 has a value in column 2, which has no name": ("in.csv", "id,,a\n1,2,3\n"),
    "it is empty": ("in.csv", "\n"),
    "in.jsonl: it is empty": ("in.jsonl", ""),
    "line 3: a comma or the array's closing bracket": ("in.json", '[\n {"id": 1}\n {"id": 2}]\n'),
    "a comma with no object after it": ("in.json", '[{"id": 1},]'),
    "line 2: there is more after": ("in.json", '[{"id": 1}]\n[{"id": 2}]'),
    "give --format": ("in.dat", CLEAN),
    "save it as .xlsx": ("in.xls", CLEAN),
    "in.xlsx: it cannot be unpacked": ("in.xlsx", CLEAN),
    "in.zip: it cannot be unpacked": ("in.zip", CLEAN),
    "line 2: it is not one whole JSON object": ("in.jsonl", '{"id": 1}\n{"id": 2\n'),
    "line 1: each row must be an object": ("in.jsonl", "[[1, 2]]\n"),
    "line 2 has nothing in the key column": ("in.jsonl", '{"id": 1}\n{"a": 2}\n'),
    "line 1: an object has the name 'a'": ("in.jsonl", '{"id": 1, "a": 1, "a": 2}\n'),
    "line 1: it is nested too deeply": ("in.jsonl", '{"id":' + "[" * 100_000),
    "line 1: it has half of a surrogate": ("in.jsonl", '{"id": "\\ud800"}\n'),
    "not a whole Parquet file": ("in.parquet", CLEAN),
    "Truncated": ("in.csv.gz", gzip.compress(CLEAN.encode())[:-12]),
}


def test_a_bad_file_is_named_and_writes_nothing(run, save, any_pieces):
    for cause, (name, content) in REFUSED.items():
        assert cause in run.fails("import", "t", save(content, name), "--key", "id")
    assert "absent.csv: No such file" in run.fails("import", "t", "absent.csv", "--key", "id")
    assert run.db.tables() == []


@pytest.mark.parametrize(("keep", "row"), [("first", {"f:a": b"1"}), ("last", {"f:b": b"3"})])
def test_one_whole_row_of_a_key_is_kept(run, save, monkeypatch, keep, row):
    monkeypatch.setattr(readers, "CHUNK_BYTES", 4)
    path = save("id,a,b\nk,1,\nj,,\nk,2,2\nl,,\nk,,3\n")
    assert "left out 2 with a repeated key" in run("import", "t", path, "--key", "id", "--duplicates", keep)
    assert run.contents("t") == {b"j": {"f:id": b"j"}, b"k": {"f:id": b"k", **row}, b"l": {"f:id": b"l"}}


def test_rows_on_one_line_are_told_apart(run, save):
    path = save('[{"id": 1, "a": "x"}, {"id": 2}, {"id": 1, "a": "y"}]', "in.json")
    run("import", "t", path, "--key", "id", "--duplicates", "last")
    assert run.contents("t") == {b"1": {"f:id": b"1", "f:a": b"y"}, b"2": {"f:id": b"2"}}


def test_key_parts_are_joined_and_padded(run, save):
    run("import", "t", save("a,n\nx,10\nx,9\n"), "--key", "a,n", "--pad", "n=3", "--family", "g")
    assert run.contents("t") == {b"x#009": {"g:a": b"x", "g:n": b"9"}, b"x#010": {"g:a": b"x", "g:n": b"10"}}
    for misfit in ("1000", "-1", "1.5"):
        assert "line 2 has a 'n'" in run.fails("import", "t", save(f"n\n{misfit}\n"), "--key", "n", "--pad", "n=3")
    assert "share the key 'a#b#c'" in run.fails("import", "t", save("x,y\na#b,c\na,b#c\n"), "--key", "x,y")


def test_existing_table(run, save):
    run.db.create_table("t", ["only"]).put("1", {"only:a": "old"})
    assert "had rows already" in run("import", "t", save("id,a\n1,new\n"), "--key", "id")
    assert run.contents("t") == {b"1": {"only:id": b"1", "only:a": b"new"}}
    assert "no column family 'g'" in run.fails("import", "t", save("id\n2\n"), "--key", "id", "--family", "g")


def test_typed_values_become_text(run, save, tmp_path):
    run("import", "json", save('{"id": 1, "v": {"a": [1.50, true, "é"]}, "w": false}', "in.jsonl"), "--key", "id")
    assert run.contents("json") == {b"1": {"f:id": b"1", "f:v": '{"a":[1.50,true,"é"]}'.encode(), "f:w": b"false"}}
    columns = {"id": [7], "x": [1.5], "day": [date(2026, 3, 1)], "raw": [b"\xff"], "list": [[1, 2]], "none": [None]}
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    run("import", "t", tmp_path / "in.parquet", "--key", "id")
    cells = {"f:id": b"7", "f:x": b"1.5", "f:day": b"2026-03-01", "f:raw": b"\xff", "f:list": b"[1,2]"}
    assert run.contents("t") == {b"7": cells}


def test_a_failure_part_way_says_how_much_was_written(run, save, monkeypatch):
    run("create", "t", "f")
    batches, written = importing._without_surplus, []

    def dropping_the_family(spool, keys):
        for number, batch in enumerate(batches(spool, keys)):
            if number == 3:
                written.append(wait_until(lambda: run.db.table("t").count()))
                run.db.alter_table("t", drop="f", add="g")
            yield batch

    monkeypatch.setattr(importing, "_without_surplus", dropping_the_family)
    path = save("id,a\n" + "".join(f"{n},{'x' * 20_000}\n" for n in range(600)))
    line = run.fails("import", "t", path, "--key", "id")
    assert "no column family 'f'" in line
    assert written[0] <= int(re.search(r"(\d+) of 600 rows were written", line)[1]) < 600


def test_standard_input(server, db, table_id):
    assert server.run("import", table_id, "-", "--key", "id", input=CLEAN).returncode == 0
    assert {row.key: dict(row) for row in db.table(table_id).scan()} == EXPECTED
