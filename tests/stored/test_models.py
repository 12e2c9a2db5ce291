"""model-1/ has models of format 1, a batch, and the scores that they gave it. Never write these files again."""

from pathlib import Path

import pandas as pd
import pytest

import distnoise

STORED = Path(__file__).with_name("model-1")


@pytest.mark.parametrize("name", ["classes", "text", "numbers"])
def test_a_saved_model_still_gives_the_same_scores(name):
    scores = distnoise.scan(STORED / "batch.csv", model=STORED / f"{name}.bin").verdicts["noise_score"]
    assert scores.max() > 0.5
    assert scores.tolist() == pytest.approx(pd.read_csv(STORED / "scores.csv")[name].tolist(), abs=0.02)
