"""The status page in Chromium with 50 tables, one of 500 tablets. The master's own code describes a made-up survey."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tabletdb.monitoring import table_views
from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot
from tests.monitoring.test_table_views import changed, table
from tests.monitoring.web import Web

pytestmark = pytest.mark.slow

SHARED = "顧客/" * 20
HOT = 301
PHONE = {"viewport": {"width": 375, "height": 720}, "has_touch": True, "is_mobile": True}
REDS_OF_NEWEST_ROW = """(canvas) =>
    [...canvas.getContext("2d").getImageData(0, 0, canvas.width, 1).data.filter((_, index) => index % 4 === 0)]"""
# The texts of neighbouring cells that are on one line with less than 6 pixels between them.
RUN_TOGETHER = """() => [...document.querySelectorAll("td + td, th + th")].filter((cell) => {
    const [before, after] = [cell.previousElementSibling, cell].map((each) => {
        const range = new Range();
        range.selectNodeContents(each);
        return range.getBoundingClientRect();
    });
    return before.width && after.width && after.top < before.bottom - 4 && after.left - before.right < 6;
}).map((cell) => cell.textContent)"""


@pytest.fixture
def survey():
    wide = table("wide", 500, key=lambda number: f"{SHARED}{number:03}/注文".encode())
    for index in range(500):
        # A scan went through the keys, far faster than anything now.
        changed(wide, index, history=[0] * (60 - index // 10) + [500_000])
    changed(wide, HOT, reads_per_second=200, history=[200] * 8)
    tables = [table(f"t{number:02}") for number in range(48)]
    tables += [wide, changed(table("zz", 2), 1, state="failed", error="<b>damaged</b>"), table("s", kind="snapshots")]
    return ClusterSnapshot(tables=dict(enumerate(tables)))


@pytest.fixture
def visit(browser, server, survey):
    labels = {each.name: each.name.rpartition("/")[2] for each in survey.tables.values()}
    web, pages, errors = Web(server.status_page), [], []

    def answer(route):
        query = dict(parse_qsl(urlsplit(route.request.url).query))
        status = web.status() | table_views.describe_tables(survey, labels, query)
        route.fulfill(json=status | {"times": [1_800_000_000_000 - 3000 * number for number in range(64)]})

    def visit(**options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: errors.append(error))
        page.route("**/status.json*", answer)
        page.goto(server.status_page)
        expect(page.locator("#names tr")).to_have_count(51)
        return page

    yield visit
    for page in pages:
        page.unroute_all(behavior="ignoreErrors")
        page.close()
    assert not errors


def test_every_table_is_named_with_the_failed_and_the_busy_first(visit):
    page = visit()
    assert page.locator("#names button").all_text_contents()[:3] == ["zz", "wide", "t00"]
    assert page.locator("#tables h3").all_text_contents()[:3] == ["zz", "wide", "t00"]
    expect(page.locator("#found")).to_have_text("50 tables and 1 snapshot")
    expect(page.locator("#totals")).to_contain_text("Tables50Tablets550Size5.4 KB")
    page.locator(".column.unserved").click()
    expect(page.locator("#details")).to_contain_text("failed: <b>damaged</b>")
    page.locator("#names tr", has_text="t47").click()
    expect(page.locator("#tables h3")).to_have_text(["t47"])
    page.click("#all-tables")
    expect(page.locator("#tables h3")).to_have_count(table_views.MAX_TABLES)


def test_the_hot_tablet_of_500_is_bright_after_a_scan_and_its_tip_is_live(visit, survey):
    page = visit()
    article = page.locator("article", has_text="wide")
    reds = article.locator("canvas").evaluate(REDS_OF_NEWEST_ROW)
    bright = [x for x, red in enumerate(reds) if red > 240]
    assert 10 < len(bright) < 40 and sorted(set(reds))[-2] < 30
    labels = article.locator(".keys bdi").all_text_contents()[1:]
    assert len(set(labels)) == len(labels) > 3 and all(
        re.fullmatch(r"[顧客/]+…[顧客/]+\d{3}/注文", each) for each in labels
    )
    width = article.locator("canvas").bounding_box()["width"]
    article.locator("canvas").hover(position={"x": bright[len(bright) // 2] * width / len(reds), "y": 1})
    expect(page.locator("#tip")).to_contain_text(f"Tablet {HOT}: serving")
    changed(survey.tables[48], 7, history=[30_000, 55_000, 100_000])
    changed(survey.tables[48], HOT, reads_per_second=222)
    expect(page.locator("#tip")).to_contain_text("222 reads/s")
    expect(article.locator(".scale")).to_have_text("0200+ rows/s")
    page.locator("#hottest tr").click()
    expect(page.locator("#details code").first).to_have_text(f"'{SHARED}{HOT}/注文'")


def test_a_click_a_drag_or_two_keys_zoom(visit):
    page = visit()
    page.locator("article", has_text="wide").locator(".column").nth(10).click(position={"x": 2, "y": 5})
    expect(page.locator("#tablets button")).to_have_text(["40", "41", "42", "43"])
    expect(page.locator(".column")).to_have_count(4)
    page.locator(".column").nth(2).hover()
    page.mouse.down()
    page.locator(".column").nth(1).hover()
    page.mouse.up()
    expect(page.locator("#tablets button")).to_have_text(["41", "42"])
    page.click("#zoom-out")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#pages")).to_contain_text("Tablets 51 to 100 of 500")
    page.fill("#zoom-from", f"'{SHARED}300/注文'")
    page.fill("#zoom-to", f"{SHARED}303")
    page.press("#zoom-to", "Enter")
    expect(page.locator("#tablets button")).to_have_text(["300", "301", "302"])
    page.fill("#zoom-to", "\\")
    page.press("#zoom-to", "Enter")
    expect(page.locator("#view-error")).to_contain_text("lone backslash")


def test_a_phone_shows_each_field_apart_and_a_tap_gives_details(visit):
    page = visit(**PHONE)
    page.locator("#hottest tr").tap()
    expect(page.locator("#details h4")).to_have_text(f"Tablet {HOT}")
    expect(page.locator("#details h4")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    assert page.evaluate(RUN_TOGETHER) == []
    assert page.evaluate(
        "[...document.querySelectorAll('.scrolls')].every((box) => box.scrollWidth <= box.clientWidth)"
    )
    page.locator("canvas").tap(position={"x": 30, "y": 30})
    expect(page.locator("#tablets tr")).to_have_count(4)
