"""Google's Python clients on a tour of the API; `test_official_clients.py` holds what it must print."""

import hashlib
import sys
from contextlib import closing

from google.cloud import bigtable
from google.cloud.bigtable import data, row_filters
from google.cloud.bigtable.data.read_modify_write_rules import IncrementRule

ROWS = {b"%c%04d" % (ord("a") + number % 26, number): b"v%d" % number for number in range(1000)}
LARGE = (bytes(range(251)) * 42_000)[: 10 << 20]


def with_data_client(instance_id, _):
    with data.BigtableDataClient(project="tour") as client, client.get_table(instance_id, "tour") as table:
        table.mutate_row(b"m-large", data.SetCell("f", b"q", LARGE))
        table.bulk_mutate_rows([data.RowMutationEntry(key, data.SetCell("f", b"q", ROWS[key])) for key in ROWS])
        table.read_modify_write_row(b"z-counter", IncrementRule("f", b"q", 5))
        counter = table.read_modify_write_row(b"z-counter", IncrementRule("f", b"q", 7))[0].value
        filtered = table.read_rows(data.ReadRowsQuery(row_filter=data.row_filters.ValueRegexFilter(b"v99[0-2]")))
        with closing(table.read_rows_stream(data.ReadRowsQuery())) as stream:
            first = next(stream).row_key
        scanned = [(row.row_key, row[0].value) for row in table.read_rows(data.ReadRowsQuery())]
        return counter, [row.row_key for row in filtered], first, scanned, [key for key, _ in table.sample_row_keys()]


def with_classic_client(_, table):
    def row_with(key, value):
        row = table.direct_row(key)
        row.set_cell("f", b"q", value)
        return row

    def increment(amount):
        row = table.append_row(b"z-counter")
        row.increment_cell_value("f", b"q", amount)
        return row.commit()["f"][b"q"][0][0]

    assert row_with(b"m-large", LARGE).commit().code == 0
    assert not any(status.code for status in table.mutate_rows([row_with(*pair) for pair in ROWS.items()]))
    increment(5)
    counter = increment(7)
    filtered = [row.row_key for row in table.read_rows(filter_=row_filters.ValueRegexFilter(b"v99[0-2]"))]
    first = next(iter(stream := table.read_rows())).row_key
    stream.cancel()
    scanned = [(row.row_key, row.cells["f"][b"q"][0].value) for row in table.read_rows()]
    return counter, filtered, first, scanned, [sample.row_key for sample in table.sample_row_keys()]


def main(kind, instance_id):
    table = bigtable.Client(project="tour", admin=True).instance(instance_id).table("tour")
    table.create(initial_split_keys=[b"g", b"n", b"t"], column_families={"f": None})
    tour = with_data_client if kind == "data" else with_classic_client
    counter, filtered, first, scanned, samples = tour(instance_id, table)
    print("counter", int.from_bytes(counter))
    print("filtered", b",".join(filtered).decode())
    print("cancelled after", first.decode())
    print("scanned", len(scanned), hashlib.sha256(b"".join(key + value for key, value in scanned)).hexdigest())
    print("samples", b",".join(filter(None, samples)).decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
