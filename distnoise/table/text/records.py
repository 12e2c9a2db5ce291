"""Cut a stream of text into records. Indexing, reading and rewriting all count rows by this one rule."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distnoise.errors import InputError
from distnoise.table.formats.base import MAX_CELL_BYTES
from distnoise.table.storage.stored_file import MEGABYTE, Borrowed, StoredFile, failures_named

BLOCK_BYTES = 8 * MEGABYTE
MAX_RECORD_BYTES = 4 * MAX_CELL_BYTES
LINE_END = re.compile(rb"\r\n?|\n")
Positions = NDArray[np.intp]


class BadRecordError(Exception):
    """A fault at a byte position, which `TextFile.lines_named` turns into a message with the line number."""

    def __init__(self, position: int, problem: str) -> None:
        self.position, self.problem = int(position), problem


@dataclass(frozen=True)
class Block:
    """Whole lines of a file, and where its rows lie among them."""

    data: bytes
    offset: int
    starts: Positions
    ends: Positions
    """Before the line end."""
    stops: Positions
    """After the line end."""
    is_regular: bool
    """Whether quotes are used so that Arrow's parser reads them as the syntax does."""

    def __len__(self) -> int:
        return len(self.starts)

    def only(self, rows: slice | NDArray[np.bool_] | Positions) -> "Block":
        return replace(self, starts=self.starts[rows], ends=self.ends[rows], stops=self.stops[rows])

    def records(self) -> Iterator[tuple[int, bytes]]:
        """Each row's position in the file, and its bytes."""
        for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True):
            yield self.offset + start, self.data[start:end]

    def rows_alone(self) -> bytes | memoryview:
        gaps = np.flatnonzero(self.starts[1:] != self.stops[:-1])
        view = memoryview(self.data)
        runs = [view[a:b] for a, b in zip(self.starts[np.r_[0, gaps + 1]], self.stops[np.r_[gaps, -1]], strict=True)]
        return runs[0] if len(runs) == 1 else b"".join(runs)


class Syntax(ABC):
    """How one format writes a row on a line."""

    names: tuple[str, ...]
    omits_empty_columns: ClassVar[bool] = False

    def quoted(self, data: bytes, is_last: bool) -> tuple[Positions, bool]:
        """The positions at which quoted cells open and close, alternately, and the block's `is_regular`."""
        return np.empty(0, np.intp), True

    def empty_rows(self, block: Block) -> NDArray[np.bool_]:
        return matching_rows(block, re.compile(rb"\s*"), b" \t")

    @abstractmethod
    def texts(self, block: Block, columns: Sequence[str] | None) -> pa.Table:
        """The cells as strings, with null for an empty one."""

    @abstractmethod
    def with_cell(self, record: str, column: str, text: str) -> str:
        """The record with one cell replaced."""

    def require_unambiguous(self, block: Block, texts: pa.Table, labels: Sequence[str]) -> None:
        """Raise BadRecordError where the block, which was read as `texts`, may well mean other rows."""
        return

    def editor(self, blocks: Callable[[], Iterable[Block]]) -> Callable[[str, str, str], str]:
        """`with_cell` for one file. A syntax whose cells have types can look them up in the file's `blocks`."""
        return self.with_cell

    def comparable(self, block: Block, labels: Sequence[str]) -> pa.Table:
        """Everything that the rows say, as a table that has the same columns for any block."""
        return self.texts(block, None)

    def type_checker(self, blocks: Callable[[], Iterable[Block]]) -> Callable[[Block, Sequence[str]], None]:
        """A function that raises WouldChangeError if edited rows have labels of a type that `blocks` do not."""
        return lambda edited, labels: None


def matching_rows(block: Block, pattern: re.Pattern[bytes], made_of: bytes) -> NDArray[np.bool_]:
    """Which rows are blank or match the pattern. For speed, it sees only rows that start with bytes in `made_of`."""
    codes = np.frombuffer(block.data, np.uint8)
    possible = np.zeros(256, bool)
    possible[list(made_of + b"\r\n")] = True
    matches = possible[codes[block.starts]] & possible[codes.take(block.starts + 1, mode="clip")]
    for row in np.flatnonzero(matches & (block.ends > block.starts)).tolist():
        matches[row] = pattern.fullmatch(block.data, block.starts[row], block.ends[row]) is not None
    return np.asarray(matches | (block.ends == block.starts))


def cut(data: bytes, offset: int, syntax: Syntax, is_last: bool) -> Block:
    """The whole records at the start of the data. What follows them is left out of the block."""
    if not is_last:  # a final CR may be half of a line end
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1]
    codes = np.frombuffer(data, np.uint8)
    ends = breaks = np.flatnonzero(codes == ord("\n"))
    if b"\r" in data:
        returns = np.flatnonzero(codes == ord("\r"))
        alone = returns[codes.take(returns + 1, mode="clip") != ord("\n")]
        breaks = np.sort(np.concatenate([breaks, alone]))
        ends = breaks - ((codes[breaks] == ord("\n")) & (codes.take(breaks - 1, mode="clip") == ord("\r")))
    quotes, is_regular = syntax.quoted(data, is_last)
    outside = np.searchsorted(quotes, breaks) % 2 == 0
    ends, stops = ends[outside], breaks[outside] + 1
    length = int(stops[-1]) if len(stops) else 0
    if is_last and length < len(data):
        ends, stops, length = np.append(ends, len(data)), np.append(stops, len(data)), len(data)
    block = Block(data[:length], offset, np.r_[0, stops][:-1], ends, stops, is_regular)
    return block.only(~syntax.empty_rows(block)) if len(block) else block


