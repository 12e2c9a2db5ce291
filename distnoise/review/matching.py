"""A sheet's decisions set against the scan's verdicts: what each means, and what they measure together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distnoise.engine.judging.shortlist import SAMPLED_A_BAND, SCORE_BANDS, band_of
from distnoise.errors import folded_name, nearest
from distnoise.results.summary import Summary
from distnoise.review.choices import CLASS_PREFIX, KEEP, ROW_SUFFIX, classes_of, drop_down, meanings
from distnoise.review.decisions import Line, Place, place_of
from distnoise.review.measure import Stratum, binomial_interval, stratified_share
from distnoise.review.stamp import input_files
from distnoise.table.values import ClassFinder


@dataclass(frozen=True)
class Decision:
    action: str
    """keep, remove or relabel."""
    label: str | None
    """The new class."""
    band: int | None
    """Of the row's score; None for a row without a label."""
    flagged: bool
    sampled: bool
    """Whether this scan drew the row at random."""


@dataclass(frozen=True)
class Review:
    decisions: dict[Place, Decision] = field(default_factory=dict)
    measured: dict[str, Any] | None = None


def at_places(verdicts: pa.Table, rows: Any) -> Iterator[tuple[int, Place]]:
    """The position and place of each verdict on one of these row numbers, in whichever file."""
    positions = np.flatnonzero(np.isin(verdicts["row"].to_numpy(), rows))
    found = verdicts.select(["source", "label", "row"]).take(positions)
    places = zip(*(column.to_pylist() for column in found.columns), strict=True)
    return zip(positions.tolist(), places, strict=True)


def review_scan(lines: Sequence[Line], summary: Summary, verdicts: Iterable[pa.Table]) -> Review:
    """Interpret a sheet's lines against the scan's verdicts, which must have the columns `source` and `label`."""
    files = input_files(summary)
    # A decision on this sheet overrides one that it only carries.
    earlier = {place_of(line, files, summary["labels"]): [line] for line in lines if line.earlier}
    typed = defaultdict(list)
    for line in lines:
        if line.decision:
            typed[place_of(line, files, summary["labels"])].append(line)
    if not (by_place := earlier | typed):
        return Review()

    found, spellings, band_rows = _look_up(verdicts, by_place)
    classes = {
        label: ClassFinder([*classes_of(summary, label), *sorted(spellings[label])]) for label in summary["labels"]
    }
    decisions = {}
    for place, (first, *repeats) in by_place.items():
        if place not in found:
            raise first.error(f"the scan has no row {place[2]}.")
        decisions[place] = decision = _decide(first, found[place], classes[place[1]], summary["job"])
        for line in repeats:
            other = _decide(line, found[place], classes[place[1]], summary["job"])
            if (other.action, other.label) != (decision.action, decision.label):
                raise line.error(f"row {place[2]} has another decision in {first.where}. Keep one of them.")
    return Review(decisions, _measure([decisions[place] for place in typed], band_rows))


def _look_up(
    verdicts: Iterable[pa.Table], wanted: dict[Place, Any]
) -> tuple[dict[Place, dict[str, Any]], dict[str, set[str]], Any]:
    """One pass for the wanted verdicts, each column's given labels, and row counts by (flagged, score band)."""
    rows = np.array([row for _, _, row in wanted])
    found: dict[Place, dict[str, Any]] = {}
    spellings: dict[str, set[str]] = defaultdict(set)
    band_rows = np.zeros((2, len(SCORE_BANDS)), np.int64)
    for batch in verdicts:
        given = batch["given_label"].cast(pa.string()).fill_null("")
        pairs = pa.table({"label": batch["label"], "given": given})
        for pair in pairs.group_by(["label", "given"], use_threads=False).aggregate([]).to_pylist():
            spellings[pair["label"]].add(pair["given"])
        scored = batch.filter(pc.is_finite(batch["noise_score"]))
        bands = band_of(scored["noise_score"].to_numpy())
        cells = scored["is_label_issue"].to_numpy() * len(SCORE_BANDS) + bands
        band_rows += np.bincount(cells, minlength=band_rows.size).reshape(band_rows.shape)
        for position, place in at_places(batch, rows):
            if place in wanted:
                found[place] = {
                    "given": given[position].as_py(),
                    "score": batch["noise_score"][position].as_py(),
                    "flagged": batch["is_label_issue"][position].as_py(),
                }
    return found, spellings, band_rows


def _decide(line: Line, verdict: dict[str, Any], classes: ClassFinder, job: str) -> Decision:
    given, row = classes.find(verdict["given"]), line["row"].strip()
    if classes.find(line["given_label"]) not in (None, given):
        raise line.error(
            f"row {row} is labelled {verdict['given']!r} in the data, not {line['given_label']!r}. "
            "Sort all columns of the sheet together, and put new labels under `decision`."
        )
    meant = [(KEEP, None)] if line.earlier else meanings(line.decision, classes)
    distinct = {(KEEP, None) if name is not None and name == given else (act, name) for act, name in meant}
    if not distinct:
        choices = drop_down(list(classes.names.values()))
        hint = "Save the sheet as xlsx or UTF-8." if "\ufffd" in line.decision else nearest(line.decision, choices)
        raise line.error(f"the decision {line.decision!r} for row {row} is not keep, remove or a class. {hint}")
    if len(distinct) > 1:
        word = folded_name(line.decision)
        raise line.error(
            f"the decision for row {row} is unclear, as {word!r} is also a class. "
            f"Write {word + ROW_SUFFIX!r} or {CLASS_PREFIX + word!r}."
        )
    ((action, label),) = distinct
    score, stamp = verdict["score"], line.stamp
    sampled = folded_name(line["sampled"]) == "yes" and stamp is not None and stamp.job == job
    band = None if score is None or np.isnan(score) else int(band_of(score))
    return Decision(action, label, band, verdict["flagged"], sampled)


def _measure(decisions: list[Decision], band_rows: Any) -> dict[str, Any] | None:
    if not (scored := [decision for decision in decisions if decision.band is not None]):
        return None
    everything, flags = [], []
    for band, (unflagged, flagged) in enumerate(band_rows.T.tolist()):
        own = [decision for decision in scored if decision.band == band]
        # Counted from the band's size, so that rows deleted from the sheet are open too.
        left = max(0, min(SAMPLED_A_BAND, unflagged + flagged) - sum(decision.sampled for decision in own))
        everything.append(_stratum(unflagged + flagged, own, left))
        flags.append(_stratum(flagged, [decision for decision in own if decision.flagged], left))
    decided, wrong = sum(stratum.decided for stratum in flags), sum(stratum.wrong for stratum in flags)
    return {
        "reviewed": len(scored),
        "wrong": sum(stratum.wrong for stratum in everything),
        "reviewed_flags": decided,
        "wrong_flags": wrong,
        "sample_open": sum(stratum.sample_open for stratum in everything),
        "reviewed_precision": binomial_interval(wrong, decided) if decided else None,
        "precision": stratified_share(flags),
        "noise_rate": stratified_share(everything),
    }


def _stratum(rows: int, decisions: list[Decision], left: int) -> Stratum:
    wrong = [decision.action != KEEP for decision in decisions]
    sample = [decision.action != KEEP for decision in decisions if decision.sampled]
    return Stratum(rows, len(wrong), sum(wrong), len(sample), sum(sample), min(left, rows - len(wrong)))
