"""Signatures between sites, which never connect to each other and so cannot rely on TLS."""

import hashlib
from dataclasses import dataclass
from typing import Self, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import NameOID

from distnoise.errors import InputError
from distnoise.sites.identity.kit import CA, CERTIFICATE, KEY, SITE, Kit

_ECDSA = ec.ECDSA(hashes.SHA256())


class SignatureError(Exception):
    pass


def subject(role: str, name: str) -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: "distnoise", NameOID.ORGANIZATIONAL_UNIT_NAME: role, NameOID.COMMON_NAME: name}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items()])


def key_fingerprint(key: CertificatePublicKeyTypes) -> str:
    """What the owners tell each other, and pin in their policies."""
    return hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()


@dataclass(frozen=True)
class Identity:
    key: ec.EllipticCurvePrivateKey
    certificate: bytes
    """DER."""
    authority: x509.Certificate | None
    """None in a rehearsal, where one caller owns every site. A bare public key then stands for the certificate."""

    @classmethod
    def of(cls, kit: Kit) -> Self:
        try:
            key = serialization.load_pem_private_key((kit.folder / KEY).read_bytes(), None)
            own, authority = (x509.load_pem_x509_certificate((kit.folder / n).read_bytes()) for n in (CERTIFICATE, CA))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot use {CA}, {CERTIFICATE} and {KEY} in {kit.folder}: {error}.") from None
        if own.public_key() != key.public_key():
            raise InputError(f"In {kit.folder}, {CERTIFICATE} was not issued for {KEY}. Ask the organiser for another.")
        return cls(cast(ec.EllipticCurvePrivateKey, key), own.public_bytes(Encoding.DER), authority)

    @classmethod
    def for_rehearsal(cls) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        return cls(key, key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo), None)

    @property
    def fingerprint(self) -> str:
        return key_fingerprint(self.key.public_key())

    def sign(self, statement: bytes) -> bytes:
        return self.key.sign(statement, _ECDSA)

    def verify(self, site: str, certificate: bytes, signature: bytes, statement: bytes) -> str:
        """Check that `site` signed the statement, and return its key's fingerprint."""
        try:
            key = self._key_of(site, certificate)
            key.verify(signature, statement, _ECDSA)
        except (InvalidSignature, ValueError, TypeError):
            raise SignatureError("it is not signed with a kit of that site") from None
        return key_fingerprint(key)

    def _key_of(self, site: str, certificate: bytes) -> ec.EllipticCurvePublicKey:
        if self.authority is None:
            return cast(ec.EllipticCurvePublicKey, serialization.load_der_public_key(certificate))
        theirs = x509.load_der_x509_certificate(certificate)
        theirs.verify_directly_issued_by(self.authority)
        if theirs.subject != subject(SITE, site):
            raise ValueError("another party's certificate")
        return cast(ec.EllipticCurvePublicKey, theirs.public_key())
