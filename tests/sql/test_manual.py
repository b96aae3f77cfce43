import re
import subprocess
import sys
from pathlib import Path

from tabletdb.sql.calls import OTHER_NAMES
from tabletdb.sql.functions.catalog import SIGNATURES

MANUAL = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()


def test_the_examples_run(server):
    program = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
    program = program.replace("connect()", f'connect("{server.address}", instance="sql-manual")')
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")


def test_it_lists_exactly_the_functions_that_there_are():
    table = MANUAL.partition("| Operators |")[2].partition("\n\n")[0].partition("\n")[2]
    listed = {name for line in table.splitlines() for name in line.split("|")[2].strip().split(", ")}
    assert listed == {name for name in (*SIGNATURES, *OTHER_NAMES) if name.isidentifier()} - {"IN", "LIKE", "NOT"}
