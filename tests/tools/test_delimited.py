"""The reader of separated text against the standard library's, which is slower but counts lines."""

import csv
import io
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.transfer import delimited, readers
from tabletdb.tools.transfer.readers import Findings, ReadOptions
from tabletdb.tools.transfer.text import Text

PIECES = ["a", "é", " ", ",", '"', "\n", "\0", "\ufeff", "a,b\n", '"a\n\n""b",c\n', ",\n", '"",']


def expected(text, separator, is_spaced):
    """The rows with their lines, or the first bad line."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=is_spaced, strict=True)
    rows, line = [], 1
    try:
        for fields in reader:
            if "".join(fields).strip():
                if len(fields) != 2:
                    return line
                rows.append((line, *(each.encode() for each in fields)))
            line = reader.line_num + 1
    except csv.Error:
        return line
    return rows[1:]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sampled_from(",\t§"), st.booleans(), st.integers(1, 40))
def test_values_and_lines_are_those_of_the_standard_library(pieces, separator, is_spaced, size):
    text = (("id, a\n" if is_spaced else "id,a\n") + "".join(pieces)).replace(",", separator)
    findings, options = Findings(), ReadOptions(["id"], delimiter=separator, quotes=True)
    with patch.object(readers, "CHUNK_BYTES", size), patch.object(delimited, "ROWS_SEARCHED", 1):
        chunks = delimited.read_delimited(Text(io.BytesIO(text.encode()), None, findings), ",", options, findings)
        try:
            found = [row for lines, rows in chunks for row in zip(lines, *rows.to_pydict().values(), strict=True)]
        except InvalidArgument as error:
            found = int(str(error).split()[1])
    assert found == expected(text, separator, is_spaced)
