"""Recognise a file's format, and make the first pass over it with that format's module."""

import codecs
import re

import msgspec

from distnoise.errors import InputError
from distnoise.table.formats import arff
from distnoise.table.formats.base import Hints, Index
from distnoise.table.formats.delimited import index_delimited
from distnoise.table.formats.jsonl import index_jsonl
from distnoise.table.formats.parquet import index_parquet
from distnoise.table.formats.xlsx import index_xlsx
from distnoise.table.options import ReadOptions
from distnoise.table.storage.listing import FORMAT_OF_SUFFIX, suffix_of
from distnoise.table.storage.stored_file import StoredFile, failures_named, without_credentials
from distnoise.table.text.records import TextFile

FORMATS = ("csv", "tsv", "parquet", "xlsx", "jsonl", "arff", "keel")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"PK.{28}mimetype": "an OpenDocument file",
    rb"PK\x03\x04.*workbook\.bin": "a binary Excel workbook",
    rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, but not named .gz, .bz2, .xz or .zst",
    rb"ARROW1": "an Arrow or Feather file",
    rb"SQLite format": "a SQLite database",
    rb"%PDF-": "a PDF",
    rb"\x93NUMPY": "a NumPy file",
    rb"(?i:\s*<(!doctype|html|\?xml))": "an HTML or XML document",
    rb"\s*\[\s*\{": "one JSON array, not JSON Lines",
}


def checked(options: ReadOptions) -> ReadOptions:
    """Refuse invalid options, and return the others in the spelling that the readers expect."""
    separator = options.separator
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
        if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
            raise InputError(f"--separator is {separator!r}. Pass one punctuation mark, or tab or space.")
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {options.decimal!r}. Pass a point or a comma.")
    if options.header_row is not None and options.header_row < 0:
        raise InputError(f"--header-row is {options.header_row}. Pass a line number from 1, or 0 for no header.")
    file_format = options.format and options.format.lower().lstrip(".")
    file_format = file_format and FORMAT_OF_SUFFIX.get(file_format, file_format)
    if file_format not in (None, *FORMATS):
        raise InputError(f"--format is {options.format!r}. Pass one of {', '.join(FORMATS)}.")
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding is {options.encoding!r}. Pass a name such as cp1252 or utf-16.") from None
    return msgspec.structs.replace(options, separator=separator, format=file_format)


def index_file(file: StoredFile, hints: Hints) -> Index:
    """Read the file once. This may run on a worker, and returns no cells."""
    with failures_named(file.name):
        file = file.decompressed()
        file_format = _format_of(file, hints.options)
        if file_format == "parquet":
            return index_parquet(file, hints)
        if file_format == "xlsx":
            return index_xlsx(file, hints)
        text = TextFile.of(file, hints.options.encoding)
        if file_format == "jsonl":
            return index_jsonl(text, hints)
        if file_format in ("arff", "keel"):
            return arff.index_arff(text, hints)
        return index_delimited(text, hints, hints.options.separator or {"tsv": "\t"}.get(hints.options.format or ""))


def _format_of(file: StoredFile, options: ReadOptions) -> str:
    head = file.head(2**16).removeprefix(codecs.BOM_UTF8)
    if not head:
        raise InputError(f"{file.name} is empty: it has no header and no rows.")
    if options.format:
        return options.format
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{file.name} is {what}. Save the table as CSV, xlsx, Parquet or JSON Lines.")
    if re.match(rb"PAR1[\0-\x08\x15]", head):
        return "parquet"
    if head.startswith(b"PK\x03\x04"):
        return "xlsx"
    if arff.SIGNATURE.match(head):
        return "arff"
    suffix = suffix_of(file.member or without_credentials(file.path))
    return FORMAT_OF_SUFFIX.get(suffix, "jsonl" if suffix == "json" or re.match(rb'\s*\{\s*"', head) else "csv")
