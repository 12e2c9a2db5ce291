"""Seeded hashes, the source of all per-row randomness: a row gets the same draw wherever it is read."""

import hashlib

import numpy as np

from distnoise.models.kernel import Array


def salt(*parts: object) -> int:
    """A 64-bit number that depends on `parts` alone, and is the same in every process."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def scramble(keys: Array, *parts: object) -> Array:
    """Map 64-bit keys one to one onto numbers that look random, differently for each `parts`."""
    mixed: Array = (keys.astype(np.uint64) + np.uint64(salt(*parts))) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(keys: Array, *parts: object) -> Array:
    """One draw from [0, 1) per key."""
    return (scramble(keys, *parts) >> np.uint64(11)) * 2.0**-53


def buckets(keys: Array, count: int, *parts: object) -> Array:
    """One draw from range(count) per key."""
    return (uniform(keys, *parts) * count).astype(np.int32)


def hash_rows(codes: Array, seed: int) -> Array:
    """One key per row of bytes; equal rows get equal keys."""
    factors = scramble(np.arange(codes.shape[1]), seed, "copies") | np.uint64(1)
    keys: Array = np.einsum("ij,j->i", codes, factors)
    return keys
