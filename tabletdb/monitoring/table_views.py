"""The status page's tables: their names, the hottest tablets, and what the reader has opened. Bounded in size."""

import heapq
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping

from tabletdb.monitoring import tablet_views
from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot, TableSeen, TabletSeen
from tabletdb.monitoring.tablet_views import LEAST_HOT, ORDERS, Json, rate
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_ROW_KEY_BYTES, check_size
from tabletdb.protocol.names import TableName
from tabletdb.protocol.text import parse

MAX_NAMES = 500
MAX_TABLES = 12
MAX_COLUMNS = 160
MAX_HOTTEST = 10
# Each of several wide tables gets fewer.
_FEWEST_COLUMNS = 40


def describe_tables(cluster_snapshot: ClusterSnapshot, labels: Mapping[str, str], query: Mapping[str, str]) -> Json:
    """`find` narrows the names. `table` opens one by its id, and the rest of the query is about that table."""
    tables, find = cluster_snapshot.tables, query.get("find", "")
    summaries = {number: _summary(number, table, labels[table.name]) for number, table in tables.items()}
    found = sorted(
        (summary for summary in summaries.values() if find.lower() in summary["name"].lower()),
        key=lambda each: (each["name"] != find, -each["failed"], -each["unserved"], -_busyness(each), *_by_name(each)),
    )
    described = {
        "totals": _cluster_totals(list(summaries.values())),
        "found": len(found),
        "names": found[:MAX_NAMES],
        "hottest": _hottest(tables, labels),
    }
    if opened := next((summary for number, summary in summaries.items() if str(number) == query.get("table")), None):
        return described | _opened(cluster_snapshot, opened, query)
    return described | {"tables": _figures(tables, found, find), "opened": None}


def _summary(number: int, table: TableSeen, label: str) -> Json:
    return {
        "id": number,
        "name": label,
        "is_snapshot": TableName.parse(table.name).is_snapshot,
        **tablet_views.totals(table.tablets),
        "history_bytes": table.history_bytes,
        "failed": sum(tablet.state == "failed" for tablet in table.tablets),
        "unserved": sum(tablet.state in ("failed", "silent", "unassigned", "loading") for tablet in table.tablets),
    }


def _busyness(summary: Json) -> int:
    return int(summary["reads"] + summary["writes"])


def _by_name(summary: Json) -> tuple[bool, str]:
    return summary["is_snapshot"], summary["name"]


def _cluster_totals(summaries: list[Json]) -> Json:
    """A snapshot shares its table's files, so it adds only its reads."""
    tables = [summary for summary in summaries if not summary["is_snapshot"]]
    return {
        "tables": len(tables),
        "snapshots": len(summaries) - len(tables),
        **{key: sum(table[key] for table in tables) for key in ("tablets", "bytes")},
        **{key: sum(summary[key] for summary in summaries) for key in ("reads", "writes")},
    }


def _hottest(tables: Mapping[int, TableSeen], labels: Mapping[str, str]) -> list[Json]:
    hot = (
        (rate(tablet), number, index)
        for number, table in tables.items()
        for index, tablet in enumerate(table.tablets)
        if rate(tablet) >= LEAST_HOT
    )
    return [
        {"table": number, "name": labels[tables[number].name], **tablet_views.row(tables[number].tablets, index)}
        for _, number, index in heapq.nlargest(MAX_HOTTEST, hot)
    ]


def _figures(tables: Mapping[int, TableSeen], found: list[Json], find: str) -> list[Json]:
    drawn = [each for each in found if find or not each["is_snapshot"] or each["failed"] or _busyness(each)][
        :MAX_TABLES
    ]
    # By powers of two, so that tables that are about as busy do not keep changing places.
    drawn.sort(
        key=lambda each: (not each["failed"], not each["unserved"], -_busyness(each).bit_length(), *_by_name(each))
    )
    wide = sum(each["tablets"] > _FEWEST_COLUMNS for each in drawn)
    most = min(MAX_COLUMNS, _FEWEST_COLUMNS * MAX_TABLES // (wide or 1))
    return [
        each | {"columns": tablet_views.columns(tables[each["id"]].tablets, range(each["tablets"]), most), "end": ""}
        for each in drawn
    ]


def _opened(cluster_snapshot: ClusterSnapshot, summary: Json, query: Mapping[str, str]) -> Json:
    table = cluster_snapshot.tables[summary["id"]]
    tablets, starts = table.tablets, [tablet.start for tablet in table.tablets]
    places: dict[str, bytes | None] = {}
    errors = []
    for name in ("from", "to", "key"):
        try:
            places[name] = _key_at(query[name], tablets) if name in query else None
        except InvalidArgument as error:
            places[name] = None
            errors.append(str(error)[-300:])
    if places["to"] and places["to"] <= (places["from"] or b""):
        places["from"] = places["to"] = None
        errors.append("the range's end must come after its start")
    stop = bisect_left(starts, places["to"]) if places["to"] else len(starts)
    span = range(bisect_right(starts, places["from"] or b"") - 1, stop)
    key = places["key"]
    chosen = None if key is None else bisect_right(starts, key) - 1
    order, page = query.get("sort", ""), query.get("page", "")
    figure = {
        "columns": tablet_views.columns(tablets, span, MAX_COLUMNS, chosen),
        "end": tablet_views.boundary_label(tablets, stop),
    }
    opened = {
        # Keys outlast tablets, so the page asks by these from now on.
        "places": {name: f"hex:{place.hex()}" for name, place in places.items() if place is not None},
        "error": "; ".join(errors),
        "list": tablet_views.listing(
            tablets,
            span,
            order.lstrip("-") if order.lstrip("-") in ORDERS else "start",
            descending=order.startswith("-"),
            page=int(page) if re.fullmatch("[0-9]{1,9}", page) else 0,
        ),
        "tablet": None if chosen is None else tablet_views.details(table, chosen, key or b"", cluster_snapshot.servers),
    }
    return {"tables": [summary | figure], "opened": opened}


def _key_at(place: str, tablets: list[TabletSeen]) -> bytes:
    """`id:7` is where tablet 7 starts, `text:a\\x00` is a key as it is typed, and `hex:6100` is the same key."""
    kind, _, value = place.partition(":")
    if kind == "id":
        if not (found := [tablet.start for tablet in tablets if str(tablet.record.id) == value]):
            raise InvalidArgument("that tablet has just been split or merged: choose again")
        return found[0]
    if kind == "text":
        key = parse(value)
    elif kind == "hex" and re.fullmatch("([0-9a-f]{2})*", value):
        key = bytes.fromhex(value)
    else:
        raise InvalidArgument("a place is id:TABLET, text:KEY or hex:KEY")
    check_size("the key", len(key), MAX_ROW_KEY_BYTES)
    return key
