import json
import logging
import sys

import pytest

from tabletdb.monitoring.logs import LineFormatter

HOSTILE = "é\n2030-01-01 master ERROR forged\r\x1b[2J\x9b\u2028\u202e\udcff"


@pytest.fixture
def record():
    try:
        raise ValueError(HOSTILE)
    except ValueError:
        return logging.LogRecord("tabletdb.x", logging.ERROR, "x.py", 1, "key %s", (HOSTILE,), sys.exc_info())


def test_an_event_with_a_traceback_is_one_printable_line(record):
    line = LineFormatter("master", as_json=False).format(record)
    assert line.isprintable()
    assert r" ERROR key é\n2030-01-01 master ERROR forged\r\x1b[2J\x9b\u2028\u202e\udcff\nTraceback" in line


def test_json_is_one_printable_line_that_keeps_the_message(record):
    record.args = (HOSTILE + "\x7f",)
    line = LineFormatter("master", as_json=True).format(record)
    event = json.loads(line)
    assert line.isprintable()
    assert (event["role"], event["level"], event["message"]) == ("master", "ERROR", f"key {HOSTILE}\x7f")
    assert event["traceback"].endswith(f"ValueError: {HOSTILE}")
