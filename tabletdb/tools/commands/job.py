"""The command that runs a MapReduce job's file."""

import importlib.util
import inspect
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabletdb.protocol.errors import InvalidArgument, TabletDBError
from tabletdb.protocol.text import show
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import note, progress
from tabletdb.tools.units import parse_duration

if TYPE_CHECKING:
    from tabletdb.client.mapreduce import Endpoint, Job, Progress, Result

# Not the file's own name, which could be that of a module in use.
_MODULE = "tabletdb_job"


@with_session
def job(
    session: Session,
    file: Annotated[Path, Argument(metavar="FILE", help="A Python file that defines a Job.")],
    arguments: Annotated[list[str] | None, Argument(metavar="[NAME=VALUE]...", help="For its constructor.")] = None,
    name: Annotated[str | None, Option("--class", metavar="NAME", help="Which Job, if there are several.")] = None,
    master: Annotated[str | None, Option(metavar="URL", help="A Spark master. [default: local[*]]")] = None,
    conf: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A Spark setting. Repeatable.")] = None,
    in_process: Annotated[bool, Option("--in-process", help="Run the tasks here, one by one, without Spark.")] = False,
    bulk: Annotated[bool, Option("--bulk", help="Load the output at the end, all or nothing.")] = False,
    verbose: Annotated[bool, Option("--verbose", help="Show Spark's warnings, and a failure's traceback.")] = False,
) -> None:
    """Run a MapReduce job, and show its progress and counters."""
    if in_process and (master or conf):
        raise InvalidArgument("--master and --conf are for Spark, which --in-process does not use")
    settings = {"spark.log.level": "WARN" if verbose else "OFF", **_assignments(conf)}
    try:
        with endpoint_of(session).as_default(), _loaded(file) as names:
            chosen = _construct(_choose(file, names, name), _assignments(arguments))
            if bulk:
                _make_bulk(chosen)
            result = _run(chosen, in_process, master, settings, session.json)
    except TabletDBError:
        if verbose:
            for line in traceback.format_exc().splitlines():
                note(line)
        raise
    _print_result(result, session.json)


def endpoint_of(session: Session) -> "Endpoint":
    from tabletdb.client.mapreduce import Endpoint

    timeout = parse_duration(session.timeout).total_seconds()
    return Endpoint(session.address, session.project, session.instance, timeout, session.credentials)


def _assignments(words: list[str] | None) -> dict[str, str]:
    for word in words or ():
        if "=" not in word:
            raise InvalidArgument(f"{word!r} is not of the form NAME=VALUE")
    return dict(word.split("=", 1) for word in words or ())


@contextmanager
def _loaded(file: Path) -> Iterator[dict[str, Any]]:
    """The file's globals. As for a script, it can import the modules beside it."""
    file.stat()
    path = file.resolve()
    loader = SourceFileLoader(_MODULE, str(path))
    spec = importlib.util.spec_from_file_location(_MODULE, path, loader=loader)
    assert spec
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        with _in_one_line(f"{file} did not load"):
            loader.exec_module(module)
        yield vars(module)
    finally:
        sys.path.remove(str(path.parent))
        del sys.modules[_MODULE]


def _choose(file: Path, names: dict[str, Any], wanted: str | None) -> type["Job"]:
    from tabletdb.client.mapreduce import Job

    jobs = {
        name: value
        for name, value in names.items()
        if isinstance(value, type) and issubclass(value, Job) and value.__module__ == _MODULE
    }
    if not jobs:
        raise InvalidArgument(f"{file} defines no subclass of tabletdb.client.mapreduce.Job")
    if wanted is None and len(jobs) == 1:
        [wanted] = jobs
    if wanted not in jobs:
        raise InvalidArgument(f"{file} defines {', '.join(jobs)}: choose one with --class")
    return jobs[wanted]


def _construct(kind: type["Job"], arguments: dict[str, str]) -> "Job":
    signature = inspect.signature(kind)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InvalidArgument(f"job {kind.__name__}{signature}: {error}; give each as NAME=VALUE") from None
    with _in_one_line(f"job {kind.__name__}"):
        return kind(**arguments)


def _make_bulk(chosen: "Job") -> None:
    from tabletdb.client.mapreduce import TableOutputFormat

    if not isinstance(chosen.output, TableOutputFormat):
        raise InvalidArgument(
            f"--bulk is for a job whose output is a table, and that of {type(chosen).__name__} is not"
        )
    chosen.output.bulk = True


@contextmanager
def _in_one_line(what: str) -> Iterator[None]:
    from tabletdb.client.mapreduce.tasks import describe_error

    try:
        yield
    except Exception as error:
        raise InvalidArgument(f"{what}: {describe_error(error)}") from error


def _run(chosen: "Job", in_process: bool, master: str | None, settings: dict[str, str], quiet: bool) -> "Result":
    name = type(chosen).__name__
    with ExitStack() as stack:
        run: Callable[..., Result] = chosen.run_in_process
        if not in_process:
            from tabletdb.client.mapreduce.on_spark import spark_session

            # Before the bar, which Java's start-up messages would tear.
            run = partial(chosen.run, stack.enter_context(spark_session(master, name, settings)))
        update = stack.enter_context(progress(name, 100, hidden=quiet))

        def show_progress(now: "Progress") -> None:
            update(100 * now.finished_tasks // now.tasks, now.records_read)

        return run(on_progress=show_progress)


def _print_result(result: "Result", as_json: bool) -> None:
    from tabletdb.client.mapreduce.tasks import describe_record

    if as_json:
        skipped = [bad._asdict() for bad in result.skipped]
        print(json.dumps({"pairs": result.pairs, "counters": result.counters, "skipped": skipped}, default=_text))
        return
    for key, value in result.pairs:
        print(_text(key), _text(value), sep="\t")
    for record, error in result.skipped:
        note(f"skipped {describe_record(record)}: {error}")
    for counter, count in result.counters.items():
        note(f"{count:>15,}  {counter}")


def _text(value: object) -> str:
    return show(value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogateescape"))
