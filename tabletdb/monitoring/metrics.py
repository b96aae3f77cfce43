"""Turns `protocol.measures` into Prometheus metrics, when they are asked for. No label here names a table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from google.rpc.code_pb2 import Code
from prometheus_client import PROCESS_COLLECTOR, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from tabletdb.protocol import measures
from tabletdb.protocol.measures import Histogram, totals

_PREFIX = "tabletdb_"


def exposition(metrics: list[Metric]) -> bytes:
    class Gathered(Collector):
        def collect(self) -> list[Metric]:
            return [*metrics, *PROCESS_COLLECTOR.collect()]

    registry = CollectorRegistry()
    registry.register(Gathered())
    return generate_latest(registry)


def counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(_PREFIX + name, meaning, value)


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, meaning, value)


def gauges(name: str, meaning: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def labelled(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, meaning: str, label: str, values: Mapping[str, int]
) -> Metric:
    family = kind(_PREFIX + name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def histogram(name: str, meaning: str, measured: Histogram) -> Metric:
    return HistogramMetricFamily(_PREFIX + name, meaning, _buckets(measured), measured.total)


def process_metrics() -> Iterator[Metric]:
    """A master has a log and a tablet too: METADATA."""
    requests = HistogramMetricFamily(_PREFIX + "request_seconds", "Time to answer a call.", labels=["method", "status"])
    for (method, code), measured in sorted(measures.request_seconds.items()):
        requests.add_metric([method, Code.Name(code)], _buckets(measured), measured.total)
    yield requests
    yield histogram("log_sync_seconds", "Time to write and sync a group of log records.", measures.sync_seconds)
    yield histogram("log_group_records", "Log records that shared a sync.", measures.group_records)
    yield histogram("tablet_load_seconds", "Time to load a tablet, with any replay.", measures.load_seconds)
    yield counter("recoveries", "Tablets loaded with a replay of their last owner's log.", totals.recoveries)
    yield counter("flushes", "Memtables written to table files.", totals.flushes)
    yield counter("checkpoints", "Checkpoints written to the store.", totals.checkpoints)
    yield counter("compactions", "LevelDB compactions, asked for or not.", totals.compactions)


def _buckets(measured: Histogram) -> list[tuple[str, float]]:
    return list(zip([*map(str, measured.bounds), "+Inf"], accumulate(measured.counts), strict=True))
