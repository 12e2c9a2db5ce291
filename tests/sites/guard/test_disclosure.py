"""What the policy lets out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distnoise
from distnoise.engine import packing
from distnoise.engine.replies import ByPlace, Counts, Flags, Grams, Levels, RuleCounts, RuleLists, Sketch, Sums, Trees
from distnoise.engine.settings import Settings
from distnoise.models.trees.tree import Tree
from distnoise.sites.guard.disclosure import Limits, aligned_totals, screen, screen_standing
from distnoise.sites.guard.policy import Policy
from distnoise.sites.guard.snapshot import Contribution
from distnoise.sites.messages.protocol import Ask, Call, Deliver, RefusedError, Standing
from distnoise.sites.owner.offer import Offer, job_settings
from distnoise.sites.owner.site import Site
from distnoise.sites.owner.site_job import SiteJob
from tests.sites.planted import EVERY_METHOD, LABELS, LONE_ROWS, job_for, planted_sites, released_during
from tests.tables import noisy_table

FIVE = Limits(min_rows=5, min_leaf=5, is_large=True)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 12), max_size=6), min_size=1, max_size=4))
def test_what_is_withheld_from_a_family_is_nothing_or_enough_rows(families):
    rows = np.array([count for family in families for count in family], np.int64)
    starts = np.cumsum([0, *map(len, families)])[:-1]
    sums = screen(Sums(rows, np.column_stack([rows + 1, rows * 7]), starts), FIVE)
    assert not sums.values[sums.rows == 0].any()
    for family, shown in zip(families, np.split(sums.rows, starts[1:]), strict=True):
        withheld, small = sum(family) - shown.sum(), sum(count for count in family if count < 5)
        cover = min((count for count in family if count >= 5), default=0) if 0 < small < 5 else 0
        assert withheld == small + cover
        assert withheld == 0 or withheld >= 5 or not shown.any()

    by_class = np.column_stack([rows // 3, rows - rows // 3]).ravel()
    counts = screen(RuleCounts(2, np.flatnonzero(by_class), by_class[by_class > 0], starts, len(rows)), FIVE)
    assert np.bincount(counts.cells // 2, counts.counts, len(rows)).tolist() == sums.rows.tolist()


def test_small_levels_and_wide_grams_are_withheld():
    assert screen(Levels({"rare": 4, "common": 5}), FIVE).rows == {"common": 5}
    grams = screen(Grams(np.array([8, 9]), 3, np.ones((2, 6), int)), FIVE)
    assert (grams.rows.tolist(), grams.triangles.sum(axis=1).tolist()) == ([0, 9], [0, 6])


@settings(derandomize=True, deadline=None)
@given(st.integers(5, 1000), st.integers(-(10**12), 10**12))
def test_a_sum_is_rounded_to_about_one_rows_share(rows, total):
    released = int(screen(Sums(np.array([rows]), np.array([total])), FIVE).values[0])
    share = max(abs(total) / rows, 1)
    assert abs(released - total) <= share / 2
    assert released == 0 or released & -released > share / 2


def test_sums_with_a_step_and_a_sites_own_figures_are_coarse_and_trees_have_no_counts():
    coarse = screen(Sums(np.array([13, 21]), np.array([149, -251]), step=100), FIVE)
    assert (coarse.rows.tolist(), coarse.values.tolist()) == ([15, 20], [100, -300])
    tree = Tree(np.array([1 << 32, 1 << 32 | 0xFF00, 2 << 32 | 0xFF00], np.uint64), np.array([11, 5, 6]))
    own = {"rows": ByPlace({"a": np.array([7, 103])}), "trees": Trees({0: tree})}
    large, small = screen(own, FIVE), screen(own, FIVE._replace(is_large=False))
    assert (large["rows"].rows["a"].tolist(), large["trees"].by_number[0].rows.any()) == ([5, 105], False)
    assert small == {"rows": ByPlace({}), "trees": Trees({})}
    with pytest.raises(RefusedError):
        screen(own, FIVE._replace(min_leaf=6))
    standing = Standing(flagged_share=0.1234, rate=0.1266, rate_range=(0.1189, 0.2011))
    assert screen_standing(standing, Policy(), 100) == Standing(flagged_share=0.12, rate=0.13, rate_range=(0.11, 0.21))
    assert screen_standing(standing, Policy(), 99) == Standing()


class Smuggled(Counts):
    pass


@pytest.mark.parametrize(
    "reply",
    [
        Trees({0: Tree(np.array([1 << 32, 1 << 32 | 0xFF00, 2 << 32 | 0xFF00], np.uint64), np.array([9, 5, 4]))}),
        RuleLists({0: (np.array([[0, 4, 4]]), np.empty((0, 5), int))}),
        Counts(np.array([0.5])),
        Flags({"a": np.array([7])}),
        Sketch(np.zeros(1, int), np.array([1.0]), np.array([5])),
        Grams(np.array([9]), 1, np.ones((1, 6), int)),
        Smuggled(np.array([1])),
        {"cells": np.arange(3)},
        ("a cell",),
        None,
    ],
)
def test_anything_else_is_refused(reply):
    with pytest.raises(RefusedError):
        screen(reply, FIVE)


@pytest.mark.parametrize("method", [name for name in EVERY_METHOD if name != "mr-knn"])
def test_a_one_row_class_cannot_be_worked_out_from_the_replies(method, monkeypatch):
    """With other cells in those rows every rule and sum comes out the same, so none of them can follow."""
    frames, _ = planted_sites()
    calls, handle = [], Site.handle

    def noting(site, message):
        calls.extend([packing.unpack(message, Call)] * (site.name == "a"))
        return handle(site, message)

    with monkeypatch.context() as patch:
        patch.setattr(Site, "handle", noting)
        distnoise.scan(frames, id="patient", ignore=LABELS[1:], **job_for(method))

    def replayed(frame):
        offer = Offer(frame, Settings(labels=[LABELS[0]], id_column="patient"))
        opened, cards = offer.open(), [own.card for own in calls[1].roster]
        own = job_settings("a", opened, calls[0].terms, Policy())
        job = SiteJob(calls[0], offer, opened, ([], []), Contribution(opened.stores[0]), own, Policy(), None, False)
        job.join(cards, cards)
        for call in calls[1:]:
            list(job.take_facts(call))
            if isinstance(call.action, Deliver):
                yield "Deliver", screen(aligned_totals(job.deliver({}), 5), FIVE)
            elif isinstance(call.action, Ask):
                yield call.action.request.kind, screen(job.answer(call.action.request), FIVE)

    other = frames["a"].copy()
    other.loc[LONE_ROWS, ["height", "girth", "shade", "soil"]] = [31.0, 12.0, "0.999", "sand"]
    compared = 0
    for (kind, one), (_, two) in zip(replayed(frames["a"]), replayed(other), strict=True):
        if kind == "Deliver":
            totals = one["label"]
            assert totals["all_classes"].rows.sum() - totals["by_class"].rows.sum() >= 5
            assert totals["unknown_classes"].rows == {}
            assert set(totals["moves"].cells // 4) <= set(np.flatnonzero(totals["by_class"].rows))
            assert packing.encode(totals["by_class"]) == packing.encode(two["label"]["by_class"])
        elif kind not in ("DescribeColumns", "Profile", "CountInCells"):
            assert packing.encode(one) == packing.encode(two), kind
            compared += 1
    assert compared >= 2


def test_a_policy_limits_columns_and_frees_text(tmp_path):
    frame, _ = noisy_table(1000)
    frame["note"] = [f"number {row} has {soil} beneath" for row, soil in enumerate(frame["soil"])]
    (tmp_path / "policy.toml").write_text('min_rows = 9\ncolumns = ["height", "note"]\ntext_columns = ["note"]')
    sites, out = {"a": frame[:500], "b": frame[500:]}, tmp_path / "out"
    summary = distnoise.scan(sites, "label", method="partitioning", policy=tmp_path / "policy.toml", out=out).summary
    replies = released_during(out / "a", summary["job"])
    expanded = packing.encode(replies)
    assert b"beneath" in expanded
    assert b"girth" not in expanded
    cells = [own for own in replies if isinstance(own, RuleCounts) and own.classes == 1]
    assert min(own.counts.min() for own in cells) == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("minrows = 9", "Did you mean 'min_rows'"),
        ("min_rows = 0", "1 or more"),
        ('min_rows = "5"', "Expected `int`"),
        ("format_version = 2", "format_version = 1 only"),
        ('methods = ["comittee"]', "Did you mean 'committee'"),
        ('peers = {b = "abc"}', "64 hexadecimal"),
        ('values = {soil = {clay = "mud", loam = "Mud"}}', "the same new one"),
        ('rename = {heigth = "size"}', "Did you mean 'height'"),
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
    assert (result.summary["sites"]["7"]["rows"], result.summary["sites"]["7"]["flagged"]) == (3, None)
    starts = ["Site 'none' has no rows", "Site '7' has too few people"]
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
    frame, _ = noisy_table(1000)
    sites = {"a": frame[:500].assign(extra=1), "b": frame[500:]}
    typed = {name: own.rename(columns={"label": "Label ", "shade": "SHADE"}) for name, own in sites.items()}
    one, other = (distnoise.scan(data, "label", ignore=["shade", "extra"]) for data in (sites, typed))
    assert other.summary["ignored_columns"] == {}
    pd.testing.assert_frame_equal(one.verdicts, other.verdicts)
    with pytest.raises(distnoise.InputError, match="No site offers the ignored column 'shad'"):
        distnoise.scan(sites, "label", ignore="shad")


@pytest.mark.parametrize("labels", [["tall"], ["tall", "wide"]])
def test_sites_may_each_spell_the_label_columns_in_their_own_way(labels, tmp_path):
    frame, wrong = noisy_table(1000)
    frame = frame.drop(columns="label").assign(tall=(frame["height"] > 20) ^ wrong, wide=frame["girth"] > 90)
    spelt = {name: {"tall": "tall ", "wide": " Wide"}[name] for name in labels}
    alike = {"a": frame[:500], "b": frame[500:]}
    unlike = alike | {"b": alike["b"].rename(columns=spelt)}
    expected = distnoise.scan(alike, labels, method="classification")
    result = distnoise.scan(unlike, labels, method="classification", out=tmp_path)

    assert result.summary | {"job": ""} == expected.summary | {"job": ""}
    pd.testing.assert_frame_equal(
        result.verdicts.replace({"label": {"tall ": "tall", " Wide": "wide"}}), expected.verdicts
    )
    cleaned = distnoise.apply(expected)["b"].rename(columns=spelt)
    assert len(cleaned) < 500
    pd.testing.assert_frame_equal(distnoise.apply(result)["b"], cleaned)
    pd.testing.assert_frame_equal(distnoise.apply(tmp_path / "b" / result.summary["job"], data=unlike["b"]), cleaned)
