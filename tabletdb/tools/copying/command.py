"""The `copy` command."""

import re
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.text import show
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.copying.source import Source
from tabletdb.tools.output import counted, plain, print_json, print_table, report_failure
from tabletdb.tools.units import parse_duration

if TYPE_CHECKING:
    from tabletdb.tools.copying.checking import Tally
    from tabletdb.tools.copying.run import Outcome

_FORMS = "bigtable://PROJECT/INSTANCE/TABLE or hbase://HOST[:PORT]/[NAMESPACE:]TABLE"
_BIGTABLE_URL = re.compile(r"bigtable://([^/\s]+)/([^/\s]+)/([^/\s]+)/?")
_HBASE_URL = re.compile(r"hbase://([-\w.]+)(?::(\d{1,5}))?/((?:\w+:)?\w[-\w.]*)/?")
_THRIFT_PORT = 9090


@with_session
def copy(
    session: Session,
    url: Annotated[str, Argument(metavar="URL", help=f"{_FORMS}.")],
    table: Annotated[str, Option("--as", metavar="TABLE", help="The new table's name.")],
    workers: Annotated[int, Option(metavar="N", min=1, max=60, help="How many ranges to read at once.")] = 4,
    mend: Annotated[bool, Option("--mend", help="Replace the rows that differ with the source's.")] = False,
    endpoint: Annotated[
        str | None, Option(metavar="HOST[:PORT]", help="Bigtable: its address, if that is not Google's usual one.")
    ] = None,
    admin_endpoint: Annotated[
        str | None, Option(metavar="HOST[:PORT]", help="Bigtable: its admin API's address. [default: --endpoint]")
    ] = None,
    app_profile: Annotated[str | None, Option(metavar="ID", help="Bigtable: the app profile to read with.")] = None,
    transport: Annotated[
        Literal["buffered", "framed"] | None, Option(help="HBase: the gateway's transport. [default: buffered]")
    ] = None,
    protocol: Annotated[
        Literal["binary", "compact"] | None, Option(help="HBase: the gateway's protocol. [default: binary]")
    ] = None,
) -> None:
    """Copy a table from Bigtable or HBase, and verify it. Run again, it goes on from where it stopped."""
    from tabletdb.tools.copying.run import copy_table

    source = _source(
        url,
        parse_duration(session.timeout).total_seconds(),
        _given(endpoint=endpoint, admin_endpoint=admin_endpoint, app_profile=app_profile),
        _given(transport=transport, protocol=protocol),
    )
    outcome = copy_table(session, source, table, workers, mend)
    if session.json:
        print_json({"table": table, **_facts(outcome)})
    else:
        _print(outcome, source.name, table)
    if differing := outcome.findings.differing:
        report_failure(
            f"table {table} differs from its source in {counted(differing, 'row')}, as it will if either was written "
            "meanwhile. Stop the writers, and add --mend to replace those rows with the source's"
        )
        raise Exit(1)


def _given(**options: str | None) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _source(url: str, timeout: float, of_bigtable: dict[str, Any], of_hbase: dict[str, Any]) -> Source:
    if found := _BIGTABLE_URL.fullmatch(url):
        _refuse(of_hbase, "hbase")
        from tabletdb.tools.copying.bigtable import BigtableSource

        return BigtableSource(found[1], found[2], found[3], timeout, **of_bigtable)
    if (found := _HBASE_URL.fullmatch(url)) and 0 < (port := int(found[2] or _THRIFT_PORT)) < 1 << 16:
        _refuse(of_bigtable, "bigtable")
        if not find_spec("happybase"):
            raise FailedPrecondition('reading HBase needs happybase: run `pip install ".[hbase]"` in tabletdb\'s clone')
        from tabletdb.tools.copying.hbase import HBaseSource

        return HBaseSource(found[1], port, found[3], timeout, **of_hbase)
    raise InvalidArgument(f"{url[:200]!r} is not of the form {_FORMS}")


def _refuse(options: dict[str, Any], scheme: str) -> None:
    if options:
        raise InvalidArgument(f"--{min(options).replace('_', '-')} is only for {scheme}://")


def _facts(outcome: "Outcome") -> dict[str, object]:
    findings = outcome.findings
    return {
        "is_equal": not findings.differing,
        "is_resumed": outcome.is_resumed,
        "copied_rows": outcome.copied,
        "source": _tally_facts(findings.source),
        "here": _tally_facts(findings.here),
        "expired_cells": findings.expired,
        "mended_rows": findings.mended,
        "differing_rows": findings.differing,
        "differences": [{"key": show(key), "detail": detail} for key, detail in findings.differences],
    }


def _tally_facts(tally: "Tally") -> dict[str, object]:
    return {"rows": tally.rows, "cells": tally.cells, "checksum": f"{tally.checksum:016x}"}


def _in_words(tally: "Tally") -> str:
    return f"{counted(tally.rows, 'row')}, {counted(tally.cells, 'cell')}, checksum {tally.checksum:016x}"


def _print(outcome: "Outcome", source: str, table: str) -> None:
    findings = outcome.findings
    copied = counted(outcome.copied, "more row" if outcome.is_resumed else "row")
    print(plain(f"copied {copied} from {source} to table {table}"))
    if findings.mended:
        print(f"mended {counted(findings.mended, 'row')}")
    if findings.expired:
        print(f"left out {counted(findings.expired, 'cell')} that the source still shows, but its rules have expired")
    if not findings.differing:
        print(f"verified: {_in_words(findings.here)}")
        return
    print_table(("row", "difference"), ((show(key), detail) for key, detail in findings.differences))
    if unlisted := findings.differing - len(findings.differences):
        print(f"and {counted(unlisted, 'more row')}")
    print(f"source: {_in_words(findings.source)}\nhere:   {_in_words(findings.here)}")
