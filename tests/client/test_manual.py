import os
import re
import subprocess
import sys
from pathlib import Path


def test_the_manuals_examples_run(server, db):
    manual = (Path(__file__).parents[2] / "docs" / "client.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    program = re.sub('"(crawl|people|mended)"', r'"manual-\1"', program)
    environment = os.environ | {"TABLETDB_ADDRESS": server.address}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout == "b'org.example/' {b'net.example/': b'Example'}\n"
