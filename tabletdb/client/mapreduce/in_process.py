"""Runs a job's tasks one after another, for unit tests and small data."""

import copy
from collections.abc import Callable
from operator import itemgetter

from tabletdb.client.mapreduce.definition import JobDefinition, JobFailed, Pair, Progress, Result, Task
from tabletdb.client.mapreduce.tasks import Plan, Reports, Shuffled, TaskRun

# More than one, so that a job that depends on seeing all records in one task fails its unit test too.
_TASKS_PER_PHASE = 2


def run_in_process(job: JobDefinition, on_progress: Callable[[Progress], None]) -> Result:
    with Plan.of(job, _TASKS_PER_PHASE) as plan:
        return _run(job, plan, on_progress)


def _run(job: JobDefinition, plan: Plan, on_progress: Callable[[Progress], None]) -> Result:
    reports: Reports = {}

    def report(finished: Reports) -> None:
        reports.update(finished)
        on_progress(plan.progress(reports))

    def start(task: Task) -> TaskRun:
        own = copy.deepcopy(job, {id(job.input): job.input})
        return TaskRun(own, task, plan.side, plan.reducers, plan.output, report)

    pairs: list[Pair] = []
    shuffled: list[list[Shuffled]] = [[] for _ in range(plan.reducers)]
    for number, split in enumerate(plan.splits):
        for item in start(Task("map", number, 0)).map(split):
            (shuffled[item[0][0]] if plan.reducers else pairs).append(item)
        plan.skipped(reports)
    for number, items in enumerate(shuffled):
        try:
            items.sort(key=itemgetter(0))
        except TypeError as error:
            raise JobFailed(f"the keys cannot be sorted: {error}") from error
        pairs += start(Task("reduce", number, 0)).reduce(items)
    return plan.finish(pairs, reports)
