import json
import re
from pathlib import Path

import pytest

import distnoise
from benchmarks.patients import patients
from distnoise.engine import packing
from distnoise.sites.guard.audit import AuditLog, Received
from distnoise.sites.guard.audit_view import job_lines, jobs_in_full

WRITTEN_BY_0_2_0 = Path(__file__).parents[2] / "stored" / "audit-0.2.0"
"""One site's logs of several methods, with every type of reply, and what that version printed for each."""


@pytest.mark.parametrize("job", AuditLog(WRITTEN_BY_0_2_0).jobs())
def test_a_log_of_an_earlier_version_shows_every_request_and_name_that_it_did_then(job):
    log = AuditLog(WRITTEN_BY_0_2_0)
    now, then = "\n".join(job_lines(log, job, in_detail=True)), (WRITTEN_BY_0_2_0 / f"{job}.txt").read_text()
    for shown in (r"(?m)^\S.*", r"'\w+'", r"[\d,]+ (?:trees?|lists?) with [\d,]+ rules", r"from \S+ to [^\s,]+"):
        assert re.findall(shown, now) == re.findall(shown, then)
    assert re.findall(r"(?:smallest of|each on) (\d+)", now) == re.findall(r"each on (\d+)", then)
    assert "Sums and counts left without masks." in now
    in_full = jobs_in_full(log, [job])["jobs"][job]
    assert all(own["request"]["job"] == job and own["reply"] is not None for own in in_full)
    assert "unreadable" not in json.dumps(in_full, default=repr)


def test_a_request_is_shown_whole_though_no_class_has_its_fields(tmp_path):
    call = {
        "terms": {"dataset": "trees", "method": "retired", "dropped_since": 3},
        "action": {"type": "Ask", "request": {"kind": "Retired", "fields": {"depth": 2}}},
    }
    log = AuditLog(tmp_path)
    log.append("job", Received(analyst="study", size=1, message=packing.pack(call)))
    words = "\n".join(job_lines(log, "job", in_detail=True))
    assert "retired on 'trees'" in words
    assert "Retired: 0 bytes left" in words
    assert jobs_in_full(log, ["job"])["jobs"]["job"][0]["request"] == call


def test_the_owner_reads_what_was_masked_the_fewest_people_and_the_counts_of_one(tmp_path):
    sites = {name: patients(rows, rows)[0] for name, rows in {"a": 600, "b": 700, "small": 60}.items()}
    strict = {"small": distnoise.Policy(min_pool=2000), "a": distnoise.Policy(min_rows=7)}
    job = distnoise.scan(sites, "label", out=tmp_path, policy=strict).summary["job"]
    words = {site: "\n".join(job_lines(AuditLog(tmp_path / site), job, in_detail=True)) for site in sites}
    assert "They show only in totals with site 'b'." in words["a"]
    assert "The smallest group behind a name, rule or sum had 7 people." in words["a"]
    assert re.search(r"[\d,]+ of the [\d,]+ counts are a one, masked", words["a"])
    assert "No sums, counts, rules or values left." in words["small"]
    assert "nothing about its result" in words["small"]
