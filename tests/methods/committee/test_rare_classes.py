import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distnoise
from distnoise.methods.committee import noise
from distnoise.models.noise.rarity import class_emphasis, emphasised

ROWS, MEMBERS = 150_000, 100


@pytest.fixture(autouse=True)
def weigh_a_small_share(monkeypatch):
    """As in a table of three times the size, a plain share would hold about a dozen members."""
    monkeypatch.setattr(noise, "MOST_ROWS", 20_000)


def rare_table(missed, false):
    random = np.random.default_rng(0)
    chosen, true = random.choice(ROWS, MEMBERS + false, replace=False), np.zeros(ROWS, int)
    true[chosen[:MEMBERS]] = 1
    given = true.copy()
    given[chosen[:missed]], given[chosen[MEMBERS:]] = 0, 1
    points = random.normal(size=(ROWS, 4)) + 4 * true[:, None]
    return pd.DataFrame(points).add_prefix("x").assign(label=given), given != true


@pytest.mark.parametrize(("missed", "false"), [(0, 0), (12, 0), (0, 12), (12, 12)])
def test_the_errors_of_a_rare_class_are_found_and_nothing_else(missed, false):
    frame, wrong = rare_table(missed, false)
    flagged = distnoise.scan(frame, "label").verdicts["is_label_issue"]
    assert np.sum(flagged != wrong) <= wrong.sum() // 10


def test_a_rare_class_is_judged_alike_in_files_and_as_well_in_partitions(tmp_path):
    frame, wrong = rare_table(12, 12)
    for number, start in enumerate(range(0, ROWS, 41_000)):
        frame.iloc[start : start + 41_000].to_parquet(tmp_path / f"{number}.parquet", index=False)
    whole, files = (distnoise.scan(data, "label").verdicts["noise_score"] for data in (frame, tmp_path))
    assert np.array_equal(whole, files)
    parted = distnoise.scan(dd.from_pandas(frame, npartitions=3), "label").verdicts.compute()
    assert np.sum(parted["is_label_issue"] != wrong) <= 2


@pytest.mark.parametrize("counts", [[19_990, 10], [550_000, 50_000], [600] * 1000])
def test_only_a_rare_class_of_a_large_table_is_emphasised(counts):
    assert (class_emphasis(np.array(counts)) == 1).all()


def test_emphasis_multiplies_a_class_s_odds():
    votes = emphasised(np.array([[0.9, 0], [0.1, 0]]), class_emphasis(np.array([599_800, 200])))
    assert votes == pytest.approx(np.array([[0.9, 0], [3, 0]]) / 3.9)
