"""From verdicts and decisions to the changes that `apply` makes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distnoise.cleaning.accepting import Acceptance
from distnoise.engine.verdicts import typed_classes
from distnoise.review.choices import REMOVE
from distnoise.review.matching import at_places
from distnoise.table import values
from distnoise.table.piece import BATCH_ROWS
from distnoise.table.sources import frames

LABELS = ("given_label", "predicted_label")
USED = ("source", "row", "label", *LABELS, "noise_score", "is_label_issue", "action", "reason")
EVIDENCE = ("runner_up", "region", "lean", "expected_value", "item_number", "consensus_label", "consensus_probability")


def stored_verdicts(filesystem: Any, path: str, labels: Sequence[str], id_name: str | None) -> Iterator[pa.Table]:
    """Yield a scan's saved verdicts in input order. A batch is of one file, and has all the verdicts of its rows."""
    for part in sorted(name for name in filesystem.find(path) if name.endswith(".parquet")):
        with filesystem.open(part) as file:
            # An Arrow thread that still holds Python's bytes when the interpreter exits aborts the process.
            parquet = pq.ParquetFile(file, pre_buffer=False)
            columns = [name for name in (*USED, *EVIDENCE, id_name) if name in parquet.schema_arrow.names]
            size = BATCH_ROWS // len(labels) * len(labels)
            for batch in parquet.iter_batches(size, columns=columns, use_threads=False):
                yield from _by_source(pa.table(batch), labels, id_name)


def frame_verdicts(verdicts: pd.DataFrame, labels: Sequence[str], id_name: str | None = None) -> Iterator[pa.Table]:
    """Like `stored_verdicts`, from `ScanResult.verdicts` or one of its partitions."""
    if len(verdicts):
        columns = {
            name: frames.label_column(verdicts[name]) for name in (*USED, *EVIDENCE, id_name) if name in verdicts
        }
        yield from _by_source(pa.table(columns), labels, id_name)


def _by_source(table: pa.Table, labels: Sequence[str], id_name: str | None) -> Iterator[pa.Table]:
    columns = {"source": pa.repeat("", table.num_rows), "label": pa.repeat(labels[0], table.num_rows)}
    columns |= {"id" if name == id_name else name: values.plain(table[name]) for name in table.column_names}
    table, start = pa.table(columns), 0
    for end in pc.run_end_encode(columns["source"]).run_ends.to_pylist():
        yield table.slice(start, end - start)
        start = end


def changes_in(verdicts: pa.Table, acceptance: Acceptance) -> tuple[pa.Table, int]:
    """The lines of the change log for one batch, and how many of its verdicts still await a review."""
    verdicts, decisions = acceptance.revised(verdicts), acceptance.by_place
    places = at_places(verdicts, [row for _, _, row in decisions])
    own = {position: decisions[place] for position, place in places if place in decisions}
    decided = np.zeros(verdicts.num_rows, bool)
    decided[list(own)] = True
    given = values.plain(verdicts["given_label"])
    action, new = values.plain(verdicts["action"]), values.plain(verdicts["predicted_label"])
    if own:
        chosen = typed_classes([decision.truth or None for decision in own.values()], given.type)
        new = pc.replace_with_mask(new.cast(given.type), decided, chosen)
        action = pc.replace_with_mask(action, decided, pa.array([d.action for d in own.values()], action.type))
    removes = pc.equal(action, REMOVE).to_numpy(zero_copy_only=False)
    relabels = pc.and_(pc.equal(action, "relabel"), new.is_valid()).to_numpy(zero_copy_only=False)
    # With several label columns, a row that one of them removes needs no other change.
    rows = verdicts["row"].to_numpy()
    stays = ~np.isin(rows, rows[removes])
    changed = np.flatnonzero(removes | (relabels & stays))
    picked = verdicts.take(changed)
    changes = {
        **{name: picked[name] for name in ("source", "row", "label")},
        "action": action.take(changed),
        "given_label": picked["given_label"],
        "new_label": pc.if_else(removes[changed], None, new.take(changed)),
        "by": pa.array(["scan", "reviewer"]).take(decided[changed].astype(np.int8)),
        **{name: picked[name] for name in ("noise_score", "reason")},
    }
    return pa.table(changes), int(np.sum(pc.equal(action, "review").to_numpy(zero_copy_only=False) & stays))


def removed_rows(changes: pa.Table) -> Any:
    return np.unique(changes["row"].filter(pc.equal(changes["action"], REMOVE)).to_numpy())


def relabelled(changes: pa.Table, label: str) -> tuple[Any, pa.Array]:
    """The rows that get a new label in this column, and those labels."""
    own = changes.filter(pc.and_(pc.equal(changes["action"], "relabel"), pc.equal(changes["label"], label)))
    return own["row"].to_numpy(), values.plain(own["new_label"])
