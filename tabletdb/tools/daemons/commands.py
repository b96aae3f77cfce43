"""`tabletdb master` and `tabletdb tabletserver`: their options. `daemon_process` runs them."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import KIB, MIB
from tabletdb.tools.units import parse_size, show_size

Store = Annotated[str, Option(metavar="URL", help="The cluster's data: a shared directory, s3://… or hdfs://…")]
ZooKeeper = Annotated[str | None, Option(metavar="HOSTS", help="HOST:PORT[,…][/PATH]; the path defaults to /tabletdb.")]
Locks = Annotated[Path | None, Option(metavar="DIR", help="Lock files instead of ZooKeeper, for one machine.")]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")]
HttpPort = Annotated[int, Option(min=0, max=65535, help="For metrics, health and a master's status page; 0 picks one.")]
Advertise = Annotated[str | None, Option(metavar="HOST[:PORT]", help="Where others reach this process.")]
Cache = Annotated[
    Path | None, Option(metavar="DIR", help="Local disk for working copies. [default: ~/.cache/tabletdb]")
]
SessionTimeout = Annotated[float, Option(min=1, metavar="SECONDS", help="Silence after which a server is replaced.")]
Tls = Annotated[Path | None, Option(metavar="DIR", help="Use TLS and tokens, with the files of `tabletdb certs DIR`.")]
Insecure = Annotated[bool, Option("--insecure", help="Let anyone who can reach --host read and write.")]
LogJson = Annotated[bool, Option("--log-json", help="Log each event as a JSON object.")]
ExitWithStdin = Annotated[bool, Option("--exit-with-stdin", hidden=True)]


def master(
    store: Store,
    zookeeper: ZooKeeper = None,
    locks: Locks = None,
    host: Host = "127.0.0.1",
    port: Port = 0,
    http_port: HttpPort = 0,
    advertise: Advertise = None,
    cache: Cache = None,
    split_size: Annotated[str, Option(metavar="SIZE", help="Split a tablet past this size.")] = "200MB",
    session_timeout: SessionTimeout = 4,
    tls: Tls = None,
    insecure: Insecure = False,
    log_json: LogJson = False,
    exit_with_stdin: ExitWithStdin = False,
) -> None:
    """Run a master of a cluster. One leads, and any others stand by."""
    from tabletdb.master.settings import Settings
    from tabletdb.tools.daemons.process import Placement, run_master

    settings = Settings(_size("--split-size", split_size, KIB), session_timeout)
    placement = Placement(
        store, zookeeper, locks, host, port, http_port, advertise, cache, session_timeout, tls, insecure, log_json
    )
    run_master(placement, settings, exit_with_stdin)


def tabletserver(
    store: Store,
    zookeeper: ZooKeeper = None,
    locks: Locks = None,
    host: Host = "127.0.0.1",
    port: Port = 8086,
    http_port: HttpPort = 0,
    advertise: Advertise = None,
    cache: Cache = None,
    memory: Annotated[str, Option(metavar="SIZE", help="Memory for all of this server's tablets.")] = "1GB",
    query_memory: Annotated[str, Option(metavar="SIZE", help="Memory for each running SQL query.")] = "1GB",
    log_cap: Annotated[str, Option(metavar="SIZE", help="Refuse writes past this much commit log.")] = "2GB",
    reserve: Annotated[str, Option(metavar="SIZE", help="Refuse writes below this much free in the store.")] = "256MB",
    session_timeout: SessionTimeout = 4,
    tls: Tls = None,
    insecure: Insecure = False,
    log_json: LogJson = False,
    exit_with_stdin: ExitWithStdin = False,
) -> None:
    """Run a tablet server of a cluster. Run one for each core."""
    from tabletdb.tabletserver.settings import Settings
    from tabletdb.tools.daemons.process import Placement, run_tabletserver

    log_cap_bytes = _size("--log-cap", log_cap, MIB)
    settings = Settings(
        memory_bytes=_size("--memory", memory, 16 * MIB),
        query_memory_bytes=_size("--query-memory", query_memory, 256 * MIB),
        log_cap_bytes=log_cap_bytes,
        reserve_bytes=_size("--reserve", reserve, 0),
        segment_bytes=min(Settings.segment_bytes, log_cap_bytes // 16),
        quick_sync_seconds=0.001,
    )
    placement = Placement(
        store, zookeeper, locks, host, port, http_port, advertise, cache, session_timeout, tls, insecure, log_json
    )
    run_tabletserver(placement, settings, exit_with_stdin)


def _size(option: str, text: str, least: int) -> int:
    if (size := parse_size(text)) < least:
        raise InvalidArgument(f"{option} {text} is too small: the least is {show_size(least)}")
    return size
