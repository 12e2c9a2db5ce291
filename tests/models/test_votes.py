import numpy as np
import pytest

from distnoise.models.votes import Votes, annotator_quality, fit_consensus


def random_votes(seed, items=500, annotators=12, classes=4, each=3):
    random = np.random.default_rng(seed)
    truth, accuracy = random.integers(classes, size=items), random.uniform(0.3, 0.98, annotators)
    who = random.random((items, annotators)).argsort(axis=1)[:, :each].ravel()
    item = np.arange(items).repeat(each)
    slips = (random.random(len(who)) > accuracy[who]) * random.integers(1, classes, len(who))
    return Votes(item, who, (truth[item] + slips) % classes, items, annotators, classes), truth, accuracy


def fit(votes, from_features=None):
    return fit_consensus(votes, from_features, np.full(votes.n_items, -1))


@pytest.mark.parametrize("seed", range(4))
def test_it_beats_the_majority_and_its_ranges_hold_the_annotators_accuracy(seed):
    votes, truth, accuracy = random_votes(seed)
    found = fit(votes)
    assert np.allclose(found.beliefs.sum(axis=0), 1)
    assert np.mean(found.beliefs.argmax(axis=0) == truth) > np.mean(votes.tallies.argmax(axis=0) == truth)
    quality, low, high = annotator_quality(votes, found.beliefs[votes.labels, votes.items], found.if_independent)
    assert np.corrcoef(quality, accuracy)[0, 1] > 0.9
    assert np.all((low <= quality) & (quality <= high))
    assert np.mean((low <= accuracy) & (accuracy <= high)) >= 0.75


def test_the_order_of_the_votes_and_the_numbers_of_the_classes_do_not_matter():
    votes, *_ = random_votes(0)
    order = np.random.default_rng(1).permutation(len(votes.items))
    other = Votes(votes.items[order], votes.annotators[order], 3 - votes.labels[order], 500, 12, 4)
    assert np.allclose(fit(votes).beliefs, fit(other).beliefs[::-1])


def test_features_help_as_far_as_they_are_right():
    votes, truth, _ = random_votes(0)
    random = np.random.default_rng(0)
    useless = random.dirichlet(np.ones(4), 500).T
    telling = 0.75 * useless + 0.25 * np.eye(4)[:, truth]
    alone, misled, helped = (
        np.mean(fit(votes, own).beliefs.argmax(axis=0) == truth) for own in (None, useless, telling)
    )
    assert misled > alone - 0.02
    assert helped > alone + 0.03
