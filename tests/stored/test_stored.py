"""format-1/ was written by version 0.1.0: a reviewed scan, what `apply` made of it, and a site's audit log."""

from pathlib import Path

import distnoise
from distnoise.sites.guard.audit import AuditLog
from distnoise.sites.guard.audit_view import exchanges, job_lines

STORED = Path(__file__).with_name("format-1")


def test_a_reviewed_scan_still_gives_the_same_cleaned_file(tmp_path):
    done = distnoise.apply(STORED / "scan", tmp_path / "clean.csv", data=STORED / "trees.csv")
    assert (done["decisions"], done["removed"]) == (2, 1)
    assert (tmp_path / "clean.csv").read_bytes() == (STORED / "clean.csv").read_bytes()


def test_its_sheet_and_change_log_still_confirm_rows():
    result = distnoise.scan(STORED / "clean.csv", "label", decisions=STORED / "scan" / "review.xlsx")
    assert (result.verdicts["reason"] == "confirmed by a reviewer").sum() == 1


def test_an_audit_log_still_reads_whole():
    log = AuditLog(STORED / "site")
    (job,) = log.jobs()
    found, damaged = exchanges(log, job)
    assert not damaged
    assert all(own.call and own.reply is not None for own in found)
    assert any("InduceRules" in line for line in job_lines(log, job, in_detail=True))
