"""What holds from one job to the next, on real processes over TLS. Site a made its own key, and pins its peers."""

import json
import shutil
import subprocess

import msgspec
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import distnoise
from benchmarks.consortium import DISTNOISE, Consortium
from benchmarks.patients import patients
from distnoise.engine import packing
from distnoise.engine.catalogue import seal
from distnoise.methods.columns.requests import DescribeColumns
from distnoise.sites.guard.audit import AuditLog
from distnoise.sites.guard.audit_view import exchanges
from distnoise.sites.identity.kit import ANALYST, SITE, Kit
from distnoise.sites.identity.signing import Identity
from distnoise.sites.messages.protocol import Ask, Call, Hello, Masked, Terms
from distnoise.sites.network.link import Link
from tests.sites.planted import body_of, released_during, require_tested_distributed

RARE = {"ward": "zqrareward", "label": "zqrareclass", "age": 103, "weight": 187.3}


def run(*words):
    return subprocess.run(
        [*DISTNOISE, *map(str, words)], capture_output=True, text=True, timeout=600, check=True
    ).stdout


def table_of(site):
    frame = patients(600, ord(site))[0].assign(person=[f"p{row}" for row in range(600)])
    visits = frame[:6].assign(person="one", **RARE)
    return pd.concat([frame, visits], ignore_index=True) if site == "a" else frame


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    require_tested_distributed()
    with Consortium(folder := tmp_path_factory.mktemp("consortium"), list("bc")) as consortium:
        pin = run("key", folder / "own", "--site", "a").splitlines()[-1]
        run("kits", consortium.kits, "--sign", folder / "own/request.pem")
        assert not (consortium.kits / "a/key.pem").exists()
        shutil.copy(folder / "own/key.pem", consortium.kits / "a")
        keys = {site: Identity.of(Kit.load(consortium.kits / site, SITE)).fingerprint for site in "abc"}
        assert pin == f'a = "{keys["a"]}"'
        consortium.start_coordinator()
        for site in "abc":
            pinned = f'peers = {{b = "{keys["b"]}", c = "{keys["c"]}"}}\n' * (site == "a")
            (folder / f"{site}.toml").write_text(pinned)
            table_of(site).to_csv(folder / f"{site}.csv", index=False)
            offer = ["--data", f"ill={folder / site}.csv", "--label", "label", "--group", "person"]
            consortium.start_site(site, *offer, "--policy", folder / f"{site}.toml")
        yield consortium


def scan(service, **options):
    return distnoise.scan("ill", kit=service.analyst, **options).summary


def released(service, summary):
    """All that site a released but its greeting, without the masks."""
    return packing.encode(released_during(service.folder / "a", summary["job"])[1:])


def test_one_persons_six_rows_with_a_rare_category_leave_nowhere(service):
    summary = scan(service)
    assert summary["contributing_sites"] == list("abc")
    log = json.loads(run("audit", service.folder / "a", summary["job"], "--json"))["jobs"][summary["job"]]
    everything = json.dumps([log, summary])
    assert "north" in everything
    assert "zqrare" not in everything
    agreed = next(fact for own in log for fact in own["request"]["facts"] if fact["kind"] == "Agreed")
    highest = {
        own["name"]: max(own["bins"][0]["centres"]) for own in agreed["fields"]["encoding"]["columns"] if "bins" in own
    }
    assert highest["age"] < 100
    assert highest["weight"] < 130
    assert len(pd.read_parquet(service.folder / "a" / summary["job"] / "verdicts.parquet")) == 606


