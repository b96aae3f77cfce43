"""The text of typed values, which is part of stored keys."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from textwrap import dedent

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabletdb import InvalidArgument
from tabletdb.client.arrow.text import as_binary, from_text

INSTANT = datetime(2013, 1, 1, 10, tzinfo=UTC)
KEY = b"2013-01-01T10:00:00.000000000Z"
KINDS = [pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in ("UTC", "America/New_York", None)]


def texts(values, kind=None):
    return as_binary(pa.array(values, kind), "c").cast(pa.string()).to_pylist()


def test_an_instant_is_one_key_whatever_its_type_and_the_way_in(db, table_id):
    table = db.create_table(table_id, "f")
    frames = [pa.table({"key": pa.array([INSTANT], kind), "f:t": pa.array([INSTANT], kind)}) for kind in KINDS]
    for frame in frames:
        table.put_arrow(frame)
    table.load(frames[4])
    assert [(row.key, dict(row)) for row in table.scan()] == [(KEY, {"f:t": KEY})]
    for frame in frames:
        assert table.scan().to_arrow(schema=frame.schema) == frame


@given(st.lists(st.datetimes()), st.lists(st.integers(1 - 2**63, 2**63 - 1)))
def test_instants_have_one_width_sort_in_time_order_and_come_back(times, nanoseconds):
    for values, kind in (times, pa.timestamp("us")), (nanoseconds, pa.timestamp("ns", "Asia/Tokyo")):
        values = [value for value in sorted(values) if kind.unit == "us" or abs(value) < 9 * 10**18]
        written = texts(values, kind)
        assert written == sorted(written) and {len(text) for text in written} <= {len(KEY)}
        assert from_text(pa.array(written, pa.string()), kind) == pa.array(values, kind)


def test_the_forms_of_the_last_release_are_still_read():
    old = ["2013-01-01 10:00:00.000Z", "2013-01-01 05:00:00.000000-0500", "2013-01-01 10:00:00", None]
    assert from_text(pa.array(old), pa.timestamp("s", "UTC")).to_pylist() == [INSTANT] * 3 + [None]
    with pytest.raises(pa.ArrowInvalid):
        from_text(pa.array(["2013-01-01T10:00:00.000000001Z"]), pa.timestamp("us", "UTC"))


def test_the_changelog_s_way_to_new_keys(db, table_id):
    old, new = db.create_table(table_id, "f"), db.create_table(f"{table_id}-new", "f")
    old.put("2013-01-01 05:00:00.000-0500", {"f:q": "v"}, timestamp=INSTANT)
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    exec(
        dedent(re.search(r"```python\n( +fields = .*?) +```", changelog, re.DOTALL)[1]),
        {"pa": pa, "old": old, "new": new},
    )
    assert new.get(f"{INSTANT.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z").versions("f:q") == [(INSTANT, b"v")]


def test_dates_and_times_of_day():
    assert texts([date(1, 2, 3)]) == texts([date(1, 2, 3)], pa.date64()) == ["0001-02-03"]
    assert texts([time(1, 2, 3)], pa.time32("s")) == texts([time(1, 2, 3)]) == ["01:02:03.000000000"]
    for count, kind in (253_402_300_800, pa.timestamp("s")), (-(2**62), pa.timestamp("us")), (2**31 - 1, pa.date32()):
        with pytest.raises(InvalidArgument, match="outside the years 1 to 9999"):
            texts([count], kind)


def test_numbers_have_no_surprising_exponent():
    written = ["1357020000123", "-10000000000", "1357020000123.5", "1357020000123000000", "100", "0.1", "1e+21", "inf"]
    assert texts([*map(float, written), None]) == [*written, None]
    assert texts([1e10, 0.1], pa.float32()) == ["10000000000", "0.1"]
    assert texts([Decimal(0), None, Decimal("1e-9")], pa.decimal128(20, 9)) == ["0.000000000", None, "0.000000001"]


@given(st.lists(st.floats(allow_nan=False) | st.floats(1e9, 1e21)))
def test_floats_come_back_exactly(numbers):
    assert [*map(float, texts(numbers, pa.float64()))] == numbers


def test_a_pandas_integer_column_with_a_null(db, table_id):
    table = db.create_table(table_id, "f")
    table.put_arrow(pd.DataFrame({"key": [1357020000123.0, 2.0], "f:n": [1357020000123, None]}))
    assert table.get("1357020000123") == {"f:n": b"1357020000123"}
    assert table.scan().to_arrow(schema={"f:n": pa.int64()})["f:n"].to_pylist() == [1357020000123]
    for keys in pa.array([2.0**53]), pa.array([2.0**24], pa.float32()):
        with pytest.raises(InvalidArgument, match="last digits may be lost"):
            table.put_arrow(pa.table({"key": keys, "f:n": [1]}))


def test_a_wide_row_can_have_its_own_timestamp(db, table_id):
    table, default = db.create_table(table_id, "f"), datetime(2020, 1, 1, tzinfo=UTC)
    table.put_arrow(pa.table({"key": ["a", "a"], "f:n": [1, 2], "timestamp": [INSTANT, None]}), timestamp=default)
    assert table.get("a", versions="all").versions("f:n") == [(default, b"2"), (INSTANT, b"1")]


@pytest.mark.parametrize(("unit", "per_second"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_a_duration_is_its_seconds_whatever_its_unit(unit, per_second):
    durations = pa.array([0, 100 * per_second, -per_second, None, 1], pa.duration(unit))
    assert texts(durations) == ["0", "100", "-1", None, f"{Decimal(1) / per_second:f}"]
    assert from_text(pa.array(texts(durations)), durations.type) == durations
