"""What the tests of the report, the sheet and `apply` share."""

import json

import openpyxl
import pandas as pd
import pyarrow.parquet as pq

import distnoise
from distnoise.methods.base import Method, cannot_judge
from tests.tables import noisy_table

AWKWARD = [
    '=HYPERLINK("#A1","x")',
    "<script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    "+1, @a, -b",
    "<r><t>rich</t></r>",
    "\x1b[31m[bold]red\x07",
]


class Abstaining(Method):
    """Keeps every row, so that a test can write the verdicts that it needs."""

    name = "abstaining"

    def learn(self, job):
        return cannot_judge(job, "this method abstains")


def scanned(folder, frame=None, label="label", **options):
    """Write the frame as data.csv, and scan it into `scan`."""
    frame = noisy_table()[0] if frame is None else frame
    frame.to_csv(folder / "data.csv", index=False)
    return distnoise.scan(folder / "data.csv", label, out=folder / "scan", **options)


def set_verdicts(scan, change):
    """`change` edits the verdicts of each part, as a pandas frame, in place."""
    for part in sorted((scan / "verdicts.parquet").iterdir()):
        table = pq.read_table(part)
        frame = table.to_pandas()
        change(frame)
        pq.write_table(table.from_pandas(frame, table.schema, preserve_index=False), part)


def read_review(path):
    return pd.read_excel(path, dtype=str, keep_default_na=False, engine="openpyxl").astype({"row": int})


def decide(path, decisions, save_as=None):
    """Type decisions, by row number, into a sheet."""
    book = openpyxl.load_workbook(path)
    header, *lines = book.worksheets[0].iter_rows()
    column = {cell.value: cell.column - 1 for cell in header}
    for line in lines:
        if (row := line[column["row"]].value) in decisions:
            line[column["decision"]].value = decisions[row]
    book.save(save_as or path)
    return save_as or path


def read_log(output):
    heading, *changes = map(json.loads, output.with_name(output.name + ".changes.jsonl").read_text().splitlines())
    return heading, changes


def awkward_table():
    """Markup, formulas and control sequences as classes, cells and column names."""
    frame, wrong = noisy_table(classes=4)
    frame["label"] = frame["label"].map(dict(zip(["ash", "birch", "cedar", "elm"], AWKWARD, strict=False)))
    frame[AWKWARD[0]] = [AWKWARD[row % len(AWKWARD)] for row in range(len(frame))]
    frame[AWKWARD[2]] = 1
    return frame.rename(columns={"height": AWKWARD[1], "girth": AWKWARD[5]}), wrong
