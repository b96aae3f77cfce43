"""A file's bytes as text, in pieces of any size."""

import codecs
import io
import re
from typing import IO

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import KIB, MAX_VALUE_BYTES
from tabletdb.tools.transfer import readers
from tabletdb.tools.transfer.readers import Findings

# Room for the largest value with every byte escaped.
MAX_ROW_CHARACTERS = 6 * MAX_VALUE_BYTES
NOT_TEXT = "it has NUL bytes, so it is not text or is in another encoding, such as --encoding utf-16-le"

_SAMPLE_BYTES = 64 * KIB
# What Excel saves around the world. A few letters do not tell code pages apart for sure, so of those only the commonest
# is assumed, and another is suggested.
_CANDIDATES = ["utf-16", *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1257))), "gb18030", "big5"]
_CLEAR_LEAD, _NO_EVIDENCE = 1.5, 0.01
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5\xd0\xd1][\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]")


class Text:
    """Every kind of line ending becomes LF."""

    def __init__(self, file: IO[bytes], encoding: str | None, findings: Findings) -> None:
        self._file = file
        self._findings = findings
        self._encoding = encoding or "utf-8"
        try:
            "".encode(self._encoding)
        except (LookupError, UnicodeError):
            raise InvalidArgument(f"{encoding!r} is not an encoding: try utf-8, utf-16 or cp1252") from None
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._is_named = encoding is not None
        # So far, which any of the encodings would have read alike.
        self._is_ascii = True
        self._lines = 0
        self._has_begun = False
        self.has_ended = False

    def extended(self, unused: str, line: int, advice: str = "") -> str:
        """With more of the file after it. `unused` starts on `line`, and doubles so that a long row is read in
        linear time."""
        room = MAX_ROW_CHARACTERS - len(unused)
        if room <= 0:
            raise InvalidArgument(f"line {line:,} is past the limit of {MAX_ROW_CHARACTERS:,} characters{advice}")
        data = self._file.read(max(readers.CHUNK_BYTES, min(len(unused), room)))
        self.has_ended = not data
        text = self._newlines.decode(self._decode(data), self.has_ended)
        self._lines += text.count("\n")
        if text and not self._has_begun:
            text, self._has_begun = text.removeprefix("\ufeff"), True
        return unused + text

    def from_line(self, unused: str, line: int, wanted: int) -> str:
        """`unused` starts on `line`, and the result on `wanted`."""
        while True:
            *passed, unused = unused.split("\n", wanted - line)
            line += len(passed)
            if line == wanted:
                return unused
            if self.has_ended:
                return ""
            unused = self.extended(unused, line)

    def _decode(self, data: bytes) -> str:
        try:
            text = self._decoder.decode(data, self.has_ended)
        except UnicodeDecodeError as error:
            line = self._line_at(error.object, error.start)
            if self._is_named or not (self._is_ascii and error.object[: error.start].isascii()):
                raise self._refusal(line) from None
            return self._decode_as_assumed(error.object, error.start, line)
        except UnicodeError as error:
            raise InvalidArgument(f"it is not {self._encoding} text ({error}): check --encoding") from None
        if self._encoding == "cp1252" and not self._is_named and (letter := _UTF8_LETTER.search(data)):
            raise InvalidArgument(
                f"line {self._line_at(data, letter.start()):,} looks like UTF-8, but an earlier one is not: "
                "save the file in one encoding, or name it, such as --encoding cp1252"
            )
        self._is_ascii &= text.isascii()
        return text

    def _decode_as_assumed(self, data: bytes, start: int, line: int) -> str:
        import chardet

        # A table's numbers and codes would drown the few words that tell. A byte-order mark must stay as it is.
        words = re.split(rb"[\x01-\x3f]+", data[max(start - KIB, 0) : start + _SAMPLE_BYTES])
        telling = dict.fromkeys(word for word in words if not word.isascii())
        sample = b" ".join(telling) if start else data[:_SAMPLE_BYTES]
        guesses = chardet.detect_all(sample, ignore_threshold=True, compat_names=False, include_encodings=_CANDIDATES)
        scores = {guess["encoding"]: guess["confidence"] for guess in guesses}
        best = guesses[0]["encoding"]
        # Signs such as £ and ° are no evidence for any code page, and then the commonest is taken.
        is_western = "cp1252" in scores and scores[best] <= _CLEAR_LEAD * scores["cp1252"] + _NO_EVIDENCE
        if not is_western and best != "utf-16":
            raise self._refusal(line, best)
        self._encoding, self._is_ascii = "cp1252" if is_western else "utf-16", False
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        word = is_western and re.search(r"\w{0,20}[^\x00-\x7f]\w{0,20}", sample.decode("cp1252", "replace"))
        example = f", in which line {line:,} has {word[0]!r}" if word else ""
        self._findings.assumed.append(f"the encoding is {self._encoding}{example}")
        return self._decode(data)

    def _line_at(self, data: bytes, offset: int) -> int:
        before = data[:offset].decode(self._encoding, "replace")
        return self._lines + 1 + before.count("\n") + before.count("\r") - before.count("\r\n")

    def _refusal(self, line: int, likely: str | None = None) -> InvalidArgument:
        return InvalidArgument(
            f"line {line:,} is not {self._encoding} text: mend it, or name the file's encoding, "
            f"such as --encoding {likely or ('utf-8' if self._encoding == 'cp1252' else 'cp1252')}"
        )
