"""Invented votes, of annotators whose habits are known."""

import numpy as np
import pandas as pd

from tests.tables import CLASSES, noisy_table

ACCURACY = {"ada": 0.97, "bo": 0.93, "cy": 0.9, "di": 0.85, "guesser": 0.35, "mixer": 0.95}
FEATURES = ["height", "girth", "shade", "soil"]
NAMED = {"annotator": "who", "item": "tree"}


def crowd(items=400, each=3, seed=0, gap=2.5):
    """(votes in random order, each one's true class). `mixer` also calls most cedars birch."""
    random, trees = np.random.default_rng(seed), noisy_table(items, noise=0, seed=seed, gap=gap)[0]
    who = np.array(list(ACCURACY))[random.random((items, len(ACCURACY))).argsort(axis=1)[:, :each]].ravel()
    frame = trees.loc[trees.index.repeat(each)].assign(who=who).reset_index(names="tree")
    frame["tree"] = "t" + frame["tree"].astype(str)
    truth = frame["label"].copy()
    slips = (random.random(len(frame)) > frame["who"].map(ACCURACY)) * random.integers(1, 3, len(frame))
    frame["label"] = CLASSES[(CLASSES.searchsorted(truth.to_numpy(str)) + slips) % 3]
    frame.loc[(who == "mixer") & (truth == "cedar") & (random.random(len(frame)) < 0.8), "label"] = "birch"
    order = random.permutation(len(frame))
    return frame.take(order).reset_index(drop=True), truth.take(order).reset_index(drop=True)


def by_column(votes):
    """A row for each item, with a column for each annotator."""
    features = votes.drop(columns=["who", "label"]).drop_duplicates("tree")
    wide = features.join(votes.pivot_table("label", "tree", "who", aggfunc="first"), on="tree")
    return pd.DataFrame(wide).reset_index(drop=True)
