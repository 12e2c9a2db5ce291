"""Decide what a column of text holds, from all of its cells, and convert it."""

import re
from dataclasses import dataclass
from enum import IntFlag, auto
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.table.cells import MISSING_MARKS, number_pattern, only_where, plain_spelling, try_cast, undecorated

_MISSING = pa.array(sorted(MISSING_MARKS))
_NUMBER = {mark: re.compile(number_pattern(mark), re.ASCII) for mark in ".,"}
VECTOR = pa.list_(pa.float64())


class Seen(IntFlag):
    """What at least one cell of a column is."""

    TEXT = auto()
    NUMBER = auto()
    MISSING_MARK = auto()
    INEXACT = auto()  # would not be written back the same from an integer
    SIGNED = auto()  # has a currency or percent sign
    HUGE = auto()  # beyond int64
    POINT = auto()
    COMMA = auto()
    EXPONENT = auto()
    NO_DECIMAL_POINT = auto()  # is no number if the point is the decimal mark
    NO_DECIMAL_COMMA = auto()


_HAS = {".": Seen.POINT, ",": Seen.COMMA}
_RULES_OUT = {".": Seen.NO_DECIMAL_POINT, ",": Seen.NO_DECIMAL_COMMA}


@dataclass
class ColumnSniffer:
    """Infers a text column's type from its cells, with the same result however they are cut into batches."""

    seen: Seen = Seen(0)  # noqa: RUF009
    vector_length: int = 0

    def add(self, cells: pa.Array) -> pa.Array | None:
        """Take note of more cells. Return them as floats if they all are plain numbers with a decimal point."""
        if Seen.TEXT in self.seen or cells.null_count == len(cells):
            return None
        filled = cells.drop_null() if cells.null_count else cells
        if (floats := self._add_plain(filled)) is None:
            self._add_others(filled)
        return floats if filled is cells and self.seen & (Seen.POINT | Seen.COMMA | Seen.TEXT) == Seen.POINT else None

    def merge(self, other: Self) -> None:
        self.seen |= other.seen | (Seen.TEXT if len({self.vector_length, other.vector_length} - {0}) > 1 else 0)
        self.vector_length = self.vector_length or other.vector_length

    def _add_others(self, cells: pa.Array) -> None:
        trimmed = pc.utf8_trim_whitespace(cells)
        values = trimmed.filter(pc.invert(pc.is_in(trimmed, _MISSING)))
        self.seen |= Seen.INEXACT | (Seen.MISSING_MARK if len(values) < len(cells) else 0)
        if not len(values) or self._add_plain(values) is not None:
            return
        first = values[0].as_py()
        if first.startswith("["):
            self._add_vectors(values)
        elif not re.search(r"\d|inf", first, re.IGNORECASE) or re.search(r"\d[-/:]\d|[a-z]{9}", first):
            self.seen |= Seen.TEXT  # spares most columns of text the costlier look below
        else:
            self._add_formatted(values)

    def _add_plain(self, cells: pa.Array) -> pa.Array | None:
        """The fast path: return the cells as floats if Arrow can cast them, with a decimal comma made a point."""
        offsets, data = _buffers(cells)
        has_comma = b"," in data
        if b"n" in data or b"N" in data or (has_comma and b"." in data):
            return None
        if (floats := try_cast(_with_points(cells) if has_comma else cells, pa.float64())) is None:
            return None
        self._add_numbers(cells, offsets, data)
        if mark := "," if has_comma else "." if b"." in data else "":
            self._rule_out("." if mark == "," else ",", cells)
        return floats

    def _add_formatted(self, cells: pa.Array) -> None:
        bare = undecorated(cells)
        if not bare.equals(cells):
            self.seen |= Seen.SIGNED
        for mark in ".,":
            self._rule_out(mark, bare)
        if marks := self.possible_marks():
            self.seen |= sum(flag for mark, flag in _HAS.items() if mark.encode() in _buffers(bare)[1])
            plain = plain_spelling(bare, marks[0])
            offsets, data = _buffers(plain)
            self._add_numbers(plain, offsets, data, marks_counted=True)
        else:
            self.seen |= Seen.TEXT

    def _add_numbers(self, cells: pa.Array, offsets: np.ndarray, data: bytes, marks_counted: bool = False) -> None:
        seen = Seen.NUMBER
        has_marks = [flag for mark, flag in _HAS.items() if mark.encode() in data]
        if not marks_counted:
            seen |= sum(has_marks)
        if any(letter in data for letter in (b"e", b"E", b"f", b"F")):
            seen |= Seen.EXPONENT
        if has_marks or Seen.EXPONENT in seen or b"+" in data or b"-0" in data:
            seen |= Seen.INEXACT
        if _any_zero_padded(offsets, data):
            seen |= Seen.TEXT
        elif not has_marks and Seen.EXPONENT not in seen and np.diff(offsets).max() > 18:
            try:
                pc.cast(pc.ascii_ltrim(cells, "+"), pa.int64())
            except pa.ArrowInvalid:
                seen |= Seen.HUGE
        self.seen |= seen

    def _add_vectors(self, cells: pa.Array) -> None:
        vectors = _as_vectors(cells)
        lengths = set() if vectors is None else set(pc.unique(pc.list_value_length(vectors)).to_pylist())
        if len(lengths) == 1 and min(lengths) > 1 and self.vector_length in (0, *lengths):
            self.vector_length = min(lengths)
        else:
            self.seen |= Seen.TEXT

    def _rule_out(self, mark: str, cells: pa.Array) -> None:
        if _RULES_OUT[mark] not in self.seen and not (
            all(map(_NUMBER[mark].match, cells[:4].to_pylist()))
            and pc.all(pc.match_substring_regex(cells, _NUMBER[mark].pattern)).as_py()
        ):
            self.seen |= _RULES_OUT[mark]

    def possible_marks(self) -> str:
        """The decimal marks with which every cell is a number."""
        if Seen.TEXT in self.seen or self.vector_length:
            return ""
        return "".join(mark for mark, ruled_out in _RULES_OUT.items() if ruled_out not in self.seen)

    @property
    def is_valueless(self) -> bool:
        return not (self.seen & (Seen.TEXT | Seen.NUMBER) or self.vector_length)

    def type(self, mark: str, *, is_label: bool, is_id: bool) -> pa.DataType:
        seen = self.seen
        if self.vector_length and not (seen & (Seen.TEXT | Seen.NUMBER) or is_label or is_id):
            return VECTOR
        if mark not in self.possible_marks() or Seen.NUMBER not in seen:
            return pa.string()
        if seen & (_HAS[mark] | Seen.EXPONENT):
            stays_text = is_id or (is_label and seen & (Seen.MISSING_MARK | Seen.SIGNED))
            return pa.string() if stays_text else pa.float64()
        stays_text = Seen.HUGE in seen or ((is_label or is_id) and Seen.INEXACT in seen)
        return pa.string() if stays_text else pa.int64()


