"""Run `tabletdb serve` from a program, such as a test suite."""

import selectors
import subprocess
from typing import Self

from tabletdb.protocol.errors import Unavailable
from tabletdb.tools.daemons.supervisor import READY, STATUS_PAGE, python_command

_START_SECONDS = 120


class ServeProcess:
    """`tabletdb serve` with these arguments, on a free port. It never outlives this process."""

    address: str
    status_page: str
    process: subprocess.Popen[bytes]

    def __init__(self, *arguments: str) -> None:
        self._arguments = arguments

    def start(self, port: int = 0) -> None:
        """Return once the server is usable. Its log goes to our standard error."""
        command = python_command("serve", "--port", str(port), "--exit-with-stdin", *self._arguments)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert self.process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self.process.stdout, selectors.EVENT_READ)
            while selector.select(_START_SECONDS) and (line := self.process.stdout.readline().decode()):
                if line.startswith(STATUS_PAGE):
                    self.status_page = line.removeprefix(STATUS_PAGE).strip()
                if line.startswith(READY):
                    self.address = line.removeprefix(READY).strip()
                    return
        self.stop()
        raise Unavailable("tabletdb serve did not get ready; its standard error says why")

    def stop(self) -> None:
        with self.process:
            self.process.terminate()
            self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
