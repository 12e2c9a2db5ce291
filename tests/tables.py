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


def outcome_table(rows=4000, seed=0):
    """Every label is right: an event whose chance is 5%, 25% or 70%, by the row's plan and age."""
    random = np.random.default_rng(seed)
    plan, age = random.choice(["monthly", "yearly"], rows), random.uniform(0, 60, rows).round()
    chance = np.where(plan == "yearly", 0.05, np.where(age < 15, 0.7, 0.25))
    label = np.where(random.random(rows) < chance, "left", "stayed")
    return pd.DataFrame({"plan": plan, "age": age, "spend": random.normal(size=rows).round(3), "label": label})


def borderline_table(rows=4000, seed=0):
    """(frame, true labels): people err near the border between two classes, so their errors look like overlap."""
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, rows))
    names = np.array(["ash", "birch"])
    given = names[(x + y + random.normal(0, 1.1, rows) > 0) * 1]
    frame = pd.DataFrame({"n": np.arange(rows) * 7, "x": x.round(3), "y": y.round(3), "label": given})
    return frame, pd.Series(names[(x + y > 0) * 1])


def f1(flagged, wrong):
    flagged, wrong = np.asarray(flagged, bool), np.asarray(wrong, bool)
    return 2 * np.sum(flagged & wrong) / (flagged.sum() + wrong.sum())
