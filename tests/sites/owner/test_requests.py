"""A site's handling of what it is sent, sound or not."""

import shutil
import struct

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from distnoise.engine import packing
from distnoise.engine.catalogue import Sealed, seal
from distnoise.engine.messages import Agreed
from distnoise.engine.settings import Settings
from distnoise.methods.columns.requests import Inspect, Profile
from distnoise.methods.partitioning.rounds import InduceRules
from distnoise.methods.shared.forests import ForestPlan, GrowRules, Rules
from distnoise.models.trees.tree import Tree
from distnoise.sites.guard.audit import NO_JOB, AuditLog
from distnoise.sites.guard.audit_view import exchanges, in_full, in_words
from distnoise.sites.guard.masks import Masks
from distnoise.sites.guard.policy import Policy
from distnoise.sites.identity.signing import Identity
from distnoise.sites.messages.outline import Slot
from distnoise.sites.messages.protocol import Ask, Call, Code, Greeting, Hello, Refusal, Terms
from distnoise.sites.owner.offer import Offer
from distnoise.sites.owner.site import MAX_OPEN_JOBS, Site
from distnoise.table.features.encoding import CategoryColumn, Encoding, NumberColumn, Target, TextColumn
from distnoise.version import __version__
from tests.sites.planted import body_of
from tests.tables import noisy_table

IDENTITY = Identity.for_rehearsal()
FRAME = noisy_table(60)[0].assign(patient="zqpatient", secret=1)
TERMS = Terms(dataset="d", method="committee", labels=[], ignore=[], seed=0, sample_rows=1000)
HELLO = Call(version=__version__, job="20300101-000000-abcdef", sites=["a"], terms=TERMS, action=Hello())
ENCODING = Encoding([CategoryColumn("soil", ["clay", "loam"])], [Target("label", ["ash", "birch"])])
SOUND = replace(HELLO, facts=[seal(Agreed(ENCODING))], action=Ask(seal(Inspect([0], target=0))))


def new_site(folder=None, data=FRAME, **policy):
    offer = Offer(data, Settings(labels=["label"], id_column="patient", ignore=["secret"]))
    return Site("a", {"d": offer}, Policy(min_site=50, min_pool=50, **policy), folder, folder and IDENTITY)


def with_roster(site, call):
    greeting = body_of(site.handle(packing.pack(replace(HELLO, job=call.job, terms=call.terms))))
    return replace(call, roster=[greeting] if isinstance(greeting, Greeting) else [])


def code_of(site, call):
    if isinstance(call, Call) and isinstance(call.action, Ask) and not call.first_fact:
        call = with_roster(site, call)
    body = body_of(site.handle(call if isinstance(call, bytes) else packing.pack(call)))
    return body.code if isinstance(body, Refusal) else None


def asking(request):
    return replace(HELLO, action=Ask(seal(request)))


def telling(fact):
    return replace(SOUND, facts=[seal(fact)])


