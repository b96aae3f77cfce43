"""Runs statements on DuckDB, which can reach no file or network from here, and whose settings are locked."""

from collections.abc import Generator, Iterable, Iterator
from inspect import Parameter, Signature
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from tabletdb.protocol.errors import InvalidArgument, ResourceExhausted, TabletDBError
from tabletdb.protocol.sql_types import BYTES, Kind, SqlType
from tabletdb.sql._inputs import columns_of
from tabletdb.sql.functions.catalog import PYTHON_FUNCTIONS, SAFE_SUFFIX, PythonFunction
from tabletdb.sql.generate import duckdb_type
from tabletdb.sql.plan import Operand, Statement, Values, bound_inputs

_ROWS_PER_FETCH = 256
_ARROW_TYPES = {
    "BLOB": pa.binary(),
    "VARCHAR": pa.string(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
}
_USERS_FAULTS = (duckdb.DataError, duckdb.InvalidInputException, duckdb.SyntaxException, duckdb.BinderException)


class Engine:
    def __init__(self, memory_bytes: int) -> None:
        settings: dict[str, Any] = {
            "temp_directory": "",
            "memory_limit": f"{memory_bytes}B",
            "threads": 1,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "python_enable_replacements": False,
        }
        self.connection = duckdb.connect(config=settings)
        # These cannot be given on connecting.
        self.connection.execute(
            "SET enable_progress_bar = false; SET enable_external_access = false; "
            "SET disabled_filesystems = 'LocalFileSystem'; SET lock_configuration = true"
        )
        self._functions: set[str] = set()
        # The latest that our own code raised inside DuckDB, which keeps only its text.
        self._failure: TabletDBError | None = None

    def rows(self, statement: Statement, values: Values, pages: Iterable[list[bytes]]) -> Generator[list[Any]]:
        """A few at a time."""
        for name in statement.functions - self._functions:
            self._add_function(name)
        schema = pa.schema(
            [
                ("k", _arrow_type(BYTES)),
                *((f"c{at}", _arrow_type(each.type)) for at, each in enumerate(statement.inputs)),
            ]
        )
        batches = pa.RecordBatchReader.from_batches(schema, self._batches(statement, values, pages, schema))
        try:
            # As a bare stream, or DuckDB would have pyarrow test some conditions, and read ahead without bound.
            self.connection.register("input", batches.__arrow_c_stream__())
            result = self.connection.execute(statement.text, [_parameter(each, values) for each in statement.operands])
            while rows := result.fetchmany(_ROWS_PER_FETCH):
                yield rows
        except duckdb.Error as error:
            raise self._explained(error) from None
        finally:
            # A LIMIT or an error can leave rows unfetched, and DuckDB does nothing else until they are given up.
            self.connection.abort()
            self.connection.unregister("input")
            self._failure = None

    def _batches(
        self, statement: Statement, values: Values, pages: Iterable[list[bytes]], schema: Any
    ) -> Iterator[Any]:
        inputs = bound_inputs(statement.inputs, values)
        for page in pages:
            try:
                columns = columns_of(page, inputs)
            except TabletDBError as error:
                self._failure = error
                raise
            yield pa.record_batch([pa.array(*each) for each in zip(columns, schema.types, strict=True)], schema=schema)

    def _explained(self, error: duckdb.Error) -> Exception:
        if self._failure and str(self._failure) in str(error):
            return self._failure
        if isinstance(error, duckdb.OutOfMemoryException):
            return ResourceExhausted("the query needs more memory than --query-memory allows")
        # Its first words name its class, and its later lines quote the statement.
        cause = str(error).partition("\n")[0].rpartition("Error: ")[2]
        return InvalidArgument(f"the query failed: {cause}") if isinstance(error, _USERS_FAULTS) else error

    def _add_function(self, known_as: str) -> None:
        function, is_safe = PYTHON_FUNCTIONS[known_as.removesuffix(SAFE_SUFFIX)], known_as.endswith(SAFE_SUFFIX)

        def call(*arrays: Any) -> Any:
            try:
                return _applied(function, arrays, is_safe)
            except (ValueError, ArithmeticError, NotImplementedError) as error:
                self._failure = InvalidArgument(f"{function.name}: {error}".replace("\0", ""))
                raise self._failure from None

        # DuckDB counts a function's parameters.
        places = range(len(function.parameters))
        call.__dict__["__signature__"] = Signature([Parameter(f"a{at}", Parameter.POSITIONAL_ONLY) for at in places])
        self.connection.create_function(
            known_as,
            call,
            [duckdb.sqltype(duckdb_type(of)) for of in function.parameters],
            duckdb.sqltype(duckdb_type(function.result)),
            type=PythonUDFType.ARROW,
            null_handling=FunctionNullHandling.SPECIAL,
        )
        self._functions.add(known_as)


def _applied(function: PythonFunction, arrays: tuple[Any, ...], is_safe: bool) -> Any:
    body = function.body
    if function.is_vectorized:
        return body(*arrays, is_safe=is_safe)

    def tried(*arguments: Any) -> Any:
        try:
            return function.body(*arguments)
        except (ValueError, ArithmeticError):
            return None

    body = tried if is_safe else body
    rows = zip(*(array.to_pylist() for array in arrays), strict=True)
    return pa.array([None if None in row else body(*row) for row in rows], _arrow_type(function.result))


def _arrow_type(of: SqlType) -> Any:
    members = [_arrow_type(member) for member in of.members]
    if of.kind is Kind.STRUCT:
        return pa.struct([(f"f{place}", member) for place, member in enumerate(members)])
    return _ARROW_TYPES[duckdb_type(of)] if of.is_scalar else (pa.list_ if of.kind is Kind.ARRAY else pa.map_)(*members)


def _parameter(operand: Operand, values: Values) -> Any:
    """Floats go as text, since DuckDB would take NaN for NULL."""
    value = operand.among(values)
    if isinstance(value, list | tuple):
        return [repr(each) if isinstance(each, float) else each for each in value]
    return repr(value) if isinstance(value, float) else value
