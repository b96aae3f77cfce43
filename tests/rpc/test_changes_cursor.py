import random
import re

import pytest

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc.changes_cursor import ChangeCursor, Part, Position

KEYS = [b"", *(bytes([letter]) for letter in b"abcdefgh")]


def test_a_cursor_keeps_each_rows_position_in_the_fewest_parts():
    chance, cursor, model = random.Random(1), ChangeCursor.at(RowRange(), 1), [Position(1)] * len(KEYS)
    for _ in range(500):
        first, last = sorted(chance.sample(range(len(KEYS) + 1), 2))
        position = Position(chance.randint(1, 3), chance.choice([b"", b"row"]))
        cursor = cursor.moved(RowRange(KEYS[first], [*KEYS, b""][last]), position)
        model[first:last] = [position] * (last - first)

        fewest = [Part(key, at) for key, at, before in zip(KEYS, model, [None, *model], strict=False) if at != before]
        assert list(cursor.parts) == fewest
        assert ChangeCursor.from_token(cursor.token) == cursor


def test_a_token_with_any_character_lost_or_changed_is_refused():
    token = ChangeCursor(7, 10**15, (Part(b"", Position(10**15, b"row", 2)), Part(b"m", Position(5))), b"").token
    assert re.fullmatch(r"c[-\w]+", token)
    mangled = [token + "A", token + " ", "é", None, token.encode()]
    for at in range(len(token)):
        mangled += [token[:at], token[:at] + token[at + 1 :], token[:at] + "AB"[token[at] == "A"] + token[at + 1 :]]
    for each in mangled:
        with pytest.raises(InvalidArgument, match="no token of a change stream"):
            ChangeCursor.from_token(each)


@pytest.mark.parametrize(("starts", "end"), [([], b""), ([b"b", b"a"], b""), ([b"", b""], b""), ([b"b"], b"b")])
def test_parts_that_do_not_ascend_are_refused(starts, end):
    with pytest.raises(InvalidArgument):
        ChangeCursor.of(ChangeCursor(1, 1, tuple(Part(start, Position(1)) for start in starts), end).message)
