"""Our answers beside those of ZetaSQL, Google's own implementation of the language. We may refuse, but not differ."""

import itertools
import json
import math
import random
import re
import subprocess
import sys

import pytest

from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.sql.functions import aggregates
from tabletdb.sql.functions.catalog import SIGNATURES
from tabletdb.sql.functions.times import DATE_PARTS
from tests.sql.local import Local
from tests.sql.test_cases import CASES
from tests.sql.test_fuzz import mutated
from tests.support.maven import cached, run_tool

pytestmark = pytest.mark.slow

VERSION = "0.1.5"
# It runs in an environment of its own, and answers each line's query with its rows or its error.
PROGRAM = """
import json, os, sys
import wasmtime

compiled = os.path.join(sys.prefix, "zetasql.compiled")
compile_module = wasmtime.Module.from_file
def load(engine, path):
    if not os.path.exists(compiled):
        with open(compiled + ".new", "wb") as file:
            file.write(compile_module(engine, path).serialize())
        os.rename(compiled + ".new", compiled)
    return wasmtime.Module.deserialize_file(engine, compiled)
wasmtime.Module.from_file = load

from zetasql.api import CatalogBuilder
from zetasql.core.exceptions import ServerError
from zetasql.core.local_service import ZetaSqlLocalService
from zetasql.types import AnalyzerOptions, LanguageOptions, ZetaSQLBuiltinFunctionOptions
from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2 as pb

service, language = ZetaSqlLocalService.get_instance(), LanguageOptions.maximum_features()
language.product_mode = 1  # External, as Bigtable's.
functions = ZetaSQLBuiltinFunctionOptions(language_options=language)
catalog = service.register_catalog(simple_catalog=CatalogBuilder("c").with_builtin_functions(functions).build())
options = AnalyzerOptions(language_options=language, default_timezone="UTC").to_proto()
[client] = [each for each in vars(service).values() if hasattr(each, "call_grpc_func")]

def call(method, request, response=pb.EvaluateQueryResponse):
    return client.call_grpc_func("ZetaSqlLocalService_" + method, request, response)

def plain(value):
    kind = value.WhichOneof("value")
    held = kind and getattr(value, kind)
    if kind in ("array_value", "struct_value"):
        return [plain(each) for each in (held.element if kind == "array_value" else held.field)]
    if kind == "timestamp_value":
        return held.ToMicroseconds()
    if kind == "bytes_value":
        return {"hex": held.hex()}
    return held if isinstance(held, int | float | str) else kind

for line in sys.stdin:
    try:
        request = pb.EvaluateQueryRequest(sql=json.loads(line), options=options)
        request.registered_catalog_id = catalog.registered_id
        response = call("EvaluateQuery", request)
        answer = [[plain(cell) for cell in row.cell] for row in response.content.table_data.row]
    except ServerError as error:
        answer = str(error)
    print(json.dumps(answer), flush=True)
"""

