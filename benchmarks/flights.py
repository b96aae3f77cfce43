"""The flights table, several times over."""

import pyarrow as pa
import pyarrow.compute as pc

from tests.support import flights


def load(db, once, copies):
    """Every column of the pyarrow.Table `once`, in a new table with two tablets to begin with."""
    parts = [once[name].cast(pa.string()) for name in flights.KEY.split(",")]
    table = db.create_table(f"x{copies}", "f", splits=[str(copies // 2)] if copies > 1 else ["0#EV"])
    cells = once.rename_columns([f"f:{name}" for name in once.column_names])
    keys = pc.binary_join_element_wise(*parts, "#")
    with table.begin_load() as load:
        for copy in range(copies):
            load.put_arrow(cells.append_column("key", pc.binary_join_element_wise(str(copy), keys, "#")))
    db.compact(table.name)
    return table


def totals(once, copies):
    """By destination: how many flights, and the sum of their delays."""
    grouped = once.group_by("dest").aggregate([([], "count_all"), ("arr_delay", "sum")]).to_pylist()
    return {row["dest"]: (copies * row["count_all"], copies * (row["arr_delay_sum"] or 0)) for row in grouped}
