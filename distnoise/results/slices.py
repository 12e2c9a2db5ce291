"""The summary's `slices`: the noise in each slice of each `--by` column, in figures and in words."""

from typing import Any

import numpy as np

from distnoise.engine.job import Job
from distnoise.engine.judging.slice_totals import SliceTotals
from distnoise.engine.replies import RuleCounts, from_fixed
from distnoise.methods.base import Findings
from distnoise.methods.slices.noise import SliceNoise
from distnoise.models.kernel import Array
from distnoise.models.noise.slices import periods, systematic
from distnoise.table.features.slicing import FIRST_CELL, Slicing

Entry = dict[str, Any]
WORSE_TIMES, WORSE_BY, STANDARD_ERRORS = 1.5, 0.02, 4
"""A slice stands out if its rate is so many times that of the rest, higher by so much, and beyond chance."""
WORSE_THAN_CLEAN_BY = 0.1
"""The margin for a slice that is like the whole, as where most slices are noisy and a few are not."""
FEWEST_CONFUSED_ROWS = 10
NAMED_SLICES, NAMED_CONFUSIONS = 5, 3
ALWAYS = 0.85
"""From this share on, a sentence says that one class is labelled as another without saying how often."""
TIMELINE_STEPS = 64


def about_slices(job: Job, findings: Findings, totals: dict[str, SliceTotals], classes: list[Any]) -> Entry:
    models: list[SliceNoise | None]
    models = [fact for fact in job.facts if isinstance(fact, SliceNoise) and fact.target == job.target]
    return {
        slicing.column: _about_column(slicing, totals[slicing.column], model, findings, classes, job.copies)
        for slicing, model in zip(job.slicings, models or [None] * len(job.slicings), strict=True)
    }


def _about_column(
    slicing: Slicing,
    totals: SliceTotals,
    model: SliceNoise | None,
    findings: Findings,
    classes: list[Any],
    copies: float,
) -> Entry:
    rows, (flagged, scores) = totals["by_cell"].rows, totals["by_cell"].values.T
    wrong = from_fixed(scores) if findings.scores_are_probabilities else flagged
    slice_of = np.arange(slicing.n_cells)
    if slicing.is_ordered and model is not None:
        slice_of = model.slice_of
    elif slicing.is_ordered:
        slice_of[FIRST_CELL:] = FIRST_CELL + periods(*np.array([flagged, rows])[:, FIRST_CELL:, None] / copies)

    def figures(cells: Array) -> Entry:
        count = int(rows[cells].sum())
        rate = round(float(wrong[cells].sum() / count), 6) if count and findings.judged else None
        return {"rows": count, "flagged": int(flagged[cells].sum()), "estimated_noise_rate": rate}

    members = [np.flatnonzero(slice_of == own) for own in np.unique(slice_of[rows > 0])]
    sizes, errors = (np.array([counts[cells].sum() for cells in members]) / copies for counts in (rows, wrong))
    margins = np.full(len(members), WORSE_BY)
    if model is not None:
        # Scores are also higher where a slice lies near a border between classes, which is no fault of the slice.
        is_noisier = model.is_noisier[model.slice_of[[cells[0] for cells in members]]]
        margins[~is_noisier] = WORSE_THAN_CLEAN_BY if model.gains.any() else np.inf
    stand_out = _stand_out(errors, sizes, margins)
    entries: list[Entry] = [
        {"name": slicing.name_of(cells[0], cells[-1]), **figures(cells), "stands_out": bool(out)}
        | {"confusions": _confusions(totals["confusions"], cells, classes) if out else []}
        for cells, out in zip(members, stand_out, strict=True)
    ]
    if not slicing.is_ordered:
        entries.sort(key=lambda own: (not own["stands_out"], -(own["estimated_noise_rate"] or 0), own["name"]))
    verb = "wrong" if findings.scores_are_probabilities else "flagged"
    about: Entry = {"kind": slicing.kind, "findings": _sentences(slicing, entries, verb) if findings.judged else []}
    about["slices"] = entries
    if slicing.is_ordered:
        ordered = np.arange(FIRST_CELL, slicing.n_cells)
        marked = {int(cell) for cells, out in zip(members, stand_out, strict=True) if out for cell in cells}
        # No step reaches across the start of a period.
        steps = (ordered - FIRST_CELL) // -(-len(ordered) // TIMELINE_STEPS) + slice_of[ordered]
        about["timeline"] = [
            {"from": slicing.start_of(cells[0]), **figures(cells), "stands_out": cells[0] in marked}
            for cells in np.split(ordered, np.flatnonzero(np.diff(steps)) + 1)
        ]
    return about