def job(number):
    return replace(HELLO, job=f"20300101-000000-{number:06d}")


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (replace(HELLO, job="../../etc"), Code.MALFORMED),
        (replace(HELLO, job=HELLO.job + "\n"), Code.MALFORMED),
        (replace(HELLO, sites=["b"]), Code.OTHER_SITE),
        (replace(HELLO, version="0"), Code.OTHER_VERSION),
        (replace(SOUND, first_fact=3), Code.LACKS_FACTS),
        (replace(HELLO, terms=replace(TERMS, labels=["soil"])), Code.NO_LABEL),
        (replace(HELLO, action=Ask(Sealed("os.system", msgspec.Raw(b"\x80")))), Code.MALFORMED),
        (asking(Agreed(ENCODING)), Code.MALFORMED),
        (asking(Profile([CategoryColumn("patient")])), Code.NOT_OFFERED),
        (asking(Profile([NumberColumn("secret", "number")])), Code.NOT_OFFERED),
        (asking(Profile([CategoryColumn("label")])), Code.NOT_OFFERED),
        (asking(Profile([TextColumn("soil")])), Code.NOT_OFFERED),
        (asking(Profile([NumberColumn("height", "number")])), Code.WITHHELD),
        (replace(SOUND, sites=["a", "b"]), Code.UNKNOWN_PEER),
        (replace(SOUND, missing=["b"]), Code.OTHER_SITES),
        (replace(SOUND, outline=[Slot(("classes",), "Counts", (7,))]), Code.MALFORMED),
        (replace(SOUND, outline=[Slot(("vast",), "Counts", (10**9,))]), Code.TOO_LARGE),
        (telling(Agreed(Encoding([], [Target("soil", ["clay"])]))), Code.NOT_OFFERED),
        (telling(Agreed(replace(ENCODING, columns=[CategoryColumn("patient", ["x"])]))), Code.NOT_OFFERED),
        (asking(Profile([NumberColumn("height", "vector", length=10**7)])), Code.OUT_OF_BOUNDS),
        (asking(GrowRules([ForestPlan("f", 10**7, 2, 1)], [], False)), Code.OUT_OF_BOUNDS),
        (
            telling(Rules(ForestPlan("f", 1, 1, 1), [Tree(np.array([1 << 32, 0], np.uint64), np.zeros(2))])),
            Code.OUT_OF_BOUNDS,
        ),
        (asking(Inspect([0])), Code.FAILED),
        (packing.pack(bytes(2 << 20)), Code.TOO_LARGE),
        (struct.pack("<BQ", 1, 100) + pa.compress(bytes(10**8), "zstd", asbytes=True), Code.MALFORMED),
    ],
    ids=lambda value: value.value if isinstance(value, Code) else "",
)
def test_a_bad_request_gets_its_code_and_the_site_keeps_serving(call, code, tmp_path):
    site = new_site(tmp_path, max_megabytes=1)
    assert code_of(site, call) == code
    assert code_of(site, replace(SOUND, job=job(1).job)) is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audit", "state"]


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=5)
    | st.binary(max_size=9) | st.builds(msgspec.msgpack.Ext, st.integers(-1, 9), st.binary(max_size=20)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)  # fmt: skip


def with_one_value_replaced(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 9)):
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value[key] = with_one_value_replaced(value[key], data)
        return value
    return data.draw(PLAIN)


@pytest.fixture(scope="module")
def greeted(tmp_path_factory):
    """A site's folder, and a call whose roster holds for any site that is started on it."""
    folder = tmp_path_factory.mktemp("site")
    return folder, with_roster(new_site(folder), SOUND)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.data())
def test_whatever_comes_in_the_site_answers_and_keeps_serving(greeted, data):
    folder, sound = greeted
    shutil.rmtree(folder / "audit", ignore_errors=True)
    site = new_site(folder)
    plain = bytearray(packing.encode(sound))
    damage = data.draw(st.sampled_from(["a value", "a value", "a byte", "cut short", "noise"]))
    if damage == "a value":
        plain = packing.encode(with_one_value_replaced(msgspec.msgpack.decode(plain), data))
    elif damage == "a byte":
        plain[data.draw(st.integers(0, len(plain) - 1))] = data.draw(st.integers(0, 255))
    message = packing.pack(msgspec.Raw(bytes(plain)))
    if damage == "cut short":
        message = message[: data.draw(st.integers(0, len(message) - 1))]
    elif damage == "noise":
        message = data.draw(st.binary(max_size=40))
    answer = site.handle(message)
    assert isinstance(body_of(answer), Refusal) or damage in ("a value", "a byte")
    assert b"zqpatient" not in packing.encode(body_of(answer))
    assert code_of(site, replace(SOUND, job=job(1).job)) is None


