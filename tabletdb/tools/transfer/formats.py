"""The file formats, and how a file's name chooses one."""

from enum import StrEnum
from pathlib import Path, PurePath

from tabletdb.protocol.errors import InvalidArgument

# In place of a file: standard input or output.
STANDARD_STREAM = Path("-")


class Format(StrEnum):
    CSV = "csv"
    TSV = "tsv"
    JSONL = "jsonl"
    PARQUET = "parquet"

    @property
    def is_delimited(self) -> bool:
        return self in (Format.CSV, Format.TSV)

    @property
    def delimiter(self) -> str:
        return "\t" if self is Format.TSV else ","


_FORMATS = {
    ".csv": Format.CSV,
    ".tsv": Format.TSV,
    ".tab": Format.TSV,
    ".jsonl": Format.JSONL,
    ".json": Format.JSONL,
    ".ndjson": Format.JSONL,
    ".parquet": Format.PARQUET,
}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def codec_of(path: PurePath) -> str | None:
    return _CODECS.get(path.suffix.lower())


def suffix_of(path: PurePath) -> str:
    return (path.with_suffix("") if codec_of(path) else path).suffix.lower()


def named_format(path: PurePath) -> Format | None:
    return _FORMATS.get(suffix_of(path))


def format_of(path: Path, chosen: Format | None) -> Format:
    """Of a file to be written."""
    format = chosen or (Format.CSV if path == STANDARD_STREAM else named_format(path))
    if format is None:
        raise InvalidArgument(
            f"the name {path.name} does not tell the format: give --format csv, tsv, jsonl or parquet"
        )
    if format is Format.PARQUET and (codec_of(path) or path == STANDARD_STREAM):
        raise InvalidArgument("Parquet needs a plain file: it is compressed inside, and is not read front to back")
    return format
