"""The part of GoogleSQL's syntax that is accepted."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# sqlglot passes over many mistakes and accepts other dialects, so a text must first fit these rules. They leave
# precedence to it. The first alternative that fits is taken. <…> may be left out, and {…} may be repeated as well.
_RULES = {
    "query": "'(' query ')' | select",
    "select": "SELECT <ALL | DISTINCT> item {',' item} <','> <rows> <order> <limit>",
    "item": "'*' <except> | expression <'.' '*' <except> | alias>",
    "except": "EXCEPT '(' name {',' name} ')'",
    "alias": "<AS> name",
    "rows": "FROM source {join} <WHERE expression> <GROUP BY group> <HAVING expression>",
    "group": "ALL | list",
    "join": "',' source | CROSS JOIN source | <INNER | LEFT <OUTER>> JOIN source <ON expression>",
    "source": "unnest <alias> <WITH OFFSET <alias>> | '(' query ')' <alias> | table <'(' <arguments> ')'> <alias>",
    "table": "name {'.' name | '-' name | '-' number}",
    "unnest": "UNNEST '(' expression ')'",
    "order": "ORDER BY key {',' key}",
    "key": "expression <ASC | DESC> <NULLS FIRST | NULLS LAST>",
    "limit": "LIMIT expression <OFFSET expression>",
    "list": "expression {',' expression}",
    "expression": "{NOT} sum <test> {AND {NOT} sum <test> | OR {NOT} sum <test>}",
    "test": "comparison sum | IS <NOT> tested | <NOT> membership",
    "tested": "NULL | TRUE | FALSE | DISTINCT FROM sum",
    "membership": "IN unnest | IN '(' inner ')' | LIKE sum | BETWEEN sum AND sum",
    "sum": "term {operator term}",
    "term": "{'-' | '+' | '~'} value {'[' expression ']' | '.' name <call> | '.' keyword call}",
    "value": "string {string} | number | NULL | TRUE | FALSE | parameter | '(' inner ')' | DATE string "
    "| TIMESTAMP string | name <call> | <ARRAY <'<' type '>'>> '[' <list> ']' | keyword call "
    "| CAST cast | SAFE_CAST cast | STRUCT '(' <expression <AS name> {',' expression <AS name>}> ')' "
    "| CASE <expression> when {when} <ELSE expression> END | INTERVAL sum name "
    "| EXTRACT '(' name <'(' name ')'> FROM expression <AT TIME ZONE expression> ')'",
    "inner": "list | select",
    "when": "WHEN expression THEN expression",
    "type": "ARRAY '<' scalar '>' | scalar",
    "cast": "'(' expression AS type ')'",
    "keyword": "IF | LEFT | RIGHT",
    "call": "'(' <'*' | <DISTINCT> arguments <IGNORE NULLS | RESPECT NULLS> <order> <LIMIT expression>> ')'",
    "arguments": "argument {',' argument}",
    "argument": "<name '=>' | name '->' | '(' name {',' name} ')' '->'> expression",
}
_RESERVED_WORDS = """
    ALL AND ANY ARRAY AS ASC ASSERT_ROWS_MODIFIED AT BETWEEN BY CASE CAST COLLATE CONTAINS CREATE CROSS CUBE CURRENT
    DEFAULT DEFINE DESC DISTINCT ELSE END ENUM ESCAPE EXCEPT EXCLUDE EXISTS EXTRACT FALSE FETCH FOLLOWING FOR FROM FULL
    GROUP GROUPING GROUPS HASH HAVING IF IGNORE IN INNER INTERSECT INTERVAL INTO IS JOIN LATERAL LEFT LIKE LIMIT LOOKUP
    MERGE NATURAL NEW NO NOT NULL NULLS OF ON OR ORDER OUTER OVER PARTITION PRECEDING PROTO QUALIFY RANGE RECURSIVE
    RESPECT RIGHT ROLLUP ROWS SAFE_CAST SELECT SET SOME STRUCT TABLESAMPLE THEN TO TREAT TRUE UNBOUNDED UNION UNNEST
    USING WHEN WHERE WINDOW WITH WITHIN
