"""What the commands share: the options that name a cluster, and the connections to it."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tabletdb
from tabletdb.tools.output import plain, print_json
from tabletdb.tools.units import parse_duration

if TYPE_CHECKING:
    from tabletdb import Client, Credentials


@dataclass(frozen=True)
class Session:
    address: str | None = None
    project: str = "local"
    instance: str = "local"
    timeout: str = "30s"
    ca: Path | None = None
    token_file: Path | None = None
    insecure: bool = False
    json: bool = False
    in_shell: bool = False
    # Shared with every session derived from this one, so that the shell connects once.
    _clients: dict[tuple[object, ...], "Client"] = field(default_factory=dict)

    @property
    def db(self) -> "Client":
        target = (self.address, self.project, self.instance, self.timeout, self.ca, self.token_file, self.insecure)
        if target not in self._clients:
            self._clients[target] = tabletdb.connect(
                self.address,
                project=self.project,
                instance=self.instance,
                timeout=parse_duration(self.timeout).total_seconds(),
                credentials=self.credentials,
            )
        return self._clients[target]

    @property
    def credentials(self) -> "Credentials":
        token = self.token_file.expanduser().read_text("utf-8-sig", "replace") if self.token_file else None
        return tabletdb.Credentials.resolve(token, self.ca and self.ca.expanduser(), self.insecure)

    def confirm(self, question: str, yes: bool) -> None:
        """Ask before something is destroyed, if a person is there to answer."""
        if not yes and sys.stdin.isatty() and sys.stderr.isatty():
            typer.confirm(plain(question), abort=True, err=True)

    @property
    def is_watched(self) -> bool:
        """Whether a person reads the output as it comes. Only then may a command stop short of all of it."""
        return not self.json and sys.stdout.isatty()

    def done(self, message: str, **facts: object) -> None:
        if self.json:
            print_json(facts)
        else:
            print(plain(message))

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()


_OPTIONS = {
    "address": Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT[,…]", help="Any tablet servers. [default: $TABLETDB_ADDRESS or localhost:8086]"
        ),
    ],
    "project": Annotated[str | None, typer.Option(metavar="NAME", help="The tables' project. [default: local]")],
    "instance": Annotated[str | None, typer.Option(metavar="NAME", help="The tables' instance. [default: local]")],
    "timeout": Annotated[str | None, typer.Option(metavar="TIME", help="How long to keep trying. [default: 30s]")],
    "ca": Annotated[Path | None, typer.Option(metavar="FILE", help="Use TLS, trusting this. [default: $TABLETDB_CA]")],
    "token_file": Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds a token. [default: use $TABLETDB_TOKEN]")
    ],
    "insecure": Annotated[bool | None, typer.Option("--insecure", help="Send the token even without TLS.")],
    "json": Annotated[bool | None, typer.Option("--json", help="Print JSON, for programs.")],
}


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, which reach it as its first argument, a Session."""

    @wraps(command)
    def run(context: typer.Context, **arguments: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(name)) is not None}
        context.obj = replace(context.obj, **given)
        command(context.obj, **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context),
        *list(inspect.signature(command).parameters.values())[1:],
        *(inspect.Parameter(name, keyword, default=None, annotation=option) for name, option in _OPTIONS.items()),
    ]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    return run
