"""The summary's entries about annotators and items."""

from typing import Any

import numpy as np

from distnoise.models.votes import annotator_quality, typical_confusions
from distnoise.results.shown import as_texts
from distnoise.results.summary import Summary
from distnoise.votes.tally import Tally

FEWEST_CONFUSED = 2.0
"""Fewer expected errors than this are no habit."""
LISTED_ITEMS = 100
DOUBTFUL_BELOW = 0.95


def about_annotators(tally: Tally, classes: list[Any]) -> list[Summary]:
    """Those who are most surely poor come first. The votes that name no annotator are one entry, without a name."""
    votes, names = tally.votes, [*tally.ballots.annotator_names, None]
    if names == [None]:
        return []
    right, counts = tally.beliefs[votes.labels, votes.items], votes.by_annotator()
    if_independent = np.where(tally.ballots.known[votes.items] >= 0, right, tally.consensus.if_independent)
    quality, low, high = (own.round(6).tolist() for own in annotator_quality(votes, right, if_independent))
    confusions = zip(*typical_confusions(votes, tally.beliefs), strict=True)
    entries = [
        {
            "annotator": names[number],
            "votes": int(counts[number]),
            "quality": quality[number],
            "quality_range": [low[number], high[number]],
            "typical_confusion": {"true": classes[true], "given": classes[given], "share": round(float(share), 6)}
            if errors >= FEWEST_CONFUSED
            else None,
        }
        for number, (true, given, errors, share) in zip(np.flatnonzero(counts), confusions, strict=True)
    ]
    return sorted(entries, key=lambda own: (own["quality_range"][1], own["quality"]))


def items_worth_a_vote(tally: Tally, classes: list[Any]) -> list[Summary]:
    """Those whose consensus is least sure."""
    probability = tally.beliefs.max(axis=0)
    chosen = np.argsort(probability, kind="stable")[:LISTED_ITEMS]
    chosen = chosen[probability[chosen] < DOUBTFUL_BELOW]
    places = tally.ballots.places.take(chosen)
    return [
        {
            "item": name or None,
            **place,
            "votes": int(tally.votes.tallies[:, item].sum()),
            "consensus_label": classes[tally.beliefs[:, item].argmax()],
            "consensus_probability": round(float(probability[item]), 6),
        }
        for item, name, place in zip(
            chosen, as_texts(places["item"]), places.drop_columns("item").to_pylist(), strict=True
        )
    ]
