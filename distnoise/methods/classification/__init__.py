"""The Classification Filter, and its cost-guided iterative form after Zhu and Wu."""