VALUES = {
    "INT64": "0 | 1 | -1 | 2 | 3 | -3 | 12 | 64 | 255 | 2024 | 9223372036854775807 | -9223372036854775808",
    "FLOAT64": "0.0 | -0.0 | 1.0 | -1.0 | 0.5 | -2.5 | 0.1 | 2.675 | 1e15 | 1e308 | 5e-324 | 9223372036854775808.0 | "
    "CAST('inf' AS FLOAT64) | CAST('-inf' AS FLOAT64) | CAST('nan' AS FLOAT64)",
    "FLOAT32": " | ".join(f"CAST('{x}' AS FLOAT32)" for x in ("0", "1.5", "-0.1", "3e38", "16777216", "inf", "nan")),
    "STRING": r"'' | 'a' | 'ab' | 'abcab' | ' a,b ' | 'é' | 'ßİΣ' | '\x00' | '%a_' | 'a*' | '(a)|b' | '\\1' | '12' | "
    r"' -0x1f' | '1e3' | 'TRUE' | 'YQ==' | 'YQ' | 'MFRA' | '2024-02-29' | '\\b' | '^'",
    "BYTES": r"b'' | b'a' | b'ab' | b'abcab' | b'\xff\x00a' | b'\xc3\xa9' | b'\xe2\x82' | "
    r"b'%a_' | b'a*' | b'\\0' | b'.'",
    "BOOL": "TRUE | FALSE",
    "DATE": " | ".join(f"DATE '{x}'" for x in ("0001-01-01", "1969-12-31", "2021-01-03", "2024-02-29", "9999-12-31")),
    "TIMESTAMP": "TIMESTAMP '0001-01-01 00:00:00' | TIMESTAMP '1969-12-31 23:59:59.9995' | TIMESTAMP '1880-01-01' | "
    "TIMESTAMP '2024-03-10 10:30:00.12' | TIMESTAMP '2024-11-03 09:30:00' | TIMESTAMP '9999-12-31 23:59:59.999999'",
    "zone": "'UTC' | 'America/Los_Angeles' | 'Asia/Kolkata' | '+05:30' | '-8' | 'UTC+3' | "
    "'+0530' | 'Z' | '' | '+14:59'",
    "format": " | ".join(f"'%{code}'" for code in [*"YymdHIMSjbBaApeklUWVuwFTRDGQszZcx", "E*S", "E3S", "E4Y", "Ez"])
    + " | '%F %T' | '%Y%m%d' | '%F %H:%M:%E*S%Ez' | '%d %b %Y' | '%I:%M %p' | 'é%'",
    "time": "'2024-02-29' | '2024-2-9 1:2:3' | '2024-02-29T23:59:60.5Z' | '2024-03-10 02:30:00 America/Los_Angeles' | "
    "'2024-02-29 12:00' | '2024-02-29 12:00:00.5+01:00' | ' 2024-02-29 ' | '24-02-29' | '2024-02-30' | '20240229' | "
    "'2024-02-29+01' | '2024-02-29 12:00:00 +01' | '2024-02-29 12:00:00' | '7' | '12' | '60' | '366' | 'Feb' | 'pm' | "
    "'9 february 2024' | '12:30 AM' | '+0100' | '02/29/24'",
    "json": r"""'{"a":1.10,"b":[1,null,"x",{"c":true}]}' | '{"a":null,"a":2}' | """
    r"""'[[1],"\\u00e9\\n\\/"]' | '"x"' | '' | """
    r"""'null' | '{"a":1' | '{"a":1} x' | '{"a b":-0,"a":{"b":1e2}}' | '[1,true,null]' | '{"a":"\\ud83d\\ude00"}'""",
    "path": r"""'$' | '$.a' | '$.b' | '$.b[3].c' | '$[0]' | '$[1]' | '$."a b"' | "$['a b']" | """
    r"""'$.a b' | 'a' | '$.a.b'""",
}
VALUES = {name: listed.split(" | ") for name, listed in VALUES.items()}
INFIX = {*"+-*/=<>&|^", "!=", "<=", ">=", "||", "<<", ">>", "LIKE", "IS DISTINCT FROM"}
# This build lacks some functions and their forms for BYTES, and has BigQuery's rule against `x = NULL`.
EXTENSIONS = re.compile(
    r"Function not found|No matching signature for function (SAFE.)?(JSON_|TO_)|UNIMPLEMENTED|cannot be literal NULL"
    # We are more lenient in these: an expression may be grouped by, and a repeated column is not ambiguous.
    r"|table alias \w+ which is neither|is ambiguous"
)


