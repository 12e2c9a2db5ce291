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
from distnoise.sites.identity.signing import key_fingerprint, subject

VALID_FOR = timedelta(days=3653)
_CLOCK_ERROR = timedelta(days=1)
_USAGES = "content_commitment key_encipherment data_encipherment key_agreement encipher_only decipher_only"


def update_kits(
    folder: Path,
    address: str | None,
    sites: Sequence[str],
    analysts: Sequence[str],
    revoke: Sequence[str],
    requests: Sequence[Path] = (),
) -> dict[str, str]:
    """Create the authority if needed, then revoke and issue kits. Each name is returned as revoked, issued or kept.

    The kit for one of the `requests` has no key, which stays with the site that made it.
    """
    own_keys = dict(map(_read_request, requests))
    wanted = [(name, SITE) for name in (*sites, *own_keys)] + [(name, ANALYST) for name in analysts]
    is_new = not (folder / AUTHORITY).exists()
    address = _address(folder, address, is_new)
    members = Members() if is_new else Kit.load(folder / COORDINATOR, COORDINATOR).members()
    _check_names(wanted, revoke, members)

    for name in own_keys.keys() & set(members.names(SITE)) - set(revoke):
        raise InputError(f"Site {name!r} has a kit already. To replace it, add --revoke {name}.")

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
            members.members[name] = Member(role, _issue(folder, KitSettings(role, name, address), own_keys.get(name)))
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


def make_own_key(folder: Path, site: str) -> str:
    """Write a site's key, and a request for the organiser to sign. Returns the key's fingerprint."""
    if not kit.is_name(site):
        raise InputError(f"{site!r} cannot be a name. Use {kit.NAME_RULE}.")
    if (folder / kit.KEY).exists():
        raise InputError(f"{folder} has a key already. Choose another folder.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = _new_key(folder)
    request = x509.CertificateSigningRequestBuilder().subject_name(subject(SITE, site)).sign(key, hashes.SHA256())
    _write(folder / kit.REQUEST, request.public_bytes(Encoding.PEM))
    return key_fingerprint(key.public_key())


def _read_request(path: Path) -> tuple[str, ec.EllipticCurvePublicKey]:
    try:
        request = x509.load_pem_x509_csr(path.read_bytes())
        (name,), key = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME), request.public_key()
        if request.is_signature_valid and isinstance(key, ec.EllipticCurvePublicKey):
            return str(name.value), key
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        pass
    raise InputError(f"{path} is not the {kit.REQUEST} that `distnoise key` writes.")


def _new_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    key, pem = (
        ec.generate_private_key(ec.SECP256R1()),
        (serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
    _write(folder / kit.KEY, key.private_bytes(Encoding.PEM, *pem))
    return key


def _issue(folder: Path, settings: KitSettings, own_key: ec.EllipticCurvePublicKey | None = None) -> str:
    """Write one kit, and return its certificate's fingerprint. The authority signs its own."""
    own, authority = folder / settings.name, folder / AUTHORITY
    own.mkdir(mode=0o700, exist_ok=True)
    if own_key is not None:
        (own / kit.KEY).unlink(missing_ok=True)
    key = own_key or _new_key(own).public_key()
    signer = serialization.load_pem_private_key((authority / kit.KEY).read_bytes(), None)
    certificate = _certificate(settings, key, cast(ec.EllipticCurvePrivateKey, signer))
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
        .subject_name(subject(settings.role, settings.name))
        .issuer_name(subject(AUTHORITY, AUTHORITY))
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


def _json(stored: kit.Stored) -> bytes:
    return msgspec.json.format(msgspec.json.encode(stored)) + b"\n"


def _write(path: Path, content: bytes) -> None:
    """Readable by its owner only from the start, and never seen half written by a running coordinator."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)
