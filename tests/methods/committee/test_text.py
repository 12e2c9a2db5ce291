"""The member on n-grams, and the reasons that it gives."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import average_precision_score

import distnoise
from distnoise.methods.shared.reasons import NO_RULE
from distnoise.table.features.texts import Texts
from tests.tables import noisy_table
from tests.tickets import TOPICS, tickets

LATIN, CYRILLIC, HAN = "abcdefghijklmnop", "".join(map(chr, range(0x430, 0x440))), "一二三四五六七八九十山川日月木水"


def inflected(alphabet, rows=900):
    """Each class has a stem. No word comes twice, so only its parts can tell the class."""
    random = np.random.default_rng(0)

    def letters(count):
        return "".join(random.choice(list(alphabet), count))

    stems, true = [letters(5) for _ in range(3)], random.integers(3, size=rows)
    texts = [f"note {letters(6)} {letters(3)}{stems[label]}{letters(3)} {letters(5)}" for label in true]
    wrong = random.random(rows) < 0.1
    return pd.DataFrame({"text": texts, "label": (true + wrong * random.integers(1, 3, rows)) % 3}), wrong


@pytest.mark.parametrize("alphabet", [LATIN, CYRILLIC, HAN], ids=["Latin", "Cyrillic", "Han"])
def test_learns_from_parts_of_words_in_any_script(alphabet):
    frame, wrong = inflected(alphabet)
    assert average_precision_score(wrong, distnoise.scan(frame, "label").verdicts["noise_score"]) > 0.9


def test_no_text_vouches_for_itself_or_its_copies():
    frame = inflected(LATIN)[0].assign(label=np.random.default_rng(1).integers(3, size=900))
    assert not distnoise.scan(pd.concat([frame, frame], ignore_index=True), "label").summary["judged"]


def test_a_texts_scores_do_not_depend_on_its_batch():
    random, messages = np.random.default_rng(0), [*tickets(50)[0]["message"], "", None, "?!"]
    texts, folds = Texts.of(pa.table({"text": messages}), ["text"]), random.integers(2, size=len(messages))
    rarity, weights = random.uniform(1, 9, (2, 64)), random.integers(30_000, size=(2, 2, 64, 3), dtype=np.int32)
    alone = [texts[[row]].ngrams(64).scores(rarity, weights, folds[[row]]) for row in range(len(messages))]
    np.testing.assert_array_equal(np.vstack(alone), texts.ngrams(64).scores(rarity, weights, folds))


def test_reasons_name_the_words_of_the_suggested_class():
    frame, truth = tickets()
    flagged = distnoise.scan(frame, "label").verdicts.query("is_label_issue")
    assert flagged.index.tolist() == frame.index[frame["label"] != truth].tolist()
    for row, reason in flagged["reason"].items():
        word, suggested, given = re.fullmatch(r'"(\w+)".* speaks? for (\w+); .* speaks? for (\w+)', reason).groups()
        assert (suggested, given) == (truth[row], frame["label"][row])
        assert word in re.findall(r"\w+", " ".join(TOPICS[suggested]).lower())


def test_text_that_says_nothing_gives_no_reasons():
    frame = noisy_table(1000)[0].assign(remark=tickets(1000)[0]["message"])
    reasons = distnoise.scan(frame, "label").verdicts.query("is_label_issue")["reason"]
    assert len(reasons) > 50
    assert not reasons.str.contains(" for ").any()


def test_a_rule_must_say_more_than_the_share_of_its_class():
    frame = noisy_table(3000, gap=0.7)[0]
    verdicts, shares = distnoise.scan(frame, "label").verdicts, frame["label"].value_counts(normalize=True)
    reasons = set(verdicts.query("action != 'keep'")["reason"]) - {NO_RULE}
    assert len(reasons) > 20
    for reason in reasons:
        name, hits, rows = re.search(r": (\w+) in (\d+) of (\d+) rows", reason.replace(",", "")).groups()
        within, overall = int(hits) * (1 - shares[name]), (int(rows) - int(hits)) * shares[name]
        assert max(within, overall) >= 1.99 * min(within, overall)


def test_vectors_are_explained_by_similar_rows():
    frame = noisy_table()[0]
    vectors = pd.DataFrame({"picture": list(frame[["height", "girth"]].to_numpy()), "label": frame["label"]})
    reasons = distnoise.scan(vectors, "label").verdicts.query("is_label_issue")["reason"]
    assert reasons.str.startswith("rows with a similar picture: ").mean() > 0.9


def test_sites_count_no_ngrams():
    stages, sites = [], {site: tickets(seed=seed)[0] for seed, site in enumerate(("north", "south"))}
    result = distnoise.scan(
        sites,
        "label",
        policy=distnoise.Policy(text_columns=["message"]),
        progress=lambda s, _: stages.append(s),
    )
    assert result.summary["flagged"]
    assert not any("n-grams" in stage for stage in stages)
