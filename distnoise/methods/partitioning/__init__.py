"""The Partitioning Filter, after Zhu, Wu and Chen."""