def converted(cells: pa.Array, wanted: pa.DataType, mark: str) -> pa.Array:
    """Convert cells to the type that a `ColumnSniffer` inferred from them. `mark` is the decimal mark."""
    if not (pa.types.is_integer(wanted) or pa.types.is_floating(wanted) or pa.types.is_list(wanted)):
        return cells.dictionary_encode() if pa.types.is_dictionary(wanted) else cells.cast(wanted)
    data = _buffers(cells)[1]
    if (b"," if mark == "." else b".") not in data and b"n" not in data and b"N" not in data:
        numbers = try_cast(cells if mark == "." else _with_points(cells), wanted)
        if numbers is not None:
            return numbers
    cells = pc.utf8_trim_whitespace(cells)
    cells = only_where(cells, pc.invert(pc.is_in(cells, _MISSING)))
    if pa.types.is_list(wanted):
        return pc.cast(_as_vectors(cells), wanted)
    numbers = try_cast(cells, wanted) if mark == "." else None
    return plain_spelling(undecorated(cells), mark).cast(wanted) if numbers is None else numbers


def _as_vectors(cells: pa.Array) -> pa.Array | None:
    if not pc.all(pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]")), min_count=0).as_py():
        return None
    inside = pc.ascii_trim_whitespace(
        pc.replace_substring(
            pc.binary_replace_slice(pc.binary_replace_slice(cells, 0, 1, ""), -1, 2**31, ""), ", ", ","
        )
    )
    return try_cast(pc.split_pattern(inside, ","), VECTOR)


def _buffers(cells: pa.Array) -> tuple[np.ndarray, bytes]:
    """The cells' bytes end to end, and where each starts. These are far quicker to test than by regex."""
    _, offset_buffer, data = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
    start, stop = int(offsets[0]), int(offsets[-1])
    return offsets - start, data[start:stop].to_pybytes() if stop > start else b""


def _with_points(cells: pa.Array) -> pa.Array:
    validity, offsets, data = cells.buffers()
    swapped = pa.py_buffer(data.to_pybytes().replace(b",", b".") if data else b"")
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, swapped], offset=cells.offset)


def _any_zero_padded(offsets: np.ndarray, data: bytes) -> bool:
    codes = np.frombuffer(data, np.uint8)
    starts = offsets[:-1].astype(np.intp)
    starts += codes.take(starts) < ord(",")
    starts += codes.take(starts) == ord("-")
    zeros = np.flatnonzero(codes.take(starts) == ord("0"))
    following = starts.take(zeros) + 1
    return bool(((codes.take(following, mode="clip") - ord("0") < 10) & (following < offsets[1:].take(zeros))).any())
