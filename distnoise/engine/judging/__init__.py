"""The last pass over the rows: their verdicts, the totals, and the shortlist for review."""
