"""Recognise a file's format, and make the first pass over it with that format's module."""

import codecs
import re
import zipfile

import msgspec

from distnoise.errors import InputError
from distnoise.table.formats import arff, read_only
from distnoise.table.formats.base import Hints, Index
from distnoise.table.formats.delimited import index_delimited
from distnoise.table.formats.feather import index_feather
from distnoise.table.formats.jsonl import index_json_array, index_jsonl
from distnoise.table.formats.parquet.reader import index_parquet
from distnoise.table.formats.xlsx import index_workbook
from distnoise.table.options import ReadOptions
from distnoise.table.storage.listing import FORMAT_OF_SUFFIX, suffix_of
from distnoise.table.storage.stored_file import StoredFile, failures_named, without_credentials
from distnoise.table.text.records import TextFile

FORMATS = (
    "csv",
    "tsv",
    "parquet",
    "feather",
    "xlsx",
    "xls",
    "xlsb",
    "ods",
    "jsonl",
    "json",
    "arff",
    "keel",
    "stata",
    "spss",
)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_SIGNATURES = {
    rb"PAR1[\0-\x08\x15]": "parquet",
    rb"ARROW1\0|\xff\xff\xff\xff..\0\0\x10\0\0\0": "feather",
    rb"FEA1\0": "feather1",
    rb"\xd0\xcf\x11\xe0": "xls",
    rb"PK\x03\x04": "xlsx",
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0": "stata",
    rb"\$FL[23]@": "spss",
}
_OTHER_FORMATS = {
    rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed twice",
    rb"\x04\x22\x4d\x18": "compressed with LZ4",
    rb"\xff\x06\0\0sNaPpY": "compressed with Snappy",
    rb"\x1f\x9d": "compressed with Unix's compress",
    rb"7z\xbc\xaf": "a 7-Zip archive",
    rb"Rar!\x1a": "a RAR archive",
    rb".{257}ustar[\0 ]": "a tar archive",
    rb"PARE[\0-\x1f]": "an encrypted Parquet file",
    rb"ORC[\0-\x1f]": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"(.{512})?\x89HDF\r\n": "an HDF5 file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS data set",
    rb"HEADER RECORD\*{7}": "a SAS transport file",
    rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]": "an R data file",
    rb"\x80[\x02-\x05][\x95c}\](]": "a Python pickle",
    rb"SQLite format": "a SQLite database",
    rb".{8}DUCK[\0-\x7f]\0": "a DuckDB database",
    rb"\0\x01\0\0Standard (Jet|ACE) DB": "an Access database",
    rb"%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"\x93NUMPY": "a NumPy file",
    rb"(?i:\s*<(!doctype|html|table|\?xml))": "an HTML or XML document",
}
_OTHER_SUFFIXES = {
    "orc": "an ORC file",
    "dbf": "a dBase table",
    "por": "a portable SPSS file",
    "pkl": "a Python pickle",
    "pickle": "a Python pickle",
    "joblib": "a joblib file",
    "tfrecord": "a TFRecord file",
    "msgpack": "a MessagePack file",
    "lance": "a Lance file",
    "fst": "an fst file",
    "br": "compressed with Brotli",
    "lzma": "compressed with LZMA",
    "npz": "a NumPy file",
}
"""For formats that start with no sure signature."""


def checked(options: ReadOptions) -> ReadOptions:
    """Refuse invalid options, and return the others in the spelling that the readers expect."""
    separator = options.separator
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
        if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n\0':
            raise InputError(f"--separator is {separator!r}. Pass one punctuation mark, or tab or space.")
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {options.decimal!r}. Pass a point or a comma.")
    if options.quote not in (None, "double", "none"):
        raise InputError(f"--quote is {options.quote!r}. Pass double or none.")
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
        if not hints.options.format and (what := _OTHER_SUFFIXES.get(suffix_of(without_credentials(file.path)))):
            raise _other_format(file, what)
        file = file.decompressed()
        file_format = _format_of(file, hints.options)
        if file_format == "parquet":
            return index_parquet(file, hints)
        if file_format == "feather":
            return index_feather(file, hints)
        if file_format in ("xlsx", "xls", "xlsb", "ods"):
            return index_workbook(file, hints, file_format)
        if file_format in read_only.NAMES:
            return read_only.index_read_only(file, hints, file_format)
        text = TextFile.of(file, hints.options.encoding)
        if file_format in ("json", "jsonl"):
            is_array = text.start(2**16).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
            return (index_json_array if is_array else index_jsonl)(text, hints)
        if file_format in ("arff", "keel"):
            return arff.index_arff(text, hints)
        return index_delimited(text, hints, hints.options.separator or {"tsv": "\t"}.get(hints.options.format or ""))


def _other_format(file: StoredFile, what: str) -> InputError:
    step = "Unpack it" if re.search("compressed|archive", what) else "Save the table as CSV, xlsx, Parquet or JSON"
    return InputError(f"{file.name} is {what}, which is not read. {step}.")


def _zipped_format(file: StoredFile) -> str:
    with file.open_seekable() as stream, zipfile.ZipFile(stream) as archive:
        parts = archive.namelist()
    if any(part.startswith(("word/", "ppt/")) for part in parts):
        raise _other_format(file, "a Word or PowerPoint document")
    return "ods" if "mimetype" in parts else "xlsb" if "xl/workbook.bin" in parts else "xlsx"


def _format_of(file: StoredFile, options: ReadOptions) -> str:
    head = file.head(2**16).removeprefix(codecs.BOM_UTF8)
    if not head:
        raise InputError(f"{file.name} is empty: it has no header and no rows.")
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, head, re.DOTALL) and not (options.format and head.isascii()):
            raise _other_format(file, what)
    for signature, file_format in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return _zipped_format(file) if file_format == "xlsx" else file_format
    if options.format:
        return options.format
    if arff.SIGNATURE.match(head):
        return "arff"
    suffix = suffix_of(file.member or without_credentials(file.path))
    if suffix == "json" or re.match(rb'\s*(\[\s*)?\{\s*"', head):
        return "json"
    # Many programs give their tab-separated exports the ending .xls, so that Excel opens them.
    return "csv" if suffix == "xls" else FORMAT_OF_SUFFIX.get(suffix, "csv")
