"""The command line with a wall clock that is ahead by as many seconds as a file says. Setting it would need root."""

import os
import time
from pathlib import Path

from tabletdb.protocol.clock import SystemClock
from tabletdb.tools import cli


def now_us(_):
    return time.time_ns() // 1000 + 1_000_000 * int(Path(os.environ["CLOCK_SHIFT_FILE"]).read_text())


if __name__ == "__main__":
    SystemClock.now_us = now_us
    cli.main()
