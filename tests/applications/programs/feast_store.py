"""Feast with Bigtable as its online store. It takes an instance's name, and "serve" or "teardown"."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Float64, Int64, String

SETTINGS = """
project: rides
provider: local
registry: registry.db
entity_key_serialization_version: 3
online_store:
  type: bigtable
  project_id: local
  instance: {instance}
"""


def read(store, *features):
    drivers = [{"driver_id": number} for number in (7, 499, 500, 0)]
    return store.get_online_features([f"stats:{feature}" for feature in features], drivers).to_dict()


def serve(store):
    driver = Entity(name="driver", join_keys=["driver_id"], value_type=ValueType.INT64)
    types = {"trips": Int64, "rating": Float64, "city": String, "zones": Array(Int64)}
    stats = FeatureView(
        name="stats",
        entities=[driver],
        schema=[Field(name=name, dtype=dtype) for name, dtype in types.items()],
        source=FileSource(path="stats.parquet", timestamp_field="at"),
    )
    store.apply([driver, stats])
    report = {"applied": read(store, "trips"), "days": []}
    for day in (1, 2, 3):
        midnight = datetime(2024, 1, day, tzinfo=UTC)
        store.materialize(midnight, midnight + timedelta(days=1))
        report["days"].append(read(store, "trips"))
    return report | {"all": read(store, *types)}


def teardown(store):
    views = [view.name for view in store.list_feature_views()]
    store.teardown()
    return views


if __name__ == "__main__":
    instance, step = sys.argv[1:]
    Path("feature_store.yaml").write_text(SETTINGS.format(instance=instance))
    Path("report.json").write_text(json.dumps({"serve": serve, "teardown": teardown}[step](FeatureStore("."))))
