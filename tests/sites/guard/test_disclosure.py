"""What the policy lets out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distnoise
from distnoise.engine.replies import Counts, Grams, Levels, RuleCounts, RuleLists, Sketch, Sums, Trees
from distnoise.engine.settings import Settings
from distnoise.models.trees.tree import Tree
from distnoise.sites.guard.audit import AuditLog, Received
from distnoise.sites.guard.disclosure import screen
from distnoise.sites.guard.policy import Policy
from distnoise.sites.messages import wire
from distnoise.sites.messages.protocol import Ask, Call, Deliver, RefusedError
from distnoise.sites.owner.site import Site
from distnoise.sites.owner.site_job import Offer
from distnoise.sites.spelling import in_jobs_spelling
from tests.sites.planted import EVERY_METHOD, LABELS, LONE_ROWS, body_of, job_for, planted_sites
from tests.tables import noisy_table


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 12), max_size=6), min_size=1, max_size=4))
def test_what_is_withheld_from_a_family_is_nothing_or_enough_rows(families):
    rows = np.array([count for family in families for count in family], np.int64)
    starts = np.cumsum([0, *map(len, families)])[:-1]
    sums = screen(Sums(rows, np.column_stack([rows + 1, rows * 7]), starts), 5)
    assert not sums.values[sums.rows == 0].any()
    for family, shown in zip(families, np.split(sums.rows, starts[1:]), strict=True):
        withheld, small = sum(family) - shown.sum(), sum(count for count in family if count < 5)
        cover = min((count for count in family if count >= 5), default=0) if 0 < small < 5 else 0
        assert withheld == small + cover
        assert withheld == 0 or withheld >= 5 or not shown.any()

    by_class = np.column_stack([rows // 3, rows - rows // 3]).ravel()
    counts = screen(RuleCounts(2, np.flatnonzero(by_class), by_class[by_class > 0], starts), 5)
    assert np.bincount(counts.cells // 2, counts.counts, len(rows)).tolist() == sums.rows.tolist()


def test_small_levels_points_and_wide_grams_are_withheld():
    levels, sketch, grams = screen(
        (
            Levels({"rare": 4, "common": 5}),
            Sketch(np.zeros(2, int), np.array([1.0, 99.0]), np.array([5, 4])),
            Grams(np.array([8, 9]), 3, np.ones((2, 6), int)),
        ),
        5,
    )
    assert levels.rows == {"common": 5}
    assert sketch.points.tolist() == [1.0]
    assert (grams.rows.tolist(), grams.triangles.sum(axis=1).tolist()) == ([0, 9], [0, 6])


class Smuggled(Counts):
    pass


@pytest.mark.parametrize(
    "reply",
    [
        Trees({0: Tree(np.array([1 << 32, 1 << 32 | 0xFF00, 2 << 32 | 0xFF00], np.uint64), np.array([9, 5, 4]))}),
        RuleLists({0: (np.array([[0, 4, 4]]), np.empty((0, 5), int))}),
        Counts(np.array([0.5])),
        Grams(np.array([9]), 1, np.ones((1, 6), int)),
        Smuggled(np.array([1])),
        {"cells": np.arange(3)},
        ("a cell",),
        None,
    ],
)
def test_anything_else_is_refused(reply):
    with pytest.raises(RefusedError):
        screen(reply, 5)


def replayed(messages, frame):
    site = Site("a", {"data": Offer(frame, Settings(labels=LABELS, id_column="patient"))}, Policy(), None)
    return [site.handle(message) for message in messages]


@pytest.mark.parametrize("method", [name for name in EVERY_METHOD if name != "mr-knn"])
def test_a_one_row_class_cannot_be_worked_out_from_the_audit_log(method, tmp_path, monkeypatch):
    """With other cells in those rows every rule and sum comes out the same, so none of them can follow."""
    frames, _ = planted_sites()
    messages, handle = [], Site.handle

    def noting(site, message):
        messages.extend([message] * (site.name == "a"))
        return handle(site, message)

    with monkeypatch.context() as patch:
        patch.setattr(Site, "handle", noting)
        result = distnoise.scan(frames, id="patient", ignore=LABELS[1:], out=tmp_path, **job_for(method))
    if method != "rate":
        logged = AuditLog(tmp_path / "a").entries(result.summary["job"])
        assert [entry.message for entry in logged if isinstance(entry, Received)] == messages

    other = frames["a"].copy()
    other.loc[LONE_ROWS, ["height", "girth", "shade", "soil"]] = [31.0, 12.0, "0.999", "sand"]
    compared = 0
    for message, *answers in zip(messages, replayed(messages, frames["a"]), replayed(messages, other), strict=True):
        action = wire.unpack(message, Call).action
        one, two = (wire.from_node(body_of(answer)) for answer in answers)
        if isinstance(action, Ask) and not action.request.kind.endswith(("DescribeColumns", "Profile")):
            assert answers[0] == answers[1], action.request.kind
            compared += 1
        elif isinstance(action, Deliver):
            totals = one["label"]
            assert totals["all_classes"].rows.sum() - totals["by_class"].rows.sum() >= 5
            assert totals["unknown_classes"].rows == {}
            assert set(totals["moves"].cells // 4) <= set(np.flatnonzero(totals["by_class"].rows))
            assert wire.encode(totals["by_class"]) == wire.encode(two["label"]["by_class"])
    assert compared >= 2


def test_a_policy_limits_columns_and_frees_text(tmp_path):
    frame, _ = noisy_table(300)
    frame["note"] = [f"number {row} has {soil} beneath" for row, soil in enumerate(frame["soil"])]
    (tmp_path / "policy.toml").write_text('min_rows = 9\ncolumns = ["height", "note"]\ntext_columns = ["note"]')
    sites, out = {"a": frame[:150], "b": frame[150:]}, tmp_path / "out"
    summary = distnoise.scan(sites, "label", method="partitioning", policy=tmp_path / "policy.toml", out=out).summary
    sent = [entry.message for entry in AuditLog(out / "a").entries(summary["job"]) if type(entry).__name__ == "Sent"]
    expanded = b"".join(wire.encode(body_of(answer)) for answer in sent)
    assert b"beneath" in expanded
    assert b"girth" not in expanded
    assert wire.from_node(body_of(sent[2]))["columns"]["height"].rows.min() >= 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("minrows = 9", "Did you mean 'min_rows'"),
        ("min_rows = 0", "1 or more"),
        ('min_rows = "5"', "Expected `int`"),
        ("format_version = 2", "format_version = 1 only"),
        ("min_rows =", "not a valid policy"),
        ('columns = ["heigth"]', "Did you mean 'height'"),
    ],
)
def test_a_faulty_policy_is_refused(tmp_path, text, message):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(distnoise.InputError, match=message):
        distnoise.scan({"a": noisy_table(50)[0]}, "label", policy=tmp_path / "policy.toml")


def test_a_site_of_a_few_rows_gets_verdicts_and_releases_only_their_number():
    frame, _ = noisy_table(603)
    few = frame[600:].assign(label=frame["label"][600:].map({"ash": "birch", "birch": "cedar", "cedar": "ash"}))
    result = distnoise.scan({"b": frame[:600], 7: few, "none": frame[:0]}, "label")
    assert result.verdicts.index[-1] == (7, 602)
    assert result.verdicts.loc[7, "noise_score"].mean() > 0.5
    assert result.summary["rows"] == 603
    assert (result.summary["sites"]["7"]["rows"], result.summary["sites"]["7"]["flagged"]) == (3, 0)
    starts = ["Site '7' has fewer", "Site 'none' has no rows", "The counts by class leave out 3 rows"]
    assert all(text.startswith(start) for text, start in zip(result.summary["warnings"], starts, strict=True))


def test_a_careless_site_stands_out_and_classes_keep_their_type():
    noises = {"careful": 0.02, "usual": 0.05, "careless": 0.3}
    sites = {name: noisy_table(500, noise=noise, seed=seed)[0] for seed, (name, noise) in enumerate(noises.items())}
    coded = {name: own.assign(label=pd.factorize(own["label"], sort=True)[0]) for name, own in sites.items()}
    summary = distnoise.scan(coded, "label").summary
    assert summary["classes"] == [0, 1, 2]
    assert {name: own["estimated_noise_rate"] for name, own in summary["sites"].items()} == pytest.approx(
        noises, abs=0.05
    )


def test_a_users_learner_is_refused_before_any_site_is_asked():
    from sklearn.linear_model import LogisticRegression

    with pytest.raises(distnoise.InputError, match="no foreign code, so `learner` cannot be"):
        distnoise.scan({"a": "no such file.csv"}, "label", learner=LogisticRegression())


def test_names_may_differ_from_headers_in_case_but_a_misspelt_one_is_refused():
    frame, _ = noisy_table(300)
    sites = {"a": frame[:150].assign(extra=1), "b": frame[150:]}
    typed = {name: own.rename(columns={"label": "Label ", "shade": "SHADE"}) for name, own in sites.items()}
    one, other = (distnoise.scan(data, "label", ignore=["shade", "extra"]) for data in (sites, typed))
    assert other.summary["ignored_columns"] == {}
    pd.testing.assert_frame_equal(one.verdicts, other.verdicts)
    with pytest.raises(distnoise.InputError, match="No site offers the ignored column 'shad'"):
        distnoise.scan(sites, "label", ignore="shad")


@pytest.mark.parametrize("labels", [["tall"], ["tall", "wide"]])
def test_sites_may_each_spell_the_label_columns_in_their_own_way(labels, tmp_path):
    frame, wrong = noisy_table(400)
    frame = frame.drop(columns="label").assign(tall=(frame["height"] > 20) ^ wrong, wide=frame["girth"] > 90)
    spelt = {name: {"tall": "tall ", "wide": " Wide"}[name] for name in labels}
    alike = {"a": frame[:200], "b": frame[200:]}
    unlike = alike | {"b": alike["b"].rename(columns=spelt)}
    expected = distnoise.scan(alike, labels, method="partitioning")
    result = distnoise.scan(unlike, labels, method="partitioning", out=tmp_path)

    assert result.summary | {"job": ""} == expected.summary | {"job": ""}
    pd.testing.assert_frame_equal(
        result.verdicts.replace({"label": {"tall ": "tall", " Wide": "wide"}}), expected.verdicts
    )
    cleaned = distnoise.apply(expected)["b"].rename(columns=spelt)
    assert len(cleaned) < 200
    pd.testing.assert_frame_equal(distnoise.apply(result)["b"], cleaned)
    pd.testing.assert_frame_equal(distnoise.apply(tmp_path / "b" / result.summary["job"], data=unlike["b"]), cleaned)


def test_labels_are_matched_whatever_order_a_site_gives_them_and_others_are_not():
    assert list(in_jobs_spelling({"Wide": 1, "tall": 2}, ["tall", "wide"]).items()) == [("tall", 2), ("wide", 1)]
    for labels in (["kind"], ["tall", "Tall"], ["tall", "wide"]):
        assert in_jobs_spelling({"TALL": 1}, labels) == {"TALL": 1}
