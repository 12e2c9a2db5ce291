"""The verdicts on one batch of rows: the method's, limited to what is safe, calibrated, and overruled by decisions."""

import numpy as np
import pyarrow as pa

from distnoise.engine.data.decisions import decided_among
from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.judging.assessment import Assessment
from distnoise.engine.judging.calibration import Calibration
from distnoise.engine.judging.review import is_reference
from distnoise.engine.messages import Doubts, Familiarity, Judge, LearntClasses, Spared
from distnoise.engine.verdicts import (
    ACTIONS,
    CONFIRMED,
    CORRECTED,
    KEEP,
    RELABEL,
    REVIEW,
    TRUSTED,
    Verdicts,
    typed_classes,
)
from distnoise.models.kernel import Array
from distnoise.table import values
from distnoise.table.features.encoding import UNLABELLED
from distnoise.table.labels.kinds import SUGGESTED


def judge_rows(partition: Partition, encoded: Rows) -> Verdicts:
    """The method's verdicts on one label column, within what the job knows and may do."""
    labels = encoded.all_labels[:, partition.target]
    verdicts = partition.fact(Judge).verdicts(partition, partition.for_method(encoded))
    if partition.facts(LearntClasses):
        numbers = partition.fact(LearntClasses).numbers
        verdicts.predicted = numbers[verdicts.predicted]
        if "runner_up" in verdicts.columns:
            verdicts.columns["runner_up"] = numbers[verdicts.columns["runner_up"]].astype(np.int16)
    partition.fact(Assessment).withhold_guesses(verdicts, labels)
    for doubts in partition.facts(Doubts):
        doubts.add_to(verdicts, partition, encoded)
    verdicts.spare(labels, partition.facts(Spared), partition.encoding.targets[partition.target].kind.unreadable)
    for familiarity in partition.facts(Familiarity):
        familiarity.mark(verdicts, partition, encoded.unfamiliar[:, partition.target], labels)
    verdicts.overrule(encoded.trusted & (labels != UNLABELLED), TRUSTED, score=0.0)
    for calibration in partition.facts(Calibration):
        calibration.revise(verdicts, labels, partition.target)
    return verdicts


def carry_out_decisions(partition: Partition, verdicts: Verdicts, labels: Array, positions: Array) -> Array:
    """Return the rows that have one."""
    target = partition.encoding.targets[partition.target]
    rows, decisions = decided_among(partition.store.decided, target.column, positions)
    truth = target.encode(pa.table({target.column: decisions["truth"]}))
    actions = np.array([ACTIONS.index(action) for action in decisions["action"].to_pylist()], int)
    wrong, labelled = actions != KEEP, labels[rows] != UNLABELLED
    verdicts.predicted[rows[truth >= 0]] = truth[truth >= 0]
    if SUGGESTED in verdicts.columns:
        verdicts.columns[SUGGESTED][rows] = target.kind.numbers(decisions["truth"].combine_chunks())
    # A class that the job does not know cannot be the predicted one, but `apply` still follows the decision.
    verdicts.actions[rows] = np.where((actions == RELABEL) & (truth < 0), REVIEW, actions)
    verdicts.flagged[rows], verdicts.scores[rows] = wrong & labelled, np.where(labelled, wrong, np.nan)
    verdicts.reasons[rows] = np.where(wrong, CORRECTED, CONFIRMED)
    return rows


def as_reviewed(
    partition: Partition, batch: pa.Table, positions: Array, rows: Array, source: str, verdicts: int
) -> tuple[pa.Table, Array, Array]:
    """Only the rows that a calibration needs, with the labels that the reviewer saw."""
    wanted = is_reference(source, rows, verdicts)
    for name in partition.settings.labels:
        decided, decisions = decided_among(partition.store.decided, name, positions)
        wanted[decided], given = True, values.plain(batch[name])
        sources = np.arange(len(given))
        sources[decided] = len(given) + np.arange(len(decided))
        seen = typed_classes([text or None for text in decisions["seen"].to_pylist()], given.type)
        batch = batch.set_column(batch.column_names.index(name), name, pa.concat_arrays([given, seen]).take(sources))
    return batch.filter(wanted), positions[wanted], rows[wanted]
