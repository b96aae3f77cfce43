"""Tables as the source and sink of batch jobs, and a small MapReduce API."""

from tabletdb.client.mapreduce.definition import BadRecord, JobFailed, Progress, Result, Task
from tabletdb.client.mapreduce.endpoint import Endpoint
from tabletdb.client.mapreduce.job import Job
from tabletdb.client.mapreduce.sink import TableOutputFormat
from tabletdb.client.mapreduce.source import TableInputFormat, TableSplit
from tabletdb.client.mapreduce.writer import TableWriter

__all__ = [
    "BadRecord",
    "Endpoint",
    "Job",
    "JobFailed",
    "Progress",
    "Result",
    "TableInputFormat",
    "TableOutputFormat",
    "TableSplit",
    "TableWriter",
    "Task",
]
