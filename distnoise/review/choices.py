"""The words that a reviewer may put in the `decision` column."""

from distnoise.errors import folded_name
from distnoise.results.shown import about_label, as_texts
from distnoise.results.summary import Summary
from distnoise.table.labels.kinds import Grades, LabelKind, Numbers
from distnoise.table.values import ClassFinder

KEEP, REMOVE, ACCEPT, UNSURE = "keep", "remove", "accept", "unsure"
CLASS_PREFIX = "class: "
PREFIXES = (CLASS_PREFIX, f"{Grades.noun}: ", f"{Numbers.noun}: ")
ROW_SUFFIX = " this row"
IN_FULL = {
    KEEP: KEEP + ROW_SUFFIX,
    ACCEPT: "accept the suggestion",
    REMOVE: REMOVE + ROW_SUFFIX,
    UNSURE: "unsure of this row",
}


def classes_of(summary: Summary, label: str) -> list[str]:
    return as_texts(about_label(summary, label).get("classes", []))


def drop_down(classes: list[str]) -> list[str]:
    """Where a class is itself called like one of the words, both meanings get longer names."""
    taken = {folded_name(name) for name in classes} & IN_FULL.keys()
    words = [longer if word in taken else word for word, longer in IN_FULL.items()]
    return words + [CLASS_PREFIX + name if folded_name(name) in taken else name for name in classes]


def in_full(word: str, new_label: str | None, kind: LabelKind) -> str:
    """A decision in the long form, which no class's name can be mistaken for."""
    return IN_FULL[word] if word in (KEEP, REMOVE, UNSURE) else f"{kind.noun}: {new_label}"


def without_prefix(decision: str) -> str:
    start, _, rest = decision.partition(":")
    return rest if f"{folded_name(start)}: " in PREFIXES else decision


def meanings(decision: str, classes: ClassFinder) -> list[tuple[str, str | None]]:
    """Each (action, class) that a typed decision could stand for."""
    key = folded_name(decision)
    found: list[tuple[str, str | None]] = [(word, None) for word in IN_FULL if key in (word, IN_FULL[word])]
    if (name := classes.find(key) or classes.find(without_prefix(key))) is not None:
        # Sheets of format 1 have neither word, so there `accept` and `unsure` can only have meant the class.
        found = [*(own for own in found if own[0] in (KEEP, REMOVE)), ("relabel", name)]
    return found
