"""Parties may spell one column's name differently: in letter case, or with spaces around it."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from distnoise.engine.inputs import resolve_columns
from distnoise.engine.settings import Settings
from distnoise.errors import InputError
from distnoise.table.encoding import Encoding


def meant_by(name: str, columns: Collection[str]) -> str | None:
    """The one column that a name stands for."""
    try:
        return resolve_columns(list(columns), Settings(labels=[name])).labels[0]
    except InputError:
        return None


def in_jobs_spelling(by_label: dict[str, Any], labels: list[str]) -> dict[str, Any]:
    """A site's entries under the job's `labels`, in their order. If they are other labels, they stay as they are."""
    own = {meant_by(label, by_label): label for label in labels}
    if len(own) < len(labels) or own.keys() != by_label.keys():
        return by_label
    return {label: by_label[name] for name, label in own.items() if name is not None}


def in_sites_spelling(encoding: Encoding, labels: list[str]) -> Encoding:
    targets = [replace(own, column=meant_by(own.column, labels) or own.column) for own in encoding.targets]
    return replace(encoding, targets=targets)
