import shutil

import pytest

from benchmarks.__main__ import SUITES
from benchmarks.publish import FULL_TABLES, PAGES, RESULTS, redraw
from benchmarks.report import Report, Table, Target


@pytest.fixture
def drawn(tmp_path):
    rates = Table("Rows per second", ["Workload", "ours", "theirs"], [["scan", 12345.6, 0.01234]], chart=True)
    targets = [Target("fast", 3.0, "≥", 3), Target("slow", 0.31, "≤", 0.3, "s")]
    Report([rates], targets, "From a test.").save(tmp_path / "peers.json")
    Report([rates], [], "From a test.").save(tmp_path / "disk.json")

    def draw(marker):
        page = tmp_path / "performance.md"
        page.write_text(f"Method.\n<!-- {marker} -->\nstale\n<!-- end of results -->\nMore.\n")
        redraw(page, tmp_path)
        text = " ".join(page.read_text().split())
        assert text.startswith("Method.") and text.endswith("More.") and "stale" not in text
        return text

    return draw


MET, MISSED, RATES = "fast | 3.00x | ≥ 3x | yes |", "slow | 0.310 s | ≤ 0.3 s | **no** |", "| scan | 12,346 | 0.0123 |"


@pytest.mark.parametrize(
    ("marker", "shown"),
    [
        ("results of peers", [MET, MISSED, RATES]),
        ("summary of peers", [MET, MISSED]),
        ("summary of disk", [RATES]),
        ("missed targets", [MISSED]),
        ("results of growth", []),
    ],
)
def test_a_section_shows_what_its_marker_asks_for(drawn, marker, shown):
    text = drawn(marker)
    assert [line for line in (MET, MISSED, RATES) if line in text] == shown


def test_a_chart_is_drawn_beside_its_page(drawn, tmp_path):
    assert "(performance-peers.svg)" in drawn("chart of peers")
    assert ">theirs<" in (tmp_path / "performance-peers.svg").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_pages_show_the_saved_results(page, tmp_path):
    copy = tmp_path / page.name
    shutil.copy(page, copy)
    redraw(copy, RESULTS)
    assert copy.read_text() == page.read_text()


def test_every_suite_has_a_place_for_its_results():
    assert [name for name in SUITES if f"<!-- results of {name} -->" not in FULL_TABLES.read_text()] == []
