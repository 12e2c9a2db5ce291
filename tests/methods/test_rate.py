import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from typer.testing import CliRunner

from distnoise import InputError, estimate_noise_rate
from distnoise.cli import app
from distnoise.engine.data import store
from tests.tables import noisy_table


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits])
@pytest.mark.parametrize("noise", [0, 0.1, 0.3])
def test_rate_is_near_the_truth(load, noise):
    X, y = load(return_X_y=True)
    rates = []
    for random in map(np.random.default_rng, range(3)):
        moved = random.permutation(len(y)) < round(noise * len(y))
        rates.append(estimate_noise_rate(X, (y + moved * random.integers(1, y.max() + 1, len(y))) % (y.max() + 1)).rate)
    assert np.mean(rates) == pytest.approx(noise, abs=0.04)


def test_rate_by_class_finds_the_noisy_class():
    frame, _ = noisy_table(1500, noise=0, gap=8)
    frame.loc[frame.index[frame["label"] == "ash"][:125], "label"] = "birch"
    estimate = estimate_noise_rate(frame, "label")
    expected = {"ash": 0, "birch": 125 / sum(frame["label"] == "birch"), "cedar": 0}
    assert estimate.by_class == pytest.approx(expected, abs=0.05)


def test_rare_classes_do_not_inflate_the_rate():
    random = np.random.default_rng(0)
    true = random.choice(5, 3000, p=[0.92, 0.02, 0.02, 0.02, 0.02])
    wrong = random.random(3000) < 0.2
    X = 8 * np.eye(5)[true] + random.normal(size=(3000, 5))
    estimate = estimate_noise_rate(X, (true + wrong * random.integers(1, 5, 3000)) % 5)
    assert estimate.rate == pytest.approx(wrong.mean(), abs=0.03)


@pytest.mark.parametrize(("gap", "noise", "warned"), [(1.5, 0, True), (0, 0, True), (8, 0.2, False)])
def test_overlap_is_told_from_noise(gap, noise, warned):
    frame, _ = noisy_table(2000, noise=noise, gap=gap)
    estimate = estimate_noise_rate(frame, "label", ignore="soil")
    assert any("overlap" in warning for warning in estimate.warnings) == warned


def test_sorted_file_that_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_ABOVE_ROWS", 500)
    frame, wrong = noisy_table(2000, noise=0.2, gap=6)
    frame.sort_values("label").to_csv(tmp_path / "sorted.csv", index=False)
    assert estimate_noise_rate(tmp_path / "sorted.csv", "label").rate == pytest.approx(wrong.mean(), abs=0.02)


def test_each_site_gets_its_own_rate():
    sites = {
        name: noisy_table(rows, noise=noise, gap=6, seed=rows)[0]
        for name, rows, noise in [("careful", 900, 0.02), ("hasty", 1000, 0.25), ("tiny", 30, 0)]
    }
    careful = sites["careful"]
    sites["careful"] = careful[(careful["height"] > 20) | (careful.index % 3 == 0)]
    estimate = estimate_noise_rate(sites, "label")
    assert estimate.by_site["careful"] == pytest.approx(0.02, abs=0.03)
    assert estimate.by_site["hasty"] == pytest.approx(0.25, abs=0.04)
    assert estimate.summary["sites"]["tiny"] == {"rate": None, "rows": 30}


def test_no_rate_without_neighbours():
    estimate = estimate_noise_rate(noisy_table()[0].assign(plot="one"), "label", group="plot")
    assert math.isnan(estimate.rate)
    assert estimate.summary["rate"] is None
    assert "Cannot judge" in estimate.warnings[0]


@pytest.mark.parametrize("keywords", [{"n_neighbours": 5}, {"n_neighbors": 0}, {"out": "somewhere"}])
def test_bad_keywords_are_refused(keywords):
    with pytest.raises(InputError, match="n_neighbors"):
        estimate_noise_rate(noisy_table()[0], "label", **keywords)


def test_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, wrong = noisy_table(gap=6)
    frame.replace("ash", "\x1b[31mash").assign(tall=frame["height"] > 20).to_csv("trees.csv", index=False)

    def run(*options):
        return CliRunner().invoke(app, ["rate", "trees.csv", "--label", "label", *options]).stdout

    found = json.loads(run("--json", "--set", "n_neighbors=12"))
    assert found["rate"] == pytest.approx(wrong.mean(), abs=0.02)
    assert found["parameters"] == {"n_neighbors": 12}
    assert "600 rows, estimated noise rate" in (text := run())
    assert "\\x1b[31mash" in text
    rates = pd.DataFrame(json.loads(run("--json", "--label", "tall"))["by_label"]).loc["rate"]
    assert rates["tall"] < 0.03 < rates["label"]
    assert [path.name for path in tmp_path.iterdir()] == ["trees.csv"]
