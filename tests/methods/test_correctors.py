import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distnoise
from distnoise import InputError
from distnoise.engine.data import store
from distnoise.engine.runners import base as runner
from distnoise.methods import method_class
from distnoise.models.neighbours import search as neighbours
from distnoise.table import piece
from tests.tables import f1, noisy_table

both = pytest.mark.parametrize("method", ["cluster", "cnc-nos"])


def verdicts(data, method, **keywords):
    return distnoise.scan(data, "label", method=method, **keywords).verdicts


@pytest.mark.parametrize(("method", "keywords"), [("cluster", {}), ("cluster", {"scheme": "weights"}), ("cnc-nos", {})])
def test_wrong_labels_are_repaired_with_a_reason(method, keywords):
    frame, wrong = noisy_table(900, noise=0.15, gap=5)
    true = noisy_table(900, noise=0, gap=5)[0]["label"]
    frame.loc[:49, "label"], wrong[:50] = None, False
    found = verdicts(frame, method, **keywords)
    assert f1(found["is_label_issue"], wrong) > 0.9
    assert (found["predicted_label"] == true)[found["action"] == "relabel"].mean() > 0.93
    assert (found["predicted_label"] == true)[:50].mean() > 0.9
    assert (found["reason"] != "")[found["action"] != "keep"].all()
    assert found["noise_score"][50:].between(0, 1).all()


@both
def test_sorted_file_that_is_split_sampled_and_searched_in_cells(method, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_ABOVE_ROWS", 500)
    monkeypatch.setattr(neighbours, "EXACT_ROWS", 500)
    monkeypatch.setattr(neighbours, "CELL_ROWS", 32)
    monkeypatch.setattr(method_class(method), "sample_rows", 1200)
    frame, wrong = noisy_table(3000, noise=0.15, gap=5)
    frame = frame.sort_values("label")
    frame.to_parquet(tmp_path / "sorted.parquet", index=False)
    result = distnoise.scan(tmp_path / "sorted.parquet", "label", method=method)
    assert result.summary["learnt_from_rows"] < 1400
    assert f1(result.verdicts["is_label_issue"], wrong[frame.index]) > 0.92

    monkeypatch.setattr(piece, "BATCH_ROWS", 173)
    monkeypatch.setattr(runner, "usable_cores", lambda: 3)
    pd.testing.assert_frame_equal(verdicts(tmp_path / "sorted.parquet", method), result.verdicts, check_exact=True)


@both
def test_sites_with_other_class_mixes_and_a_tiny_one(method):
    frame, wrong = noisy_table(2400, noise=0.15, gap=5)
    true = pd.factorize(noisy_table(2400, noise=0)[0]["label"])[0]
    site = (true + np.random.default_rng(0).choice(3, 2400, p=[0.6, 0.3, 0.1])) % 3
    site[:30] = 3
    result = distnoise.scan({f"s{number}": frame[site == number] for number in range(4)}, "label", method=method)
    assert f1(result.verdicts["is_label_issue"].droplevel(0).sort_index(), wrong) > 0.92
    assert result.summary["rounds"] < 50


@both
def test_a_class_that_is_rare_at_one_site_is_not_taken_for_noise(method):
    frame, _ = noisy_table(1500, noise=0, gap=8)
    small = frame[1000:]
    rare = small.index[small["label"] == "ash"]
    found = verdicts({"large": frame[:1000], "small": small.drop(rare[5:])}, method)
    assert (found.loc["small"].loc[rare[:5], "action"] == "keep").all()


@both
def test_dask_partitions_work_unless_they_are_sorted_by_class(method):
    frame, wrong = noisy_table(1200, gap=5)
    assert f1(verdicts(dd.from_pandas(frame, 3), method).compute()["is_label_issue"], wrong) > 0.88
    with pytest.raises(InputError, match="partitions are too skewed by class"):
        verdicts(dd.from_pandas(frame.sort_values("label", ignore_index=True), 3), method)
    with pytest.raises(InputError, match="fewer than 20 rows"):
        verdicts(dd.from_pandas(frame[:100], 10), method)


@both
@pytest.mark.parametrize("grouped", [False, True])
def test_copies_and_groups_do_not_vouch_for_each_other(method, grouped):
    frame, wrong = noisy_table(300, gap=6)
    frame = frame.loc[frame.index.repeat(8)].reset_index(names="tree")
    if grouped:
        frame["height"] += np.random.default_rng(0).normal(0, 0.05, len(frame))
    found = verdicts(frame, method, **{"group" if grouped else "ignore": "tree"})
    # Seven of ten neighbours would otherwise share each wrong label, and hardly any would be found.
    assert f1(found["is_label_issue"], wrong.repeat(8)) > 0.75


@both
def test_without_signal_nothing_is_flagged(method):
    frame, _ = noisy_table(gap=0)
    result = distnoise.scan(frame, "label", method=method, ignore="soil")
    assert result.summary["flagged"] == 0
    assert "chance" in result.summary["warnings"][0]


def test_overlap_does_not_inflate_the_budget():
    result = distnoise.scan(noisy_table(2000, noise=0, gap=1.5)[0], "label", method="cluster", ignore="soil")
    assert result.summary["flagged"] / 2000 <= result.summary["details"]["budget"] + 0.01
    assert result.summary["details"]["budget"] < result.summary["details"]["neighbour_rate"] - 0.05


def test_final_filter_runs_only_under_heavy_noise_and_only_removes():
    def scan(noise, **keywords):
        return distnoise.scan(noisy_table(1500, noise=noise)[0], "label", method="cnc-nos", max_rounds=1, **keywords)

    assert not scan(0.05).summary["details"]["final_filter"]
    before, after = (scan(0.35, final_filter=final).verdicts["action"] for final in (False, True))
    assert set(after[before != after]) == {"remove"}


@pytest.mark.parametrize("method", ["cluster", "cnc-nos"])
def test_a_class_of_a_few_rows_is_not_taken_for_noise(method):
    frame, _ = noisy_table()
    frame.loc[[3, 70, 90, 200], "label"] = "yew"
    result = distnoise.scan(frame, "label", method=method)
    assert set(result.verdicts.loc[frame["label"] == "yew", "action"]) == {"keep"}
    assert any("Cannot judge the classes 'yew'" in warning for warning in result.summary["warnings"])
