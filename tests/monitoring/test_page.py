"""The status page in Chromium."""

import os
import re
import signal
from datetime import timedelta

import pytest
from playwright.sync_api import expect

import tabletdb
from tabletdb.protocol.text import show
from tests.monitoring.web import Web
from tests.support.cluster import Cluster
from tests.support.pausing import pausing
from tests.support.serve import Serve, run_tabletdb, wait_until

pytestmark = pytest.mark.slow

HOSTILE_KEYS = [
    b'"><img src=x onerror=window.ran=1>',
    b"</script><script>window.ran=1</script>",
    b"\xe2\x80\xae\x1b[2J\n\xff&amp;",
]
# The brightness of the heat map's newest row, at its left and right ends.
ENDS_OF_HEAT_MAP = """() => {
    const canvas = document.querySelector("canvas");
    return [2, canvas.width - 2].map((x) => canvas.getContext("2d").getImageData(x, 0, 1, 1).data[0]);
}"""


def test_the_page_follows_the_cluster_and_keys_stay_text(browser):
    with (
        Serve(None, "--servers", "2") as serve,
        tabletdb.connect(serve.address, instance="<i>x<\n") as db,
        browser.new_page() as page,
    ):
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.goto(serve.status_page)
        expect(page.locator("#servers tr")).to_have_count(2)
        expect(page.locator("#found")).to_have_text("none yet")

        table = db.create_table("keys", ["f"])
        for key in HOSTILE_KEYS:
            db.split("keys", key)
        expect(page.locator(".column")).to_have_count(4)
        expect(page.locator("#health")).to_have_text("All tablets served")
        assert page.locator(".keys bdi").all_text_contents() == ["(start)", *map(show, HOSTILE_KEYS)]
        for key in HOSTILE_KEYS:
            expect(page.locator("#events")).to_contain_text(show(key))
        page.locator(".column").nth(1).hover()
        expect(page.locator("#tip")).to_contain_text(f"from {show(HOSTILE_KEYS[0])}")

        def only_the_last_tablet_is_hot():
            for _ in range(50):
                table.get(b"\xff")
            left, right = page.evaluate(ENDS_OF_HEAT_MAP)
            return left < 30 and right > 200

        wait_until(only_the_last_tablet_is_hot)

        assert serve.run("create", "other", "f").returncode == 0
        expect(page.locator("h3")).to_have_count(2)
        expect(page.locator("#tables")).not_to_contain_text("history")
        db.alter_table("keys", history=timedelta(days=1))
        with table.batch() as batch:
            for number in range(200):
                batch.put(str(number), {"f:q": os.urandom(1000)})
        db.compact("keys")
        expect(page.locator("article", has_text=re.compile(r"history \d+\.\d KB"))).to_have_count(1)
        expect(page.locator("article", has_text="history")).to_have_count(1)
        page.fill("#find", "<i>")
        expect(page.locator("h3")).to_have_count(1)
        expect(page.locator("h3")).to_contain_text(r"/<i>x<\x0a/keys")

        owner = db.tablets("keys")[0].server
        os.kill(next(server.pid for server in db.servers() if server.address == owner), signal.SIGKILL)
        expect(page.locator("#events")).to_contain_text("server lost")

        assert page.locator("img, body script, bdi *").count() == 0 and page.evaluate("window.ran") is None
        assert not errors and all(url.startswith(serve.status_page) for url in requests)
        serve.kill_all()
        expect(page.locator("#health")).to_have_text("No answer")


def test_a_browser_gives_a_token_as_its_password_and_a_standby_says_so(browser, tmp_path):
    certs = tmp_path / "certs"
    assert run_tabletdb("certs", certs).returncode == 0
    login = {"username": "", "password": (certs / "cluster.token").read_text().strip()}
    with (
        Cluster(tmp_path, masters=2, servers=0, master_arguments=["--tls", certs]) as cluster,
        browser.new_page(ignore_https_errors=True, http_credentials=login) as page,
    ):
        shown = set()
        for master in cluster.masters:
            page.goto(Web.of(master).url)
            expect(page.locator("#health")).to_have_text(re.compile("Standby|Starting|No tablet server answers"))
            shown.add(page.text_content("#health"))
        assert len(shown) == 2 and "Standby" in shown


def test_a_peers_trouble_is_in_the_header_and_its_error_stays_text(browser, site_b):
    with Serve(None) as serve, tabletdb.connect(serve.address) as db, browser.new_page() as page:
        db.create_table("shown", ["f"])
        db.replicate("shown", site_b.address)
        page.goto(serve.status_page)
        expect(page.locator("#peers tr")).to_have_text(re.compile(rf"shownto {site_b.address}live[\d.]+ s"))
        with pausing(site_b.serve) as pause:
            pause()
            expect(page.locator("#health")).to_have_text("1 link failing")
        site_b.db.promote("shown")
        expect(page.locator("#health")).to_have_text("1 link in need of a new copy")
        expect(page.locator("#notices")).to_contain_text("needs a new copy")

        status, markup = Web(serve.status_page).status(), HOSTILE_KEYS[0].decode()
        status["problems"], status["peers"]["links"][0]["error"] = [{"tone": "bad", "text": markup}], markup
        page.route("**/status.json*", lambda route: route.fulfill(json=status))
        expect(page.locator("#peers td").last).to_have_text(markup)
        expect(page.locator("#notices")).to_have_text(markup)
        assert page.locator("img").count() == 0
