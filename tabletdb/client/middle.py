"""Where to split a table when no key is given."""

from tabletdb.client import filters
from tabletdb.client.table import Table
from tabletdb.protocol.errors import FailedPrecondition

# Sizes are known to a file's block, so a tablet of a few blocks is halved by its rows.
_LEAST_SAMPLED_BYTES = 256 * 1024


async def middle_key(table: Table) -> bytes:
    """The row that halves the largest tablet that has two rows."""
    # Each tablet is asked, since the master's sizes lag behind a load or an earlier split.
    sizes = {tablet.rows: (await table.sample(tablet.rows, 1)).bytes for tablet in await table.locations()}
    for rows in sorted(sizes, key=sizes.__getitem__, reverse=True):
        sample = await table.sample(rows, 2)
        if sample.bytes < _LEAST_SAMPLED_BYTES:
            only_keys = filters.first_cells(1) & filters.strip_values()
            keys = [row.key async for row in table.scan(start=rows.start, stop=rows.end, filter=only_keys)]
            if len(keys) > 1:
                return keys[len(keys) // 2]
        elif sample.keys:
            return sample.keys[0]
    raise FailedPrecondition(
        f"table {table.name} has too little to split: no tablet has two rows that you can read. Give a key to split at"
    )
