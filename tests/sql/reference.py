"""Random queries, each as its text and as plain Python that answers it. It shares no code with tabletdb.sql.

A table is {key: {(family, qualifier): {timestamp: value}}}. Expressions see a row as its key and its newest values.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

LETTERS = [b"\0", b"a", b"b", b"%", b"\xff"]
COLUMNS = [("f", b"x"), ("f", b"\xff"), ("f", b""), ("g", b"x")]
TIMES = [1000, 2000, 3000, 4000]
COMPARISONS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class Term(NamedTuple):
    text: str
    # From a key and its row.
    value: Callable


def random_bytes(rng, least=0, most=2):
    return b"".join(rng.choices(LETTERS, k=rng.randint(least, most)))


def random_table(rng):
    def versions():
        return {time: random_bytes(rng) for time in rng.sample(TIMES, rng.randint(1, 3))}

    keys = sorted({random_bytes(rng, 1, 3) for _ in range(90)})
    return {key: {column: versions() for column in rng.sample(COLUMNS, rng.randint(1, 4))} for key in keys}


def newest(table, as_of=TIMES[-1]):
    rows = {}
    for key, columns in table.items():
        for column, versions in columns.items():
            if times := [time for time in versions if time <= as_of]:
                rows.setdefault(key, {})[column] = versions[max(times)]
    return rows


def quoted(value):
    return "b'" + "".join(f"\\x{byte:02x}" for byte in value) + "'"


def strict(form, function, *terms):
    """NULL if any of its terms is."""

    def value(*row):
        values = [term.value(*row) for term in terms]
        return None if None in values else function(*values)

    return Term(form.format(*(term.text for term in terms)), value)


def logical(word, terms):
    def value(*row):
        values, decisive = [term.value(*row) for term in terms], word == "OR"
        return decisive if decisive in values else None if None in values else not decisive

    return Term("(" + f" {word} ".join(term.text for term in terms) + ")", value)


def is_like(value, pattern):
    regex = b"".join({b"%": b".*", b"_": b"."}.get(bytes([byte]), b"\\x%02x" % byte) for byte in pattern)
    return re.fullmatch(regex, value, re.DOTALL) is not None


KEY = Term("_key", lambda key, _: key)


def cell(column):
    return Term(f"{column[0]}[{quoted(column[1])}]", lambda _, row: row.get(column))


def family(name):
    return Term(name, lambda _, row: {column[1]: value for column, value in sorted(row.items()) if column[0] == name})


class Queries:
    def __init__(self, rng, table):
        self._rng, self._table = rng, table
        # Those of the latest query.
        self.parameters = {}

    def constant(self, value=None):
        rng, value = self._rng, random_bytes(self._rng) if value is None else value
        if (choice := rng.random()) < 0.04:
            return Term("CAST(NULL AS BYTES)", lambda *_: None)
        if choice < 0.3:
            self.parameters[name := f"p{len(self.parameters)}"] = value
            return Term(f"@{name}", lambda *_: value)
        return Term(f"FROM_HEX('{value.hex()}')" if choice < 0.4 else quoted(value), lambda *_: value)

    def operand(self):
        rng = self._rng
        plain = KEY if rng.random() < 0.4 else cell(rng.choice(COLUMNS))
        return strict("REVERSE({})", lambda value: value[::-1], plain) if rng.random() < 0.1 else plain

    def condition(self, depth=0):
        rng, tested = self._rng, self.operand()
        match rng.randrange(11 if depth < 3 else 7):
            case 0 | 1:
                sign = rng.choice([*COMPARISONS])
                sides = rng.sample([tested, self.operand() if rng.random() < 0.1 else self.constant()], 2)
                return strict(f"{{}} {sign} {{}}", getattr(operator, COMPARISONS[sign]), *sides)
            case 2:
                return Term(f"{tested.text} IS NULL", lambda *row: tested.value(*row) is None)
            case 3:
                return strict("STARTS_WITH({}, {})", bytes.startswith, tested, self.constant())
            case 4:
                pattern = random_bytes(rng, 0, 1) + rng.choice([b"", b"%", b"%", b"_", b"%a"])
                return strict("{} LIKE {}", is_like, tested, self.constant(pattern))
            case 5:
                listed = [self.constant() for _ in range(rng.randint(1, 4))]
                found = logical("OR", [strict("", operator.eq, tested, each) for each in listed])
                return found._replace(text=f"{tested.text} IN ({', '.join(each.text for each in listed)})")
            case 6:
                low, high = self.constant(), self.constant()
                both = logical("AND", [strict("", operator.ge, tested, low), strict("", operator.le, tested, high)])
                return both._replace(text=f"{tested.text} BETWEEN {low.text} AND {high.text}")
            case 7 | 8:
                return strict("NOT ({})", operator.not_, self.condition(depth + 1))
        return logical(rng.choice(["AND", "OR"]), [self.condition(depth + 1) for _ in range(rng.randint(2, 3))])

    def next(self):
        """A query whose order is settled, and its rows."""
        rng, self.parameters = self._rng, {}
        if rng.random() < 0.12:
            return self._history()
        as_of = rng.choice([None, None, None, 1000, 2500, 2999])
        condition, rows = self.condition(), newest(self._table, as_of or TIMES[-1])
        source = f"FROM {{table}}{f'(as_of => TIMESTAMP_MICROS({as_of}))' if as_of else ''} WHERE {condition.text}"
        kept = [row for row in sorted(rows.items()) if condition.value(*row)]
        text, result = rng.choice([self._listed, self._listed, self._listed, self._sorted, self._grouped])(source, kept)
        if rng.random() < 0.4:
            limit, offset = rng.randrange(12), rng.choice([0, 0, 1, 5])
            return f"{text} LIMIT {limit} OFFSET {offset}", result[offset : offset + limit]
        return text, result

    def _listed(self, source, rows):
        rng = self._rng
        offered = [KEY, family("f"), family("g"), *map(cell, COLUMNS), strict("LENGTH({})", len, cell(COLUMNS[0]))]
        terms, order = rng.sample(offered, rng.randint(1, 3)), rng.choice(["", " ORDER BY _key", " ORDER BY _key DESC"])
        result = [[term.value(*row) for term in terms] for row in rows[:: -1 if "DESC" in order else 1]]
        return f"SELECT {', '.join(term.text for term in terms)} {source}{order}", result

    def _sorted(self, source, rows):
        term = self.operand()
        result = sorted(([term.value(*row), row[0]] for row in rows), key=_by_first, reverse=True)
        return f"SELECT {term.text} AS v, _key AS k {source} ORDER BY v DESC, k", result

    def _grouped(self, source, rows):
        term, counted, groups = self.operand(), cell(self._rng.choice(COLUMNS)), defaultdict(list)
        for row in rows:
            groups[term.value(*row)].append(counted.value(*row))
        result = [
            [group, len(values), max((value for value in values if value is not None), default=None)]
            for group, values in groups.items()
        ]
        text = f"SELECT {term.text} AS v, COUNT(*) AS n, MAX({counted.text}) AS m {source} GROUP BY v ORDER BY v"
        return text, sorted(result, key=_by_first)

    def _history(self):
        rng, column = self._rng, self._rng.choice(COLUMNS)
        after, before, count = rng.choice([0, 1000, 1999]), rng.choice([2000, 3001, 9000]), rng.randint(1, 3)
        condition = strict("{} >= {}", operator.ge, KEY, self.constant())
        result = []
        for key, row in sorted(self._table.items()):
            versions = sorted(row.get(column, {}).items(), reverse=True) if condition.value(key, None) else []
            result += [[key, *version] for version in versions if after < version[0] < before][:count]
        span = f"after => TIMESTAMP_MICROS({after}), before => TIMESTAMP_MICROS({before}), latest_n => {count}"
        inner = f"SELECT _key, {cell(column).text} AS v FROM {{table}}(with_history => TRUE, {span})"
        source = f"UNPACK(({inner})) WHERE {condition.text}"
        return f"SELECT _key, UNIX_MICROS(_timestamp) AS t, v FROM {source} ORDER BY _key, t DESC", result


def _by_first(row):
    return row[0] is not None, row[0] or b""
