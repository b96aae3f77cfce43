"""The data source's planning and checks, called as Spark calls them but without Java."""

from datetime import UTC, datetime

import pytest
from pyspark.sql.types import ArrayType, IntegerType, StringType, StructType

from tabletdb import InvalidArgument, filters
from tabletdb.client.mapreduce import Endpoint
from tabletdb.client.spark.datasource import TableDataSource

KEYS = StructType().add("key", StringType())


@pytest.fixture(scope="module")
def source(server, db):
    table = db.create_table("spark-options", "f")
    table.put(b"a\t", {"f:q": 'two  "spaces"\n'}, timestamp=datetime(2020, 1, 1, tzinfo=UTC))
    table.put("b", {"f:r": 'two "spaces"\n'})
    kind = type("Source", (TableDataSource,), {"endpoint": Endpoint(server.address), "cores": 2})
    return lambda **options: kind({"path": table.name, **{name: str(value) for name, value in options.items()}})


def keys(source, schema=KEYS):
    reader = source.reader(schema)
    return [key for part in reader.partitions() for batch in reader.read(part) for key in batch["key"].to_pylist()]


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"prefix": r"a\x09"}, ["a\t"]),
        ({"filter": filters.value_equals('two  "spaces"\n')}, ["a\t"]),
        ({"since": datetime(2021, 1, 1, tzinfo=UTC)}, ["b"]),
        ({"columns": "f:r, f:s"}, ["b"]),
        ({"columns": "q", "family": "f"}, ["a\t"]),
        ({"reverse": True, "limit": 1}, ["b"]),
    ],
)
def test_an_option_as_text(source, options, found):
    assert keys(source(**options)) == found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefx": "a"}, "'prefx' is not an option for reading"),
        ({"prefix": b"a"}, "option prefix: b'a' looks like Python bytes"),
        ({"columns": ["f:q"]}, "option columns: .* or a list"),
        ({"since": "2021-01-01"}, "needs a time zone"),
        ({"filter": "key > 'a'"}, "not a filter from tabletdb.filters"),
        ({"snapshot": "yes"}, "neither true nor false"),
        ({"versions": 2}, 'use layout="cells"'),
        ({"path": ""}, "name the table"),
    ],
)
def test_a_wrong_option(source, options, message):
    with pytest.raises(InvalidArgument, match=message):
        source(**options).reader(KEYS)


def test_a_wrong_schema(source):
    def schema(*field):
        return StructType().add("key", StringType()).add(*field)

    with pytest.raises(InvalidArgument, match="column 'n' is neither the row key"):
        source().writer(schema("n", IntegerType()), False)
    with pytest.raises(InvalidArgument, match="a cell holds one value"):
        source().writer(schema("f:n", ArrayType(IntegerType())), False)
    with pytest.raises(InvalidArgument, match="no column named 'key'"):
        source().writer(StructType().add("f:n", IntegerType()), False)
    with pytest.raises(InvalidArgument, match="rows without f:q, which is NOT NULL"):
        keys(source(), schema("f:q", StringType(), False))


def test_wrong_options_for_writing(source):
    schema = StructType().add("key", StringType()).add("f:n", IntegerType())
    for options, message in [
        ({"bulk": False}, "always a bulk load"),
        ({"visibility": True}, "it is an expression"),
        ({"visibility": "a&"}, "malformed at its end"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            source(**options).writer(schema, True)
