"""`distnoise demo`."""

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app

SPOILED = 25


@app.command()
def demo(out: o.Out = "distnoise-out") -> None:
    """Spoil a few labels of a real table, scan it, and count how many the scan finds."""
    import numpy as np
    from sklearn.datasets import load_breast_cancer

    from distnoise import api
    from distnoise.cli import display
    from distnoise.models.ahead import compiling_ahead

    tumours = load_breast_cancer(as_frame=True)
    spoiled = np.random.default_rng(0).permutation(len(tumours.target)) < SPOILED
    table = tumours.data.assign(diagnosis=tumours.target_names[tumours.target.to_numpy() ^ spoiled])
    typer.echo(f"The Wisconsin breast cancer table, with {SPOILED} of its {len(table)} diagnoses swapped at random.")
    with compiling_ahead(), display.progress_bar() as progress:
        result = api.scan(table, "diagnosis", out=out, progress=progress)
    display.show_result(result)
    flagged = result.verdicts["is_label_issue"].to_numpy()
    found, others = np.sum(flagged & spoiled), np.sum(flagged & ~spoiled)
    typer.echo(f"\nThe scan found {found} of the {SPOILED} spoiled labels, and flagged {others} of the other rows.")
