import pytest

from tests.applications import installs


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_janusgraph_loads_changes_and_traverses_its_sample_graph(run, stored):
    assert run(installs.janusgraph("Gods.java")) == {
        "vertices": 12,
        "edges": 17,
        "grandchild": ["hercules"],
        "brothers": ["jupiter", "neptune"],
        "later battles": ["cerberus", "hydra"],
        "second jupiter": "refused",
        "battles left": ["cerberus", "nemean"],
        "age": [31],
        "vertices left": 11,
    }
    # The family `e` has a row for each vertex, with its properties and edges, and `g` has the indexes.
    table = stored.table("janusgraph")
    # JanusGraph ends an ASCII string by setting its last byte's top bit.
    for name, rows in {b"hercule\xf3": 1, b"cerberu\xf3": 1, b"hydr\xe1": 0}.items():
        assert sum(any(name in value for value in row.values()) for row in table.scan(columns=["e"])) == rows
        assert sum(name in row.key for row in table.scan(columns=["g"])) == rows