def test_limits_outlast_a_restart_and_a_torn_line(tmp_path):
    limits = {"max_requests": 3, "max_jobs_a_day": 2}
    assert [code_of(new_site(tmp_path, **limits), HELLO) for _ in range(2)] == [None, None]
    with (tmp_path / "audit" / f"{HELLO.job}.jsonl").open("ab") as log:
        log.write(b'{"event":"sent","mess')
    codes = [code_of(new_site(tmp_path, **limits), call) for call in (HELLO, HELLO, job(1), job(2))]
    assert codes == [None, Code.TOO_MANY_REQUESTS, None, Code.TOO_MANY_JOBS]
    found, damaged = exchanges(AuditLog(tmp_path), HELLO.job)
    assert (len(found), damaged) == (3, 1)
    assert next(in_words(found[0])) == "that it has 60 rows, and would contribute those of 60 people"
    assert in_full(found[0])["reply"]["card"]["labels"] == {"label": 0}
    assert [own.reply.code for own in exchanges(AuditLog(tmp_path), NO_JOB)[0]] == codes[1::2]


def test_a_job_cannot_go_on_under_other_terms_or_on_other_data(tmp_path):
    site, reseeded = new_site(tmp_path), replace(HELLO, terms=replace(TERMS, seed=1))
    assert [code_of(site, call) for call in (HELLO, reseeded)] == [None, Code.CHANGED]
    assert code_of(new_site(tmp_path), reseeded) == Code.CHANGED
    assert code_of(new_site(tmp_path, FRAME[1:]), HELLO) == Code.CHANGED


def test_jobs_in_memory_are_bounded_and_expire(monkeypatch):
    site, going_on = new_site(), replace(SOUND, first_fact=1, facts=[])
    assert [code_of(site, call) for call in (SOUND, going_on)] == [None, None]
    for number in range(MAX_OPEN_JOBS):
        code_of(site, job(number))
    assert [code_of(site, call) for call in (going_on, SOUND, going_on)] == [Code.LACKS_FACTS, None, None]
    monkeypatch.setattr("distnoise.sites.owner.site.IDLE_SECONDS", 0)
    site.drop_idle_jobs()
    assert code_of(site, going_on) == Code.LACKS_FACTS


def test_the_cause_of_a_failure_stays_in_the_sites_own_log(tmp_path, caplog):
    (tmp_path / "rows.csv").write_text("zqheader,secret,patient\n1,2,3\n")
    assert body_of(new_site(data=tmp_path / "rows.csv").handle(packing.pack(HELLO))) == Refusal(Code.UNREADABLE)
    assert "zqheader" in caplog.text


def test_nothing_leaves_that_cannot_be_recorded(tmp_path):
    (tmp_path / "audit").write_text("a file where the folder should be")
    assert code_of(new_site(tmp_path), HELLO) == Code.FAILED


def test_a_site_serves_only_the_analysts_and_methods_that_it_lists():
    site = new_site(analysts=["study"], methods=["committee"])
    assert body_of(site.handle(packing.pack(HELLO), "other")) == Refusal(Code.NO_ANALYST)
    assert isinstance(body_of(site.handle(packing.pack(HELLO), "study")), Greeting)
    site = new_site(methods=["committee"])
    assert code_of(site, replace(job(1), terms=replace(TERMS, method="cluster"))) == Code.NO_METHOD
    assert code_of(site, replace(SOUND, action=Ask(seal(InduceRules(0, target=0))))) == Code.NO_METHOD


def test_replies_count_toward_what_a_job_may_put_in_the_audit_log():
    site, wide = new_site(max_megabytes=1), Slot(("padding",), "Counts", (120_000,))
    call = with_roster(site, replace(SOUND, outline=[wide]))
    # Alone in the pool a site adds no masks, so here the padding has to be made incompressible.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Masks, "add_to", lambda masks, arrays, context: np.copyto(arrays[1], noise(arrays[1].size)))
        assert {code_of(site, call) for _ in range(12)} == {None, Code.TOO_MANY_REQUESTS}


def noise(size):
    return np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)


def test_a_listener_answers_no_request_for_sums():
    assert code_of(new_site(data=FRAME[:40]), SOUND) == Code.TOO_FEW_ROWS


def test_a_repeated_question_gets_the_logged_bytes_even_if_the_answer_would_now_differ(tmp_path, monkeypatch):
    message = packing.pack(with_roster(site := new_site(tmp_path), SOUND))
    first = site.handle(message)
    monkeypatch.setattr(Inspect, "answer", lambda request, partition: {})
    assert new_site(tmp_path).handle(message) == first
    assert body_of(first).sums.any()
