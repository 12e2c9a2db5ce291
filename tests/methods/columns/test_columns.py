"""Columns and labels are understood without help."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

import distnoise
from tests.tables import f1, noisy_table

random = np.random.default_rng


def scan(frame, **options):
    return distnoise.scan(frame, "label", **options)


def only(column, seed=0):
    """A table whose one telling column is `column(true class numbers)`."""
    true, wrong = random(seed).integers(3, size=600), random(seed + 1).random(600) < 0.08
    frame = pd.DataFrame({"x": column(true), "filler": random(seed + 2).random(600), "label": (true + wrong) % 3})
    return frame, wrong


def days(true):
    return pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(true * 200 + random(5).integers(190, size=600), "D"))


def messages(true):
    filler = random(5).choice(["please", "today", "the", "my", "again", "soon", "and", "order"], (600, 6))
    return [
        f"{' '.join(words)} {['Refund', 'late!', 'broken'][own]} #{i}"
        for i, (words, own) in enumerate(zip(filler, true, strict=True))
    ]


def amounts(true):
    return true * 10 + random(5).random(600) * 8


@pytest.mark.parametrize(
    "column",
    [
        days,
        lambda true: days(true).dt.tz_localize("Asia/Tokyo"),
        lambda true: days(true).dt.strftime("%d.%m.%Y"),
        lambda true: days(true).dt.strftime("%b %d, %Y"),
        messages,
        lambda true: [f"${amount:.2f}" if i % 40 else "n/a" for i, amount in enumerate(amounts(true))],
        lambda true: [decimal.Decimal(f"{amount:.2f}") for amount in amounts(true)],
        lambda true: pd.to_timedelta(amounts(true), "h"),
        lambda true: np.where(true == 0, np.nan, amounts(true)),
        lambda true: np.where(true == 0, np.inf, amounts(true)),
        lambda true: 1e6 + amounts(true),
        lambda true: pd.Categorical(
            [f"shop {own}{kind}" for own, kind in zip(true, random(5).integers(9, size=600), strict=True)]
        ),
        lambda true: list(np.eye(3)[true] * 5 + random(5).normal(size=(600, 3))),
    ],
)
def test_each_kind_of_column_carries_its_signal(column):
    frame, wrong = only(column)
    result = scan(frame)
    assert result.summary["ignored_columns"] == {}
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.85


def test_dates_that_read_both_ways_need_the_option():
    frame, wrong = only(
        lambda true: [f"{day}/{own + 1}/2020" for own, day in zip(true, random(5).integers(1, 13, 600), strict=True)]
    )
    with pytest.raises(distnoise.InputError, match=r"'x'.*--date-order"):
        scan(frame)
    assert f1(scan(frame, date_order="day-first").verdicts["is_label_issue"], wrong) > 0.9


def test_columns_that_would_mislead_are_set_aside_with_the_reason():
    frame, wrong = noisy_table()
    frame = frame.sort_values("label")
    steps = random(0).integers(1, 50, len(frame)).cumsum()
    extra = frame.assign(
        entry=steps,
        ticket=[f"T-{number:05d}" for number in steps],
        entered=pd.Timestamp("2020-01-01") + pd.to_timedelta(steps, "h"),
        bin=frame["label"].str[0].str.upper(),
        code=pd.factorize(frame["label"])[0] * 10,
        one=1,
        word="same",
        blank=np.nan,
        blob=b"bytes",
    )
    result = scan(extra)
    reasons = result.summary["ignored_columns"]
    assert set(reasons) == set(extra) - set(frame)
    assert ("one to one" in reasons["code"], reasons["one"], reasons["blank"]) == (True, "constant", "empty")
    assert f1(result.verdicts["is_label_issue"], wrong[frame.index]) > 0.85


def test_a_serial_number_in_label_order_is_set_aside_after_shuffling_too():
    frame, _ = noisy_table()
    shuffled = frame.sort_values("label").assign(entry=np.arange(600) + 5000).sort_index()
    assert list(scan(shuffled).summary["ignored_columns"]) == ["entry"]


def test_a_column_that_only_nearly_agrees_is_evidence():
    frame, wrong = only(lambda true: np.array(["p", "q", "r"])[true])
    assert np.array_equal(scan(frame).verdicts["is_label_issue"], wrong)


def test_spellings_of_a_label_are_one_class():
    frame, _ = noisy_table()
    typed = frame["label"].where(frame.index % 3 > 0, frame["label"].str.upper() + " ")
    result = scan(frame.assign(label=typed))
    assert result.summary["classes"] == ["ash", "birch", "cedar"]
    assert "'ash' = 'ASH '" in result.summary["warnings"][0]
    assert result.verdicts["given_label"].equals(typed)
    assert result.verdicts["noise_score"].equals(scan(frame).verdicts["noise_score"])


def test_unlabelled_rows_get_a_prediction_and_nothing_else():
    frame, _ = noisy_table(noise=0)
    blank = frame.index % 10 == 0
    verdicts = scan(frame.assign(label=frame["label"].mask(blank, " ").mask(frame.index == 0))).verdicts[blank]
    assert verdicts["noise_score"].isna().all()
    assert (verdicts["action"] == "keep").all()
    assert (verdicts["predicted_label"] == frame["label"][blank]).mean() > 0.9


@pytest.mark.parametrize(
    "names",
    [
        [10, -2, 7],
        [0.5, 1.0, 1.5],
        [True, False],
        [1, "one", 2.5],
        [("a", 1), ("a", 2), ("b", 1)],
        [datetime.date(2020, month, 1) for month in (1, 2, 3)],
        ["None", "NA", "é"],
    ],
)
@pytest.mark.parametrize("categorical", [False, True])
def test_labels_of_any_type_come_back_as_they_were(names, categorical):
    frame, wrong = noisy_table(600, classes=len(names))
    labels = pd.Series([names[code] for code in pd.factorize(frame["label"])[0]])
    frame = frame.assign(label=labels.astype("category") if categorical else labels).set_axis(frame.index[::-1] * 2)
    verdicts = scan(frame).verdicts
    assert verdicts["given_label"].equals(frame["label"])
    assert verdicts["predicted_label"].dtype == frame["label"].dtype
    assert set(verdicts["predicted_label"]) == set(names)
    assert f1(verdicts["is_label_issue"], wrong) > 0.8


def test_a_label_that_cannot_be_judged_may_stand_beside_one_that_can():
    frame, _ = noisy_table()
    frame["coin"] = np.random.default_rng(99).integers(2, size=len(frame))
    result = distnoise.scan(frame, ["coin", "label"], method="partitioning")
    assert [own["judged"] for own in result.summary["by_label"].values()] == [False, True]
    assert result.verdicts["local_errors"].isna().tolist() == [True, False] * len(frame)


def test_a_table_with_no_usable_column_cannot_be_judged():
    result = scan(noisy_table()[0][["label"]].assign(one=1))
    assert result.summary["flagged"] == 0
    assert "no column is left" in result.summary["warnings"][0]


def test_tables_past_the_limits_are_refused():
    with pytest.raises(distnoise.InputError, match="more than 5,000 classes"):
        scan(pd.DataFrame({"x": random(0).random(18_000), "label": [f"c{i // 3}" for i in range(18_000)]}))
    with pytest.raises(distnoise.InputError, match="more than 20,000 numbers"):
        distnoise.scan(random(0).random((10, 20_001)), np.arange(10) % 2)


def test_na_among_numbered_classes_is_no_label():
    frame, _ = noisy_table()
    numbered = pd.Series(pd.factorize(frame["label"])[0]).astype(str).mask(frame.index % 20 == 0, "NA")
    summary = scan(frame.assign(label=numbered)).summary
    assert (summary["classes"], summary["unlabelled"]) == (["0", "1", "2"], 30)


def assert_finds(frame, wrong):
    result = scan(frame)
    assert f1(result.verdicts["is_label_issue"], wrong[frame.index]) > 0.85
    return result.summary


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("spell", [lambda steps: steps, lambda steps: pd.to_datetime(steps, unit="h")])
def test_uneven_serials_and_times_in_label_order_are_set_aside_in_any_row_order(spell, copies):
    frame, wrong = noisy_table()
    frame = frame.sort_values("label").assign(entry=spell(random(0).integers(1, 50, 600).cumsum()))
    shuffled = pd.concat([frame] * copies).sample(frac=1, random_state=0)
    assert list(assert_finds(shuffled, wrong)["ignored_columns"]) == ["entry"]


def test_a_measurement_that_decides_clean_labels_stays():
    age = random(0).integers(18, 90, 600)
    frame = pd.DataFrame({"age": age, "weight": age + random(1).random(600), "label": age > 60})
    assert not scan(frame).summary["ignored_columns"]


def test_named_batches_of_a_table_sorted_by_label_are_set_aside():
    frame, wrong = noisy_table()
    frame = frame.sort_values("label").assign(batch=[f"lot-{row // 10}" for row in range(600)])
    assert list(assert_finds(frame, wrong)["ignored_columns"]) == ["batch"]


@pytest.mark.parametrize(
    "stamp", [pd.date_range("2024", periods=1200, freq="min"), np.repeat(["a", "b", "c", "d"], 300)]
)
def test_copies_that_differ_in_one_column_do_not_vouch_for_each_other(stamp):
    frame, wrong = noisy_table(300, gap=6)
    assert_finds(pd.concat([frame] * 4).assign(exported=stamp), wrong)


@pytest.mark.parametrize(
    "recode",
    [
        lambda label: pd.get_dummies(label),
        lambda label: pd.get_dummies(label, drop_first=True, dtype=int),
        lambda label: label.where(label != "ash").to_frame("bay"),
        lambda label: label.where(np.arange(600) % 3 > 0).to_frame("bay"),
        lambda label: pd.DataFrame({"due": pd.to_datetime(pd.factorize(label)[0] * 40, unit="D")}),
    ],
)
def test_the_label_in_other_forms_is_set_aside(recode):
    frame, wrong = noisy_table()
    extra = recode(frame["label"])
    assert set(assert_finds(frame.join(extra), wrong)["ignored_columns"]) == set(extra)


def test_a_finer_form_of_the_label_earns_a_warning():
    frame, _ = noisy_table()
    summary = scan(frame.assign(shelf=frame["label"] + random(0).choice(["-1", "-2"], 600))).summary
    assert "'shelf' has one label only" in summary["warnings"][0]


@pytest.mark.parametrize(
    "column",
    [
        lambda true: days(true).dt.to_period("W"),
        lambda true: pd.cut(amounts(true), [-1, 4, 9, 14, 19, 29]),
        lambda true: [message.replace(" ", ";") for message in messages(true)],
    ],
)
def test_periods_intervals_and_tags_carry_their_signal(column):
    assert_finds(*only(column))


def fine_times(true):
    return pd.Series(pd.Timestamp("2024-05-01 09:30") + pd.to_timedelta(amounts(true), "s"))


def in_mixed_units(true):
    return [f"{kg * 1000:.0f} g" if row % 3 else f"{kg:.3f}kg" for row, kg in enumerate(amounts(true))]


@pytest.mark.parametrize(
    "column",
    [
        lambda true: amounts(true) + 1e12,
        lambda true: (amounts(true) * 10).astype(np.int64) + 2**62,
        lambda true: np.where(np.arange(600) % 50, (amounts(true) * 100).astype(np.int64) + 4 * 10**12, 0),
        lambda true: true + 10**13,
        lambda true: (amounts(true) + 1) * 1e200,
        lambda true: (amounts(true) + 1) * 1e-200,
        lambda true: list(np.column_stack([amounts(true) + 1e10, random(3).random(600)])),
        fine_times,
        lambda true: fine_times(true).astype(str),
        lambda true: pd.to_timedelta(amounts(true), "ms"),
        lambda true: pd.to_timedelta(amounts(true), "ms").astype(str),
        lambda true: [f"{amount:.3f}kg" for amount in amounts(true)],
        lambda true: [f"{amount:.2f} µg/m³" if row % 40 else "n/a" for row, amount in enumerate(amounts(true))],
        lambda true: [f"{round(amount + 1, 3)} °C".replace(".", ",") for amount in amounts(true)],
        in_mixed_units,
    ],
)
def test_units_long_numbers_and_fine_times_carry_their_signal(column):
    frame, wrong = only(column)
    result = scan(frame)
    assert result.summary["ignored_columns"] == {}
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.9


@pytest.mark.parametrize(
    ("column", "in_reason"),
    [(in_mixed_units, r"\d{4,5} g\b"), (lambda true: amounts(true) + 1e12, r"10000000000\d\d"), (fine_times, "09:30:")],
)
def test_reasons_speak_in_the_columns_own_terms(column, in_reason):
    verdicts = scan(only(column)[0]).verdicts
    assert verdicts["reason"][verdicts["is_label_issue"]].str.contains(in_reason).mean() > 0.8


def test_names_that_start_with_a_number_have_no_unit():
    frame, wrong = only(lambda true: [f"{row}{'KQX'[own]}" for own, row in zip(true, np.arange(600) % 9, strict=True)])
    assert f1(scan(frame).verdicts["is_label_issue"], wrong) > 0.9


@pytest.mark.parametrize("name", ["branch", "zip"])
def test_numbers_that_are_codes_serve_as_text_does(name):
    code = random(0).integers(500, size=8000)
    size = random(1).normal(size=8000)
    label = np.where(code % 15 == 3, True, size > 0)
    frame = pd.DataFrame({name: 10_000 + 3 * code, "size": size, "label": label})
    as_text = scan(frame.assign(**{name: "c" + frame[name].astype(str)})).summary["flagged"]
    assert scan(frame).summary["flagged"] <= as_text + 20 < np.sum(label & (size < 0)) / 4


def test_a_lone_column_named_like_an_id_is_set_aside():
    frame = pd.DataFrame({"id": random(0).permutation(10**5)[:600], "label": random(1).integers(3, size=600)})
    summary = scan(frame).summary
    assert (list(summary["ignored_columns"]), summary["judged"]) == (["id"], False)


@pytest.mark.parametrize("columns", [{}, {"file": [f"{row}.png" for row in range(600)]}, {"set": "train"}])
def test_probabilities_alone_are_enough(columns):
    true, wrong = random(0).integers(3, size=600), random(1).random(600) < 0.08
    odds = np.exp(3 * np.eye(3)[true] + random(2).normal(size=(600, 3)) / 2)
    result = scan(pd.DataFrame({**columns, "label": (true + wrong) % 3}), pred_probs=odds / odds.sum(axis=1)[:, None])
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.9


def test_whole_numbers_that_measure_something_are_numbers_or_earn_a_warning():
    frame, _ = noisy_table()
    assert scan(frame.assign(label=random(0).integers(100, 700, 600))).summary["label_type"] == "number"
    assert "--label-type number" in scan(frame.assign(label=random(0).integers(18, 40, 600))).summary["warnings"][0]


def test_groups_that_are_the_classes_are_refused():
    frame, _ = noisy_table()
    with pytest.raises(distnoise.InputError, match="within one value of the --group"):
        scan(frame.assign(kind=frame["label"]), group="kind")


def test_thai_without_spaces_is_read_as_text():
    random, letters = np.random.default_rng(0), np.array(list("กขคงจฉชซดตถทนบปผพฟมยรลวสห"))
    true, wrong = random.integers(2, size=400), random.random(400) < 0.1
    notes = ["".join(random.choice(letters[10 * own :][:15], 14)) for own in true]
    result = distnoise.scan(pd.DataFrame({"note": notes, "label": true ^ wrong}), "label")
    assert f1(result.verdicts["is_label_issue"], wrong) > 0.9


@pytest.mark.parametrize("option", [{"policy": distnoise.Policy(min_rows=50)}, {"separator": ";"}])
def test_what_only_a_site_can_set_is_refused_from_an_analyst(tmp_path, option):
    with pytest.raises(distnoise.InputError, match="Each site sets its own"):
        distnoise.scan("orders", kit=tmp_path, **option)
