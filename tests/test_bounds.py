import re
from pathlib import Path

from packaging.version import Version

from tabletdb.protocol import tabletdb_pb2
from tests.support.bounds import lowest_requirements


def test_the_generated_messages_load_on_the_lowest_protobuf():
    [[floor]] = [each.specifier for each in lowest_requirements() if each.name == "protobuf"]
    needed = re.search(r"Protobuf Python Version: (\S+)", Path(tabletdb_pb2.__file__).read_text())[1]
    assert Version(needed) <= Version(floor.version), "generate them with `make proto`"
