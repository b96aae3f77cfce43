"""What the status page says, in Chromium, while things go wrong."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import tabletdb
from tabletdb.tools.daemons.supervisor import python_command
from tests.monitoring.web import Web
from tests.support.cluster import Cluster
from tests.support.process import free_port
from tests.support.serve import Serve, run_tabletdb, wait_until

pytestmark = pytest.mark.slow

# Short of the 10 s after which `serve` fences a silent server.
SOON_MS = 8000
WELL = "All tablets served"
RECORD_TONES = """() => {
    const health = document.querySelector("#health");
    window.tones = [health.className];
    new MutationObserver(() => window.tones.push(health.className)).observe(health, { attributes: true });
}"""


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_silence_and_death_show_soon_even_while_text_is_selected(browser):
    with Serve(None, "--servers", "2") as serve, tabletdb.connect(serve.address) as db, browser.new_page() as page:
        page.goto(serve.status_page)
        page.evaluate(RECORD_TONES)
        health, notices = page.locator("#health"), page.locator("#notices")
        table = db.create_table("t", ["f"], splits=["h", "p", "w"])
        victim = next(server for server in db.servers() if server.address != serve.address)
        survivor = serve.address
        owned = [tablet for tablet in db.tablets("t") if tablet.server == victim.address]
        row = page.locator("#servers tr", has_text=victim.address)
        reads = row.locator("td").nth(5)
        wait_until(
            lambda: [table.get(owned[0].start or "a") for _ in range(20)] and reads.inner_text() not in "0\N{EN DASH}"
        )
        expect(health).to_have_text(WELL)
        assert not {"pill bad", "pill warn"} & set(page.evaluate("window.tones"))

        row.locator("td").first.select_text()
        with stopped(victim.pid):
            expect(health).to_have_text("1 server silent", timeout=SOON_MS)
            expect(notices).to_contain_text(f"{victim.address} (process {victim.pid}) does not answer")
            expect(row).to_contain_text("silent")
            expect(reads).to_have_text("\N{EN DASH}")
            expect(page.locator("#names")).to_contain_text("not served", timeout=SOON_MS)
            assert not any(tablet.reads_per_second for tablet in db.tablets("t") if tablet.server == victim.address)
        expect(health).to_have_text(WELL)
        assert page.evaluate("getSelection().toString()") == victim.address

        with stopped(serve.pids("master")[0]):
            expect(health).to_have_text("No answer", timeout=SOON_MS)
            expect(notices).to_contain_text("The master does not answer")
        expect(health).to_have_text(WELL)

        os.kill(victim.pid, signal.SIGKILL)
        failure = page.locator("#events li").first
        expect(failure).to_contain_text(f"server lost{victim.address}")
        expect(failure).to_contain_text(re.compile(rf"t: tablets? [\d, ]*{owned[0].id}[\d, ]* went to 127"))
        wait_until(lambda: len(db.servers()) == 2)
        for address in (survivor, victim.address, survivor):
            db.move("t", "z", address)
        expect(page.locator("#events li").nth(1)).to_contain_text("moved \N{MULTIPLICATION SIGN}")
        expect(failure).to_contain_text("server lost")


def test_refused_writes_an_added_servers_death_and_a_restart_at_the_same_address(browser, tmp_path):
    serve = Serve(tmp_path, "--reserve", "1000TB")
    serve.address = f"127.0.0.1:{free_port()}"
    with serve, tabletdb.connect(serve.address) as db, browser.new_page() as page:
        db.create_table("t", ["f"])
        page.goto(first_address := serve.status_page)
        health, notices = page.locator("#health"), page.locator("#notices")
        expect(health).to_have_text("Writes refused", timeout=SOON_MS)
        expect(notices).to_contain_text(f"by {serve.address}: the store {tmp_path} is down to its reserve")
        expect(page.locator("#servers")).to_contain_text("refusing writes")

        places = ["--store", tmp_path, "--locks", tmp_path / "working/locks", "--cache", tmp_path / "working/added"]
        command = python_command("tabletserver", *map(str, places), "--port", "0", "--exit-with-stdin")
        with subprocess.Popen(command, stdin=subprocess.PIPE) as added:
            [address] = wait_until(lambda: [server.address for server in db.servers() if server.pid == added.pid])
            expect(health).to_have_text("Writes refused by 1 server")
            added.kill()
        expect(health).to_have_text("Writes refused, 1 server lost")
        expect(page.locator("#events")).to_contain_text(re.compile(f"server lost{address}.*It had no tablets"))

        serve.stop()
        expect(notices).to_contain_text("The master cannot be reached", timeout=SOON_MS)
        serve.start()
        assert serve.status_page == first_address
        expect(health).to_have_text("Writes refused")
        expect(page.locator("#events li", has_text="server lost")).to_have_text([re.compile(f"server lost{address}")])
        [loss] = json.loads(serve.run("events", "--json").stdout)
        assert (loss["server"], loss["kind"], loss["tablets"]) == (address, "lost", 0)


def test_nothing_stays_on_show_once_the_token_is_revoked(browser, tmp_path):
    certs = tmp_path / "certs"
    assert run_tabletdb("certs", certs).returncode == 0
    secured = ["--tls", certs]
    with (
        Cluster(tmp_path, servers=1, master_arguments=secured, server_arguments=secured) as cluster,
        cluster.connect(token=(certs / "cluster.token").read_text().strip(), ca=certs / "ca.pem") as db,
    ):
        db.create_table("payroll", ["f"], splits=["secretkey"])
        login = {"username": "", "password": db.create_token("ops", admin=["*"])}
        with browser.new_page(ignore_https_errors=True, http_credentials=login) as page:
            page.goto(Web.of(cluster.masters[0]).url)
            expect(page.locator("main")).to_contain_text("secretkey")
            with page.expect_response(lambda response: response.status == 401) as refusal:
                db.revoke_token("ops")
            # With a challenge, a browser would show its password dialog and tell the page nothing.
            assert "www-authenticate" not in refusal.value.headers
            expect(page.locator("#health")).to_have_text("Token refused", timeout=SOON_MS)
            assert not re.search("payroll|secretkey|127.0.0.1", page.content())
