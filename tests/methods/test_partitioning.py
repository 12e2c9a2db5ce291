import re

import numpy as np
import pytest

import distnoise
from distnoise.methods.partitioning.subsets import MOST_INDUCING_STORES, assign_subsets
from distnoise.methods.partitioning.voting import best_rules, rules_above, set_aside_quotas, vote
from distnoise.models.trees.rule_lists import JoinedLists
from tests.tables import f1, noisy_table

SITES = {
    "A": ("0a 1a 2b 3a 4a 7b 8b 9a 10b", 4, 7),
    "B": ("1a 2a 3a 5b 6b 7a 8b 9b", 3, 5),
    "C": ("0a 2a 3b 4a 6a 8b 9b 11b", 6, 8),
}
"""The worked example: each site's rows, and its two rules, `x <= first: a` and `x >= second: b`."""


def worked_example(theta):
    names = np.array([f"{site}:{row}" for site, (rows, _, _) in SITES.items() for row in rows.split()])
    x = np.array([int(name[2:-1]) for name in names])
    labels = np.array(["ab".index(name[-1]) for name in names])
    own_subsets = np.array(["ABC".index(name[0]) for name in names])
    lists = []
    for home, (_, below, above) in enumerate(SITES.values()):
        covers = [(own_subsets == home) & (x <= below), (own_subsets == home) & (x >= above)]
        rules = [(label, rows.sum(), np.sum(labels[rows] == label)) for label, rows in enumerate(covers)]
        lists.append((np.array(rules), np.array([(0, 0, 0, below, 1), (1, 0, above, 255, 1)])))
    good = best_rules([rules for rules, _ in lists], theta, "precision")
    ballot = vote(JoinedLists(lists), good, x.astype(np.uint8)[:, None], np.arange(len(x)), labels, own_subsets)
    counts = zip(ballot.local_errors, ballot.global_errors, ballot.agreeing, strict=True)
    disputed = {name: own for name, own in zip(names, counts, strict=True) if own[0] or own[1]}
    return names, labels, good, ballot, disputed


def test_worked_example_with_every_rule_good():
    names, labels, good, ballot, disputed = worked_example(theta=1)
    assert good.all()
    assert disputed == {
        **dict.fromkeys(["A:2b", "A:9a", "C:3b"], (1, 2, 0)),
        "B:7a": (1, 1, 0),
        **dict.fromkeys(["B:5b", "B:6b", "C:6a"], (0, 1, 1)),
    }
    for scheme in ("majority", "non-objection"):
        assert set(names[ballot.flags(scheme)]) == {"A:2b", "A:9a", "C:3b", "B:7a"}
    for scheme in ("peer-majority", "consensus"):
        assert set(names[ballot.flags(scheme)]) == {"A:2b", "A:9a", "C:3b"}
    assert ballot.undisputed.sum() == 18
    assert set_aside_quotas(4, np.bincount(labels[ballot.undisputed]), 0.5).tolist() == [2, 2]


def test_worked_example_with_one_good_rule_each():
    names, _, good, ballot, disputed = worked_example(theta=0.7)
    assert good.tolist() == [True, False, True, False, False, True]
    assert (disputed["A:2b"], disputed["C:3b"]) == ((1, 1, 0), (0, 2, 0))
    for scheme, flagged in {"majority": 1, "non-objection": 1, "peer-majority": 0, "consensus": 0}.items():
        assert list(names[ballot.flags(scheme)]) == ["A:2b"] * flagged


def test_a_rule_that_is_not_good_masks_later_ones():
    rules = np.array([(0, 10, 5), (1, 20, 20)])
    book = JoinedLists([(rules, np.array([(0, 0, 0, 3, 1), (1, 0, 0, 9, 1)]))])
    zeros = np.zeros(3, int)
    codes = np.array([[2], [5], [12]], np.uint8)
    ballot = vote(book, rules_above([rules], 0.6, 5), codes, np.arange(3), zeros, zeros)
    assert ballot.local_errors.tolist() == [0, 1, 0]


def test_confidence_ranks_a_large_rule_above_a_tiny_pure_one():
    rules = [np.array([(0, 4, 4), (1, 400, 320)])]
    assert best_rules(rules, 0.5, "confidence").tolist() == [False, True]
    assert best_rules(rules, 0.5, "precision").tolist() == [True, False]


