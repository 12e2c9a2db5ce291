"""Numbers and dates written as text. Each cell is decided by itself, so batches cannot change a value."""

import re
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Cells: TypeAlias = pa.Array | pa.ChunkedArray
Floats = NDArray[np.float64]

NO_LABEL_MARKS = frozenset({"na", "n/a", "#n/a", "nan", "null", "?", "<na>", "<null>", "\\n"})
"""In lower case, the marks for an empty cell that are safe among numbered classes, where `none` may be a class."""
_WORDS = (*NO_LABEL_MARKS, "n.a.", "-nan", "none", "nil", "missing")
SHEET_ERRORS = ("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!")
MISSING_MARKS = frozenset(
    {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "NaN", "\\N", *SHEET_ERRORS}
    | {spell(word) for word in _WORDS for spell in (str.lower, str.upper, str.title)}
)

_GAP = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"
_APOSTROPHE = "['\N{RIGHT SINGLE QUOTATION MARK}]"
_CURRENCY = r"(?:(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF)"
_UNIT = rf"{_GAP}*(?:{_CURRENCY}|%){_GAP}*"
_DECORATED = rf"^[-+(]?{_UNIT}|{_UNIT}\)?$|^\(.*\)$|\x{{2212}}|\d-$"


def number_pattern(decimal: str) -> str:
    """Match a bare number with this decimal mark, its digits grouped by thousands or the Indian way."""
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    group = rf"(?:{group}|{_GAP}|{_APOSTROPHE})"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+{lakhs})"
    return rf"^[-+]?(?:(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"


def undecorated(cells: Cells) -> Cells:
    """Take off outer spaces and a currency or percent sign, and spell every kind of minus as `-`."""
    cells = pc.utf8_trim_whitespace(cells)
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        is_full_width = pc.match_substring_regex(cells, r"^[\x{ff01}-\x{ff19}\d.,-]+$")
        cells = pc.coalesce(pc.utf8_normalize(only_where(cells, is_full_width), "NFKC"), cells)
    if not pc.any(pc.match_substring_regex(cells, _DECORATED)).as_py():
        return cells
    for pattern, replacement in (
        (r"\x{2212}", "-"),
        (rf"^([-+(]?){_UNIT}([-+(]?[\d.,])", r"\1\2"),
        (rf"([\d)]){_UNIT}(\)?)$", r"\1\2"),
        (r"^\((\d.*)\)$", r"-\1"),
        (r"^(\d.*\d|\d)-$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def plain_spelling(numbers: Cells, decimal: str) -> Cells:
    """Respell cells that match `number_pattern(decimal)` so that Arrow can cast them."""
    other = "," if decimal == "." else r"\."
    noise = rf"^\+|{other}|{_GAP}|{_APOSTROPHE}"
    if pc.any(pc.match_substring_regex(numbers, noise)).as_py():
        numbers = pc.replace_substring_regex(numbers, noise, "")
    return numbers if decimal == "." else pc.replace_substring(numbers, ",", ".")


def try_cast(cells: Cells, wanted: pa.DataType) -> Cells | None:
    """The cells in the wanted type if Arrow's own fast cast can read them all, and otherwise None."""
    try:
        cells.slice(0, 16).cast(wanted)  # a cast that fails still visits every cell, slowly
        return cells.cast(wanted)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def only_where(cells: Cells, wanted: Cells) -> Cells:
    return pc.if_else(wanted, cells, pa.scalar(None, cells.type))


def as_numbers(cells: Cells, marks: str = ".,") -> Floats:
    """NaN where a cell is no finite number. A cell that reads both ways, like 1,234, has the first of `marks`."""
    cells = pc.cast(cells, pa.large_string())
    numbers = try_cast(cells, pa.float64()) if marks[0] == "." else None
    if numbers is None:
        bare = undecorated(cells)
        readings = [
            plain_spelling(only_where(bare, pc.match_substring_regex(bare, number_pattern(mark))), mark)
            for mark in marks
        ]
        numbers = pc.cast(pc.coalesce(*readings), pa.float64())
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = pa.array([name[:3] for name in _MONTHS])
_MONTH_NAME = "(?P<month_name>" + "|".join([*_MONTHS, "sept", *(name[:3] for name in _MONTHS)]) + r")\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_TIME = rf"(?:(?:t|,? +| at ){_CLOCK})?"
_YEAR_FIRST = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.]{_DAY}{_TIME}",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)t(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)z?",
)
_NAMED_MONTH = (
    rf"{_WEEKDAY}{_DAY}\.?[-/ ]?{_MONTH_NAME},?[-/ ]?{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}{_TIME}",
    rf"{_MONTH_NAME}[- ](?P<year>\d{{4}})",
)


