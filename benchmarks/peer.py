"""cleanlab from a file to a file, as a whole process.

python -m benchmarks.peer TABLE MODEL OUT.parquet
"""

import sys

import pandas as pd

from benchmarks.common import as_matrix, cleanlab_verdicts

if __name__ == "__main__":
    table, model, out = sys.argv[1:]
    frame = pd.read_csv(table) if table.endswith(".csv") else pd.read_parquet(table)
    flagged, scores = cleanlab_verdicts(as_matrix(frame.drop(columns="label")), frame["label"], model)
    pd.DataFrame({"is_label_issue": flagged, "noise_score": scores}).to_parquet(out)
