"""Parquet: reading it in bounded batches, and writing it again with the same types."""