@dataclass(frozen=True)
class TextFile:
    """A file as UTF-8. Positions count those bytes, a byte-order mark included."""

    stored: StoredFile
    encoding: str

    @classmethod
    def of(cls, stored: StoredFile, encoding: str | None) -> "TextFile":
        name = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        if name in ("utf-16", "utf-32"):  # with its byte order fixed, a file is written back as it was
            name += "-be" if stored.head(4).startswith("\ufeff".encode(name + "-be")) else "-le"
        return cls(stored, name)

    @property
    def can_seek(self) -> bool:
        return self.stored.can_seek and self.encoding == "utf-8"

    @contextmanager
    def open(self, position: int = 0) -> Iterator[BinaryIO]:
        with self.stored.open() as stored:
            stream = stored
            if self.encoding != "utf-8":
                stream = pa.transcoding_input_stream(pa.PythonFile(Borrowed(stored), "r"), self.encoding, "utf-8")
            if self.can_seek:
                stream.seek(position)
            else:
                stream.read(position)
            yield stream

    def start(self, size: int) -> bytes:
        with self.lines_named(), self.open() as stream:
            return stream.read(size)

    def encoded(self, data: bytes) -> bytes:
        try:
            return data if self.encoding == "utf-8" else data.decode().encode(self.encoding)
        except UnicodeEncodeError:
            raise InputError(
                f"{self.stored.name}: a new label does not fit {self.encoding}. Save the file as UTF-8."
            ) from None

    def head(self, lines: int, size: int = 2 * MEGABYTE) -> bytes:
        """The first `lines` whole lines, or fewer if those would take more than about `size` bytes."""
        with self.lines_named(), self.open() as stream:
            data = b""
            while chunk := stream.read(max(2**16, len(data))):
                data += chunk
                found = max(data.count(b"\n"), data.count(b"\r"))
                if found > lines or (found and len(data) >= size):
                    data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                    break
                _check_length(data, 0)
            for count, line_end in enumerate(LINE_END.finditer(data), 1):
                if count >= lines:
                    data = data[: line_end.end()]
                    break
            _check_decodes(data, 0)
            if b"\0" in data[:4]:
                raise UnicodeError
            return data

    def blocks(self, syntax: Syntax, start: int, stop: int | None = None) -> Iterator[Block]:
        # Work per column and block would swamp a wide table's blocks if they held only a few rows.
        size = BLOCK_BYTES * min(4, 1 + len(syntax.names) // 1000)
        with self.lines_named(), self.open(start) as stream:
            rest, is_last = b"", False
            while not is_last:
                wanted = max(size, len(rest))
                if stop is not None:
                    wanted = min(wanted, stop - start - len(rest))
                data = rest + stream.read(wanted)
                is_last = len(data) < len(rest) + wanted or start + len(data) == stop
                block = cut(data, start, syntax, is_last)
                _check_decodes(block.data, start)
                yield block
                rest, start = data[len(block.data) :], start + len(block.data)
                _check_length(rest, start)

    @contextmanager
    def lines_named(self) -> Iterator[None]:
        with failures_named(self.stored.name):
            try:
                yield
            except BadRecordError as bad:
                raise InputError(f"{self.stored.name}, line {self._line_at(bad.position)}: {bad.problem}") from None
            except UnicodeError:
                raise InputError(f"{self.stored.name}: {_undecodable(self.encoding)}") from None

    def _line_at(self, position: int) -> int:
        line, previous = 1, b""
        with self.open() as stream:
            while position > 0 and (chunk := stream.read(min(position, BLOCK_BYTES))):
                line += chunk.count(b"\n") + chunk.count(b"\r") - (previous + chunk).count(b"\r\n")
                position, previous = position - len(chunk), chunk[-1:]
        return line


def _undecodable(encoding: str) -> str:
    return f"this is not {encoding.upper()} text. Pass --encoding, such as cp1252 or utf-16."


def _check_decodes(data: bytes, offset: int) -> None:
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        raise BadRecordError(offset + error.start, _undecodable("utf-8")) from None


def _check_length(unfinished: bytes, offset: int) -> None:
    if len(unfinished) >= MAX_RECORD_BYTES:
        raise BadRecordError(
            offset,
            f"the row is over the limit of {MAX_RECORD_BYTES // MEGABYTE} MB, and a cell's is "
            f"{MAX_CELL_BYTES // MEGABYTE} MB. Shorten it, or close a quote that was left open.",
        )
