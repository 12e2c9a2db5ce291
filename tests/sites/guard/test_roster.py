"""Who contributes, who listens, and whose greetings count."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import distnoise
from benchmarks.patients import patients
from distnoise.sites.guard import roster
from distnoise.sites.guard.audit import AuditLog
from distnoise.sites.guard.audit_view import exchanges
from distnoise.sites.identity.authority import update_kits
from distnoise.sites.identity.kit import Kit
from distnoise.sites.identity.signing import Identity
from distnoise.sites.messages.protocol import Call, Card, Greeting, Hello, RefusedError, Standing, Terms
from tests.sites.planted import EVERY_METHOD, job_for
from tests.tables import f1, noisy_table


def cards_of(sizes):
    same = {"snapshot": 0, "min_rows": 5, "min_site": 100, "min_pool": 500, "labels": {}, "columns": [], "ignored": []}
    return [Card(site=f"s{i}", rows=people, people=people, key=bytes(32), **same) for i, people in enumerate(sizes)]


@pytest.mark.parametrize(
    ("sizes", "contributing"),
    [
        ([800, 60], [800]),
        ([500, 500], [500, 500]),
        ([400, 400], []),
        ([200, 200, 200, 4], [200, 200, 200]),
        ([5000, 60, 60], [5000]),
        ([800, 200, 60], [800, 200, 60]),
        ([60] * 20, []),
    ],
)
def test_a_site_contributes_if_it_is_large_or_others_hide_it(sizes, contributing):
    assert [card.people for card in roster.contributors(cards_of(sizes))] == contributing


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 700), max_size=7))
def test_no_peer_can_subtract_its_way_to_a_few_people(sizes):
    pool = [card.people for card in roster.contributors(cards_of(sizes))]
    assert not pool or sum(pool) >= 500
    assert len(pool) < 2 or sum(pool) - max(pool) >= 250


def test_a_greeting_counts_only_if_that_site_signed_it_for_this_job(tmp_path):
    def identity(folder, name, role="site"):
        return Identity.of(Kit.load(tmp_path / folder / name, role))

    for folder in ("ours", "theirs"):
        update_kits(tmp_path / folder, "127.0.0.1:1", ["s0", "s1"], ["study"], [])
    terms = Terms(dataset="d", method="committee", labels=[], ignore=[], seed=0, sample_rows=1)
    call = Call(version="", job="20300101-000000-abcdef", sites=["s0", "s1"], terms=terms, action=Hello())
    (own, peer), us, them = cards_of([600, 600]), identity("ours", "s0"), identity("ours", "s1")

    def verified(greeting):
        greetings = [roster.signed(own, call, us), greeting]
        return roster.verified(replace(call, roster=greetings), own, us, distnoise.Policy())

    sound = roster.signed(peer, call, them)
    assert verified(sound) == [own, peer]
    for forged in (
        replace(sound, card=replace(peer, people=9000)),
        replace(sound, certificate=b"nonsense"),
        roster.signed(peer, replace(call, job="20300101-000000-000000"), them),
        *(roster.signed(peer, call, by) for by in (us, identity("theirs", "s1"), identity("ours", "study", "analyst"))),
    ):
        with pytest.raises(RefusedError, match="not signed with a kit of that site"):
            verified(forged)


@pytest.mark.parametrize("method", [name for name in EVERY_METHOD if name != "mr-knn"])
def test_if_no_site_can_contribute_each_scans_its_own_rows_and_tells_only_its_result(method, tmp_path):
    frame, wrong = noisy_table(640, classes=4)
    sites = {"a": frame[:300], "b": frame[300:600], "one class": frame[600:].assign(label="ash")}
    sites["c"] = sites.pop("one class")[:3]
    result = distnoise.scan(sites, out=tmp_path / "out", **job_for(method))
    assert (result.summary["rows"], result.summary["contributing_sites"]) == (603, [])
    assert "each site scanned its own rows" in result.summary["warnings"][0]
    assert 0.04 < result.summary["estimated_noise_rate"] < 0.25
    if method != "rate":
        alone = distnoise.scan(sites["a"], **job_for(method)).verdicts
        assert result.verdicts.loc["a", ["noise_score", "action"]].equals(alone[["noise_score", "action"]])
        assert f1(result.verdicts["is_label_issue"][:600], wrong[:600]) > 0.6
        assert result.verdicts.loc["c", "reason"].str.startswith("cannot judge").all()
        replies = [own.reply for own in exchanges(AuditLog(tmp_path / "out/a"), result.summary["job"])[0]]
        assert list(map(type, replies)) == [Greeting, Standing]


def test_a_listener_changes_no_total_and_still_gets_its_verdicts_and_range():
    (large, _), (small, wrong) = patients(900, 0, noise=0.1), patients(200, 1, noise=0.1)
    alone, both = (distnoise.scan(sites, "label") for sites in ({"a": large}, {"a": large, "b": small}))
    assert both.summary["by_class"] == alone.summary["by_class"]
    assert f1(both.verdicts.loc["b", "is_label_issue"], wrong) > 0.75
    low, high = both.summary["sites"]["b"]["noise_rate_range"]
    assert low - 0.02 <= wrong.mean() <= high + 0.02 < 0.3
