"""A pytest plugin for Google's Python suite: run just the tests that it omits because its emulator has no views."""

import os

import pytest

_VARIABLE = "BIGTABLE_EMULATOR_HOST"


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """The suite reads the variable as it is imported. No client exists until it is back."""
    address = os.environ.pop(_VARIABLE)
    yield
    os.environ[_VARIABLE] = address


def pytest_collection_modifyitems(items):
    # A client that has the variable never refreshes its channel.
    items[:] = [item for item in items if "authorized_view" in item.name and "channel_refresh" not in item.name]
