"""Nearest-neighbour search, K-means, and the methods' mathematics that rest on them."""
