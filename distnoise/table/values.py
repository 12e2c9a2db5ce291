"""Any Arrow column as numbers, text or words, cell by cell."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import folded_name
from distnoise.models.kernel import Array
from distnoise.table.cells import as_numbers, as_seconds

SECONDS_A_DAY = 86_400
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
DATE_PARTS = ("date", "month", "weekday", "hour")
LONG_TEXT_BYTES = 256
"""Cells that are longer on average are worth the search for repeats."""
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NARROWED = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
"""From full-width letters, digits and marks to those of ASCII."""
_QUOTES = "\"'`\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d"
_TRIMMED = re.compile(rf"[{_QUOTES}] ?(.+?) ?[{_QUOTES}][.\u3002]?|(.*[^.\u3002 ]) ?[.\u3002]")


def plain(column: pa.ChunkedArray) -> pa.Array:
    """One array without dictionary encoding. A pandas period is its start, and an interval its text."""
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    extension = getattr(cells.type, "extension_name", None)
    if extension == "pandas.period":
        return pa.array(cells.type.to_pandas_dtype().__from_arrow__(cells).to_timestamp())
    if extension == "pandas.interval":
        ends = (pc.cast(end, pa.string()) for end in cells.storage.flatten())
        return pc.binary_join_element_wise(*ends, " to ")
    return cells


def plain_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def scannable_type(dtype: pa.DataType) -> pa.DataType:
    """The type in which a scan holds such a column: Arrow's functions lack views, runs, halves and extensions."""
    is_ = pa.types
    if isinstance(dtype, pa.BaseExtensionType):
        is_kept = dtype.extension_name in ("pandas.period", "pandas.interval", "arrow.uuid")
        return dtype if is_kept else scannable_type(dtype.storage_type)
    if is_.is_run_end_encoded(dtype):
        return scannable_type(dtype.value_type)
    if is_.is_dictionary(dtype):
        return dtype if scannable_type(dtype.value_type) == dtype.value_type else scannable_type(dtype.value_type)
    if is_list(dtype) or is_.is_list_view(dtype) or is_.is_large_list_view(dtype):
        inner = scannable_type(plain_type(dtype.value_type))
        return dtype if is_list(dtype) and inner == dtype.value_type else pa.large_list(inner)
    if is_.is_decimal(dtype) and dtype.bit_width < 128:
        return pa.decimal128(dtype.precision, dtype.scale)
    wider = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary(), pa.float16(): pa.float32()}
    return wider.get(dtype, dtype) if not is_.is_nested(dtype) else dtype


