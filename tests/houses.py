"""Tables whose label is a number or a grade."""

import numpy as np
import pandas as pd

SLIPPED = [0, 1, 2, 3]
"""The rows whose prices are ten times too high, and then ten times too low."""


def true_houses(rows=600, seed=0):
    random = np.random.default_rng(seed)
    area, rooms, town = random.uniform(20, 200, rows), random.integers(1, 6, rows), random.choice(list("abc"), rows)
    price = (9 * area + 40 * rooms + 200 * (town == "a")) * np.exp(0.05 * random.normal(size=rows))
    return pd.DataFrame({"area": area.round(1), "rooms": rooms, "town": town, "label": price.round(2)})


def houses(rows=600, seed=0):
    """(frame, wrong). Besides the slips, every thirtieth price is 1,000 too high or too low."""
    frame = true_houses(rows, seed)
    shifted, true = frame.index[10::30], frame["label"].copy()
    frame.loc[SLIPPED, "label"] *= [10, 10, 0.1, 0.1]
    frame.loc[shifted, "label"] += np.where(true[shifted] > 1200, -1000, 1000)
    return frame.round(2), (frame["label"] != true).to_numpy()


def graded(rows=900, seed=0):
    """(frame, steps from the true grade). Neighbours overlap, and 8% of the grades from 1 to 5 are random."""
    frame, random = true_houses(rows, seed), np.random.default_rng(seed + 1)
    true = (5 * (frame["label"].rank(pct=True) + 0.07 * random.normal(size=rows))).clip(0, 4.9).astype(int) + 1
    given = true.mask(random.random(rows) < 0.08, random.integers(1, 6, rows))
    return frame.assign(label=given), (given - true).abs().to_numpy()
