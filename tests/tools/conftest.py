import json
import uuid

import pytest

from tabletdb.tools import cli
from tabletdb.tools.commands.session import Session


class Commands:
    """Runs command lines in this process, which saves starting Python for each, against the real server."""

    def __init__(self, session, capsys):
        self._session = session
        self._capsys = capsys
        self.instance = session.instance
        self.db = session.db

    def _run(self, words):
        self._capsys.readouterr()
        status = cli.run([str(word) for word in words], self._session, list(cli.COMMANDS))
        return status, *self._capsys.readouterr()

    def __call__(self, *words):
        status, out, err = self._run(words)
        assert (status, err) == (0, "")
        return out

    def noting(self, *words):
        """Standard output and standard error, of a command that succeeds."""
        status, out, err = self._run(words)
        assert status == 0, err
        return out, err

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def fails(self, *words):
        """The one line of a failure."""
        status, _, err = self._run(words)
        assert status != 0
        assert err.startswith("tabletdb: ") and err.endswith("\n") and err[:-1].isprintable(), err
        return err

    def contents(self, table):
        return {row.key: dict(row) for row in self.db.table(table).scan()}


@pytest.fixture
def run(server, capsys):
    """Commands on an instance of the test's own."""
    session = Session(address=server.address, instance=uuid.uuid4().hex)
    yield Commands(session, capsys)
    for table in session.db.tables():
        session.db.drop_table(table, purge=True)
    session.close()
