"""The language, case by case, from the files in cases/.

A case is a query, then ` ==> `, then its rows or `error: ` and a part of the message. The arrow may begin a line of its
own. Rows are written as Python values, with `;` between rows. A query that has no SELECT is a list of expressions.
"""

import math
import re
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin
from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.protocol.limits import MAX_QUERY_BYTES, MAX_QUERY_NESTING
from tabletdb.protocol.schema import ROW_KEY_SCHEMA, Schema
from tabletdb.protocol.sql_types import BOOL, BYTES, DATE, FLOAT32, FLOAT64, INT64, STRING, TIMESTAMP, array_of
from tabletdb.sql.calls import OTHER_NAMES
from tabletdb.sql.functions.catalog import SIGNATURES
from tests.sql.local import NOW_US, Local
from tests.tabletserver.read.tablet import Tablet

WORDS = {
    "NULL": None,
    "TRUE": True,
    "FALSE": False,
    "nan": math.nan,
    "inf": math.inf,
    "date": lambda text: (date.fromisoformat(text) - date(1970, 1, 1)).days,
    "time": lambda text: (datetime.fromisoformat(text + "Z") - datetime.fromtimestamp(0, UTC)) // timedelta(0, 0, 1),
}
PARAMETERS = {
    "i": (INT64, 2),
    "negative": (INT64, -1),
    "no_number": (INT64, None),
    "s": (STRING, "b"),
    "b": (BYTES, b"\xff"),
    "no_bytes": (BYTES, None),
    "yes": (BOOL, True),
    "nan": (FLOAT64, math.nan),
    "half": (FLOAT32, 0.5),
    "day": (DATE, 1),
    "moment": (TIMESTAMP, 2000),
    "names": (array_of(STRING), ["a", "c", None]),
    "reals": (array_of(FLOAT64), [1.5, math.nan, None]),
    "nothing": (array_of(BYTES), []),
}
VIEWS = {
    "reds": "SELECT _key AS k, f['n'] AS n, f FROM t WHERE f['colour'] = 'red'",
    "last_red": "SELECT k FROM reds ORDER BY k DESC LIMIT 1",
    "colours": "SELECT f['colour'] AS colour, COUNT(*) AS n FROM t GROUP BY colour",
    "broken": "SELECT\n  gone FROM t",
    "circle": "SELECT 1 AS a FROM circle",
}
CELLS = [
    (b"a", 1, b"colour", 1000, b"blue"),
    (b"a", 1, b"colour", 2000, b"green"),
    (b"a", 1, b"colour", 3000, b"red"),
    (b"a", 1, b"n", 2000, b"10"),
    (b"a", 2, b"doc", 1000, '{"name":"é"}'.encode()),
    (b"a", 3, b"hits", 1000, (5).to_bytes(8)),
    (b"b", 1, b"colour", 1000, b"blue"),
    (b"b", 1, b"n", 1000, b"7"),
    (b"c", 1, b"colour", 2000, b"red"),
    (b"c", 3, b"hits", 1000, (-2).to_bytes(8, signed=True)),
    (b"\xff", 2, b"", 3000, b""),
    (b"\xff", 2, b"\xfe", 3000, b"\0\xff"),
]
_TEXT, _RAW = {"string_type": {}}, {"bytes_type": {}}
_BIG_ENDIAN, _ORDERED = (
    {"int64_type": {"encoding": {name: {}}}} for name in ("big_endian_bytes", "ordered_code_bytes")
)
_TIME = {"timestamp_type": {"encoding": {"unix_micros_int64": {"big_endian_bytes": {}}}}}
# Each table's encoding, fields and keys.
KEYED = {
    "delimited": (
        {"delimited_bytes": {"delimiter": b"#"}},
        {"city": _TEXT, "id": _BIG_ENDIAN, "rest": _RAW},
        [b"oslo#\0\0\0\0\0\0\0\x01#x", b"oslo#\0\0\0\0\0\0\0##", b"rome#" + b"\xff" * 8 + b"#\xff", b"zurich"],
    ),
    "ordered": (
        {"ordered_code_bytes": {}},
        {"one": _RAW, "two": _TEXT, "three": _TEXT},
        [b"\0\0", b"\0\0\0\x01B", b"A", b"A\0\x01\0\0\0\x01C", b"A\0\xffB\0\x01D", b"z\0\x02"],
    ),
    "numbered": ({"singleton": {}}, {"id": _ORDERED}, [b"\x3f\xbf", b"\x7f", b"\x80", b"\xbf", b"\xc0\x40"]),
    "timed": ({"singleton": {}}, {"moment": _TIME}, [(10**6).to_bytes(8)]),
}


