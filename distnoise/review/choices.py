"""The words that a reviewer may put in the `decision` column."""

from distnoise.errors import folded_name
from distnoise.results.shown import about_label, as_texts
from distnoise.results.summary import Summary
from distnoise.table.values import ClassFinder

KEEP, REMOVE = "keep", "remove"
CLASS_PREFIX = "class: "
ROW_SUFFIX = " this row"


def classes_of(summary: Summary, label: str) -> list[str]:
    return as_texts(about_label(summary, label).get("classes", []))


def drop_down(classes: list[str]) -> list[str]:
    """Where a class is itself called `keep` or `remove`, both meanings get longer names."""
    taken = {folded_name(name) for name in classes} & {KEEP, REMOVE}
    words = [word + ROW_SUFFIX if word in taken else word for word in (KEEP, REMOVE)]
    return words + [CLASS_PREFIX + name if folded_name(name) in taken else name for name in classes]


def meanings(decision: str, classes: ClassFinder) -> list[tuple[str, str | None]]:
    """Each (action, class) that a typed decision could stand for."""
    key = folded_name(decision)
    found: list[tuple[str, str | None]] = [(word, None) for word in (KEEP, REMOVE) if key in (word, word + ROW_SUFFIX)]
    if (name := classes.find(key) or classes.find(key.removeprefix(CLASS_PREFIX.strip()))) is not None:
        found.append(("relabel", name))
    return found
