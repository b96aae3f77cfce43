"""Spark's schemas as Arrow's, with times in UTC. Each version of Spark's own conversion takes the zone differently."""

from typing import Any

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import ArrayType, DataType, MapType, StructType, TimestampType, UserDefinedType


def arrow_schema(schema: StructType) -> Any:
    return pa.schema(pa.field(field.name, _arrow_type(field.dataType), field.nullable) for field in schema)


def _arrow_type(kind: DataType) -> Any:
    match kind:
        case TimestampType():
            return pa.timestamp("us", "UTC")
        case StructType():
            return pa.struct(arrow_schema(kind))
        case ArrayType():
            return pa.list_(pa.field("element", _arrow_type(kind.elementType), kind.containsNull))
        case MapType():
            return pa.map_(_arrow_type(kind.keyType), _arrow_type(kind.valueType))
        case UserDefinedType():
            return _arrow_type(kind.sqlType())
    return to_arrow_type(kind)
