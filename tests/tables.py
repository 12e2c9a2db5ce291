"""Small tables with known wrong labels, for any test."""

import numpy as np
import pandas as pd

CLASSES = np.array(["ash", "birch", "cedar", "elm", "fir", "hazel"])


def noisy_table(rows=600, classes=3, noise=0.1, seed=0, gap=4.0):
    """(frame, wrong): three numbers and a category that tell the classes apart, and labels in `label`."""
    random = np.random.default_rng(seed)
    true = random.integers(classes, size=rows)
    angle = 2 * np.pi * true / classes
    radius = gap / (2 * np.sin(np.pi / classes))
    wrong = random.random(rows) < noise
    given = (true + wrong * random.integers(1, classes, rows)) % classes
    soil = np.where(random.random(rows) < 0.7, true % 3, random.integers(3, size=rows))
    frame = pd.DataFrame(
        {
            "height": (20 + radius * np.cos(angle) + random.normal(size=rows)).round(3),
            "girth": (90 + 10 * (radius * np.sin(angle) + random.normal(size=rows))).round(2),
            "shade": random.random(rows).round(4),
            "soil": np.array(["clay", "loam", "sand"])[soil],
            "label": CLASSES[given],
        }
    )
    return frame, wrong


def f1(flagged, wrong):
    flagged, wrong = np.asarray(flagged, bool), np.asarray(wrong, bool)
    return 2 * np.sum(flagged & wrong) / (flagged.sum() + wrong.sum())