def _stand_out(errors: Array, rows: Array, margins: Array) -> Array:
    """Which slices are clearly worse than the others that are not."""
    rates, out = errors / rows, np.zeros(len(rows), bool)
    while True:
        rest_errors, rest_rows = errors @ ~out - errors * ~out, rows @ ~out - rows * ~out
        rest, both = rest_errors / np.maximum(rest_rows, 1), (rest_errors + errors) / (rest_rows + rows)
        chance = STANDARD_ERRORS * np.sqrt(np.abs(both * (1 - both)) * (1 / rows + 1 / np.maximum(rest_rows, 1)))
        worse = ~out & (rest_rows >= 1) & (rates > WORSE_TIMES * rest) & (rates - rest > np.maximum(margins, chance))
        if not worse.any():
            return out
        out |= worse


def _confusions(counts: RuleCounts, cells: Array, classes: list[Any]) -> list[Entry]:
    cell, pair = np.divmod(counts.cells, counts.classes**2)
    mine = np.isin(cell, cells)
    present, places = np.unique(np.divmod(pair[mine], counts.classes), return_inverse=True)
    table = np.zeros((max(len(present), 2),) * 2)
    np.add.at(table, tuple(places.reshape(2, -1)), counts.counts[mine])
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    found = np.argwhere(systematic(shares) & (table >= FEWEST_CONFUSED_ROWS)).tolist()
    return [
        {
            "predicted": classes[present[true]],
            "given": classes[present[given]],
            "rows": int(table[true, given]),
            "share": round(float(shares[true, given]), 6),
        }
        for true, given in sorted(found, key=lambda own: -table[tuple(own)])[:NAMED_CONFUSIONS]
    ]


def _sentences(slicing: Slicing, entries: list[Entry], verb: str) -> list[str]:
    worst = sorted((own for own in entries if own["stands_out"]), key=lambda own: -own["estimated_noise_rate"])
    noun = {"date": "period", "number": "range", "file": "file"}.get(slicing.kind, "value")
    if not worst:
        return [f"{slicing.column}: no {noun} has clearly more errors than the rest"]
    rest = [own for own in entries if not own["stands_out"]]
    rate = sum(own["estimated_noise_rate"] * own["rows"] for own in rest) / sum(own["rows"] for own in rest)
    others = f"{'otherwise' if slicing.is_ordered else 'the others'} {_roughly(rate)}"
    sentences = []
    for own in worst[:NAMED_SLICES]:
        figures = f"{_roughly(own['estimated_noise_rate'])} {verb}, {others}"
        confusions = " and ".join(map(_confusion, own["confusions"]))
        place = f"{slicing.column} {own['name']}"
        sentences.append(f"{place}, {confusions}: {figures}" if confusions else f"{place}: {figures}")
    if len(worst) > NAMED_SLICES:
        sentences.append(f"{slicing.column}: {len(worst):,} {noun}s stand out in all")
    return sentences


def _confusion(own: Entry) -> str:
    how_often = "" if own["share"] >= ALWAYS else f"{_roughly(own['share'])} of "
    return f"{how_often}{own['predicted']} is labelled {own['given']}"


def _roughly(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"
