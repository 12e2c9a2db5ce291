"""What each kind of mistake costs: from a user's table to a matrix in the order of the classes."""

import os
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distnoise.errors import InputError, listing, nearest
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.cells import MISSING_MARKS
from distnoise.table.options import ReadOptions
from distnoise.table.sources.files import open_files

CostTable = dict[str, dict[str, float]]
"""By true class, then by predicted class."""
_LAYOUT = "Name the true classes in the first column or the index, and the predicted ones in the header."


def cost_table(costs: Any) -> CostTable:
    """From a DataFrame, the path of a file, or a dict of dicts. The diagonal may be left empty."""
    if isinstance(costs, str | os.PathLike):
        costs = _read(costs)
    if isinstance(costs, pd.DataFrame):
        if costs.shape[0] != costs.shape[1] or costs.empty:
            raise InputError(
                f"The cost matrix has {costs.shape[0]:,} rows and {costs.shape[1]:,} columns of costs, "
                f"but must be square. {_LAYOUT}"
            )
        rows = [(name, list(own.items())) for name, own in costs.astype(object).iterrows()]
    elif isinstance(costs, Mapping) and all(isinstance(own, Mapping) for own in costs.values()):
        rows = [(name, list(own.items())) for name, own in costs.items()]
    else:
        raise InputError(
            "The cost matrix must be labelled by class: a DataFrame, a CSV file or {true: {predicted: cost}}."
        )
    for names in ([name for name, _ in rows], *([name for name, _ in own] for _, own in rows)):
        if (again := pd.Index(map(str, names)).duplicated()).any():
            raise InputError(f"The cost matrix names the class {str(names[again.argmax()])!r} twice.")
    return {
        str(true): {
            str(predicted): _cost(cell, str(true), str(predicted)) for predicted, cell in own if not _blank(cell)
        }
        for true, own in rows
    }


def _read(path: str | os.PathLike[str]) -> pd.DataFrame:
    opened = open_files([path], options=ReadOptions(header_row=1))
    table = pa.concat_tables(batch for piece in opened.pieces for batch in piece.batches(None))
    return table.remove_column(0).to_pandas(ignore_metadata=True).set_axis(table.column(0).to_pylist())


def _blank(cell: Any) -> bool:
    return pd.isna(cell) is True or str(cell).strip() in MISSING_MARKS


def _cost(cell: Any, true: str, predicted: str) -> float:
    cost = float(cell if isinstance(cell, float) else values.numbers(pa.array([str(cell)]))[0])
    if not 0 <= cost < np.inf:
        fault = "is negative" if cost < 0 else "is not a finite number"
        raise InputError(f"The cost of predicting {predicted!r} for the true class {true!r} {fault}: {cell!s}.")
    return cost


def cost_matrix(table: CostTable, classes: list[str]) -> Array:
    """(true class, predicted class), with a zero diagonal."""
    matrix = np.where(np.eye(len(classes)), 0, np.nan)
    positions = partial(_positions, classes=classes, find=cache(values.ClassFinder(classes).find))
    for true, own in zip(positions(list(table)), table.values(), strict=True):
        matrix[true, positions(list(own))] = list(own.values())
    missing = np.isnan(matrix)
    if (absent := missing.sum(axis=0) + missing.sum(axis=1) == 2 * (len(classes) - 1)).any():
        names = listing(classes[label] for label in np.flatnonzero(absent))
        raise InputError(f"The cost matrix lacks the class {names}. Give every class a row and a column.")
    for true, predicted in np.argwhere(missing):
        raise InputError(
            f"The cost matrix has no cost of predicting {classes[predicted]!r} for the true class {classes[true]!r}."
        )
    for true in np.flatnonzero(matrix.diagonal()).tolist():
        raise InputError(
            f"The cost matrix charges {matrix[true, true]:g} for predicting {classes[true]!r} rightly. "
            "Put 0 there, and give each mistake what it costs beyond that."
        )
    return matrix


def _positions(names: list[str], classes: list[str], find: Callable[[str], str | None]) -> list[int]:
    """The position among the classes of each name in the cost matrix."""
    position = {name: label for label, name in enumerate(classes)}
    found = [position.get(find(name) or "", -1) for name in names]
    if -1 in found:
        name = names[found.index(-1)]
        raise InputError(f"The cost matrix names an unknown class, {name!r}. {nearest(name, classes)}")
    if len(set(found)) < len(found):
        raise InputError(f"The cost matrix names the class {classes[max(found, key=found.count)]!r} twice.")
    return found


def acceptance(matrix: Array) -> Array:
    """For each class, the chance that cost-proportionate rejection sampling keeps one of its rows."""
    by_class: Array = matrix.sum(axis=1)
    return by_class / float(by_class.max())
