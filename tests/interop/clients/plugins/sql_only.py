"""A pytest plugin for Google's Python suite: run just the tests that it skips because its emulator has no SQL."""


def pytest_collection_modifyitems(items):
    def is_about_sql(mark):
        return mark.name == "skipif" and "support SQL" in mark.kwargs.get("reason", "")

    # A test of authorized views has the same mark.
    items[:] = [item for item in items if "execute" in item.name and any(map(is_about_sql, item.own_markers))]
    for item in items:
        item.own_markers[:] = [mark for mark in item.own_markers if not is_about_sql(mark)]
