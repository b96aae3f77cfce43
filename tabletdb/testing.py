"""pytest fixtures for suites that need a Bigtable. Installing tabletdb is enough for pytest to find them."""

import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

import tabletdb

if TYPE_CHECKING:
    from tabletdb import Client


@pytest.fixture(scope="session")
def tabletdb_address() -> Iterator[str]:
    """HOST:PORT of a throwaway server that the whole test run shares."""
    # pytest imports this module in every run, and most runs never get here.
    from tabletdb.tools.daemons.launch import ServeProcess

    with ServeProcess("--ephemeral") as server:
        yield server.address


@pytest.fixture
def tabletdb_emulator(tabletdb_address: str, monkeypatch: pytest.MonkeyPatch) -> str:
    """Points Google's clients, and tabletdb's commands, at the server during one test. The value is its address."""
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", tabletdb_address)
    monkeypatch.setenv("TABLETDB_ADDRESS", tabletdb_address)
    return tabletdb_address


@pytest.fixture
def tabletdb_client(tabletdb_address: str) -> Iterator["Client"]:
    """A client on an instance of its own, so each test starts with no tables."""
    with tabletdb.connect(tabletdb_address, instance=f"test-{uuid.uuid4().hex[:12]}") as client:
        yield client
