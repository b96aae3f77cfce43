"""Row keys for the status page: short labels to read, and whole words to paste."""

import shlex
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable

from tabletdb.protocol.text import show

# In characters.
_SHOWN_WHOLE = 40
_HEAD = 8
_BEFORE_DIFFERENCE = 6
_FROM_DIFFERENCE = 12
_MOST_MARKS = 4


def label(key: bytes, others: Iterable[bytes]) -> str:
    """Of a long key, its beginning and the places where it first differs from each of `others`."""
    text = _characters(key)
    if len(text) <= _SHOWN_WHOLE:
        return show(key)
    differences = sorted(_shared_length(text, _characters(other)) for other in others if other and other != key)
    spans = [[0, _HEAD]]
    for place in differences or [0]:
        start, end = _boundary(text, place - _BEFORE_DIFFERENCE), place + _FROM_DIFFERENCE
        if start <= spans[-1][1] + _MOST_MARKS:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    if len(spans) == 1:
        spans[0][1] = max(spans[0][1], _SHOWN_WHOLE)
    parts = [text[start : _boundary(text, end)] for start, end in spans]
    is_cut = _boundary(text, spans[-1][1]) < len(text)
    return "…".join(show(part.encode("utf-8", "surrogateescape")) for part in parts) + ("…" if is_cut else "")


def word(key: bytes) -> str:
    """One argument that means `key` both to sh and to `tabletdb shell`, and that is never taken for an option."""
    text = show(key).replace("\\\\", r"\x5c").replace("'", r"\x27")
    # zsh expands a leading "=".
    return shlex.quote(rf"\x{ord(text[0]):02x}{text[1:]}" if text.startswith(("-", "=")) else text)


def _characters(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


def _shared_length(one: str, other: str) -> int:
    return bisect_left(range(len(one)), True, key=lambda index: one[: index + 1] != other[: index + 1])


def _boundary(text: str, place: int) -> int:
    """At or just after `place`, so that a letter keeps its accents."""
    place = max(place, 0)
    last = min(place + _MOST_MARKS, len(text))
    return next((at for at in range(place, last) if not unicodedata.category(text[at]).startswith("M")), last)
