"""Reasons for the listed rows that the scan does not doubt, so that the review page can show every row alike."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from distnoise.engine.data.partition import Partition
from distnoise.engine.data.rows import Rows
from distnoise.engine.messages import Judge, LearntClasses
from distnoise.models.kernel import Array


def with_kept_reasons(shortlist: pa.Table, partition: Partition, encoded: Rows, positions: Array) -> pa.Table:
    """Add `_evidence`: for a row without a reason, the evidence on its runner-up and its label."""
    reasons, n_labels = np.full(shortlist.num_rows, "", object), len(partition.settings.labels)
    position, label = np.divmod(shortlist["_position"].to_numpy(), n_labels)
    for number in range(n_labels if "runner_up" in shortlist.column_names else 0):
        about, runner_up = replace(partition, target=number), shortlist["runner_up"].fill_null(-1).to_numpy()
        rows = about.for_method(encoded.take(np.searchsorted(positions, np.asarray(position))))
        own = (label == number) & (shortlist["reason"].to_numpy() == "") & (runner_up >= 0) & (rows.labels >= 0)
        for learnt in about.facts(LearntClasses)[-1:]:
            own &= np.isin(runner_up, learnt.numbers)
            runner_up = np.searchsorted(learnt.numbers, runner_up)
        if own.any():
            reasons[own] = about.fact(Judge).reasons(about, rows.take(own), runner_up[own])
    return shortlist.append_column("_evidence", pa.array(reasons, pa.string()))
