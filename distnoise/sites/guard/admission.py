"""Checks on a decoded request or fact, which comes from a party that the site does not trust.

They look only at the types and field names inside a message, so a new method's messages need no checks of their own.
"""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np

from distnoise.engine.settings import Settings
from distnoise.methods import METHODS
from distnoise.methods.columns.agree import MAX_FEATURES
from distnoise.methods.columns.requests import MAX_CLASSES
from distnoise.models.binning import MAX_BINS
from distnoise.models.trees.tree import Tree, unpack
from distnoise.sites.guard.policy import Policy
from distnoise.sites.messages.protocol import Code, RefusedError
from distnoise.table.features.encoding import Bins, Column, Encoding, NumberColumn, Target, TextColumn

LARGEST_NUMBER = 10**8
LARGEST = {
    "folds": 100,
    "repeats": 2_000,
    "trees": 2_000,
    "rounds": 10_000,
    "leaves": 100_000,
    "max_depth": 10_000,
    "tries": MAX_FEATURES,
    "features": MAX_FEATURES,
    "length": MAX_FEATURES,
    "seed": 2**64,
}
"""By field name: the whole numbers that size work or memory. Any other may reach LARGEST_NUMBER."""


def admit(message: Any, settings: Settings, columns: Collection[str]) -> None:
    """Raise unless the message stays within bounds, and names only what the owner offered among `columns`."""
    waiting: list[tuple[str, Any]] = [("", message)]
    while waiting:
        field, value = waiting.pop()
        if isinstance(value, int):
            _bound(abs(value) <= LARGEST.get(field, LARGEST_NUMBER), f"{field} is {value}")
        elif isinstance(value, Tree):
            _check_tree(value)
        elif isinstance(value, msgspec.Struct):
            _check_names(value, settings, columns)
            _check_sizes(value)
            waiting += msgspec.structs.asdict(value).items()
        elif isinstance(value, list | tuple | dict):
            waiting += ((field, item) for item in (value.values() if isinstance(value, dict) else value))


def admit_caller(analyst: str, method: str | None, policy: Policy) -> None:
    if policy.analysts is not None and analyst not in policy.analysts:
        raise RefusedError(Code.NO_ANALYST, f"the analyst {analyst!r} is not among the policy's")
    if policy.methods is not None and method not in (None, *policy.methods):
        raise RefusedError(Code.NO_METHOD, f"the method {method!r:.40} is not among the policy's")


def admit_method(request: object, policy: Policy) -> None:
    """The terms only claim a method, so a request that belongs to another one is refused too."""
    homes = {name: f"distnoise.methods.{path.partition('.')[0]}." for name, path in METHODS.items()}
    owners = {name for name, home in homes.items() if f"{type(request).__module__}.".startswith(home)}
    if policy.methods is not None and owners and owners.isdisjoint(policy.methods):
        raise RefusedError(Code.NO_METHOD, f"{type(request).__name__} belongs to a method that the policy leaves out")


def _check_names(value: msgspec.Struct, settings: Settings, columns: Collection[str]) -> None:
    if isinstance(value, Column):
        is_label = isinstance(value, NumberColumn) and value.name in settings.labels
        _offered(value.name in columns and (is_label or settings.is_feature(value.name)), f"the column {value.name!r}")
    if isinstance(value, TextColumn):
        _offered(value.name in (settings.text_columns or ()), f"the words of {value.name!r}")
    if isinstance(value, Target):
        _offered(value.column in settings.labels, f"the label {value.column!r}")
    if isinstance(value, Encoding):
        _offered(all(settings.is_feature(column.name) for column in value.columns), "a label as a feature")
        _offered(sorted(target.column for target in value.targets) == sorted(settings.labels), "that list of labels")


def _check_sizes(value: msgspec.Struct) -> None:
    if isinstance(value, Encoding):
        _bound(sum(column.width for column in value.columns) <= MAX_FEATURES, "too many features")
    elif isinstance(value, Target):
        _bound(len(value.classes) <= MAX_CLASSES, "too many classes")
    elif isinstance(value, Bins):
        _bound(value.edges.size < MAX_BINS and value.centres.size == value.edges.size + 1, "too many bins")
    if isinstance(listed := getattr(value, "columns", None), list):
        numbers = sum(column.length if isinstance(column, NumberColumn) else 1 for column in listed)
        _bound(numbers <= MAX_FEATURES, "too many columns")


def _check_tree(tree: Tree) -> None:
    """Children must follow their parents, or a walk through the tree need not end."""
    _bound(tree.nodes.dtype == np.uint64 and tree.nodes.ndim == 1 and tree.nodes.size > 0, "not a tree")
    first, node = unpack(tree.nodes)[3], np.arange(len(tree.nodes))
    _bound(bool(np.all((first == node) | ((first > node) & (first < len(node) - 1)))), "a tangled tree")


def _bound(holds: bool, found: str) -> None:
    if not holds:
        raise RefusedError(Code.OUT_OF_BOUNDS, found)


def _offered(holds: bool, what: str) -> None:
    if not holds:
        raise RefusedError(Code.NOT_OFFERED, f"{what} is not offered")
