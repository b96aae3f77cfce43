"""Google's in-memory Bigtable emulator."""

import os
import subprocess
from contextlib import contextmanager

from tests.support.maven import cached, run_tool
from tests.support.process import running

EMULATOR_VERSION = "1.60.1"


@contextmanager
def emulator():
    """Yields its process and its address."""

    def build(directory):
        package = f"cloud.google.com/go/bigtable/cmd/emulator@v{EMULATOR_VERSION}"
        run_tool("go", "install", package, env={**os.environ, "GOBIN": str(directory)})

    command = [cached(f"emulator-{EMULATOR_VERSION}", build) / "emulator", "-address", "127.0.0.1:0"]
    with running(command, stdout=subprocess.PIPE, text=True) as process:
        yield process, process.stdout.readline().split()[-1]