def test_set_aside_takes_equal_numbers_while_a_class_lasts():
    assert set_aside_quotas(50, np.array([100, 4, 60]), 0.5).tolist() == [23, 4, 23]
    assert set_aside_quotas(50, np.array([10, 10]), 0.5).tolist() == [5, 5]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([900], [5]), ([600, 400], [3, 2]), ([500, 30, 500], [3, 0, 2]), ([100] * 8, [1] * 8)],
)
def test_stores_are_seated_by_their_rows(sizes, expected):
    subsets = assign_subsets({f"/{i}.0": np.array([rows]) for i, rows in enumerate(sizes)}, 5)
    assert [len(subsets.by_store.get(f"/{i}", [])) for i in range(len(sizes))] == expected


def test_the_committee_is_capped():
    assert assign_subsets({f"/{i}.0": np.array([100]) for i in range(500)}, 5).count == MOST_INDUCING_STORES


def scan(frame, **parameters):
    return distnoise.scan(frame, "label", method="partitioning", **parameters)


@pytest.mark.parametrize("selection", ["best-l", "threshold"])
@pytest.mark.parametrize(
    ("scheme", "least_global"),
    [("majority", 2), ("peer-majority", 3), ("non-objection", 1), ("consensus", 4)],
)
def test_each_scheme_finds_wrong_labels_by_its_own_rule(scheme, least_global, selection):
    frame, wrong = noisy_table(2000)
    result = scan(frame, scheme=scheme, selection=selection, subsets=5)
    flagged = result.verdicts.query("is_label_issue")
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.75
    assert (flagged["local_errors"] == 1).all()
    assert flagged["global_errors"].min() >= least_global
    assert (flagged["action"] == "remove").all()
    assert flagged["noise_score"].min() > result.verdicts.query("not is_label_issue")["noise_score"].max()
    assert sum(own["flagged"] for own in result.summary["details"]["rounds"]) == len(flagged)


def test_a_reason_is_a_rule_that_the_row_meets_for_the_predicted_class():
    frame, _ = noisy_table(1500)
    verdicts = scan(frame).verdicts.query("action != 'keep'")
    assert len(verdicts) > 100
    for row, verdict in verdicts.iterrows():
        pattern = r"(.+): (\w+) in \d+ of \d+ sampled rows; disputed by (\d) of 4 subsets.*"
        rule, label, disputing = re.fullmatch(pattern, verdict["reason"]).groups()
        assert label == verdict["predicted_label"]
        assert int(disputing) == verdict["local_errors"] + verdict["global_errors"]
        words = {word: word for word in ("clay", "loam", "sand", "missing")}
        assert eval(rule.replace(" = ", " == "), words | frame.loc[row].to_dict())


def test_rounds_stop_after_enough_quiet_ones_or_at_the_cap():
    frame, _ = noisy_table(2000, noise=0.2)
    flags = [own["flagged"] for own in scan(frame, quiet_rounds=2).summary["details"]["rounds"]]
    quiet = "".join("q" if count <= 20 else "-" for count in flags)
    assert quiet.index("qq") == len(quiet) - 2
    capped = scan(frame, max_rounds=1).summary
    assert len(capped["details"]["rounds"]) == 1
    assert any("max_rounds" in warning for warning in capped["warnings"])


def test_a_region_that_one_site_mislabels_goes_to_review():
    sites = {f"s{seed}": noisy_table(400, classes=2, noise=0, seed=seed, gap=6)[0] for seed in range(5)}
    region = (sites["s0"]["label"] == "ash") & (sites["s0"]["shade"] > 0.6)
    sites["s0"].loc[region, "label"] = "birch"
    verdicts = scan(sites).verdicts.loc["s0"][region]
    assert (verdicts["action"] == "review").mean() > 0.8
    assert verdicts["reason"].str.endswith("but not by its own").mean() > 0.8


def test_a_group_lies_in_one_subset_and_so_cannot_vouch_for_itself():
    frame, wrong = noisy_table(400)
    copies = frame.loc[frame.index.repeat(12)].rename_axis("tree").reset_index()
    copies["shade"] = np.random.default_rng(1).random(len(copies))
    scores = [
        distnoise.scan(copies, "label", method="partitioning", **{option: "tree"}).verdicts["noise_score"]
        for option in ("group", "ignore")
    ]
    grouped, apart = (own[wrong.repeat(12)].mean() for own in scores)
    assert grouped > apart + 0.1
