"""From `--annotator` and `--item` to a job's settings, or to the reason why it cannot run."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from distnoise.engine.data.inputs import Input
from distnoise.engine.settings import Settings
from distnoise.errors import InputError
from distnoise.methods.base import Method

if TYPE_CHECKING:
    from distnoise.votes.poll import Poll

MOST_VOTES, MOST_VOTES_BY_CLASSES = 2_000_000, 20_000_000
"""One process holds all the votes, with several numbers for each vote and class."""


def with_votes(settings: Settings, annotators: list[str], item: str | None, method: Method, at_sites: bool) -> Settings:
    if at_sites:
        raise InputError(
            "--annotator and --item do not work across sites, since votes would have to leave them. Each site can "
            "scan its own votes. Across sites, pass the item as --group and the annotator as --ignore."
        )
    if method.name != "committee" or getattr(method, "costs", None) is not None:
        raise InputError("--annotator and --item work with the method committee only, and without --costs.")
    by_column = len(annotators) > 1
    if len(settings.labels) != (not by_column):
        raise InputError(
            "With a row for each vote, pass one --label and at most one --annotator. "
            "With a column for each annotator, pass each as --annotator, and no --label."
        )
    return replace(
        settings,
        labels=annotators if by_column else settings.labels,
        labels_are_votes=by_column,
        annotator=annotators[0] if len(annotators) == 1 else None,
        item=item,
        group=item if settings.group is None else settings.group,
    )


def open_poll(opened: Input, method: Method) -> "Poll | None":
    """None unless the labels are votes."""
    settings = opened.settings
    named = [*settings.labels, *(name for name in (settings.annotator, settings.item) if name is not None)]
    if len(named) == len(settings.labels) and not settings.labels_are_votes:
        return None
    if len(set(named)) < len(named):
        raise InputError("--label, --annotator and --item must name different columns.")
    require_within_limit(sum(store.rows for store in opened.stores) * len(settings.labels), classes=2)
    from distnoise.votes.poll import Poll

    return Poll(settings, method)


def require_within_limit(votes: int, classes: int) -> None:
    if votes > (most := min(MOST_VOTES, MOST_VOTES_BY_CLASSES // classes)):
        among = f" with {classes:,} classes" * (most < MOST_VOTES)
        raise InputError(
            f"The table has {votes:,} votes, empty ones included, and the limit{among} is {most:,}. "
            "Scan it in parts that hold whole items, or pass the item as --group and the annotator as --ignore."
        )
