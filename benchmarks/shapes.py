"""Tables of many shapes for timing. Only the long one was watched while choosing a default."""

import numpy as np
import pandas as pd

from benchmarks.common import add_noise

NOISE = 0.1


def _taught(points, classes, random, shares=None):
    """Classes from a small random network, so that borders are curved and no model is right by construction."""
    hidden = np.tanh(points @ random.normal(0, 1.5 / np.sqrt(points.shape[1]), (points.shape[1], 24)))
    odds = hidden @ random.normal(size=(24, classes))
    odds = (odds - odds.mean(axis=0)) / odds.std(axis=0)
    return (odds if shares is None else odds + shares).argmax(axis=1)


def _numeric(rows, columns, telling, classes, shares=None):
    random = np.random.default_rng(columns)
    hidden = random.standard_normal((rows, telling), np.float32)
    mixed = hidden @ random.normal(0, telling**-0.5, (telling, columns)).astype(np.float32)
    points = mixed + 0.2 * random.standard_normal((rows, columns), np.float32)
    points[:, ::3] = np.exp(points[:, ::3])
    return pd.DataFrame(points).add_prefix("x"), _taught(hidden, classes, random, shares)


def _categorical(rows):
    random = np.random.default_rng(1)
    sizes = [3, 5, 8, 12, 20, 40, 4, 6, 150, 2, 7, 30]
    levels = np.column_stack([random.zipf(1.3, rows) % size for size in sizes])
    effects = np.column_stack([random.normal(size=size)[own] for size, own in zip(sizes, levels.T, strict=True)])
    frame = pd.DataFrame({f"c{i}": np.char.add("level ", own.astype(str)) for i, own in enumerate(levels.T)})
    return frame, _taught(effects[:, :8], 4, random)


def _text(rows):
    random = np.random.default_rng(2)
    syllables = np.array([one + two for one in "bdfgklmnprstvz" for two in "aeiou"])
    words = np.array(["".join(three) for three in random.choice(syllables, (5000, 3))])
    true = random.integers(6, size=rows)
    common = random.zipf(1.2, (rows, 24)) % 5000
    topical = random.integers(50, 5000, (6, 400))[true[:, None], random.zipf(1.2, (rows, 24)) % 400]
    chosen = words[np.where(random.random((rows, 24)) < 0.25, topical, common)]
    return pd.DataFrame({"message": [" ".join(row) for row in chosen]}), true


SHAPES = {
    "small": lambda size: _numeric(5_000, 20, 6, 4),
    "long": lambda size: _numeric(int(300_000 * size), 20, 6, 4),
    "wide": lambda size: _numeric(int(10_000 * size), 600, 12, 4),
    "categorical": lambda size: _categorical(int(100_000 * size)),
    "text": lambda size: _text(int(30_000 * size)),
    "many classes": lambda size: _numeric(int(30_000 * size), 24, 6, 60),
    "imbalanced": lambda size: _numeric(int(100_000 * size), 16, 6, 4, shares=np.array([3, 0.5, 0, -1])),
}


def with_noise(features, true):
    """(frame with `label`, which labels are wrong)."""
    true = pd.Series(np.asarray(true), features.index).astype(str).radd("class ")
    given = add_noise(true, "uniform", NOISE)
    return features.assign(label=given), (given != true).to_numpy()