class Case(NamedTuple):
    file: str
    line: int
    query: str
    expected: str


def cases_in(path):
    text = re.sub(r"(?m)^#.*", "", path.read_text())
    for case in re.finditer(r"(?s)(\S.*?)\s+==> ([^\n]*(?:\n +[^\n]*)*)", text):
        is_whole = re.search(r"(?i)\bSELECT\b", case[1]) or path.stem == "refusals"
        query = case[1] if is_whole else f"SELECT {case[1]}"
        yield Case(path.stem, text.count("\n", 0, case.start()) + 1, query, " ".join(case[2].split("\n ")))


CASES = [case for path in sorted(Path(__file__).with_name("cases").glob("*.txt")) for case in cases_in(path)]


def sample(directory):
    def tablet(name, cells, key_schema=b""):
        table = pb.Table(name=f"projects/p/instances/i/tables/{name}", annotations={ROW_KEY_SCHEMA: key_schema})
        total = admin.Type(aggregate_type={"input_type": {"int64_type": {}}, "sum": {}}).SerializeToString()
        for number, family in enumerate(["f"] if key_schema else ["f", "g", "sums"], 1):
            table.families.add(id=number, name=family, value_type=total if family == "sums" else b"")
        return Tablet(directory / name, Schema(table), NOW_US).put(cells)

    tablets = {"t": tablet("t", CELLS), "log": tablet("log", CELLS[:1]), "a-b.c": tablet("a-b.c", CELLS[:1])}
    for name, (encoding, fields, keys) in KEYED.items():
        listed = [{"field_name": field, "type_": of} for field, of in fields.items()]
        key_schema = admin.Type.Struct(fields=listed, encoding=encoding).SerializeToString()
        tablets[name] = tablet(name, [(key, 1, b"q", 1000, b"v") for key in keys], key_schema)
    return Local(tablets, VIEWS)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return sample(tmp_path_factory.mktemp("tables"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.file}:{case.line}")
def test_case(local, case):
    if case.expected.startswith("error: "):
        with pytest.raises((InvalidArgument, NotFound), match=re.escape(case.expected.removeprefix("error: "))):
            local.rows(case.query, PARAMETERS)
    elif case.expected.startswith("columns: "):
        columns = local.plan(case.query, PARAMETERS).columns
        assert "columns: " + ", ".join(f"{name} {of}".lstrip() for name, of in columns) == case.expected
    else:
        expected = [] if case.expected == "no rows" else [eval(f"[{row}]", WORDS) for row in case.expected.split("; ")]
        # By their text, which tells 1 from 1.0 and TRUE, and finds NaN equal to itself.
        assert repr(local.rows(case.query, PARAMETERS)) == repr(expected)
        assert repr(local.rows(case.query, PARAMETERS, is_pushed_down=False)) == repr(expected)


def test_every_function_has_a_case():
    text = "\n".join(case.query.upper() for case in CASES if not case.expected.startswith("error: "))
    spellings = {"[]": r"F\['", "[OFFSET]": r"\[OFFSET\(", "[ORDINAL]": r"\[ORDINAL\("}

    def is_used(name):
        written = rf"\b{name}\b" if name[0].isalpha() else re.escape(name)
        return re.search(spellings.get(name, written.replace("CAST AS", "AS").replace(r">\b", ">")), text)

    names = [name for name in [*SIGNATURES, *OTHER_NAMES] if not name.startswith("key field")]
    assert [name for name in names if not is_used(name)] == []


NESTINGS = [
    ("({})", "i", 1),
    ("ABS({})", "i", 1),
    ("DIV({}, 1)", "i", 1),
    ("({} / 1)", "i", 1.0),
    ("GREATEST({}, 0)", "i", 1),
    ("NULLIF({}, 0)", "i", 1),
    ("SQRT({})", "i", 1.0),
    ("CAST({} AS INT64)", "i", 1),
    ("CASE WHEN i > 0 THEN {} END", "i", 1),
    ("CASE {} WHEN 0 THEN 0 WHEN 1 THEN 1 END", "i", 1),
    ("({} BETWEEN FALSE AND TRUE)", "TRUE", True),
    ("({} IN (TRUE, i = 0))", "TRUE", True),
    ("(i > 0 AND {} OR i < 0)", "TRUE", True),
    ("[{}][OFFSET(0)]", "i", 1),
    ("STRUCT({} AS a).a", "i", 1),
    ("DATE({})", "'1970-01-02'", 1),
    ("ARRAY_FILTER({}, e -> e > 0)", "[i]", [1]),
    ("IF(i > 0, {}, NULL)", "i", 1),
    ("COALESCE({}, 0)", "i", 1),
    ("ARRAY_REVERSE({})", "[i]", [1]),
    ("IFNULL({}, 0)", "i", 1),
    ("GREATEST(i * 1 * 1 * 1 * 1 * 1, {})", "i", 1),
    ("(i * 1 * 1 * 1 * 1 * 1 > 0 AND {})", "TRUE", True),
]


@pytest.mark.parametrize(("form", "text", "expected"), NESTINGS)
def test_nesting_is_quick_up_to_its_limit(local, form, text, expected):
    for _ in range(MAX_QUERY_NESTING - 1):
        text = form.format(text)
    started = time.process_time()
    assert local.rows(f"SELECT {text} FROM UNNEST([1]) i") == [[expected]]
    assert time.process_time() - started < 3
    with pytest.raises(InvalidArgument, match=r"line 1, column \d+: the query is nested too deeply"):
        local.rows(f"SELECT (({text})) FROM UNNEST([1]) i")


def test_nested_queries_are_quick_up_to_the_limit(local):
    text = "SELECT _key, 0 AS n FROM t"
    for _ in range(MAX_QUERY_NESTING):
        text = f"SELECT _key, n + 1 AS n FROM ({text}) WHERE _key < 'b'"
    started = time.process_time()
    assert local.rows(text) == [[b"a", MAX_QUERY_NESTING]]
    assert time.process_time() - started < 3


@pytest.mark.parametrize("form", ["ARRAY_TRANSFORM([1], e -> {})[0]", "CASE i * i * i * i * i WHEN 1 THEN {} END"])
def test_lambdas_lie_at_most_eight_deep(local, form):
    text = "i"
    for _ in range(8):
        text = form.format(text)
    assert local.rows(f"SELECT {text} FROM UNNEST([1]) i") == [[1]]
    with pytest.raises(InvalidArgument, match="over 8 deep"):
        local.rows(f"SELECT {form.format(text)} FROM UNNEST([1]) i")


def test_aliases_that_double_at_each_level_are_refused(local):
    text = "SELECT 1 AS n"
    for _ in range(30):
        text = f"SELECT n + n AS n FROM ({text})"
    with pytest.raises(InvalidArgument, match="too large"):
        local.rows(text)


@pytest.mark.parametrize(
    ("start", "piece", "end", "expected"),
    [
        ("SELECT LENGTH('", "a", "') > 1", [[True]]),
        ("SELECT _key FROM t WHERE _key IN (", "'key-123456789',", "'a')", [[b"a"]]),
        ("SELECT ", "1+", "1", "nested too deeply"),
        ("SELECT ", "NOT ", "TRUE", "nested too deeply"),
        ("SELECT ", "- ", "1", "nested too deeply"),
        ("SELECT ", "(", "1", "nested too deeply"),
        ("SELECT CAST(NULL AS ", "ARRAY<", "INT64)", "line 1"),
        ("SELECT ", "12345678,", "1", "limit"),
    ],
)
def test_the_longest_texts_are_answered_or_refused_in_good_time(local, start, piece, end, expected):
    text = start + piece * ((MAX_QUERY_BYTES - len(start + end)) // len(piece)) + end
    started = time.process_time()
    if isinstance(expected, str):
        with pytest.raises(InvalidArgument, match=expected):
            local.rows(text)
    else:
        assert local.rows(text) == expected
    assert time.process_time() - started < 10
