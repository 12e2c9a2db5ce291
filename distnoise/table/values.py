"""Any Arrow column as numbers, text or words, cell by cell."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.errors import folded_name
from distnoise.models.kernel import Array
from distnoise.table.cells import as_numbers, as_seconds

SECONDS_A_DAY = 86_400
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
DATE_PARTS = ("date", "month", "weekday", "hour")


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
    if is_.is_list(dtype) or is_.is_large_list(dtype) or is_.is_fixed_size_list(dtype):
        return "vector" if kind_of(dtype.value_type) == "number" else "other"
    is_string = is_.is_string(dtype) or is_.is_large_string(dtype) or is_.is_string_view(dtype)
    return "text" if is_string or is_.is_boolean(dtype) or is_.is_time(dtype) or is_.is_null(dtype) else "other"


def texts(cells: pa.Array) -> pa.Array:
    """Cells as text; NaN and blank cells are null."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    text = pc.cast(cells, pa.large_string())
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(text), ""), None, text)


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


class ClassFinder:
    """Finds a class however a person or a spreadsheet has respelt it. The first spelling given names it."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names: dict[str, str] = {}
        for name in filter(str.strip, names):
            self.names.setdefault(folded_name(name), name)

    def find(self, text: str) -> str | None:
        """The class of that name, or else the only one that is the same number, as `007` is for `7.0`."""
        if (key := folded_name(text)) in self.names or not any(map(str.isdigit, key)):
            return self.names.get(key)
        typed, *known = numbers(pa.array([text, *self.names.values()]))
        equal = [name for name, number in zip(self.names.values(), known, strict=True) if number == typed]
        return equal[0] if len(equal) == 1 else None


def numbers(cells: pa.Array) -> Array:
    """Floats, NaN where a cell is no number."""
    if kind_of(cells.type) != "number":
        return as_numbers(texts(cells))
    if pa.types.is_duration(cells.type):
        cells = pc.cast(pc.cast(cells, pa.duration("s"), safe=False), pa.int64())
    if cells.type != pa.float32():
        cells = pc.cast(cells, pa.float64(), safe=False)
    values: Array = cells.to_numpy(zero_copy_only=False)
    return values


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
        stamps = pc.cast(cells, pa.timestamp("s", getattr(cells.type, "tz", None)), safe=False)
        seconds = numbers(pc.cast(stamps, pa.int64()))
    else:
        seconds = as_seconds(texts(cells), date_format)
    days = np.floor(np.nan_to_num(seconds) / SECONDS_A_DAY).astype(np.int64)
    month = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    parts = np.column_stack([seconds / SECONDS_A_DAY, month, (days + 3) % 7 + 1, seconds // 3600 % 24])
    parts[np.isnan(seconds)] = np.nan
    return parts


def words(cells: pa.Array) -> tuple[Array, Array, pa.Array]:
    """For every word of every cell its row and its number, and the lower-case words by number."""
    # Patterns are slow, so they see each distinct run of characters between spaces only once.
    runs = pc.utf8_split_whitespace(texts(cells))
    coded = runs.flatten().dictionary_encode()
    # These scripts put no spaces between words, so each of their characters stands as one.
    spaced = pc.replace_substring_regex(pc.utf8_lower(coded.dictionary), f"([{UNSPACED_SCRIPTS}])", r" \1 ")
    split = pc.utf8_split_whitespace(pc.replace_substring_regex(spaced, r"[^\p{L}\p{M}\p{N} ]+", " "))
    vocabulary = split.flatten().dictionary_encode()
    by_run = pa.LargeListArray.from_arrays(split.offsets, vocabulary.indices).take(coded.indices)
    rows, found = pc.list_parent_indices(runs).take(pc.list_parent_indices(by_run)), by_run.flatten()
    real = pc.not_equal(vocabulary.dictionary, "").take(found)
    return rows.filter(real).to_numpy(), found.filter(real).to_numpy(), vocabulary.dictionary
