from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.applications import installs

DRIVERS = 500
# The third is not among the drivers.
ASKED = [7, 499, 500, 0]


def stats(driver, day):
    return {"trips": 1000 * day + driver, "rating": driver / 8, "city": f"Zürich {driver}", "zones": [day, driver]}


def served(day, *features):
    columns = {name: [stats(driver, day)[name] if driver < DRIVERS else None for driver in ASKED] for name in features}
    return {"driver_id": ASKED, **columns}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_feast_applies_materializes_serves_and_tears_down(run, stored, tmp_path):
    feast = installs.python("feast", "feast_store.py")
    events = [
        {"driver_id": driver, "at": datetime(2024, 1, day, 12, tzinfo=UTC), **stats(driver, day)}
        for day in (1, 2, 3)
        for driver in range(DRIVERS)
    ]
    pq.write_table(pa.Table.from_pylist(events), tmp_path / "stats.parquet")

    assert run(feast, "serve") == {
        "applied": {"driver_id": ASKED, "trips": [None] * len(ASKED)},
        "days": [served(day, "trips") for day in (1, 2, 3)],
        "all": served(3, "trips", "rating", "city", "zones"),
    }
    rows = list(stored.table("rides.driver").scan(versions="all"))
    assert len(rows) == DRIVERS
    for row in rows:
        assert sorted(row.family("features")) == [b"city", b"event_ts", b"rating", b"trips", b"zones"]
        # Feast's rule keeps two versions.
        times = [value for _, value in row.versions("features:event_ts")]
        assert times == [b"2024-01-03T12:00:00+00:00", b"2024-01-02T12:00:00+00:00"]

    assert run(feast, "teardown") == ["stats"]
    assert stored.tables() == []
