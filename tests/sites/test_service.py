"""Jobs on real processes, over TLS."""

import json
import subprocess
from functools import reduce

import msgspec
import numpy as np
import pandas as pd
import psutil
import pytest

import distnoise
from benchmarks.consortium import DISTNOISE
from distnoise.engine import packing
from distnoise.engine.replies import Sketch, add
from distnoise.results.saving import open_model
from distnoise.sites.guard.audit import AuditLog
from distnoise.sites.guard.audit_view import exchanges, parts_of
from distnoise.sites.messages import wire
from distnoise.sites.messages.outline import SUMMED, flattened, to_vectors
from distnoise.sites.messages.protocol import Code, Masked, Refusal
from tests.sites.planted import (
    EVERY_METHOD,
    EXTREME,
    LABELS,
    WORDS,
    body_of,
    job_for,
    planted_sites,
    released_during,
    sent_during,
)
from tests.tables import f1


def remote(service, method="partitioning", **options):
    return distnoise.scan("trees", kit=service.analyst, **job_for(method), **options).summary


def in_one_process(site_files, method="partitioning"):
    job = job_for(method)
    others = [name for name in LABELS if name not in np.atleast_1d(job["label"])]
    return distnoise.scan(site_files, id="patient", ignore=others, **job)


def assert_same_verdicts(service, summary, expected):
    for site in summary["sites"]:
        written = pd.read_parquet(service.folder / site / summary["job"] / "verdicts.parquet")
        pd.testing.assert_frame_equal(written, expected.verdicts.loc[site].reset_index(drop=True))


def run(*words):
    return subprocess.run([*DISTNOISE, *map(str, words)], capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module", params=EVERY_METHOD)
def job(request, running):
    running.wait_for("abc")
    return request.param, remote(running, request.param)


def test_three_sites_give_the_same_verdicts_as_in_one_process(job, service, site_files):
    method, summary = job
    expected = in_one_process(site_files, method)
    assert summary["rows"] == 930
    assert summary["estimated_noise_rate"] == pytest.approx(expected.summary["estimated_noise_rate"], abs=1e-5)
    assert list(summary["sites"]) == ([] if method == "rate" else ["a", "b", "c"])
    assert_same_verdicts(service, summary, expected)


def test_the_masked_totals_equal_the_unmasked_ones_and_no_single_reply_does(job, service):
    by_site = [
        [own for own in AuditLog(service.folder / s).entries(job[1]["job"]) if getattr(own, "unmasked", 0)]
        for s in "abc"
    ]
    assert len(by_site[0]) > 5
    for entries in zip(*by_site, strict=True):
        masked, plain = [body_of(own.message) for own in entries], [body_of(own.unmasked) for own in entries]
        if all(own.outline == masked[0].outline for own in masked):
            total, expected = reduce(Masked.plus, masked).as_reply(), reduce(add, map(wire.from_node, plain))
            assert summed_numbers(total) == summed_numbers(expected)
        for own, unmasked in zip(masked, plain, strict=True):
            vectors = to_vectors(dict(flattened(wire.from_node(unmasked))), own.outline, 930)
            assert not np.any(own.sums == vectors[1])
            assert np.sum(own.counts == vectors[0]) <= 2 + len(own.counts) / 1000


def summed_numbers(reply):
    fields = ("rows", "values", "cells", "counts", "triangles")
    parts = {path: part for path, part in flattened(reply) if isinstance(part, SUMMED)}
    return {path: [np.asarray(getattr(part, name, 0)).tolist() for name in fields] for path, part in parts.items()}


def numbers_in(value):
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    if isinstance(value, dict | tuple | list):
        items = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.empty(0), *map(numbers_in, items)])
    return np.ravel(value).astype(float) if isinstance(value, np.ndarray | int | float) else np.empty(0)


def test_no_marker_is_in_anything_that_a_site_sent(job, service):
    bodies = released_during(service.folder / "a", job[1]["job"])
    sent = list(map(body_of, sent_during(service.folder / "a", job[1]["job"])))
    expanded = packing.encode([own.outline if isinstance(own, Masked) else own for own in sent] + bodies).lower()
    assert b"loam" in expanded, "common levels do leave, so this search can find a name"
    assert [word for word in WORDS if word.encode() in expanded] == []
    assert not any(isinstance(part, Sketch) for body in bodies for _, part in parts_of(body))
    numbers = numbers_in(bodies)
    assert not np.isclose(numbers, EXTREME, rtol=1e-6).any()
    assert not np.isclose(numbers / 2**20, EXTREME, rtol=1e-6).any()


