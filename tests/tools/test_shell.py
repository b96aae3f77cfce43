import os
import pty
import select
import signal
import subprocess

from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from tabletdb.tools.cli import COMMANDS, command_group
from tabletdb.tools.commands.session import Session
from tabletdb.tools.daemons.supervisor import python_command
from tabletdb.tools.shell.completion import CommandCompleter

ENDLESS = "SELECT COUNTIF(a * b = 7) FROM UNNEST(GENERATE_ARRAY(1, 999999)) a, UNNEST(GENERATE_ARRAY(1, 9999)) b"


def test_a_script_stops_at_its_first_failure(server, run):
    script = "\ufeffcreate t f\r\n\n# it's a comment\nput t UA#1\\x00 'f:a=two words'\ncount t\nscan nope\ndrop t\n"
    finished = server.run("shell", "--instance", run.instance, input=script)
    assert (finished.returncode, finished.stdout) == (1, "created table t\n1\n")
    assert finished.stderr.startswith("tabletdb: line 6: ") and finished.stderr.count("\n") == 1
    assert run.contents("t") == {b"UA#1\x00": {"f:a": b"two words"}}


def test_a_line_that_starts_with_select_is_a_query(server, run):
    script = "create t f\nput t k 'f:a=it is'\n  select _key, f['a'] AS a FROM t WHERE f['a'] != \"#\";\nSELECT nope\n"
    finished = server.run("shell", "--instance", run.instance, input=script)
    assert finished.stdout == "created table t\n_KEY  A\nk     it is\n"
    assert finished.stderr == "tabletdb: line 4: line 1, column 8: there is no column nope\n"


def test_completion(server, run, tmp_path):
    run("create", "pages", "anchor", "contents")
    (tmp_path / "rows.csv").touch()
    session = Session(address=server.address, instance=run.instance)
    completer = CommandCompleter(command_group(list(COMMANDS)), session)

    def complete(line):
        return {each.text for each in completer.get_completions(Document(line), CompleteEvent())}

    assert complete("sc") == complete("help sc") == {"scan"}
    assert complete("snapshot ") == {"create", "list", "delete"}
    assert complete("scan --limit 3 p") == complete("snapshot create p") == {"pages"}
    assert complete("scan pages --rev") == {"--reverse"}
    assert complete("scan pages --column ") == {"anchor", "contents"}
    assert complete("put pages k anchor:a=1 c") == {"contents:"}
    assert complete("create t a b --group x=a,") == {"x=a,a", "x=a,b"}
    run("alter", "pages", "--group", "small=anchor")
    assert complete("alter pages --group ") == {"small="}
    assert complete("alter pages --group small=c") == {"small=contents"}
    assert complete("alter pages --ungroup a") == complete("import pages x --family a") == {"anchor"}
    assert complete("token create n --read p") == {"pages"}
    assert complete("move pages k ") == {server.address for server in run.db.servers()}
    assert complete(f"import pages {tmp_path}/r") == {f"{tmp_path}/rows.csv"}
    assert complete("changes p") == complete("clone p") == complete("rename t --replace p") == {"pages"}
    assert complete("alter pages --history o") == {"off"}
    assert complete("changes pages --resume ") == complete("clone pages ") == set()
    run("drop", "pages")
    assert complete("undrop ") == complete("drop --dropped ") == {"pages"}
    assert complete("scan absent --column ") == complete("nonsense ") == set()
    session.close()


def test_on_a_terminal(server, run, tmp_path):
    run("create", "pages", "f")
    with run.db.create_table("long", "f").batch() as batch:
        for number in range(150):
            batch.put(f"k {number:03}", {"f:": "v"})
    ours, theirs = pty.openpty()
    environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    command = python_command("shell", "--address", server.address, "--instance", run.instance)
    shell = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)

    def answer(keys, *expected):
        os.write(ours, keys.encode())
        seen = b""
        for text in expected:
            while text.encode() not in seen:
                assert select.select([ours], [], [], 60)[0], seen
                seen += os.read(ours, 4096)
            seen = seen.partition(text.encode())[2]

    try:
        answer("", "tabletdb>")
        answer("help\r", "Steer a cluster:", "Make KEY the start", "tabletdb>")
        answer("list\r", "Use `tables`", "tabletdb>")
        answer("scan long\r", "k 099", "v\r\nstopped after 100 rows: go on with --start 'k 100'", "tabletdb>")
        answer("delete long 'k 000' --since 1h\r", "Delete the versions since 1h in any column of row 'k 000'")
        answer("y\r", "deleted 1 version", "tabletdb>")
        answer("\x1b[200~select 'pas' ||\n  'ted' AS a\ncount pages\x1b[201~\r", "pasted", "0", "tabletdb>")
        answer(f"{ENDLESS}\r", "reading")
        shell.send_signal(signal.SIGINT)
        answer("", "tabletdb>")
        answer("drop pa\t", "ges")
        answer("\r", "Drop table pages and all its rows?")
        answer("\r", "cancelled", "tabletdb>")
        assert run.db.tables() == ["long", "pages"]
        answer("\x1b[A", "drop pages")
        answer("\r", "[y/N]")
        answer("y\r", "dropped table pages", "tabletdb>")
        answer(f"tdb_{'s' * 43}\r", "No such command", "tabletdb>")
        answer("\x04")
        assert shell.wait(60) == 0
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
    history = tmp_path / "tabletdb" / "history"
    assert "tdb_" not in history.read_text()
    assert "drop pages" in history.read_text() and history.stat().st_mode & 0o077 == 0
