"""The Classification Filter, and its cost-guided iterative form after Zhu and Wu."""

from distnoise.methods.classification.method import Classification, CostGuided

__all__ = ["Classification", "CostGuided"]
