from datetime import UTC, datetime

import pytest

import tabletdb
from tests.applications import installs

COUNTS = {f"wörd{number:04}": number % 5 + 1 for number in range(5000)}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_beam_writes_a_word_count_across_tablets(run, stored, tmp_path):
    lines = [" ".join([word] * count) for word, count in COUNTS.items()]
    (tmp_path / "words.txt").write_text("\n".join(lines), encoding="utf-8")
    table = stored.create_table("words", families=["f"], splits=["wörd1", "wörd3"])
    table.put("wörd2000", {"f:stale": "the pipeline deletes this"})

    assert run(installs.python("beam", "beam_write.py")) == len(COUNTS)

    stamp = datetime(2024, 1, 1, tzinfo=UTC)
    cells = [(row.key, c.qualifier, c.timestamp, c.value) for row in table.scan(versions="all") for c in row.cells()]
    assert cells == [(word.encode(), b"count", stamp, tabletdb.counter(count)) for word, count in COUNTS.items()]