def as_type(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    """Cast to a scannable type, by the steps that Arrow's own cast lacks."""

    def cast(cells: pa.Array, wanted: pa.DataType) -> pa.Array:
        if cells.type == wanted:
            return cells
        if isinstance(cells, pa.ExtensionArray):
            return cast(cells.storage, wanted)
        if pa.types.is_run_end_encoded(cells.type):
            return cast(pc.run_end_decode(cells), wanted)
        if pa.types.is_dictionary(cells.type) and not pa.types.is_dictionary(wanted):
            return cast(cells.dictionary, wanted).take(cells.indices)
        if pa.types.is_large_list(wanted) and hasattr(cells, "value_lengths"):
            ends = np.r_[0, np.asarray(cells.value_lengths().fill_null(0)).cumsum()]
            items = cast(cells.flatten(), wanted.value_type)
            return pa.LargeListArray.from_arrays(ends, items, wanted, mask=cells.is_null())
        if wanted == pa.string() and (cells.type.num_fields or pa.types.is_interval(cells.type)):
            return pa.array([str(cell) if cell.is_valid else None for cell in cells], wanted)
        return cells.cast(wanted, safe=False)

    return column if column.type == wanted else pa.chunked_array([cast(own, wanted) for own in column.chunks], wanted)


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(dtype)


def common_type(types: Iterable[pa.DataType], otherwise: pa.DataType) -> pa.DataType:
    """The type to which Arrow can widen all of these, such as float for integers and floats."""
    try:
        return pa.unify_schemas([pa.schema({"": dtype}) for dtype in types], promote_options="permissive")[0].type
    except pa.ArrowException:
        return otherwise


def kind_of(dtype: pa.DataType) -> str:
    """One of number, date, text, vector and other."""
    is_, dtype = pa.types, plain_type(dtype)
    if is_.is_integer(dtype) or is_.is_floating(dtype) or is_.is_decimal(dtype) or is_.is_duration(dtype):
        return "number"
    if is_.is_timestamp(dtype) or is_.is_date(dtype):
        return "date"
    if is_list(dtype):
        return "vector" if kind_of(dtype.value_type) == "number" else "other"
    is_string = is_.is_string(dtype) or is_.is_large_string(dtype) or is_.is_string_view(dtype)
    return "text" if is_string or is_.is_boolean(dtype) or is_.is_time(dtype) or is_.is_null(dtype) else "other"


def texts(cells: pa.Array) -> pa.Array:
    """Cells as text; NaN and blank cells are null."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    text = pc.cast(cells, pa.large_string())
    is_blank = pc.or_(pc.equal(text, ""), pc.utf8_is_space(text))
    return pc.if_else(is_blank, None, text) if pc.any(is_blank).as_py() else text


def spelling_key(text: pa.Array) -> pa.Array:
    """`folded_name` of each cell, at Arrow's speed."""
    text = pc.utf8_normalize(text, "NFD")
    return pc.replace_substring_regex(pc.utf8_lower(pc.utf8_trim_whitespace(text)), r"[\s\p{Z}]+", " ")


def spelling_keys(spellings: list[str]) -> pa.Array:
    return spelling_key(pa.array(spellings, pa.large_string()))


def positions_in(cells: pa.Array, keys: pa.Array) -> Array:
    """Each cell's position among the spelling `keys`; -1 for a blank cell and -2 for any other."""
    coded = pc.dictionary_encode(cells)
    distinct = spelling_key(texts(coded.dictionary))
    found = pc.if_else(distinct.is_null(), -1, pc.index_in(distinct, keys).fill_null(-2))
    lookup = np.r_[found.to_numpy(), -1].astype(np.int32)
    positions: Array = lookup[coded.indices.fill_null(len(distinct)).to_numpy()]
    return positions


def class_key(spelling: str) -> str:
    """`folded_name`, where full-width letters, enclosing quotes and a final full stop do not count either."""
    key = folded_name(spelling.translate(_NARROWED))
    while trimmed := _TRIMMED.fullmatch(key):
        key = trimmed[1] or trimmed[2]
    return key


def class_positions(cells: pa.Array, classes: Sequence[str]) -> Array:
    """Like `positions_in`, for labels. Of classes with one key, the first counts."""
    coded = pc.dictionary_encode(cells)
    position = {class_key(name): number for number, name in reversed(list(enumerate(classes)))}
    found = [-1 if text is None else position.get(class_key(text), -2) for text in texts(coded.dictionary).to_pylist()]
    positions: Array = np.array([*found, -1], np.int32)[coded.indices.fill_null(len(found)).to_numpy()]
    return positions


class ClassFinder:
    """Finds a class however a person or a spreadsheet has respelt it. The first spelling given names it."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names: dict[str, str] = {}
        for name in filter(str.strip, names):
            self.names.setdefault(folded_name(name), name)

    def find(self, text: str) -> str | None:
        """The class of that name, or else the only one that is the same number, as `007` is for `7.0`."""
        if (key := folded_name(text)) in self.names:
            return self.names[key]
        alike = next((name for name in self.names.values() if class_key(name) == class_key(text)), None)
        if alike is not None or not any(map(str.isdigit, key)):
            return alike
        typed, *known = numbers(pa.array([text, *self.names.values()]))
        equal = [name for name, number in zip(self.names.values(), known, strict=True) if number == typed]
        return equal[0] if len(equal) == 1 else None


def numbers(cells: pa.Array) -> Array:
    """Floats, NaN where a cell is no number."""
    if kind_of(cells.type) != "number":
        return as_numbers(texts(cells))
    if pa.types.is_duration(cells.type):
        return _seconds(cells)
    if cells.type != pa.float32():
        cells = pc.cast(cells, pa.float64(), safe=False)
    values: Array = cells.to_numpy(zero_copy_only=False)
    return values


def numbers_from(cells: pa.Array, origin: float) -> Array:
    """`numbers` less `origin`. Integers are subtracted first, as a float holds only 15 of their digits."""
    if not pa.types.is_integer(cells.type) or abs(origin) < 2**52:
        return numbers(cells).astype(np.float64) - origin
    exact = pc.subtract(cells.cast(pa.decimal128(21)), pa.scalar(Decimal(int(origin)), pa.decimal128(21)))
    return numbers(exact)


def _seconds(ticks: pa.Array) -> Array:
    """Of durations, or of timestamps since 1970."""
    seconds: Array = numbers(pc.cast(ticks, pa.int64())) / _TICKS_A_SECOND[ticks.type.unit]
    return seconds


def vectors(cells: pa.Array, width: int) -> Array:
    """(rows, width) floats; a missing list, or one of another length, is all NaN."""
    whole = pc.equal(pc.list_value_length(cells), width).fill_null(False).to_numpy(zero_copy_only=False)
    if whole.all():
        return numbers(cells.flatten()).reshape(-1, width)
    matrix = np.full((len(cells), width), np.nan, np.float32)
    matrix[whole] = numbers(cells.filter(whole).flatten()).reshape(-1, width)
    return matrix


def date_parts(cells: pa.Array, date_format: str) -> Array:
    """(rows, DATE_PARTS): days since 1970, month from 1, weekday from Monday = 1, and hour."""
    if kind_of(cells.type) == "date":
        seconds = _seconds(cells if pa.types.is_timestamp(cells.type) else cells.cast(pa.timestamp("s"), safe=False))
    else:
        seconds = as_seconds(texts(cells), date_format)
    days = np.floor(np.nan_to_num(seconds) / SECONDS_A_DAY).astype(np.int64)
    month = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    parts = np.column_stack([seconds / SECONDS_A_DAY, month, (days + 3) % 7 + 1, seconds // 3600 % 24])
    parts[np.isnan(seconds)] = np.nan
    return parts


def is_long_text(cells: pa.Array) -> bool:
    return bool(cells.nbytes > LONG_TEXT_BYTES * len(cells) > 0)


def _without_repeated_words(text: pa.Array) -> pa.Array:
    """Shorten long cells, since a word takes several times its own size once it is split off."""
    if not is_long_text(text):
        return text
    coded = text.dictionary_encode()
    short = [" ".join(dict.fromkeys(cell.as_py().split())) for cell in coded.dictionary]
    return pa.array(short, pa.large_string()).take(coded.indices)


def words(cells: pa.Array) -> tuple[Array, Array, pa.Array]:
    """For every word of every cell its row and its number, and the lower-case words by number."""
    # Patterns are slow, so they see each distinct run of characters between spaces only once.
    runs = pc.utf8_split_whitespace(_without_repeated_words(texts(cells)))
    coded = runs.flatten().dictionary_encode()
    # These scripts put no spaces between words, so each of their characters stands as one.
    spaced = pc.replace_substring_regex(pc.utf8_lower(coded.dictionary), f"([{UNSPACED_SCRIPTS}])", r" \1 ")
    split = pc.utf8_split_whitespace(pc.replace_substring_regex(spaced, r"[^\p{L}\p{M}\p{N} ]+", " "))
    vocabulary = split.flatten().dictionary_encode()
    by_run = pa.LargeListArray.from_arrays(split.offsets, vocabulary.indices).take(coded.indices)
    rows, found = pc.list_parent_indices(runs).take(pc.list_parent_indices(by_run)), by_run.flatten()
    real = pc.not_equal(vocabulary.dictionary, "").take(found)
    return rows.filter(real).to_numpy(), found.filter(real).to_numpy(), vocabulary.dictionary
