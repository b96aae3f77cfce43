"""`tabletdb shell`: every command, on one connection."""

import re
import shlex
import sys
from dataclasses import replace

import typer

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.cli import COMMANDS, command_group, run
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, plain, report_failure

# These run until they are stopped, or would take the shell's own input for theirs.
_OUTSIDE_ONLY = {"serve", "master", "tabletserver", "shell", "streaming"}
_NAMES = [name for name in COMMANDS if name not in _OUTSIDE_ONLY]
_QUERY = re.compile(r"\s*SELECT\b", re.IGNORECASE)
_LEAVE = (["exit"], ["quit"])


@with_session
def shell(session: Session) -> None:
    """Type commands with completion and history, or run a script from standard input."""
    session = replace(session, in_shell=True)
    if sys.stdin.isatty():
        _converse(session)
    else:
        _run_script(session)


def split_words(line: str) -> list[str]:
    r"""Quotes group words. Unlike in sh, `\xNN` and a key with `#` need none."""
    if line.lstrip().startswith("#"):
        return []
    if _QUERY.match(line):
        return ["sql", "--", line.strip()]
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.escape = lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:
        raise InvalidArgument(r"a quote is not closed: type \x27 for ' and \x22 for " + '"') from None


def pasted_lines(text: str) -> list[str]:
    """A query goes on until a semicolon, an empty line, or a line that begins another query or a command."""
    lines: list[str] = []
    for line in text.split("\n"):
        is_open = lines and _QUERY.match(lines[-1]) and not lines[-1].rstrip().endswith(";")
        begins = (
            not line.strip()
            or _QUERY.match(line)
            or line.split(" ")[0] in {*COMMANDS, "tabletdb", "help", "exit", "quit"}
        )
        lines.append(f"{lines.pop()}\n{line}" if is_open and not begins else line)
    return lines


def _execute(line: str, session: Session, where: str = "") -> int | None:
    """A line's exit status, or None if it says to leave."""
    try:
        words = split_words(line)
    except InvalidArgument as error:
        report_failure(f"{where}{error}")
        return 1
    # Lines get pasted from the manual and from other scripts.
    if words[:1] == ["tabletdb"]:
        words = words[1:]
    if words in _LEAVE:
        return None
    if not words:
        return 0
    if words[0] in _OUTSIDE_ONLY:
        report_failure(f"{where}{words[0]} does not run inside the shell")
        return 1
    if words[0] == "help":
        words = [*words[1:], "--help"]
    return run(words, session, _NAMES, where)


def _run_script(session: Session) -> None:
    for number, data in enumerate(sys.stdin.buffer, 1):
        status = _execute(data.decode("utf-8-sig", "surrogateescape"), session, f"line {number}: ")
        if status != 0:
            raise typer.Exit(status or 0)


def _converse(session: Session) -> None:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.history import History, InMemoryHistory

    from tabletdb.tools.shell.completion import CommandCompleter
    from tabletdb.tools.shell.history import PrivateHistory

    history: History
    try:
        history = PrivateHistory()
    except OSError as error:
        report_failure(f"history will not be saved: {error}")
        history = InMemoryHistory()
    completer = CommandCompleter(command_group(_NAMES), session)
    prompt = PromptSession[str](
        history=history, completer=completer, complete_in_thread=True, complete_while_typing=False
    )

    tables = session.db.tables()
    print(plain(f"Connected to instance {session.instance}, which has {counted(len(tables), 'table')}."))
    print("Type a SELECT, help or help COMMAND. Tab completes, and exit or Ctrl-D leaves.")
    while True:
        try:
            # Pasted text arrives as one entry of many lines.
            for line in pasted_lines(prompt.prompt("tabletdb> ")):
                status = _execute(line, session)
                if status is None:
                    return
                if status:
                    break
        except KeyboardInterrupt:
            print()
        except EOFError:
            return
