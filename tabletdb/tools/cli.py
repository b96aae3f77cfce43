"""The `tabletdb` command. A command's module is imported only when it is needed, so that each starts fast."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from tabletdb.protocol.errors import TabletDBError
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.other_shells import advice_for
from tabletdb.tools.output import report_failure


def _in(module: str, *names: str) -> dict[str, str]:
    return {name: f"commands.{module}:{name}" for name in names}


# The help's headings. Each name has its "module:attribute" under tabletdb.tools, a command function or a typer.Typer.
TASKS = {
    "Start": {
        "serve": "daemons.serve:serve",
        "shell": "shell.shell:shell",
        "master": "daemons.commands:master",
        "tabletserver": "daemons.commands:tabletserver",
    },
    "Tables": _in("tables", "create", "tables", "describe", "alter") | _in("undo", "drop", "undrop", "clone", "rename"),
    "Read and write rows": _in("rows", "put", "get", "scan", "count", "delete", "increment")
    | _in("changes", "changes")
    | _in("sql", "sql", "view"),
    "Move data in and out": {
        "import": "transfer.commands:import_file",
        "export": "transfer.commands:export_file",
        "copy": "copying.command:copy",
    },
    "Back up and restore": _in("copies", "snapshot", "backup", "backups", "restore"),
    "Replicate": _in("replication", "replicate", "replication", "promote") | _in("compare", "compare"),
    "Watch a cluster": _in("cluster", "servers", "tablets", "events", "verify"),
    "Steer a cluster": _in("cluster", "split", "merge", "move", "balance", "drain", "undrain", "compact", "repair"),
    "Secure a cluster": _in("security", "certs", "token"),
    "Run jobs": _in("job", "job") | _in("streaming", "streaming") | {"bench": "bench.command:bench"},
}
COMMANDS = {name: place for commands in TASKS.values() for name, place in commands.items()}


class _CommandsByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in TASKS.items():
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(formatter.width - 6 - width))
                for name in names
                if name in self.commands
            ]
            if rows:
                with formatter.section(task):
                    formatter.write_dl(rows)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        if args[0] not in self.commands:
            ctx.fail(f"No such command {args[0][:80]!r}. {advice_for(args[0][:80], self.commands)}")
        return super().resolve_command(ctx, args)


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
        cls=_CommandsByTask,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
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
