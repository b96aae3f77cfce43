"""Completion for the shell, driven by the commands' own parameters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from typer.core import TyperGroup

from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.names import METADATA
from tabletdb.tools.commands.session import Session


class CommandCompleter(Completer):
    """A parameter's metavar says what can stand there: TABLE, SNAPSHOT, TOKEN, ADDRESS, PEER, FILE, or a column."""

    def __init__(self, commands: TyperGroup, session: Session) -> None:
        self._commands = commands
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        *words, partial = document.text_before_cursor.split(" ")
        try:
            candidates = list(self._candidates([word for word in words if word], partial, complete_event))
        except TabletDBError:
            # The command itself will say what is wrong.
            return
        for candidate in candidates:
            if candidate.startswith(partial):
                yield Completion(candidate, -len(partial))

    def _candidates(self, words: Sequence[str], partial: str, event: CompleteEvent) -> Iterable[str]:
        if not words:
            return [*self._commands.commands, "help", "exit"]
        wants_help = words[0] == "help"
        words = words[wants_help:]
        command: Any = self._commands
        while isinstance(command, TyperGroup):
            if not words:
                return command.commands
            command, words = command.commands.get(words[0]), words[1:]
        if command is None or wants_help:
            return []

        options = {flag: each for each in command.params if each.param_type_name == "option" for flag in each.opts}
        if partial.startswith("-"):
            return [flag for flag, option in options.items() if not option.hidden]
        positional, values, awaited = _parse(words, options)
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        if awaited:
            parameter = awaited
        elif arguments and (len(positional) < len(arguments) or arguments[-1].nargs == -1):
            parameter = arguments[min(len(positional), len(arguments) - 1)]
        else:
            return []

        target: dict[str, Any] = {name: values[name] for name in ("project", "instance") if name in values}
        db = replace(self._session, **target).db
        match re.split(r"[|[]", (parameter.metavar or "").strip("[]."))[0]:
            case "TABLE" if "--dropped" not in words:
                return [*db.tables(), METADATA]
            case "TABLE" | "DROPPED":
                return dict.fromkeys(table.name for table in db.dropped_tables())
            case "NEW" if "--replace" in words:
                return db.tables()
            case "WINDOW":
                return ["1d", "7d", "off"]
            case "SNAPSHOT":
                return [snapshot.name for snapshot in db.snapshots()]
            case "VIEW":
                return list(db.views())
            case "TOKEN" if parameter.name != "resume":
                return [token.name for token in db.tokens()]
            case "ADDRESS":
                return [server.address for server in db.servers()]
            case "PEER":
                return dict.fromkeys(peer.address for peer in db.replication())
            case "FILE":
                return [partial + each.text for each in PathCompleter().get_completions(Document(partial), event)]
            case "COLUMN" | "FAMILY" if positional:
                return list(db.describe(positional[0]).families)
            case "GROUP=FAMILY,…" if positional:
                is_new = command.name == "create"
                known = {} if is_new else db.describe(positional[0]).families
                if "=" not in partial:
                    return sorted({f"{family.group}=" for family in known.values() if family.group})
                typed = partial[: max(partial.rfind("="), partial.rfind(",")) + 1]
                return [typed + family for family in (positional[1:] if is_new else known)]
            case "FAMILY:QUALIFIER=VALUE":
                return [f"{family}:" for family in db.describe(positional[0]).families]
        return []


def _parse(words: Sequence[str], options: dict[str, Any]) -> tuple[list[str], dict[str, str], Any]:
    """The arguments, the options' values, and the option that still awaits one."""
    positional, values, awaited = [], {}, None
    for word in words:
        if awaited:
            values[awaited.name], awaited = word, None
        elif word in options and not options[word].is_flag:
            awaited = options[word]
        elif not word.startswith("--"):
            positional.append(word)
    return positional, values, awaited
