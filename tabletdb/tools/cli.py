"""The `tabletdb` command. A command's module is imported only when it is needed, so that each starts fast."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer
from typer.core import TyperGroup

from tabletdb.protocol.errors import TabletDBError
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import report_failure

# Each name's "module:attribute" under tabletdb.tools, a command function or a typer.Typer, in the order of the help.
COMMANDS = {
    "serve": "daemons.serve:serve",
    "master": "daemons.commands:master",
    "tabletserver": "daemons.commands:tabletserver",
    "shell": "shell.shell:shell",
    **{name: f"commands.tables:{name}" for name in ["create", "tables", "describe", "alter"]},
    **{name: f"commands.undo:{name}" for name in ["drop", "undrop", "clone", "rename"]},
    **{name: f"commands.rows:{name}" for name in ["put", "get", "scan", "count", "delete", "increment"]},
    "changes": "commands.changes:changes",
    **{name: f"commands.sql:{name}" for name in ["sql", "view"]},
    "import": "transfer.commands:import_file",
    "export": "transfer.commands:export_file",
    "copy": "copying.command:copy",
    **{
        name: f"commands.cluster:{name}"
        for name in ["servers", "tablets", "events", "split", "merge", "move", "balance"]
    },
    **{name: f"commands.cluster:{name}" for name in ["drain", "undrain", "compact", "verify", "repair"]},
    **{name: f"commands.copies:{name}" for name in ["snapshot", "backup", "backups", "restore"]},
    "compare": "commands.compare:compare",
    **{name: f"commands.replication:{name}" for name in ["replicate", "replication", "promote"]},
    "certs": "commands.security:certs",
    "token": "commands.security:token",
    "job": "commands.job:job",
    "streaming": "commands.streaming:streaming",
    "bench": "bench.command:bench",
}


def main() -> None:
    session = Session()
    try:
        status = run(sys.argv[1:] or ["--help"], session, list(COMMANDS))
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except KeyboardInterrupt:
        status = 130
    finally:
        session.close()
    sys.exit(status)


def run(words: Sequence[str], session: Session, names: Sequence[str], where: str = "") -> int:
    """Run one command line and return its exit status. A failure is one line on standard error, led by `where`."""
    group = command_group(words[:1] if words[0] in names else names)
    try:
        with group.make_context("tabletdb", list(words), obj=session) as context:
            group.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        sys.stdout.flush()
        return stop.exit_code
    except typer.Abort:
        report_failure(f"{where}cancelled")
    except typer.TyperException as error:
        report_failure(where + error.format_message())
        return error.exit_code
    except TabletDBError as error:
        report_failure(f"{where}{error}")
    except BrokenPipeError:
        raise
    except OSError as error:
        report_failure(f"{where}{error.filename}: {error.strerror}" if error.filename else f"{where}{error}")
    else:
        return 0
    return 1


def command_group(names: Sequence[str]) -> TyperGroup:
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["--help", "-h"]}
    )
    app.callback()(_root)
    for name in names:
        module, attribute = COMMANDS[name].split(":")
        command = getattr(import_module(f"tabletdb.tools.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    return group


def _print_version(wanted: bool) -> None:
    if wanted:
        print("tabletdb", import_module("importlib.metadata").version("tabletdb"))
        raise typer.Exit


@with_session
def _root(
    session: Session,
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """A self-hosted Bigtable. Start one with `tabletdb serve`, then try `tabletdb shell`."""
