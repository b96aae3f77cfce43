"""A job, with the ways to run it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tabletdb.client.mapreduce.definition import JobDefinition, Progress, Result
from tabletdb.client.mapreduce.in_process import run_in_process

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Job(JobDefinition):
    """Subclass it with at least `input` and `map`. Each task works on its own copy."""

    def run(
        self, spark: "SparkSession | str | None" = None, *, on_progress: Callable[[Progress], None] | None = None
    ) -> Result:
        """Run on a Spark session or a master URL. The default is the active session, or else `local[*]`."""
        from tabletdb.client.mapreduce.on_spark import run_on_spark  # PySpark is optional.

        return run_on_spark(self, spark, on_progress or _ignore)

    def run_in_process(self, *, on_progress: Callable[[Progress], None] | None = None) -> Result:
        """Run the tasks one by one, with the pairs in memory. It needs no Java."""
        return run_in_process(self, on_progress or _ignore)


def _ignore(progress: Progress) -> None:
    pass
