"""Runs a job on Spark, which schedules, retries, shuffles and sorts."""

import copy
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from tabletdb.client.mapreduce.definition import JobDefinition, JobFailed, Progress, Result, Task
from tabletdb.client.mapreduce.tasks import Plan, Reports, Split, TaskRun
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument

try:
    from py4j.protocol import Py4JJavaError
    from pyspark import AccumulatorParam, SparkContext, TaskContext, cloudpickle
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession
except ImportError:
    raise FailedPrecondition(
        "running on Spark needs Java, and tabletdb installed with its [spark] extra; an in-process run needs neither"
    ) from None

_PROGRESS_SECONDS = 0.2
# Spark hands back a task's exception as text only.
_OUR_FAILURE = re.compile(r"^tabletdb\.[\w.]+\.JobFailed: (.*)", re.MULTILINE)
_ANY_FAILURE = re.compile(r"^[\w.]+(?:Error|Exception): .*", re.MULTILINE)


@contextmanager
def spark_session(master: str | None, name: str, settings: Mapping[str, str]) -> Iterator[SparkSession]:
    """The active session, or else a new one for this block, by default on `local[*]`."""
    if active := SparkSession.getActiveSession():
        if master not in (None, active.sparkContext.master):
            raise InvalidArgument(f"Spark is already running on {active.sparkContext.master}, so not on {master}")
        yield active
        return
    # spark-submit has started Java, and has its own idea of the master.
    if master is None and "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = "local[*]"
    defaults = {"spark.app.name": name, "spark.ui.showConsoleProgress": "false"}
    if master:
        defaults["spark.master"] = master
    if master and master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        defaults |= {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
    try:
        session = SparkSession.builder.config(map={**defaults, **settings}).getOrCreate()
    except Py4JJavaError as error:
        raise FailedPrecondition(f"Spark did not start: {error.java_exception.getMessage()}") from error
    except PySparkException as error:
        raise FailedPrecondition(f"Spark, which needs Java 17 or later, did not start: {error}") from error
    with session:
        yield session


def run_on_spark(
    job: JobDefinition, spark: SparkSession | str | None, on_progress: Callable[[Progress], None]
) -> Result:
    if not isinstance(spark, SparkSession):
        with spark_session(spark, type(job).__name__, {}) as session:
            return run_on_spark(job, session, on_progress)
    with Plan.of(job, spark.sparkContext.defaultParallelism) as plan:
        return _run(job, plan, spark.sparkContext, on_progress)


def _run(job: JobDefinition, plan: Plan, context: SparkContext, on_progress: Callable[[Progress], None]) -> Result:
    reducers, output = plan.reducers, plan.output
    template = copy.copy(job)
    template.input = ()
    packed_job, packed_side, *packed_splits = _packed(job, [template, plan.side, *plan.splits])
    shared = context.broadcast((packed_job, packed_side))
    reports = context.accumulator({}, _MergeReports())

    def start(phase: Literal["map", "reduce"], number: int) -> TaskRun:
        own, side = map(pickle.loads, shared.value)
        attempt = TaskContext.get()
        task = Task(phase, number, attempt.attemptNumber() if attempt else 0)
        return TaskRun(own, task, side, reducers, output, reports.add)

    def run_map(number: int, packed: Iterable[bytes]) -> Iterator[Any]:
        [split] = map(pickle.loads, packed)
        return start("map", number).map(split)

    def run_reduce(number: int, items: Iterable[Any]) -> Iterator[Any]:
        return start("reduce", number).reduce(items)

    stage = context.parallelize(packed_splits, len(packed_splits)).mapPartitionsWithIndex(run_map)
    try:
        with _repeating(lambda: on_progress(plan.progress(reports.value))):
            if reducers:
                stage = stage.repartitionAndSortWithinPartitions(reducers, itemgetter(0))
                if plan.max_bad_records:
                    # Run the map tasks alone, to count their bad records before any reducer writes. Spark keeps
                    # their output.
                    context.runJob(stage, lambda items: [], [0])
                    plan.skipped(reports.value)
                stage = stage.mapPartitionsWithIndex(run_reduce)
            pairs = stage.collect()
    except (Py4JJavaError, PySparkException) as error:
        text = str(error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error)
        causes = _OUR_FAILURE.findall(text) or _ANY_FAILURE.findall(text) or [text.partition("\n")[0]]
        raise JobFailed(causes[-1]) from error
    finally:
        shared.destroy()
    on_progress(plan.progress(reports.value))
    return plan.finish(pairs, reports.value)


class _MergeReports(AccumulatorParam[Reports]):
    def zero(self, value: Reports) -> Reports:
        return {}

    def addInPlace(self, value1: Reports, value2: Reports) -> Reports:
        # A new dict, since another thread reads the old one for progress.
        return value1 | value2


def _packed(job: JobDefinition, values: list[JobDefinition | Split | Any]) -> list[bytes]:
    """Executors do not have the job's file or the modules beside it, so their code is pickled too."""
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _modules_beside(job) if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return [cloudpickle.dumps(value) for value in values]
    except (pickle.PicklingError, TypeError) as error:
        raise InvalidArgument(f"the job cannot be sent to Spark ({error}): open such things in setup()") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _modules_beside(job: JobDefinition) -> list[ModuleType]:
    file = getattr(sys.modules.get(type(job).__module__), "__file__", None)
    if file is None or "site-packages" in Path(file).parts:
        return []
    folder = os.path.dirname(file)
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and module.__name__ == name
        and os.path.dirname(vars(module).get("__file__") or "") == folder
    ]


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_PROGRESS_SECONDS):
            action()

    thread = threading.Thread(target=repeat, name="job progress")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
