import json
from pathlib import Path

import pytest

from distnoise.sites.guard.audit import AuditLog, Received
from distnoise.sites.guard.audit_view import job_lines, jobs_in_full
from distnoise.sites.messages import wire

WRITTEN_BY_0_2_0 = Path(__file__).parents[2] / "stored" / "audit-0.2.0"
"""One site's logs of several methods, with every type of reply, and what that version printed for each."""


@pytest.mark.parametrize("job", AuditLog(WRITTEN_BY_0_2_0).jobs())
def test_a_log_of_an_earlier_version_reads_as_it_did_then(job):
    log = AuditLog(WRITTEN_BY_0_2_0)
    assert list(job_lines(log, job, in_detail=True)) == (WRITTEN_BY_0_2_0 / f"{job}.txt").read_text().splitlines()
    in_full = jobs_in_full(log, [job])["jobs"][job]
    assert all(own["request"]["job"] == job and own["reply"] is not None for own in in_full)
    assert "unreadable" not in json.dumps(in_full, default=repr)


def test_a_request_is_shown_whole_though_no_class_has_its_fields(tmp_path):
    call = {
        "terms": {"dataset": "trees", "method": "retired", "dropped_since": 3},
        "action": {"type": "Ask", "request": {"kind": "Retired", "fields": {"depth": 2}}},
    }
    log = AuditLog(tmp_path)
    log.append("job", Received(analyst="study", size=1, message=wire.pack(call)))
    words = "\n".join(job_lines(log, "job", in_detail=True))
    assert "retired on 'trees'" in words
    assert "Retired: 0 bytes left" in words
    assert jobs_in_full(log, ["job"])["jobs"]["job"][0]["request"] == call
