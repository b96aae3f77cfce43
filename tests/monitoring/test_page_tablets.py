"""The status page's tablets in Chromium, on a real cluster."""

import os
import shlex
import subprocess

import pytest
from playwright.sync_api import expect

from tabletdb.tools.daemons.supervisor import python_command
from tests.support.serve import wait_until

pytestmark = pytest.mark.slow

AWKWARD_KEYS = [b"\x00\xff\n\\x41", b"  two  spaces ", b"--help", b'it\'s "$HOME" `id` !! #*', "語<b>é".encode()]


@pytest.fixture
def page(browser, server):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.goto(server.status_page)
        yield page
        assert not errors


def open_table(page, name):
    page.fill("#find", name)
    page.locator("#names").get_by_role("button", name=name).press("Enter")


def copied(page, name):
    button = page.get_by_role("button", name=f"Copy: {name}")
    button.click()
    return page.evaluate("navigator.clipboard.readText()")


def paste_into_sh(server, lines):
    script = "\n".join([f'tabletdb() {{ {shlex.join(python_command())} "$@"; }}', *lines])
    subprocess.run(["sh", "-ec", script], env={**os.environ, "TABLETDB_ADDRESS": server.address}, check=True)


def paste_into_shell(server, lines):
    result = server.run("shell", input="\n".join(lines))
    assert result.returncode == 0, result.stderr


def test_copied_keys_and_commands_can_be_pasted(page, server, db, table_id):
    db.create_table(table_id, ["f"], AWKWARD_KEYS)
    open_table(page, table_id)
    words, moves = [], {}
    for tablet in db.tablets(table_id):
        page.locator("#tablets").get_by_role("button", name=str(tablet.id), exact=True).click()
        expect(page.locator("#details h4")).to_have_text(f"Tablet {tablet.id}")
        words.append(copied(page, "From"))
        if tablet.start in (b"", b"--help"):
            moves[tablet.start] = copied(page, "Move")
    assert page.locator("main b").count() == 0
    for paste, move in zip([paste_into_sh, paste_into_shell], moves.values(), strict=True):
        name = f"{table_id}-{paste.__name__}"
        db.create_table(name, ["f"])
        paste(server, [move, *(f"tabletdb split {name} {word}" for word in words[1:])])
        assert [tablet.start for tablet in db.tablets(name)] == [b"", *AWKWARD_KEYS]
    pinned = {tablet.start: tablet.server for tablet in db.tablets(table_id) if tablet.pinned_until}
    assert pinned == {start: line.split()[-1] for start, line in moves.items()}


def test_the_list_and_details_are_live_and_need_only_a_keyboard(page, server, db, table_id):
    table = db.create_table(table_id, ["f"], ["g", "p"])
    open_table(page, table_id)
    page.locator("#tablet-headings").get_by_role("button", name="Reads/s").press("Enter")
    expect(page.locator("[aria-sort=descending]")).to_have_text("Reads/s")
    first = page.locator("#tablets tr").first

    def the_last_tablet_leads():
        for _ in range(50):
            table.get("x")
        return first.locator("[data-label=From]").text_content() == "p"

    wait_until(the_last_tablet_leads)
    expect(page.locator("#hottest tr", has_text=table_id)).to_contain_text("(end)")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_be_focused()
    expect(page.locator("#details")).to_contain_text("the end of the table")
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()
    expect(first.get_by_role("button")).to_be_focused()

    page.fill("#seek-key", r"t\xff")
    page.press("#seek-key", "Enter")
    line = copied(page, "Split at the key")
    page.locator("#names bdi").select_text()
    paste_into_shell(server, [line])
    expect(page.locator("#tablets tr")).to_have_count(4)
    expect(page.locator("#details code").first).to_have_text(r"'t\xff'")
    # The name has its project and instance before it if other tests have left tables elsewhere.
    assert page.evaluate("getSelection().toString()").strip().removeprefix("local/local/") == table_id
