"""The files that an import's arguments stand for: themselves, a folder's, or an archive's."""

import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.tools.transfer.delimited import read_delimited
from tabletdb.tools.transfer.formats import STANDARD_STREAM, Format, codec_of, named_format, suffix_of
from tabletdb.tools.transfer.json_rows import read_json
from tabletdb.tools.transfer.readers import Chunk, Findings, ReadOptions
from tabletdb.tools.transfer.text import Text

# Tables shrink about tenfold. Below the size, any file is harmless, and one value of the largest size passes.
_MAX_EXPANSION = 200
_HARMLESS_BYTES = 128 * MIB
_WORKBOOKS = (".xlsx", ".xlsm")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)


@dataclass
class Source:
    name: str
    path: PurePath
    # A workbook's values are text, as CSV's are.
    format: Format
    is_workbook: bool
    # Of what `open` gives, if that is known.
    size: int | None
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    # The columns that its folders' names give, as in year=2013/.
    partition: Mapping[str, bytes | None]
    findings: Findings = field(default_factory=Findings)
    # How much of `size` has been read.
    position: int = 0

    @property
    def unit(self) -> str:
        return "row" if self.is_workbook or self.format is Format.PARQUET else "line"

    def chunks(self, options: ReadOptions) -> Iterator[Chunk]:
        try:
            with self.open() as file:
                for lines, rows in self._read(file, options):
                    for name, value in self.partition.items():
                        if name not in rows.schema.names:
                            rows = rows.append_column(name, pa.repeat(pa.scalar(value, pa.large_binary()), len(lines)))
                    self.position = file.tell() if self.size else 0
                    yield Chunk(lines, rows)
        except _ARCHIVE_ERRORS as error:
            raise InvalidArgument(f"it cannot be unpacked ({error})") from None

    def _read(self, file: IO[bytes], options: ReadOptions) -> Iterator[Chunk]:
        options = options.without(self.partition)
        if self.is_workbook:
            from tabletdb.tools.transfer.workbooks import read_workbook

            with zipfile.ZipFile(file) as archive:
                _check_archive(archive, self.size or 0)
            return read_workbook(file, options, self.findings)
        if options.sheet is not None:
            raise InvalidArgument("--sheet is for .xlsx files")
        if options.names and not self.format.is_delimited:
            raise InvalidArgument("--names is for files without a header, and this format names its columns")
        if self.format is Format.PARQUET:
            from tabletdb.tools.transfer.parquet import read_parquet

            return read_parquet(file)
        codec = codec_of(self.path)
        if codec and self.size:
            self._check_unpacked_size(codec, self.size)
        text = Text(pa.CompressedInputStream(file, codec) if codec else file, options.encoding, self.findings)
        if self.format.is_delimited:
            return read_delimited(text, self.format.delimiter, options, self.findings)
        return read_json(text, options)

    def _check_unpacked_size(self, codec: str, packed: int) -> None:
        """In a pass of its own, since unpacking a bomb is far quicker than checking its rows."""
        unpacked = 0
        with self.open() as file, pa.CompressedInputStream(file, codec) as stream:
            while data := stream.read(MIB):
                unpacked += len(data)
                _check_expansion(unpacked, packed)


def find_sources(paths: Sequence[Path], format: Format | None, stack: ExitStack, notes: list[str]) -> list[Source]:
    """Archives stay open until `stack` is closed."""
    sources: list[Source] = []
    for path in paths:
        try:
            sources += _sources_at(path, format, stack, notes)
        except OSError as error:
            raise InvalidArgument(f"{error.filename or path}: {error.strerror or error}") from None
        except _ARCHIVE_ERRORS as error:
            raise InvalidArgument(f"{path}: it cannot be unpacked ({error})") from None
        except InvalidArgument as error:
            raise InvalidArgument(f"{path}: {error}") from None
    return sources


def _sources_at(path: Path, format: Format | None, stack: ExitStack, notes: list[str]) -> Iterator[Source]:
    if path == STANDARD_STREAM:
        yield _source("standard input", path, format or Format.CSV, None, lambda: nullcontext(sys.stdin.buffer))
    elif path.is_dir():
        for inner in _data_files(path, _walk(path), format, notes):
            yield _file_source(path / inner, format, inner)
    elif path.suffix.lower() == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(path))
        _check_archive(archive, path.stat().st_size)
        members = {PurePath(each.filename): each for each in archive.infolist() if not each.is_dir()}
        if len(members) < sum(not each.is_dir() for each in archive.infolist()):
            raise InvalidArgument("it has two files of one name")
        for inner in _data_files(path, members, format, notes):
            member = members[inner]
            yield _source(f"{path}: {inner}", inner, format, member.file_size, partial(archive.open, member), inner)
    else:
        yield _file_source(path, format, PurePath())