class Oracle:
    def __init__(self, process):
        self._process, self._local = process, Local()
        self.compared, self.differences = 0, []

    def ask(self, query):
        print(json.dumps(query), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def compare(self, query, *, is_ordered=True):
        try:
            ours = self._local.rows(query)
        except (InvalidArgument, NotFound):
            return
        if UNSETTLED.search(query) or (isinstance(theirs := self.ask(query), str) and EXTENSIONS.search(theirs)):
            return
        self.compared += 1
        if not is_ordered and not isinstance(theirs, str):
            ours, theirs = (sorted(comparable(rows), key=repr) for rows in (ours, theirs))
        if repr(comparable(ours)) != repr(comparable(theirs)):
            self.differences.append(f"{query}\n    ours {ours!r:.200}\n    theirs {theirs!r:.200}")


def comparable(value):
    if isinstance(value, dict):
        return bytes.fromhex(value["hex"])
    if isinstance(value, float) and math.isfinite(value):
        # Libraries of mathematics differ in the last bit.
        return float(f"{value + 0:.14g}")
    return [*map(comparable, value)] if isinstance(value, list | tuple) else value


@pytest.fixture
def oracle():
    def fetch(directory):
        run_tool(sys.executable, "-m", "venv", "--clear", directory)
        run_tool(directory / "bin/python", "-m", "pip", "install", f"zetasql=={VERSION}")

    command = [cached(f"zetasql-{VERSION}", fetch) / "bin/python", "-c", PROGRAM]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Oracle(process)


# In these, ZetaSQL's answer is one of several that the language allows, or an accident of its build.
UNSETTLED = re.compile(
    r"ANY_VALUE|; ;|(AVG|DISTANCE).*inf|(STDDEV|VAR).*e-324|ud83d|'%[kl]'|UNNEST\(NULL|PARSE.*'%F"
    # We differ: text that is not JSON gives NULL, even if the value comes before the fault; and a bad literal is NULL.
    r"""|JSON.*(\} x|"a":1)'|SAFE.DATE\('[^']*'\)"""
)


def value_of(rng, kind):
    if rng.random() < 0.06:
        return f"CAST(NULL AS {kind if kind.isupper() else 'STRING'})"
    if kind.startswith("ARRAY<"):
        element = kind[6:-1]
        return f"{kind}[{', '.join(value_of(rng, element) for _ in range(rng.choice([0, 1, 2, 2, 2, 3])))}]"
    return rng.choice(VALUES[kind])


def meaning_of(name, place, kind, parameters):
    """Random text is seldom a format, a zone or a path."""
    if kind != "STRING":
        return kind
    if name.startswith("JSON_"):
        return "path" if place else "json"
    if name.startswith(("FORMAT_", "PARSE_")) and not place:
        return "format"
    if (name.startswith("PARSE_") and place == 1) or (not place and name.endswith(("DATE", "TIMESTAMP"))):
        return "time"
    return "zone" if {"DATE", "TIMESTAMP"} & {name, *parameters} or name.startswith("PARSE_") else kind


def call_of(rng, name, signature):
    generic = rng.choice(["INT64", "STRING", "BYTES", "FLOAT64", "DATE", "BOOL"])
    kinds = [re.sub(r"\b[TS]\b", generic, each) for each in signature.parameters]
    if name in aggregates.NAMES:
        arguments = ["x", *(value_of(rng, kind) for kind in kinds[1:])]
        order = " ORDER BY x" * name.endswith("_AGG")
        values = value_of(rng, f"ARRAY<{kinds[0] if kinds else generic}>")
        return f"{name}({rng.choice(['', 'DISTINCT '])}{', '.join(arguments)}{order}) FROM UNNEST({values}) x"
    arguments = [value_of(rng, meaning_of(name, place, kind, kinds)) for place, kind in enumerate(kinds)]
    if name in DATE_PARTS and len(kinds) > (place := DATE_PARTS[name][0]):
        arguments[place] = rng.choice(sorted(DATE_PARTS[name][1]))
        if name.endswith(("_ADD", "_SUB")):
            arguments[1:] = [f"INTERVAL {arguments[1]} {arguments[2]}"]
    first, *rest = arguments
    if name == "EXTRACT":
        return f"EXTRACT({rest[0]} FROM {' AT TIME ZONE '.join([first, *rest[1:]])})"
    if name.startswith("CAST AS"):
        return f"{rng.choice(['', 'SAFE_'])}CAST({first} {name[5:]})"
    if name.startswith("["):
        return f"({first})[{rng.choice(['', 'SAFE_'])}{name[1:-1]}({rest[0]})]"
    if name in INFIX and rest:
        return f"{first} {name} {rest[0]}"
    special = {"IS NULL": "{} IS NULL", "IN": "{} IN UNNEST({})", "NOT": "NOT {}", "-": "-({})", "~": "~({})"}
    if name in special:
        return special[name].format(*arguments)
    return f"{rng.choice(['', 'SAFE.'])}{name}({', '.join(arguments)})"


def calls(rng, each):
    for name, signatures in SIGNATURES.items():
        for signature in signatures:
            if not name.startswith("key field") and "MAP<T>" not in signature.parameters:
                yield from dict.fromkeys(f"SELECT {call_of(rng, name, signature)}" for _ in range(each))


def mixtures(rng, count):
    """Operators without parentheses, and operands of any type."""
    operands = ["1", "2", "7", "-3", "2.5", "NULL", "TRUE", "'a'", "b'a'", "[1]", "[]", "CAST(1 AS FLOAT32)", "(1 + 1)"]
    operands += ["DATE '2024-01-01'", "'2024-01-02'", "[1.5]", "['a']", "[NULL]", "(1, 'a')", "(NULL, b'a')"]
    forms = ["IF(TRUE, {}, {})", "COALESCE({}, {})", "[{}, {}]", "{} IN ({})", "{} IN UNNEST({})", "GREATEST({}, {})"]
    forms += ["NULLIF({}, {})", "ARRAY_INCLUDES({}, {})", "CASE {} WHEN {} THEN 1 END", "CONCAT({}, {})"]
    forms += [f"{{}} {operator} {{}}" for operator in sorted(INFIX)]
    for _ in range(count):
        yield "SELECT " + rng.choice(forms).format(rng.choice(operands), rng.choice(operands))
        operators = rng.choices([*"+-*&|^=<", "<<", ">>", "AND", "OR", "IS NULL AND", "+ -", "* ~"], k=3)
        terms = zip(rng.choices(["1", "2", "3", "7"], k=4), [*operators, ""], strict=True)
        yield "SELECT " + " ".join(itertools.chain(*terms))


def test_every_signature_with_edge_values(oracle):
    for query in itertools.chain(calls(random.Random(1), 5), mixtures(random.Random(1), 400)):
        oracle.compare(query)
    assert not oracle.differences, "\n".join(oracle.differences)
    assert oracle.compared > 1500


def test_the_cases_without_tables_and_their_mutations(oracle):
    rng = random.Random(1)
    queries = [
        case.query for case in CASES if case.file in ("literals", "operators", "select") and "@" not in case.query
    ]
    for query in [*queries, *(mutated(rng, rng.choice(queries)) for _ in range(3000))]:
        oracle.compare(query, is_ordered=False)
    assert not oracle.differences, "\n".join(oracle.differences)
    assert oracle.compared > 200
