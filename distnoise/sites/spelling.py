"""Parties may spell one column's name differently: in letter case, or with spaces around it."""

from typing import Any

from msgspec.structs import replace

from distnoise.engine.data.inputs import column_meant
from distnoise.table.features.encoding import Encoding


def in_jobs_spelling(by_label: dict[str, Any], labels: list[str]) -> dict[str, Any]:
    """Rename and order a site's entries as the job's `labels`. Entries for other labels are returned unchanged."""
    own = {column_meant(label, by_label): label for label in labels}
    if len(own) < len(labels) or own.keys() != by_label.keys():
        return by_label
    return {label: by_label[name] for name, label in own.items() if name is not None}


def in_sites_spelling(encoding: Encoding, labels: list[str]) -> Encoding:
    targets = [replace(own, column=column_meant(own.column, labels) or own.column) for own in encoding.targets]
    return replace(encoding, targets=targets)
