"""Writing and reading visibilities. The cluster is open, so every cell is seen."""

import pickle
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from tabletdb import Cell, Family, InvalidArgument, Mutation, TokenInfo, filters
from tabletdb.protocol import tabletdb_pb2 as pb

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
NOON_US = int(NOON.timestamp()) * 1_000_000


@pytest.fixture
def table(db, table_id):
    yield db.create_table(table_id, {"f": Family(), "sum": Family(aggregate="sum")})
    db.drop_table(table_id)


def seen(table):
    return [(row.key, cell.value, cell.visibility) for row in table.scan(versions="all") for cell in row.cells()]


def test_every_write_carries_its_visibility(table):
    table.put("a", {"f:": "put"}, visibility='staff&(eu|"é team")')
    table.mutate("b", Mutation().put({"f:1": "plain"}).put({"f:2": "x"}, visibility="x").put({"f:3": "plain"}))
    table.add("c", "sum:", 1, timestamp=NOON, visibility="add")
    table.check_and_put("d", "f:", None, {"f:": "checked"}, visibility="check")
    table.check_and_mutate("e", filters.pass_all(), otherwise=Mutation().put({"f:": "else"}, visibility="else"))
    table.put_arrow(pa.table({"key": ["f"], "f:": ["wide"]}), visibility="arrow")
    with table.batch() as batch:
        batch.put("g", {"f:": "batch"}, visibility="l" * 1024)
        batch.add("c", "sum:", 2, timestamp=NOON, visibility="add")
        batch.put("h", {"f:": "plain"}, visibility="")

    assert seen(table) == [
        (b"a", b"put", 'staff&(eu|"é team")'),
        (b"b", b"plain", ""),
        (b"b", b"x", "x"),
        (b"b", b"plain", ""),
        (b"c", (3).to_bytes(8), "add"),
        (b"d", b"checked", "check"),
        (b"e", b"else", "else"),
        (b"f", b"wide", "arrow"),
        (b"g", b"batch", "l" * 1024),
        (b"h", b"plain", ""),
    ]


def test_a_cell_is_still_a_tuple_of_five(table):
    table.put("r", {"f:q": "v"}, timestamp=NOON, visibility="a")
    row = table.get("r")
    [cell] = row.cells()

    assert cell == Cell("f", b"q", NOON_US, b"v") == ("f", b"q", NOON_US, b"v", ())
    assert repr(cell).endswith("visibility='a')")
    copies = cell._replace(value=b"w"), pickle.loads(pickle.dumps(cell)), pickle.loads(pickle.dumps(row)).cells()[0]
    assert [copy.visibility for copy in copies] == ["a"] * 3

    table.delete("r")
    table.put("r", {"f:q": "v"}, timestamp=NOON, visibility="b")
    assert table.get("r") != row


def test_cells_of_one_timestamp_survive_a_copy_through_arrow(db, table):
    for visibility in ("", "a", "b"):
        table.put("r", {"f:": visibility + "!"}, timestamp=NOON, visibility=visibility)
    table.put("s", {"f:": "big" * 1_000_000}, visibility="c")
    before, scan = seen(table), table.scan(versions="all")
    cells = scan.to_arrow(layout="cells", visibility=True)

    assert cells["visibility"].to_pylist() == ["", "a", "b", "c"]
    assert scan.to_arrow(layout="cells", schema={"visibility": pa.string()}) == cells.select(["visibility"])
    assert scan.to_arrow(layout="cells") == cells.drop_columns("visibility")
    assert table.scan(stop="s").to_arrow()["f:"].to_pylist() == [table.get("r")["f:"]]

    table.truncate()
    table.put_arrow(cells, layout="cells")
    assert seen(table) == before


def test_the_calls_visibility_is_for_cells_without_their_own(table):
    cells = {"key": ["a", "b", "c"], "family": ["f"] * 3, "qualifier": [""] * 3, "value": ["v"] * 3}
    table.put_arrow(pa.table(cells | {"visibility": ["own", "", None]}), layout="cells", visibility="call")
    assert [visibility for *_, visibility in seen(table)] == ["own", "call", "call"]


def test_a_bad_expression_is_refused_before_anything_is_sent(table):
    cells = {"key": ["a", "b"], "family": ["f"] * 2, "qualifier": [""] * 2, "value": ["v"] * 2}
    with pytest.raises(InvalidArgument, match="malformed at character 4"):
        table.put_arrow(pa.table(cells | {"visibility": ["a", "a&b|c"]}), layout="cells")
    with table.batch() as batch:
        with pytest.raises(InvalidArgument, match="limit is 1,024"):
            batch.put("a", {"f:": "v"}, visibility="l" * 1025)
        with pytest.raises(InvalidArgument, match="must be a str"):
            batch.put("a", {"f:": "v"}, visibility=["a", "b"])
    with pytest.raises(InvalidArgument, match="malformed at its end"):
        Mutation().add("sum:", 1, timestamp=NOON, visibility="a&")
    with pytest.raises(InvalidArgument, match='layout="cells"'):
        table.scan().to_arrow(visibility=True)
    assert seen(table) == []


def test_a_token_is_listed_as_it_was_granted():
    own = "projects/p/instances/i/tables/"
    grants = [{"table": own + "t", "view": "v"}, {"table": own + "t", "family": "f"}, {"table": "*"}]
    info = TokenInfo.of(pb.Token(grants=[{"right": pb.Grant.READ, **g} for g in grants], labels=["eu"]), own)
    assert (info.read, info.labels) == (("t/v", "t:f", "*"), ("eu",))
