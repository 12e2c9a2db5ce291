"""Scans whose verdicts a test chooses, to see what `apply` makes of them."""

import distnoise
from tests.scans import Abstaining, set_verdicts


def applied(path, out, relabel=(), remove=(), label="label", **options):
    """Apply to `path` a scan that gives each row in `relabel` the label of another, and removes those in `remove`."""
    scan = out.parent / f"scan-for-{out.name}"
    distnoise.scan(path, label, method=Abstaining(), out=scan, **options)

    def plan(verdicts):
        for row, model in dict(relabel).items():
            verdicts.loc[row, ["action", "predicted_label"]] = "relabel", verdicts.loc[model, "given_label"]
        verdicts.loc[list(remove), "action"] = "remove"

    set_verdicts(scan, plan)
    return distnoise.apply(scan, out, storage_options=options.get("storage_options"))