def test_from_the_command_line_to_each_sites_cleaned_file(service, site_files, tmp_path):
    status = json.loads(run("status", "--kit", service.analyst, "--dataset", "trees", "--json").stdout)
    ready = {"online": True, "version": distnoise.__version__, "ready": True, "problem": None}
    assert status["sites"] == dict.fromkeys("abc", ready)
    assert (
        "not ready: it has no data set 'tress'" in run("status", "--kit", service.analyst, "--dataset", "tress").stdout
    )

    scan = run("scan", "--kit", service.analyst, "--dataset", "trees", "--label", "label", "--out", tmp_path / "o")
    assert scan.returncode == 0, scan.stderr
    assert sorted(path.name for path in (tmp_path / "o").iterdir()) == ["model.bin", "report.html", "summary.json"]
    summary = json.loads((tmp_path / "o/summary.json").read_text())
    assert "site 'a', 'c' does not have it" in summary["ignored_columns"]["only_here"]
    assert "does not release" in summary["ignored_columns"]["note"]
    written = [(tmp_path / "o" / name).read_bytes() for name in ("report.html", "summary.json")]
    written.append(packing.encode(open_model(tmp_path / "o").facts))
    assert not any(word.encode() in content for word in WORDS for content in written)

    folders = {site: service.folder / site / summary["job"] for site in "abc"}
    verdicts = {site: pd.read_parquet(folder / "verdicts.parquet") for site, folder in folders.items()}
    assert f1(pd.concat(verdicts)["is_label_issue"], planted_sites()[1]) > 0.8
    for site, folder in folders.items():
        own = json.loads((folder / "summary.json").read_text())
        told = summary["sites"][site]
        assert own["flagged"] == verdicts[site]["is_label_issue"].sum()
        if site == "c":
            assert (told["flagged"], told["estimated_noise_rate"], told["noise_rate_range"]) == (None, None, None)
        else:
            assert told["flagged"] == pytest.approx(own["flagged"], abs=1 + own["rows"] / 200)
            assert told["estimated_noise_rate"] == round(own["estimated_noise_rate"], 2)
            assert told["noise_rate_range"] == pytest.approx(own["noise_rate_range"], abs=0.01)
        assert (folder / "review.xlsx").exists()
    assert verdicts["a"]["reason"][7].startswith("cannot judge")

    distnoise.apply(folders["b"], tmp_path / "clean.csv")
    changed = pd.read_csv(tmp_path / "clean.csv")["label"] != pd.read_csv(site_files["b"])["label"]
    assert changed.any()
    assert changed.equals(verdicts["b"]["action"] == "relabel")

    assert "Traceback" not in service.log("a")
    shown = run("audit", service.folder / "a", summary["job"]).stdout
    assert "committee on 'trees'  for analyst" in shown
    assert "soil: the names" in shown
    assert "'loam'" in shown


def test_a_notebook_shows_the_totals_and_the_verdicts_stay_at_the_sites(service):
    result = distnoise.scan("trees", "label", kit=service.analyst, method="partitioning")
    shown = result._repr_html_()
    assert f"{result.summary['flagged']} flagged in 930 rows" in shown
    assert (shown.count("<li>Site "), "<table" in shown) == (3, False)
    with pytest.raises(distnoise.DistnoiseError, match="stay at the sites"):
        len(result.verdicts)


def test_rate_takes_a_kit_too(service):
    printed = run("rate", "--kit", service.analyst, "--dataset", "trees", "--label", "label", "--json")
    assert json.loads(printed.stdout)["rate"] == pytest.approx(planted_sites()[1].mean(), abs=0.05)


def test_only_the_coordinator_listens_and_on_one_port(service):
    listening = {
        name: [own.laddr for own in psutil.Process(process.pid).net_connections() if not own.raddr]
        for name, process in service.processes.items()
    }
    assert listening == {"coordinator": [("127.0.0.1", service.port)], "a": [], "b": [], "c": []}


@pytest.mark.parametrize(
    ("dataset", "label", "message"),
    [
        ("tress", None, "Site 'a' has no data set 'tress'"),
        ("trees", "soil", "Site 'a' does not offer 'soil'"),
    ],
)
def test_what_a_site_does_not_offer_is_refused_by_name(service, dataset, label, message):
    with pytest.raises(distnoise.InputError, match=message):
        distnoise.scan(dataset, label, kit=service.analyst)


def test_restarts_of_a_site_and_the_coordinator_do_not_change_the_result(service, site_files):
    restarts = {"boost": "coordinator", "weigh votes": "b", "report": "c"}

    def restart(stage, done):
        if stage in restarts:
            service.restart(restarts.pop(stage))

    summary = remote(service, "committee", progress=restart, site_timeout=180)
    assert not restarts
    assert_same_verdicts(service, summary, in_one_process(site_files, "committee"))
    replies = [own.reply for own in exchanges(AuditLog(service.folder / "b"), summary["job"])[0]]
    assert sum(isinstance(reply, Refusal) and reply.code == Code.LACKS_FACTS for reply in replies) == 1


def test_sites_judge_with_a_saved_model_and_send_only_their_results(service, site_files, tmp_path):
    remote(service, "committee", out=tmp_path / "learnt")
    summary = remote(service, "committee", model=tmp_path / "learnt")
    assert summary["model"] is not None
    for site, path in site_files.items():
        written = pd.read_parquet(service.folder / site / summary["job"] / "verdicts.parquet")
        assert written["is_label_issue"].any()
        assert written["noise_score"].equals(distnoise.scan(path, model=tmp_path / "learnt").verdicts["noise_score"])
        assert len(exchanges(AuditLog(service.folder / site), summary["job"])[0]) == 2