"""
_RESERVED = {*_RESERVED_WORDS.split()}
_SCALARS = {"BOOL", "BOOLEAN", "BYTES", "DATE", "FLOAT32", "FLOAT64", "INT64", "STRING", "TIMESTAMP"}
_WORD = re.compile(
    r"""(?P<space>\s+|(?:--|\#)[^\r\n]*|/\*.*?\*/|;)
    |(?P<string>(?i:rb|br|[rb]|)
        (?:(?P<long>'{3}|"{3})(?:\\.|[^\\])*?(?P=long)|'(?:\\.|[^\\'\n])*+'|"(?:\\.|[^\\"\n])*+"))
    |(?P<number>(?>0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\w))
    |(?P<name>[a-zA-Z_]\w*|`[^`\\\n]+`)|(?P<parameter>@[a-zA-Z_]\w*)|->|=>|==|<=>
    |(?P<operator><<|>>|\|\||[-+*/&|^])|(?P<comparison>[<>!]=|<>|[<>=])|\w+|.""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)


def is_keyword(word: str) -> bool:
    """sqlglot's others, such as LIST, may name a family."""
    return not word.isidentifier() or word in {*_RESERVED, *_SCALARS, "OFFSET", "CURRENT_DATE", "CURRENT_TIMESTAMP"}


class _Part(NamedTuple):
    """Of a rule. Each alternative is a sequence of parts, rules' names and words."""

    alternatives: list[list["_Part | str"]]
    bracket: str


def _compiled(symbols: Iterator[str], bracket: str = "") -> _Part:
    alternatives: list[list[_Part | str]] = [[]]
    while (symbol := next(symbols, ">")) not in (">", "}"):
        if symbol == "|":
            alternatives.append([])
        else:
            alternatives[-1].append(_compiled(symbols, symbol) if symbol in "<{" else symbol.strip("'"))
    return _Part(alternatives, bracket)


_PARTS = {name: _compiled(iter(re.findall(r"'.+?'|\w+|\S", rule))) for name, rule in _RULES.items()}


class Grammar:
    """Finds the first word of a text that fits no rule."""

    def __init__(self, text: str) -> None:
        self._words = [word for word in _WORD.finditer(text) if word.lastgroup != "space"]
        self._meanings = [*map(self._meanings_of, self._words), ()]
        self._furthest = 0

    def misfit(self, rule: str) -> tuple[int, str] | None:
        """Its offset, and the cause."""
        if self._after(_PARTS[rule], 0) == len(self._words):
            return None
        word = self._words[min(self._furthest, len(self._words) - 1)]
        if self._furthest == len(self._words):
            return word.start(), f"syntax error: the text ends too soon, after {word[0][:40]!r}"
        if word[0].upper() == "OVER":
            return word.start(), "a window function (OVER) is not supported"
        is_known = word[0].upper() in _RESERVED
        return (
            word.start(),
            f"syntax error: {word[0].upper() if is_known else repr(word[0][:40])} is not supported here",
        )

    @staticmethod
    def _meanings_of(word: re.Match[str]) -> tuple[str | None, ...]:
        text = word[0].upper()
        return text, None if text in _RESERVED else word.lastgroup, "scalar" if text in _SCALARS else None

    def _after(self, part: _Part, start: int) -> int | None:
        while True:
            for sequence in part.alternatives:
                end: int | None = start
                for member in sequence:
                    assert end is not None
                    if isinstance(inner := _PARTS.get(member, member) if isinstance(member, str) else member, _Part):
                        end = self._after(inner, end)
                    elif end := end + 1 if inner in self._meanings[end] else None:
                        self._furthest = max(self._furthest, end)
                    if end is None:
                        break
                if end is not None:
                    break
            if end is None:
                return start if part.bracket else None
            if part.bracket != "{":
                return end
            start = end
