"""Scans whose verdicts a test chooses, to see what `apply` makes of them."""

import pyarrow.parquet as pq

import distnoise
from tests.scans import Abstaining


def applied(path, out, relabel=(), remove=(), label="label", **options):
    """Apply to `path` a scan that gives each row in `relabel` the label of another, and removes those in `remove`."""
    scan = out.parent / f"scan-for-{out.name}"
    distnoise.scan(path, label, method=Abstaining(), out=scan, **options)

    def planned(verdicts):
        rows, models = range(len(verdicts)), dict(relabel)
        changed = {
            "action": [["remove" if row in remove else "relabel" if row in models else "keep" for row in rows]],
            "predicted_label": verdicts["given_label"].take([models.get(row, row) for row in rows]),
        }
        for name, cells in changed.items():
            verdicts = verdicts.set_column(verdicts.column_names.index(name), name, cells)
        return verdicts

    for part in (scan / "verdicts.parquet").iterdir():
        pq.write_table(planned(pq.read_table(part)), part)
    return distnoise.apply(scan, out, storage_options=options.get("storage_options"))
