"""Invented patients, for the benchmarks and tests of what leaves a site and of sites that differ."""

import numpy as np
import pandas as pd

DIAGNOSES = np.array(["diabetes", "healthy", "hypertension"])
TRAIT_SHARES = np.array([0.4, 0.05, 0.1])
"""By diagnosis: a sixth of all patients have the trait."""


def patients(rows: int, seed: int, noise: float = 0.03, gap: float = 3.5, treated: float = 0.0):
    """(frame, wrong). `gap` is how far a disease moves its measurement, in standard deviations.

    The `treated` share of the diabetics have a healthy person's glucose, and their label is right all the same.
    """
    random = np.random.default_rng(seed)
    true = random.choice(3, rows, p=[0.3, 0.45, 0.25])
    male, wrong = random.random(rows) < 0.5, random.random(rows) < noise
    high_glucose = (true == 0) & (random.random(rows) >= treated)
    frame = pd.DataFrame(
        {
            "age": random.normal(55, 13, rows).clip(18, 95).round().astype(int),
            "weight": random.normal(70 + 12 * male, 11).round(1),
            "glucose": random.normal(92 + 12 * gap * high_glucose, 12).round(1),
            "pressure": random.normal(120 + 9 * gap * (true == 2), 9).round().astype(int),
            "sex": np.where(male, "male", "female"),
            "ward": random.choice(["east", "west", "north", "south"], rows),
            "smoker": np.where(random.random(rows) < 0.3, "yes", "no"),
            "trait": np.where(random.random(rows) < TRAIT_SHARES[true], "yes", "no"),
            "label": DIAGNOSES[(true + wrong * random.integers(1, 3, rows)) % 3],
        }
    )
    return frame, wrong
