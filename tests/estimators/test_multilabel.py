import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import distnoise
from distnoise import MLKNN, InputError, MrKNN
from distnoise.engine.data import store
from distnoise.engine.runners import base as runner
from distnoise.methods.mr_knn import MrKnnScan
from distnoise.models.neighbours.search import NeighbourIndex
from distnoise.table import piece
from tests.tables import f1, noisy_table

LABELS = ["calm", "dark", "fast", "loud"]


def tagged(rows=1200, noise=0.05):
    """(frame, flipped): each of six kinds of song has its own labels."""
    random = np.random.default_rng(0)
    kind = random.integers(6, size=rows)
    has = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 1, 0], [0, 1, 1, 1]])[kind]
    flipped = random.random(has.shape) < noise
    frame = pd.DataFrame(4 * np.eye(6)[kind] + random.normal(size=(rows, 6))).add_prefix("x")
    return frame.join(pd.DataFrame(has ^ flipped, columns=LABELS)), flipped


def scan(data, **keywords):
    return distnoise.scan(data, LABELS, method="mr-knn", **keywords)


@parametrize_with_checks([MLKNN(), MrKNN(powers=(1, 2))])
def test_follows_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MLKNN, MrKNN])
def test_classifiers_predict_new_rows_whatever_the_units(kind):
    frame, _ = tagged(noise=0)
    X, y = frame.drop(columns=LABELS) * [1, 1e6, 1, 1e-6, 1, 1], frame[LABELS].to_numpy()
    found = kind().fit(X[:800], sparse.csr_array(y[:800])).evaluate(X[800:], y[800:])
    assert found["hamming_loss"] < 0.03
    assert min(found["accuracy"], found["precision"], found["recall"], found["ndcg"]) > 0.94
    with pytest.raises(InputError, match="only 0 and 1"):
        kind().fit(X, 2 * y + y[::-1])


def test_the_pair_with_the_best_margin_is_chosen():
    frame, _ = tagged(300)
    model = MrKNN().fit(frame.drop(columns=LABELS), frame[LABELS])
    assert len(model.margin_ratios_) == 32
    assert max(model.margin_ratios_, key=model.margin_ratios_.get) == (model.power_, model.n_neighbors_)


def test_scan_finds_wrong_and_missing_labels_with_one_search(monkeypatch):
    searched, search = [], NeighbourIndex._search
    monkeypatch.setattr(
        NeighbourIndex,
        "_search",
        lambda self, points, *rest: searched.append(len(points)) or search(self, points, *rest),
    )
    frame, flipped = tagged()
    result = scan(frame)
    found, flipped = result.verdicts, flipped.ravel()
    for given, word in [(0, "missing"), (1, "wrong")]:
        own = (found["given_label"] == given).to_numpy()
        assert f1(found["is_label_issue"][own], flipped[own]) > 0.88
        assert found["reason"][own & found["is_label_issue"].to_numpy()].str.contains(word).all()
    assert result.summary["estimated_noise_rate"] == pytest.approx(flipped.mean(), abs=0.01)
    assert sum(searched) == len(frame)


def test_labels_that_were_put_for_each_other_are_found():
    frame, _ = noisy_table(2000, gap=5)
    given, true = (pd.get_dummies(own["label"]) for own in (frame, noisy_table(2000, noise=0)[0]))
    found = distnoise.scan(frame.drop(columns="label").join(given), list(given), method="mr-knn").verdicts
    assert f1(found["is_label_issue"], (given != true).to_numpy().ravel()) > 0.85


def test_blank_cells_are_predicted():
    frame, _ = tagged()
    true = tagged(noise=0)[0]
    frame["calm"] = frame["calm"].astype("Int64").mask(frame.index < 100)
    found = scan(frame).verdicts.query("label == 'calm'")[:100]
    assert not found["is_label_issue"].any()
    assert np.mean(found["predicted_label"].astype(int).to_numpy() == true["calm"][:100]) > 0.93


def test_sorted_file_that_is_split_and_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_ABOVE_ROWS", 500)
    monkeypatch.setattr(MrKnnScan, "sample_rows", 1000)
    frame, flipped = tagged(2000)
    frame = frame.sort_values(LABELS)
    frame.to_parquet(tmp_path / "sorted.parquet", index=False)
    found = scan(tmp_path / "sorted.parquet").verdicts
    assert f1(found["is_label_issue"], flipped[frame.index].ravel()) > 0.88

    monkeypatch.setattr(piece, "BATCH_ROWS", 173)
    monkeypatch.setattr(runner, "usable_cores", lambda: 3)
    pd.testing.assert_frame_equal(scan(tmp_path / "sorted.parquet").verdicts, found, check_exact=True)


def test_sites_with_other_label_mixes_and_a_tiny_one():
    frame, flipped = tagged(1500)
    site = ((frame["x0"] + frame["x1"] > 2) ^ (np.random.default_rng(1).random(1500) < 0.3)).to_numpy(int, copy=True)
    site[:30] = 2
    result = scan({f"s{number}": frame[site == number] for number in range(3)})
    assert f1(result.verdicts["is_label_issue"], flipped[np.argsort(site, kind="stable")].ravel()) > 0.85
    assert result.summary["rounds"] < 60


def test_clean_labels_are_left_alone_and_random_ones_not_judged():
    assert scan(tagged(noise=0)[0]).summary["flagged"] < 10
    summary = scan(tagged(noise=0.5)[0]).summary
    assert summary["flagged"] == 0
    assert "better than chance" in summary["warnings"][0]


def test_other_labels_than_0_and_1_are_refused():
    frame, _ = tagged(200)
    with pytest.raises(InputError, match="'loud' has 'hard', 'soft'"):
        scan(frame.assign(loud=np.where(frame["loud"], "hard", "soft")))
