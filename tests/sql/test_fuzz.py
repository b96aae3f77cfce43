"""Queries that are nearly right. Only InvalidArgument may come of one, and none of its text may reach DuckDB's."""

import contextlib
import random
import re

import pytest

from tabletdb.protocol.errors import InvalidArgument, NotFound
from tests.sql.test_cases import CASES, PARAMETERS, sample

TOKEN = re.compile(r"""[bBrR]{0,2}(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|`[^`]*`|\d+\.\d+|@?\w+|[-<>=!|]+|\S""")
_WORDS = r"""
    SELECT FROM WHERE GROUP BY ORDER HAVING LIMIT OFFSET AS ON USING JOIN LEFT CROSS INNER OUTER UNNEST WITH ALL
    DISTINCT AND OR NOT IN IS LIKE BETWEEN CASE WHEN THEN ELSE END NULL TRUE ASC DESC NULLS FIRST IGNORE RESPECT
    INTERVAL DAY STRUCT ARRAY INT64 STRING DATE TIMESTAMP CAST SAFE EXCEPT REPLACE OVER FILTER ESCAPE COLLATE AT
    TIME ZONE ANY SOME UNION TOP FETCH ONLY ROWS PERCENT FOR UPDATE INTO ISNULL NOTNULL ILIKE XOR DIV MOD VALUES
    LATERAL QUALIFY WINDOW ( ) [ ] { } , . ; * + - / < > = == <> <=> ! ~ & | ^ || && -> => := ? ?? @ @@ $ # \ () 0 1
    1.5 1e 0x 'a' b'a' x f t
"""
WORDS = _WORDS.split()


def mutated(rng, query):
    tokens = TOKEN.findall(query)
    for _ in range(rng.choice([1, 1, 1, 2])):
        place, other = rng.randrange(len(tokens) or 1), rng.choice([rng.choice(WORDS), rng.choice(tokens or WORDS)])
        here = tokens[place : place + 2]
        tokens[place : place + 2] = rng.choice([here[1:], [other, *here], [other, *here[1:]], here[::-1], here * 2])
    return " ".join(tokens)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return sample(tmp_path_factory.mktemp("tables"))


@pytest.mark.parametrize("seed", range(2))
def test_a_mutated_query_is_answered_or_refused_with_its_place(local, seed):
    rng, answered = random.Random(seed), 0
    for _ in range(1500):
        query = mutated(rng, rng.choice(CASES).query)
        try:
            local.plan(query, PARAMETERS)
        except NotFound:
            continue
        except InvalidArgument as error:
            assert re.match(r"line \d+, column \d+: ", str(error)), query
            continue
        with contextlib.suppress(InvalidArgument):
            local.rows(query, PARAMETERS)
            answered += 1
    assert answered > 20


def test_no_name_or_value_of_a_query_reaches_the_statement(local):
    def marked(token):
        if token[0][-1] in "'\"":
            return f"{token[0][:-1]}marker{token[0][-1]}"
        return "987654321" if token[0].isdigit() else f"marker_{token[0]}" if token[0] in ("x", "e", "o") else token[0]

    checked = 0
    for case in CASES:
        with contextlib.suppress(InvalidArgument, NotFound):
            plan = local.plan(query := TOKEN.sub(marked, case.query), PARAMETERS)
            for statement in filter(None, [plan.statement, plan.constants]):
                assert not re.search("marker|987654321", statement.text), query
            checked += 1
    assert checked > len(CASES) / 3