def test_a_site_that_is_asked_something_else_spoils_the_total_and_reveals_nothing(service):
    terms = Terms(dataset="ill", method="committee", labels=[], ignore=[], seed=0, sample_rows=10_000)
    call = Call(
        version=distnoise.__version__, job="20300101-000000-abcdef", sites=list("abc"), terms=terms, action=Hello()
    )
    with Link(Kit.load(service.analyst, ANALYST)) as link:

        def ask(sites, call):
            asked = {"op": "round", "sites": list(sites), "message": packing.pack(call), "pool": False, "timeout": 180}
            return [body_of(answer) for _, answer in sorted(link.call(asked, 60)["answers"].items())]

        call = replace(call, roster=ask("abc", call), action=Ask(seal(DescribeColumns())))
        a, b, c = ask("abc", call)
        # A field that no request has changes the question, and leaves the true answer as it was.
        other = replace(call.action.request, fields=msgspec.Raw(packing.encode({"type": "DescribeColumns", "x": 1})))
        (odd,) = ask("c", replace(call, action=Ask(other)))
    first, second = [own.reply for own in exchanges(AuditLog(service.folder / "c"), call.job)[0]][1:]
    assert packing.encode(first) == packing.encode(second)
    assert int(a.plus(b).plus(c).as_reply()["rows"]) == 1801
    for numbers in (a.plus(b).plus(odd).sums, a.plus(b).sums, odd.sums, odd.sums - c.sums):
        assert np.abs(numbers.view(np.int64)).min() > 10**9
    assert isinstance(odd, Masked)


def test_two_jobs_a_few_rows_apart_release_the_same_until_enough_people_have_changed(service):
    path, before = service.folder / "a.csv", released(service, scan(service))
    added = patients(60, 1)[0].assign(person=[f"new{row}" for row in range(60)])
    try:
        pd.concat([table_of("a")[2:], added[:3]]).to_csv(path, index=False)
        near = scan(service)
        assert released(service, near) == before
        own = json.loads((service.folder / "a" / near["job"] / "summary.json").read_text())
        assert own["rows"] == near["sites"]["a"]["rows"] == 607
        assert any(text.startswith("3 people differ") for text in own["warnings"])
        pd.concat([table_of("a"), added]).to_csv(path, index=False)
        far = scan(service)
        assert (far["learnt_from_rows"], far["seed"]) == (near["learnt_from_rows"] + 60, near["seed"] + 1)
    finally:
        table_of("a").to_csv(path, index=False)
    assert scan(service)["learnt_from_rows"] == far["learnt_from_rows"], "rows that drift back make no new snapshot"


def test_a_rerun_without_one_site_is_refused_by_the_rest_until_each_owner_consents(service):
    scan(service, method="partitioning")
    command, without = service.kill("c"), {"site_timeout": 0.5, "allow_missing_sites": True, "method": "partitioning"}
    try:
        with pytest.raises(distnoise.DistnoiseError, match=r"Site 'c' is down.*--allow-missing-sites"):
            scan(service, site_timeout=0.5)
        assert "c  offline" in run("status", "--kit", service.analyst)
        with pytest.raises(distnoise.DistnoiseError, match=r"Site 'a' .*allow_changed_sites.* The same goes for 'b'"):
            scan(service, **without)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Link, "status", lambda link, patience: {"a": True, "b": True})
            with pytest.raises(distnoise.DistnoiseError, match="allow_changed_sites"):
                scan(service)
        for site in "ab":
            policy = service.folder / f"{site}.toml"
            policy.write_text(policy.read_text() + "allow_changed_sites = true\n")
            service.restart(site)
        service.wait_for("ab")
        summary = scan(service, **without)
    finally:
        service.start("c", command)
    assert (summary["missing_sites"], summary["contributing_sites"]) == (["c"], ["a", "b"])
    assert "went on without site 'c'" in summary["warnings"][0]


def test_a_kit_that_the_organiser_issues_anew_is_not_the_pinned_peer(service):
    run("kits", service.kits, "--revoke", "b", "--site", "b")
    service.restart("b")
    service.wait_for("abc")
    with pytest.raises(distnoise.DistnoiseError, match="Site 'a' does not accept another site's key"):
        scan(service)