def _file_source(path: Path, format: Format | None, inner: PurePath) -> Source:
    size = path.stat().st_size if path.is_file() else None
    return _source(str(path), path, format, size, lambda: path.open("rb"), inner)


def _source(
    name: str,
    path: PurePath,
    chosen: Format | None,
    size: int | None,
    open: Callable[[], AbstractContextManager[IO[bytes]]],
    inner: PurePath | None = None,
) -> Source:
    is_workbook = path.suffix.lower() in _WORKBOOKS
    format = Format.CSV if is_workbook else chosen or _format_of(path)
    if format is None:
        if suffix_of(path) in (".xls", ".xlsb", ".ods", ".numbers"):
            raise InvalidArgument("this kind of workbook cannot be read: save it as .xlsx or CSV")
        raise InvalidArgument("the name does not tell the format: give --format csv, tsv, jsonl or parquet")
    if format is Format.PARQUET and (codec_of(path) or path == STANDARD_STREAM):
        raise InvalidArgument("Parquet needs a plain file: it is compressed inside, and is not read front to back")
    folders = (part.partition("=") for part in (inner.parent.parts if inner else ()))
    partition = {
        unquote(column): None if value == _NULL_PARTITION else os.fsencode(unquote(value, errors="surrogateescape"))
        for column, sign, value in folders
        if column and sign
    }
    return Source(name, path, format, is_workbook, size, open, partition)


def _format_of(path: PurePath) -> Format | None:
    is_text = suffix_of(path) == ".txt" or path.suffix.lower() in _WORKBOOKS
    return Format.CSV if is_text else named_format(path)


def _is_alike(chosen: Format, named: Format | None) -> bool:
    return named is chosen or (named is not None and named.is_delimited and chosen.is_delimited)


def _walk(folder: Path) -> Iterator[PurePath]:
    def fail(error: OSError) -> None:
        raise error

    for parent, _, names in os.walk(folder, onerror=fail, followlinks=True):
        yield from (Path(parent, name).relative_to(folder) for name in names)


def _data_files(within: Path, paths: Iterable[PurePath], format: Format | None, notes: list[str]) -> list[PurePath]:
    """In the order of their names, without what Spark, macOS and Excel leave beside data."""
    paths = sorted(paths)
    if any({"_delta_log", ".hoodie"} & {*path.parts} or path.name.endswith(".metadata.json") for path in paths):
        raise InvalidArgument(
            "it is a Delta, Hudi or Iceberg table, whose files include deleted rows: export it to plain Parquet first"
        )
    shown = [
        path for path in paths if not any(part.startswith((".", "_", "~$")) and "=" not in part for part in path.parts)
    ]
    known = [path for path in shown if _format_of(path) and (format is None or _is_alike(format, _format_of(path)))]
    # Beside other data, a text file is most likely a README.
    chosen = [path for path in known if suffix_of(path) != ".txt"] or known or (shown if format else [])
    if not chosen:
        raise InvalidArgument("it has no file whose name tells a format: give --format csv, tsv, jsonl or parquet")
    if others := sorted(set(shown).difference(chosen)):
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        notes.append(f"{within}: left out {', '.join(map(str, others[:3]))}{more}")
    return chosen


def _check_archive(archive: zipfile.ZipFile, size: int) -> None:
    """zipfile reads no more of a member than its stated size."""
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InvalidArgument("it has a password: unpack it first")
    _check_expansion(sum(member.file_size for member in archive.infolist()), size)


def _check_expansion(unpacked: int, packed: int) -> None:
    if unpacked > max(_HARMLESS_BYTES, _MAX_EXPANSION * packed):
        raise InvalidArgument(
            f"it unpacks to over {_HARMLESS_BYTES // MIB} MiB and {_MAX_EXPANSION} times its size, which is the limit: "
            "if that is as it should be, unpack it first"
        )
