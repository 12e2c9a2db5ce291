"""The rule and classification filters on split files, Dask partitions and sites."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.linear_model import LogisticRegression

import distnoise
from distnoise.engine.data import store
from distnoise.methods import method_class
from tests.tables import CLASSES, f1, noisy_table

COSTS = pd.DataFrame((1 - np.eye(3)) * [[2], [1], [1]], CLASSES[:3], CLASSES[:3])
POOLED = [{"method": "classification"}, {"method": "cost-guided", "costs": COSTS}]
AT_SITES = [{"method": "partitioning"}, *POOLED]
EVERY = [*AT_SITES, *(own | {"learner": LogisticRegression()} for own in POOLED)]


def each(choices):
    return pytest.mark.parametrize("options", choices, ids=lambda own: own["method"] + "+learner" * ("learner" in own))


def sorted_table(rows):
    frame, wrong = noisy_table(rows)
    order = np.argsort(frame["label"].to_numpy(), kind="stable")
    return frame.iloc[order].reset_index(drop=True), wrong[order]


@pytest.fixture
def split_file(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_ABOVE_ROWS", 1000)
    frame, wrong = sorted_table(5000)
    frame.to_parquet(tmp_path / "sorted.parquet", row_group_size=500)
    return tmp_path / "sorted.parquet", wrong


@each(EVERY)
def test_a_sorted_file_that_is_split_and_sampled(options, split_file, monkeypatch):
    monkeypatch.setattr(method_class(options["method"]), "sample_rows", 2000)
    result = distnoise.scan(split_file[0], "label", **options)
    assert result.summary["learnt_from_rows"] < 2200
    assert f1(result.verdicts["is_label_issue"], split_file[1]) > 0.75


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@each([EVERY[0], EVERY[2], EVERY[4]])
def test_worker_processes_give_the_same_verdicts(options, split_file, client):
    here, there = (distnoise.scan(split_file[0], "label", client=own, **options) for own in (None, client))
    verdicts = there.verdicts.compute() if isinstance(there.verdicts, dd.DataFrame) else there.verdicts
    pd.testing.assert_frame_equal(here.verdicts, verdicts)


@each([EVERY[0], EVERY[1], EVERY[3], {"method": "cost-guided", "costs": {0: {1: 1}, 1: {0: 2}}}])
def test_several_label_columns(options):
    (frame, wrong), (true, _) = noisy_table(1000, classes=2), noisy_table(1000, classes=2, noise=0)
    also_wrong = np.arange(1000) % 10 == 0
    frame["label"] = (frame["label"] == "ash").astype(int)
    frame["shady"] = ((true["shade"] > 0.5) ^ also_wrong).astype(int)
    flags = distnoise.scan(frame, ["label", "shady"], **options).verdicts.groupby("label")["is_label_issue"]
    assert f1(flags.get_group("label"), wrong) > 0.75
    assert f1(flags.get_group("shady"), also_wrong) > 0.75


@each(AT_SITES)
def test_sites_with_different_mixes_and_a_tiny_one(options):
    frame, wrong = noisy_table(3030)
    mixes = np.array([[0.6, 0.3, 0.1], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]]).cumsum(axis=1)
    own_mix = mixes[pd.factorize(frame["label"])[0]]
    site = (np.random.default_rng(0).random((3030, 1)) > own_mix).sum(axis=1)
    site[:30] = 3
    result = distnoise.scan({f"s{number}": rows for number, rows in frame.groupby(site)}, "label", **options)
    flags = result.verdicts["is_label_issue"].droplevel(0).sort_index()
    assert f1(flags, wrong) > 0.75
    assert flags[:30].any()


@pytest.mark.parametrize("partitions", [2, 40])
def test_dask_partitions_form_the_subsets(partitions):
    frame, wrong = noisy_table(6000)
    result = distnoise.scan(dd.from_pandas(frame, npartitions=partitions), "label", method="partitioning")
    assert result.summary["details"]["subsets"] == {2: 4, 40: 15}[partitions]
    assert f1(result.verdicts["is_label_issue"].compute(), wrong) > 0.75


def test_skewed_partitions_and_sites_are_refused_by_the_partitioning_filter():
    frame, _ = sorted_table(1500)
    with pytest.raises(distnoise.InputError, match=r"partitions are too skewed .* no rows of the class"):
        distnoise.scan(dd.from_pandas(frame, npartitions=6), "label", method="partitioning")
    with pytest.raises(distnoise.InputError, match="sites are too skewed"):
        distnoise.scan(dict(list(frame.groupby("label"))), "label", method="partitioning")


def test_a_small_class_that_one_site_holds_is_never_removed():
    frame, _ = noisy_table(4000, classes=4, noise=0)
    common, rare = frame[frame["label"] != "elm"], frame[frame["label"] == "elm"][:120]
    sites = {f"s{number}": common[number::5] for number in range(5)}
    sites["s0"] = pd.concat([sites["s0"], rare])
    result = distnoise.scan(sites, "label", method="partitioning")
    assert not result.verdicts.query("given_label == 'elm'")["is_label_issue"].any()
    assert any("'elm'" in warning for warning in result.summary["warnings"])


@each(AT_SITES[:2])
def test_unlabelled_rows_get_a_prediction_and_a_tiny_class_no_flag(options):
    frame, true = noisy_table(1500)[0], noisy_table(1500, noise=0)[0]["label"]
    frame.loc[:199, "label"] = None
    frame.loc[200:202, "label"] = "yew"
    verdicts = distnoise.scan(frame, "label", **options).verdicts
    assert (verdicts["predicted_label"] == true)[:200].mean() > 0.85
    assert not verdicts["is_label_issue"][:203].any()
    assert verdicts["reason"][200:203].str.startswith("cannot judge").all()


@each(AT_SITES)
def test_labels_that_nothing_predicts_are_not_judged(options):
    frame, _ = noisy_table(1500)
    frame["label"] = np.random.default_rng(0).permutation(frame["label"].to_numpy())
    summary = distnoise.scan(frame, "label", **options).summary
    assert (summary["judged"], summary["flagged"]) == (False, 0)
