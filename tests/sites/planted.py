"""Three unlike sites, one of which has marker values that must never leave it."""

from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

from distnoise.engine import packing
from distnoise.methods import METHODS
from distnoise.sites.guard.audit import AuditLog, Sent
from distnoise.sites.guard.audit_view import exchanges
from distnoise.sites.messages.protocol import Answer
from distnoise.sites.network.comms import TESTED_VERSIONS
from tests.tables import CLASSES, noisy_table

WORDS = ["zqrarelevel", "zqpatient", "zqfreetext", "zqunparsed", "zqloneclass"]
EXTREME = 987_654_321.5
LONE_ROWS = [7, 8]
"""At site a: the only row of its class anywhere, and its only row of a class that is common at site b."""
LABELS = ["label", "tall", "wide"]
EVERY_METHOD = [*METHODS, "rate"]


def planted_sites():
    """(frames by site, wrong labels in the order a, b, c)."""
    frame, wrong = noisy_table(930, classes=4)
    frame["tall"], frame["wide"] = (frame["height"] > 20).astype(int), (frame["girth"] > 90).astype(int)
    frame["patient"] = [f"zqpatient{number}" for number in range(len(frame))]
    frame["note"] = [f"seen on visit {number} by zqfreetext" for number in range(len(frame))]
    frame["shade"] = frame["shade"].astype(str)
    at_a = np.flatnonzero(frame["label"][:500] != CLASSES[3])
    others = np.setdiff1d(frame.index, at_a)
    a, b, c = (frame.iloc[rows].reset_index(drop=True) for rows in (at_a, others[:-30], others[-30:]))
    a.loc[0:3, "soil"] = "zqrarelevel"
    a.loc[5, "height"], a.loc[6, "shade"] = EXTREME, "0.4zqunparsed"
    a.loc[LONE_ROWS, "label"] = ["zqloneclass", CLASSES[3]]
    b = b[b.columns[::-1]].assign(only_here=np.arange(len(b)) % 7)
    return {"a": a, "b": b, "c": c}, np.r_[wrong[at_a], wrong[others]]


def job_for(method):
    """Keywords of `scan` that run the method with its defaults."""
    if method == "rate":
        from distnoise.methods.rate import NoiseRate

        return {"label": "label", "method": NoiseRate()}
    if method == "cost-guided":
        costs = pd.DataFrame(np.triu(np.ones((4, 4))) + 1 - 2 * np.eye(4), CLASSES[:4], CLASSES[:4])
        return {"label": "label", "method": method, "costs": costs}
    return {"label": LABELS[1:] if method == "mr-knn" else "label", "method": method}


def sent_during(folder, job):
    return [entry.message for entry in AuditLog(folder).entries(job) if isinstance(entry, Sent)]


def released_during(folder, job):
    """Each reply without its masks."""
    return [own.reply for own in exchanges(AuditLog(folder), job)[0]]


def body_of(answer):
    return packing.unpack(answer, Answer).body


def require_tested_distributed():
    if version("distributed") not in TESTED_VERSIONS:
        pytest.skip("sites refuse to start on this version of distributed")
