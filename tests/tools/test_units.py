from datetime import UTC, datetime, timedelta

import pytest

from tabletdb import InvalidArgument
from tabletdb.tools.units import parse_duration, parse_size, parse_time, show_duration, show_size

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def test_sizes():
    sizes = {"0": 0, "4096": 4096, "16MB": 16 << 20, "16 mb": 16 << 20, "1.5GiB": 3 << 29, "2k": 2048, "7B": 7}
    assert {text: parse_size(text) for text in sizes} == sizes
    assert list(map(show_size, [0, 1023, 1024, 200 << 20])) == ["0 B", "1023 B", "1.0 KB", "200.0 MB"]


def test_durations_and_times():
    assert parse_duration("7d") == timedelta(days=7)
    assert parse_duration("1h30m") == parse_duration("1.5h") == timedelta(minutes=90)
    assert parse_duration("500ms") == timedelta(seconds=0.5)
    assert [show_duration(parse_duration(text)) for text in ("2w", "1.5h", "1001ms")] == ["14d", "1h30m", "1s1ms"]
    assert parse_time("2h", NOW) == parse_time("2026-03-01T10:00", NOW) == parse_time("2026-03-01T11:00+01:00", NOW)


@pytest.mark.parametrize("text", ["", "MB", "-1", "1,5GB", "1e9", "16 megs"])
def test_bad_size(text):
    with pytest.raises(InvalidArgument, match="is not a size"):
        parse_size(text)


@pytest.mark.parametrize("text", ["", "7", "-1d", "1M", "1y", "d", "99999999999999999w"])
def test_bad_duration(text):
    with pytest.raises(InvalidArgument, match=r"is not a duration|too long"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["1772366400", "1701011200000", "01/02/2026", "2026-13-01", "yesterday"])
def test_ambiguous_time(text):
    with pytest.raises(InvalidArgument, match="is not a time"):
        parse_time(text, NOW)
