"""A consortium's own certificate authority, which issues and revokes kits."""

import os
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from distnoise.errors import InputError, nearest
from distnoise.sites.identity import kit
from distnoise.sites.identity.kit import ANALYST, AUTHORITY, COORDINATOR, SITE, Kit, KitSettings, Member, Members

VALID_FOR = timedelta(days=3653)
_CLOCK_ERROR = timedelta(days=1)
_USAGES = "content_commitment key_encipherment data_encipherment key_agreement encipher_only decipher_only"


def update_kits(
    folder: Path, address: str | None, sites: Sequence[str], analysts: Sequence[str], revoke: Sequence[str]
) -> dict[str, str]:
    """Create the authority if needed, then revoke and issue kits. Each name is returned as revoked, issued or kept."""
    wanted = [(name, SITE) for name in sites] + [(name, ANALYST) for name in analysts]
    is_new = not (folder / AUTHORITY).exists()
    address = _address(folder, address, is_new)
    members = Members() if is_new else Kit.load(folder / COORDINATOR, COORDINATOR).members()
    _check_names(wanted, revoke, members)

    done = dict.fromkeys(revoke, "revoked")
    for name in revoke:
        members.members[name].revoked = True
    if is_new:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for role in (AUTHORITY, COORDINATOR):
            _issue(folder, KitSettings(role, role, address))
        done[COORDINATOR] = "issued"
    for name, role in wanted:
        if name in members.members and not members.members[name].revoked:
            done.setdefault(name, "kept")
        else:
            members.members[name] = Member(role, _issue(folder, KitSettings(role, name, address)))
            done[name] = "issued"
    _write(folder / COORDINATOR / kit.MEMBERS, _json(members))
    return done


def _address(folder: Path, given: str | None, is_new: bool) -> str:
    if not is_new:
        known = Kit.load(folder / AUTHORITY, AUTHORITY).coordinator
        if given not in (None, known):
            raise InputError(f"The kits in {folder} are for the coordinator {known}. Leave out --coordinator.")
        return known
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty and has no {AUTHORITY} folder. Choose another, or put that back.")
    if given is None:
        raise InputError("New kits need the coordinator's address: --coordinator HOST:PORT.")
    kit.host_and_port(given)
    return given


def _check_names(wanted: list[tuple[str, str]], revoke: Sequence[str], members: Members) -> None:
    for name in set(revoke) - members.members.keys():
        raise InputError(f"There is no site or analyst {name!r} to revoke. {nearest(name, members.members)}")
    taken = {name.lower(): (name, own.role) for name, own in members.members.items()}
    taken |= {role: (role, role) for role in (AUTHORITY, COORDINATOR)}
    for name, role in wanted:
        if not kit.is_name(name):
            raise InputError(f"{name!r} cannot be a name. Use {kit.NAME_RULE}.")
        # Some file systems take no notice of case.
        if (holder := taken.setdefault(name.lower(), (name, role))) != (name, role):
            raise InputError(f"The name {name!r} is taken by the {holder[1]} {holder[0]!r}. Choose another.")


def _issue(folder: Path, settings: KitSettings) -> str:
    """Write one kit, and return its certificate's fingerprint. The authority signs its own."""
    key = ec.generate_private_key(ec.SECP256R1())
    pem = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    own, authority = folder / settings.name, folder / AUTHORITY
    own.mkdir(mode=0o700, exist_ok=True)
    _write(own / kit.KEY, key.private_bytes(Encoding.PEM, *pem))
    signer = serialization.load_pem_private_key((authority / kit.KEY).read_bytes(), None)
    certificate = _certificate(settings, key.public_key(), cast(ec.EllipticCurvePrivateKey, signer))
    _write(own / kit.CERTIFICATE, certificate.public_bytes(Encoding.PEM))
    _write(own / kit.CA, (authority / kit.CERTIFICATE).read_bytes())
    _write(own / kit.SETTINGS, _json(settings))
    return kit.fingerprint(certificate.public_bytes(Encoding.DER))


def _certificate(
    settings: KitSettings, key: ec.EllipticCurvePublicKey, signer: ec.EllipticCurvePrivateKey
) -> x509.Certificate:
    now, signs = datetime.now(UTC), settings.role == AUTHORITY
    usage = x509.KeyUsage(
        digital_signature=True, key_cert_sign=signs, crl_sign=signs, **dict.fromkeys(_USAGES.split(), False)
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(_subject(settings.role, settings.name))
        .issuer_name(_subject(AUTHORITY, AUTHORITY))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_ERROR)
        .not_valid_after(now + VALID_FOR)
        .add_extension(x509.BasicConstraints(ca=signs, path_length=0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if not signs:
        # TLS itself then refuses any certificate but the coordinator's at the listening end.
        listens = settings.role == COORDINATOR
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if listens else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    return builder.sign(signer, hashes.SHA256())


def _subject(role: str, name: str) -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: "distnoise", NameOID.ORGANIZATIONAL_UNIT_NAME: role, NameOID.COMMON_NAME: name}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items()])


def _json(stored: kit.Stored) -> bytes:
    return msgspec.json.format(msgspec.json.encode(stored)) + b"\n"


def _write(path: Path, content: bytes) -> None:
    """Readable by its owner only from the start, and never seen half written by a running coordinator."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)