def _year_last(first: str, second: str) -> tuple[str, ...]:
    # With a short year, 1.2.10 is more often a version or a section than a date.
    return (
        rf"(?P<{first}>\d\d?)(?:[-/]|\. ?)(?P<{second}>\d\d?)(?:[-/]|\. ?)(?P<year>\d{{4}}){_TIME}",
        rf"(?P<{first}>\d\d?)/(?P<{second}>\d\d?)/(?P<year>\d\d){_TIME}",
        rf"(?P<{first}>\d\d)[-.](?P<{second}>\d\d)[-.](?P<year>\d\d){_TIME}",
    )


# Spellings that can be read in one way only belong to the later formats too, for columns typed by many people.
_SPELLINGS = {
    "year first": _YEAR_FIRST,
    "month name": _YEAR_FIRST + _NAMED_MONTH,
    "day first": _YEAR_FIRST + _NAMED_MONTH + _year_last("day", "month"),
    "month first": _YEAR_FIRST + _NAMED_MONTH + _year_last("month", "day"),
    "time of day": (_CLOCK, rf"(?P<days>-?\d{{1,6}}) days?,? \+?{_CLOCK}"),  # the second is a duration
}
DATE_FORMATS: tuple[str, ...] = tuple(_SPELLINGS)
_ANY_DATE = "|".join(
    re.sub(r"\?P<\w+>", "?:", spelling) for spelling in (*_SPELLINGS["day first"], *_SPELLINGS["time of day"])
)


def count_dates(cells: Cells) -> NDArray[np.int64]:
    """How many cells each of DATE_FORMATS parses. Of formats with equal counts, take the first."""
    cells = pc.cast(cells, pa.large_string())
    cells = _folded(pc.filter(cells, pc.match_substring_regex(cells, rf"(?i)^\s*(?:{_ANY_DATE})\s*$")))
    counts = np.zeros(len(DATE_FORMATS), np.int64)
    if len(cells):
        distinct, repeats = pc.value_counts(cells).flatten()
        spellings = {spelling for group in _SPELLINGS.values() for spelling in group}
        parsed = {spelling: ~np.isnan(_seconds(distinct, spelling)) for spelling in spellings}
        for position, group in enumerate(_SPELLINGS.values()):
            counts[position] = repeats.to_numpy()[np.any([parsed[one] for one in group], axis=0)].sum()
    return counts


def as_seconds(cells: Cells, date_format: str) -> Floats:
    """Seconds since 1970, or NaN. A time without a zone is taken as UTC."""
    encoded = pc.dictionary_encode(_folded(pc.cast(cells, pa.large_string())), null_encoding="encode")
    seconds = np.full(len(encoded.dictionary), np.nan)
    for spelling in _SPELLINGS[date_format]:
        seconds = np.fmax(seconds, _seconds(encoded.dictionary, spelling))
    return np.asarray(seconds[encoded.indices.to_numpy()])


def _folded(cells: Cells) -> pa.Array:
    cells = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _seconds(cells: pa.Array, spelling: str) -> Floats:
    seconds = np.full(len(cells), np.nan)
    matches = pc.fill_null(pc.match_substring_regex(cells, f"^{spelling}$"), False)
    if matches.true_count:
        found = pc.extract_regex(cells.filter(matches), f"^{spelling}$")
        parts = {field.name: found.field(field.name) for field in found.type}
        days = _days(parts) if "year" in parts else _whole(parts, "days")
        seconds[matches.to_numpy(zero_copy_only=False)] = days * 86_400 + _time_of_day(parts)
    return seconds


def _whole(parts: dict[str, pa.Array], name: str, default: int = 0) -> NDArray[np.int64]:
    if name not in parts:
        return np.array(default)
    return np.asarray(pc.cast(pc.ascii_lpad(parts[name], 1, "0"), pa.int64()))


def _says(parts: dict[str, pa.Array], name: str, text: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(parts[name], text) if name in parts else False)


def _days(parts: dict[str, pa.Array]) -> Floats:
    year, month, day = _whole(parts, "year"), _whole(parts, "month"), _whole(parts, "day", 1)
    if "month_name" in parts:
        month = np.asarray(pc.index_in(pc.utf8_slice_codeunits(parts["month_name"], 0, 3), _MONTH_NUMBERS)) + 1
    year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
    start = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = start.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == start)
    return np.where(exists, date.astype(np.int64), np.nan)


def _time_of_day(parts: dict[str, pa.Array]) -> Floats:
    hour, minute, second = (_whole(parts, name) for name in ("hour", "minute", "second"))
    exists = (hour <= 24) & (minute < 60) & (second <= 60)
    hour = np.where(_says(parts, "half", "am"), hour % 12, hour)
    hour = np.where(_says(parts, "half", "pm"), hour % 12 + 12, hour)
    zone = _whole(parts, "zone_hour") * 3600 + _whole(parts, "zone_minute") * 60
    seconds = hour * 3600.0 + minute * 60 + second - np.where(_says(parts, "zone_sign", "-"), -zone, zone)
    if "fraction" in parts:
        seconds = seconds + np.asarray(pc.cast(pc.ascii_rpad(parts["fraction"], 9, "0"), pa.int64())) / 1e9
    return np.where(exists, seconds, np.nan)
