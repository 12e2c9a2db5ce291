"""Whom the coordinator admits, and to what."""

import socket
import ssl
import stat
import struct
from contextlib import contextmanager

import pandas as pd
import pytest
from distributed import Client, Security, WorkerPlugin

from benchmarks.consortium import wait_until
from distnoise.engine import packing
from distnoise.engine.packing import MAX_MESSAGE_MEGABYTES
from distnoise.errors import DistnoiseError, InputError
from distnoise.sites.identity.authority import update_kits
from distnoise.sites.identity.kit import ANALYST, Kit
from distnoise.sites.messages.protocol import Code
from distnoise.sites.network import comms, framing
from distnoise.sites.network.link import Link, receive
from tests.sites.planted import body_of


@contextmanager
def connection(service, kit):
    """Trusts the real coordinator, and shows it the certificate in `kit`, if any."""
    context = ssl.create_default_context(cafile=service.analyst / "ca.pem")
    context.check_hostname = False
    if kit is not None:
        context.load_cert_chain(kit / "cert.pem", kit / "key.pem")
    with context.wrap_socket(socket.create_connection(("127.0.0.1", service.port), 60)) as line:
        line.sendall(framing.frame(framing.HANDSHAKE))
        receive(line)
        yield line


def say(service, kit, message):
    with connection(service, kit) as line:
        line.sendall(framing.frame(message))
        while (answer := receive(line)) == framing.STILL_WAITING:
            pass
        return answer


def as_site(name, resource=None):
    resources = {f"site:{resource or name}": 1}
    return {"op": "register-worker", "name": name, "resources": resources} | comms.registration("tls://127.0.0.1:0")


STATUS = {"op": "status"}


def test_no_certificate_and_another_authoritys_are_refused(service, tmp_path):
    update_kits(tmp_path, f"127.0.0.1:{service.port}", [], ["analyst"], [])
    assert say(service, service.analyst, STATUS) == dict.fromkeys("abc", True)
    for kit in (None, tmp_path / "analyst", service.kits / "coordinator"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            say(service, kit, STATUS)
    with pytest.raises(DistnoiseError, match="not this kit's coordinator"):
        Link(Kit.load(tmp_path / "analyst", ANALYST)).status()


@pytest.mark.parametrize(
    ("kit", "message", "reason"),
    [
        ("b", as_site("a"), "can only serve as that site"),
        ("b", as_site("b", resource="a"), "can only serve as that site"),
        ("b", as_site("b"), "already connected"),
        ("b", STATUS, "can only serve as that site"),
        ("b", {"op": "register-client", "client": "b"}, "can only serve as that site"),
        ("b", {"op": "round", "sites": ["a"], "message": b"", "pool": False, "timeout": 1}, "can only serve"),
        ("authority", STATUS, "not on the coordinator's list"),
        ("analyst", as_site("a"), "cannot serve as a site"),
    ],
)
def test_a_kit_serves_only_in_its_own_role_and_name(service, kit, message, reason):
    assert reason in say(service, service.kits / kit, message)["reason"]
    assert service.online() == set("abc")


def test_a_running_coordinator_follows_added_and_revoked_kits(service):
    update_kits(service.kits, None, ["d"], [], [])
    with (
        connection(service, service.kits / "d") as site,
        connection(service, service.kits / "leaver") as leaver,
    ):
        site.sendall(framing.frame(as_site("d")))
        assert receive(site)["status"] == "OK"
        leaver.sendall(framing.frame(STATUS))
        assert receive(leaver)["d"] is True
        update_kits(service.kits, None, [], [], ["d", "leaver"])
        for line in (site, leaver):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                receive(line)
    assert "revoked" in say(service, service.kits / "d", as_site("d"))["reason"]
    with pytest.raises(DistnoiseError, match="revoked"):
        Link(Kit.load(service.kits / "leaver", ANALYST)).status()
    assert say(service, service.analyst, STATUS) == dict.fromkeys("abc", True)


def test_ordinary_dask_calls_are_refused_with_the_analysts_kit(service, tmp_path):
    canary, kit = tmp_path / "canary", service.analyst
    (tmp_path / "module.py").write_text(f"open({str(canary)!r}, 'w')")
    files = {"tls_ca_file": "ca.pem", "tls_client_cert": "cert.pem", "tls_client_key": "key.pem"}
    security = Security(require_encryption=True, **{key: str(kit / name) for key, name in files.items()})
    with Client(f"tls://127.0.0.1:{service.port}", security=security, set_as_default=False) as client:
        for call in (
            lambda: client.run(canary.touch),
            lambda: client.run_on_scheduler(canary.touch),
            lambda: client.submit(canary.touch, resources={"site:a": 1}).result(60),
            lambda: client.submit(pd.DataFrame, actor=True).result(60),
            lambda: client.register_plugin(WorkerPlugin()),
            lambda: client.upload_file(str(tmp_path / "module.py")),
            lambda: client.scatter([1]),
            lambda: client.get_worker_logs(),
            lambda: client.dump_cluster_state(str(tmp_path / "state")),
            lambda: client.retire_workers(["a"]),
        ):
            with pytest.raises(PermissionError, match="refuses Dask's own calls"):
                call()
    assert not canary.exists()
    assert service.online() == set("abc")


def test_malformed_and_oversized_messages_are_refused_and_all_keep_serving(service):
    vast = struct.pack("<BQ", packing.FORMAT_VERSION, (MAX_MESSAGE_MEGABYTES << 20) + 1) + b"x"
    for message, code in [
        (b"", Code.MALFORMED),
        (packing.pack({"job": "../x"}), Code.MALFORMED),
        (vast, Code.TOO_LARGE),
    ]:
        asked = {"op": "round", "sites": ["a"], "message": message, "pool": True, "timeout": 60}
        assert body_of(say(service, service.analyst, asked)["answers"]["a"]).code == code
    for garbage in (
        struct.pack("Q", 2**40),
        struct.pack("3Q", 16, 9, 9),
        framing.frame([1]),
        framing.frame({"op": "round"}),
    ):
        with connection(service, service.analyst) as line:
            line.sendall(garbage)
            with pytest.raises((ssl.SSLError, ConnectionError)):
                receive(line)
    wait_until(lambda: "too large" in service.log("coordinator"), "the coordinator says why")
    assert service.online() == set("abc")


def test_kits_are_private_and_adding_one_leaves_the_others_alone(tmp_path):
    update_kits(tmp_path / "kits", "hub.example.org:8786", ["a"], ["ann"], [])
    keys = {path: path.read_bytes() for path in tmp_path.glob("kits/*/key.pem")}
    assert len(set(keys.values())) == 4
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys} == {0o600}
    assert update_kits(tmp_path / "kits", None, ["a", "b"], [], []) == {"a": "kept", "b": "issued"}
    assert {path: path.read_bytes() for path in keys} == keys


@pytest.mark.parametrize(
    ("address", "sites", "analysts", "revoke", "message"),
    [
        ("hub", [], [], [], "not an address"),
        (None, ["a"], [], [], "--coordinator"),
        ("hub:1", ["../a"], [], [], "cannot be a name"),
        ("hub:1", ["Coordinator"], [], [], "is taken"),
        ("hub:1", ["a"], ["a"], [], "is taken by the site"),
        ("hub:1", ["a"], [], ["b"], "no site or analyst 'b'"),
    ],
)
def test_bad_kit_options_write_nothing(tmp_path, address, sites, analysts, revoke, message):
    with pytest.raises(InputError, match=message):
        update_kits(tmp_path, address, sites, analysts, revoke)
    assert not list(tmp_path.iterdir())
