"""Masked sums: a site adds random numbers to its reply, which cancel only in the total over all contributing sites.

Each pair of sites shares an X25519 secret. From it both draw the same ChaCha20 stream, which one adds and the other
subtracts. The stream is keyed by all that the site was told and asked, so masks cancel only if every site was told
and asked the same. Nothing is ever unmasked: a site that is down is waited for.
"""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from distnoise.models.kernel import Array
from distnoise.sites.messages.protocol import Card


def _derived(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, purpose).derive(secret)


def job_key(site_secret: bytes, job: bytes) -> X25519PrivateKey:
    """The site's key for one job. It follows from a stored secret, so a site that restarts has it again."""
    return X25519PrivateKey.from_private_bytes(_derived(site_secret, b"distnoise job key" + job))


class Masks:
    def __init__(self, site: str, key: X25519PrivateKey, contributors: Sequence[Card]) -> None:
        peers = [card for card in contributors if card.site != site]
        self._shared = [(site < own.site, key.exchange(X25519PublicKey.from_public_bytes(own.key))) for own in peers]

    def add_to(self, arrays: Sequence[Array], context: bytes) -> None:
        """Mask arrays of unsigned integers in place. A `context` must never be used for other numbers."""
        for adds, secret in self._shared:
            # Each context has a key of its own, so the nonce can be fixed.
            key = _derived(secret, b"distnoise mask" + context)
            stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
            for array in arrays:
                mask = np.frombuffer(stream.update(bytes(array.nbytes)), array.dtype.newbyteorder("<"))
                (np.add if adds else np.subtract)(array, mask, out=array)
