"""The shell's history file."""

import os
import re
from pathlib import Path

from prompt_toolkit.history import FileHistory

# A cluster's own secret need not have the usual form, so the ways in which one might be given count too.
_SECRET = re.compile(r"tdb_[-\w]{43}|TABLETDB_\w*TOKEN=|--(peer-)?token[ =]")


class PrivateHistory(FileHistory):
    """Only its owner can read it, since it holds the values that were put. A pasted token never gets in."""

    def __init__(self) -> None:
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "tabletdb", "history")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        super().__init__(path)

    def store_string(self, string: str) -> None:
        if not _SECRET.search(string):
            super().store_string(string)
