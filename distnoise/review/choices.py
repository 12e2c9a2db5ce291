"""The words that a reviewer may put in the `decision` column."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import pyarrow as pa

from distnoise.results.summary import Summary
from distnoise.table import values

KEEP, REMOVE = "keep", "remove"
CLASS_PREFIX = "class: "
ROW_SUFFIX = " this row"


def folded(text: str) -> str:
    return " ".join(text.lower().split())


def as_texts(cells: Any) -> list[str]:
    """Cells as the sheet spells them; a missing one is empty."""
    array = cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.array(cells, from_pandas=True)
    if values.kind_of(array.type) in ("vector", "other"):  # An ID may be of any type, such as a UUID.
        plain = (cell.hex() if isinstance(cell, bytes) else cell for cell in array.to_pylist())
        return ["" if cell is None else str(cell) for cell in plain]
    texts: list[str] = array.cast(pa.string()).fill_null("").to_pylist()
    return texts


def about_label(summary: Summary, label: str) -> Summary:
    about: Summary = summary["by_label"][label] if "by_label" in summary else summary
    return about


def classes_of(summary: Summary, label: str) -> list[str]:
    return as_texts(about_label(summary, label).get("classes", []))


def drop_down(classes: list[str]) -> list[str]:
    """Where a class is itself called `keep` or `remove`, both meanings get longer names."""
    taken = {folded(name) for name in classes} & {KEEP, REMOVE}
    words = [word + ROW_SUFFIX if word in taken else word for word in (KEEP, REMOVE)]
    return words + [CLASS_PREFIX + name if folded(name) in taken else name for name in classes]


class Classes:
    """Finds a class however a person or a spreadsheet has respelt it. The first spelling given names it."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names: dict[str, str] = {}
        self._numbers: dict[Decimal, list[str]] = {}
        for name in names:
            if (key := folded(name)) and key not in self.names:
                self.names[key] = name
                if (number := _number(key)) is not None:
                    self._numbers.setdefault(number, []).append(name)

    def find(self, text: str) -> str | None:
        key = folded(text)
        if key in self.names:
            return self.names[key]
        number = _number(key)
        equal = [] if number is None else self._numbers.get(number, [])
        return equal[0] if len(equal) == 1 else None

    def meanings(self, decision: str) -> list[tuple[str, str | None]]:
        """Each (action, class) that a decision could stand for."""
        key = folded(decision)
        found: list[tuple[str, str | None]] = [
            (word, None) for word in (KEEP, REMOVE) if key in (word, word + ROW_SUFFIX)
        ]
        if (name := self.find(key) or self.find(key.removeprefix(CLASS_PREFIX.strip()))) is not None:
            found.append(("relabel", name))
        return found


def _number(text: str) -> Decimal | None:
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    return None
