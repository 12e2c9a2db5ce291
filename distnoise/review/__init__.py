"""The review sheet, the decisions that come back on it, and what they measure."""
