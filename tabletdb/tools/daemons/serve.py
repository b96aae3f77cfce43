"""`tabletdb serve`: a whole cluster on one machine."""

import asyncio
import re
from pathlib import Path
from typing import Annotated

from typer import Option

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.daemons.folder import ephemeral_folder, lasting_folder
from tabletdb.tools.daemons.page_port import choose_page_port
from tabletdb.tools.daemons.supervisor import Child, Log, supervise
from tabletdb.tools.units import parse_size

# On one machine a dead server is noticed at once, by its lock, so a silent one is most likely just short of CPU.
_SILENCE_SECONDS = "10"


def serve(
    data: Annotated[Path | None, Option(metavar="DIR", help="Where the data is kept. [default: tabletdb-data]")] = None,
    ephemeral: Annotated[bool, Option("--ephemeral", help="Keep the data only until the server ends.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="The first tablet server's port; 0 picks a free one.")] = 8086,
    http_port: Annotated[
        int | None,
        Option(min=0, max=65535 - 256, help="The status page's port; servers take the next. [default: 28086 for 8086]"),
    ] = None,
    servers: Annotated[int, Option(min=1, max=256, help="How many tablet servers; each can fill one core.")] = 1,
    host: Annotated[str | None, Option(help="The address to listen on. [default: loopback]")] = None,
    advertise: Annotated[str | None, Option(metavar="HOST[:PORT]", help="Where clients reach this machine.")] = None,
    tls: Annotated[
        Path | None, Option(metavar="DIR", help="Use TLS and tokens, as `tabletdb certs DIR` makes.")
    ] = None,
    insecure: Annotated[bool, Option("--insecure", help="Let anyone who can reach --host read and write.")] = False,
    split_size: Annotated[str | None, Option(metavar="SIZE", help="Split a tablet past this size.")] = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="Each tablet server's memory for tablets.")] = None,
    query_memory: Annotated[str | None, Option(metavar="SIZE", help="Memory for each running SQL query.")] = None,
    log_cap: Annotated[str | None, Option(metavar="SIZE", help="Refuse writes past this much commit log.")] = None,
    reserve: Annotated[str | None, Option(metavar="SIZE", help="Refuse writes below this much free disk.")] = None,
    log_json: Annotated[bool, Option("--log-json", help="Log each event as a JSON object.")] = False,
    exit_with_stdin: Annotated[bool, Option("--exit-with-stdin", hidden=True)] = False,
) -> None:
    """Run a master and tablet servers on this machine."""
    if data and ephemeral:
        raise InvalidArgument("--data keeps the data and --ephemeral throws it away: give one of them")
    for size in (split_size, memory, query_memory, log_cap, reserve):
        if size is not None:
            parse_size(size)

    tls = tls and tls.expanduser()
    with ephemeral_folder() if ephemeral else lasting_folder(data or Path("tabletdb-data")) as folder:

        def child(name: str, command: str, port: int, http_port: int, **options: str | bool | None) -> Child:
            places = {"store": folder.store, "locks": folder.work / "locks", "cache": folder.work / name, "tls": tls}
            flags = _flags({**places, **options, "log_json": log_json, "session_timeout": _SILENCE_SECONDS})
            return Child(name, [command, *flags], port, http_port, folder.hold)

        log = Log(log_json)
        page_port = choose_page_port(port, log.warn) if http_port is None else http_port
        # Only the tablet servers talk to the master, so it stays on loopback.
        master = child("master", "master", 0, page_port, split_size=split_size)
        tablet_servers = [
            child(
                f"tabletserver-{number + 1}",
                "tabletserver",
                0 if number else port,
                http_port + number + 1 if http_port else 0,
                host=host,
                advertise=_without_port(advertise) if advertise and number else advertise,
                insecure=insecure,
                memory=memory,
                query_memory=query_memory,
                log_cap=log_cap,
                reserve=reserve,
            )
            for number in range(servers)
        ]
        asyncio.run(
            supervise(master, tablet_servers, log, tls, keep_data=not ephemeral, exit_with_stdin=exit_with_stdin)
        )


def _flags(options: dict[str, Path | str | bool | None]) -> list[str]:
    given = {f"--{name.replace('_', '-')}": value for name, value in options.items() if value}
    return [flag if value is True else f"{flag}={value}" for flag, value in given.items()]


def _without_port(address: str) -> str:
    return re.sub(r"^([^:]*|\[.*\]):[0-9]+$", r"\1", address)
