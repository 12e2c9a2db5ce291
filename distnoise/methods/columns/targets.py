"""Which kind of label each label column holds."""

from collections.abc import Sequence
from functools import reduce

from distnoise.engine.job import Channel
from distnoise.engine.replies import Levels, add
from distnoise.errors import InputError
from distnoise.methods.columns.classes import agree_on_classes, is_mostly_unique
from distnoise.methods.columns.ranges import agree_on_ranges, holds_numbers
from distnoise.methods.columns.requests import MAX_CLASSES
from distnoise.table.features.encoding import Target
from distnoise.table.features.traits import Traits
from distnoise.table.labels.kinds import Classes, Grades


def agree_on_targets(
    channel: Channel,
    labels: dict[str, tuple[Traits, Levels]],
    unlabelled: Sequence[str] | None,
    label_type: str | None,
    takes_numbers: bool,
) -> list[Target]:
    """Without a `label_type`, a continuous column holds numbers, and is refused unless the job `takes_numbers`."""

    def agree(column: str, traits: Traits, rows: dict[str, int]) -> Target:
        chosen = label_type or ("number" if _is_continuous(traits, rows) else "class")
        if chosen == "number" and takes_numbers:
            return agree_on_ranges(channel, column, traits, rows, unlabelled)
        if chosen == "number":
            raise InputError(
                f"The label column {column!r} is continuous, not a set of classes. A scan by the committee judges "
                "it with --label-type number, which does not go with --certain, --annotator or --item."
            )
        return agree_on_classes(
            channel, column, traits, rows, unlabelled, Grades() if chosen == "ordinal" else Classes()
        )

    if not channel.shared_classes:
        return [agree(name, own, rows.rows) for name, (own, rows) in labels.items()]
    fullest = max(labels, key=lambda name: labels[name][0].present)
    pooled = reduce(add, (rows for _, rows in labels.values()))
    shared = agree(fullest, labels[fullest][0], pooled.rows)
    return [Target(name, shared.classes, shared.blanks) for name in labels]


def _is_continuous(traits: Traits, rows: dict[str, int]) -> bool:
    distinct = traits.distinct / traits.partitions
    return holds_numbers(traits, rows, 0.9) and (
        is_mostly_unique(traits)
        or len(rows) > MAX_CLASSES
        or (len(rows) > 50 and sum(rows.values()) < 3 * len(rows))
        or (traits.integers < traits.numbers and distinct > 10 and traits.distinct > traits.present / 10)
        or (traits.integers < traits.numbers / 2 and distinct > 50)
    )
