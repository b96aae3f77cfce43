"""The real `tabletdb serve` and the real commands, for tests."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tabletdb.tools.daemons.launch import ServeProcess
from tabletdb.tools.daemons.supervisor import python_command


def wait_until(condition, timeout=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition.__qualname__} was still false after {timeout} s"
        time.sleep(0.05)
    return value


def run_tabletdb(*arguments, **options):
    """Run a command to its end. `options` go to subprocess.run."""
    options = {"capture_output": True, "text": True, "timeout": 240, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(python_command(*map(str, arguments)), **options)


def is_running(pid):
    """A process has closed its files only once its last thread has gone, and by then at most a zombie is left."""
    with suppress(FileNotFoundError, ProcessLookupError):
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
        return state != "Z" or len(os.listdir(f"/proc/{pid}/task")) > 1
    return False


class Serve(ServeProcess):
    """`with Serve(folder, "--servers", "2") as server:`. With no folder it is ephemeral."""

    def __init__(self, data=None, *arguments):
        self.data = data
        super().__init__(*(["--data", str(data)] if data else ["--ephemeral"]), *map(str, arguments))

    def start(self):
        """A second start uses the first one's port."""
        super().start(int(self.address.rpartition(":")[2]) if hasattr(self, "address") else 0)

    def run(self, *arguments, **options):
        return run_tabletdb(*arguments, env={**os.environ, "TABLETDB_ADDRESS": self.address}, **options)

    def pids(self, command=None):
        """The ids of the running daemons: all, or those of "master" or "tabletserver"."""
        wanted = {command} if command else {"master", "tabletserver"}
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
                if parent == self.process.pid and wanted & set((process / "cmdline").read_text().split("\0")):
                    found.append(int(process.name))
        return sorted(found)

    def kill_all(self):
        # Stopped first, so that it starts no replacement.
        self.process.send_signal(signal.SIGSTOP)
        daemons = self.pids()
        for pid in daemons:
            os.kill(pid, signal.SIGKILL)
        with self.process:
            self.process.kill()
        wait_until(lambda: not any(map(is_running, daemons)))
