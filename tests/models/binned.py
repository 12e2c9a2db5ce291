"""Random binned rows, trees grown on them, and plain NumPy readings of those trees."""

import numpy as np

from distnoise.models.trees.forest import RandomTreeGrower
from distnoise.models.trees.tree import Forest, branches

IS_CATEGORY = np.array([False, False, True, False])
CODE_COUNTS = np.array([256, 40, 6, 3])


def encoded(seed, classes=3, rows=700):
    random = np.random.default_rng(seed)
    codes = random.integers(CODE_COUNTS, size=(rows, 4)).astype(np.uint8)
    labels = (codes[:, 0] // 90 + (codes[:, 2] == 3) + (random.random(rows) < 0.1)) % classes
    return random, codes, labels.astype(np.int32)


def trees_on(random, codes, labels, **changes):
    options = {"tries": 3, "min_leaf": 5, "max_depth": 6, "split_pure": False} | changes
    grower = RandomTreeGrower(codes, labels, IS_CATEGORY)
    return [grower.grow(np.ones(len(codes), bool), random=random, **options) for _ in range(3)]


def forest_on(*arguments, **changes):
    return Forest(trees_on(*arguments, **changes))


def conditions(tree, node):
    parents, leading = branches(tree.nodes)
    return [] if node == 0 else [*conditions(tree, parents[node]), leading[node]]


def covered(tree, node, codes):
    meets = np.ones(len(codes), bool)
    for feature, low, high, inside in conditions(tree, node):
        meets &= ((low <= codes[:, feature]) & (codes[:, feature] <= high)) == inside
    return meets
