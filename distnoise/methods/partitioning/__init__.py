"""The Partitioning Filter, after Zhu, Wu and Chen."""

from distnoise.methods.partitioning.method import Partitioning

__all__ = ["Partitioning"]
