"""A Beam pipeline that counts the words of words.txt into the table `words`. It takes an instance's name."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import apache_beam as beam
from apache_beam.io.gcp.bigtableio import WriteToBigTable
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from google.cloud.bigtable.row import DirectRow


def to_row(word, count):
    row = DirectRow(word.encode())
    row.set_cell("f", b"count", count, timestamp=datetime(2024, 1, 1, tzinfo=UTC))
    row.delete_cell("f", b"stale")
    return row


def main(instance):
    # The direct runner's own engine. Left to choose, DirectRunner downloads the Prism runner from GitHub.
    pipeline = beam.Pipeline(
        "FnApiRunner", PipelineOptions([], direct_num_workers=2, direct_running_mode="multi_threading")
    )
    counts = pipeline | beam.io.ReadFromText("words.txt") | beam.FlatMap(str.split) | beam.combiners.Count.PerElement()
    counts | beam.MapTuple(to_row) | WriteToBigTable("local", instance, "words")
    result = pipeline.run()
    result.wait_until_finish()
    counters = result.metrics().query(MetricsFilter().with_name("Written Row"))["counters"]
    return sum(counter.result for counter in counters)


if __name__ == "__main__":
    Path("report.json").write_text(json.dumps(main(sys.argv[1])))
