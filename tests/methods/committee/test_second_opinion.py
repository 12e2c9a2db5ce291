"""A column from which the models would learn the errors does not make them vanish."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distnoise
from distnoise.results.shown import is_settled
from tests.tables import CLASSES, noisy_table, outcome_table

ROWS = 3000
CLEAN = noisy_table(ROWS, noise=0, gap=6)[0]
NOISY = noisy_table(ROWS, noise=0.12, gap=6)[0]
HOURS = pd.date_range("2025-03-01", periods=ROWS, freq="h")


def careless_desk():
    random = np.random.default_rng(1)
    desk = random.choice(list("ABCDE"), ROWS)
    return CLEAN.assign(extra=desk, label=CLEAN["label"].mask(desk == "A", random.choice(CLASSES[:3], ROWS)))


def merged_classes():
    return CLEAN.assign(
        extra=HOURS, label=CLEAN["label"].mask((CLEAN.index > 2200) & (CLEAN["label"] == "ash"), "birch")
    )


def leaked_score():
    score = NOISY["label"].map({"ash": 0, "birch": 1, "cedar": 2}) + np.random.default_rng(1).normal(0, 0.1, ROWS)
    return NOISY.assign(extra=score)


def half_copied():
    return NOISY.assign(extra=NOISY["label"].where(NOISY.index % 2 == 0))


def batches_of_one_label():
    return NOISY.assign(extra=NOISY["label"] + (NOISY.index % 30).astype(str))


def noticed(result, frame):
    verdicts = result.verdicts.compute() if hasattr(result.verdicts, "compute") else result.verdicts
    wrong, listed = (frame["label"] != CLEAN["label"]).to_numpy(), (verdicts["action"] != "keep").to_numpy()
    assert listed[wrong].mean() > 0.8
    assert wrong[listed].mean() > 0.6
    assert verdicts["reason"].str.contains("only extra speaks").any()
    assert result.summary["noise_rate_range"][1] >= wrong.mean() - 0.01
    assert not is_settled(result.summary)
    (opinion,) = result.summary["second_opinions"]
    assert any("'extra'" in warning and opinion["option"] in warning for warning in result.summary["warnings"])
    return opinion["option"]


@pytest.mark.parametrize(
    ("table", "option"),
    [
        (careless_desk, "--by"),
        (merged_classes, "--by"),
        (leaked_score, "--ignore"),
        (half_copied, "--ignore"),
        (batches_of_one_label, "--group"),
    ],
)
def test_hidden_errors_go_to_review_and_an_origin_does_not_settle_them(table, option):
    frame = table()
    assert noticed(distnoise.scan(frame, "label", label_origin="observed"), frame) == option


def test_another_method_and_a_dask_frame_take_it_too():
    frame = leaked_score()
    noticed(distnoise.scan(frame, "label", method="classification"), frame)
    noticed(distnoise.scan(dd.from_pandas(frame, npartitions=3), "label"), frame)


def test_each_site_learns_its_own_share():
    frame = leaked_score()
    result = distnoise.scan({name: frame[i * 1000 : (i + 1) * 1000] for i, name in enumerate("abc")}, "label")
    noticed(result, frame)
    assert all(site["noise_rate_range"][1] > 0.09 for site in result.summary["sites"].values())


def test_a_true_cause_loses_no_label():
    frame = merged_classes()
    assert (distnoise.apply(distnoise.scan(frame, "label"), accept="flagged")["label"] != frame["label"]).mean() < 0.003


@pytest.mark.parametrize("frame", [NOISY, outcome_table().head(ROWS)])
def test_a_harmless_date_raises_no_alarm(frame):
    assert distnoise.scan(frame.assign(extra=HOURS), "label").summary["second_opinions"] == []
