"""Random numbers that follow from a seed and some names, and are the same in every release.

numpy's generators promise no such thing, and a stored model's features are rebuilt from these.
"""

import hashlib
import json
from functools import cache

import numpy as np
from scipy.special import ndtri

from .typing import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_QUANTILES = 2**16


def key_of(*names: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(names).encode(), digest_size=8).digest())


def mixed(values: Array) -> Array:
    """Scramble 64-bit integers, as SplitMix64 does."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def normal_rows(keys: Array, count: int) -> Array:
    """Return ``count`` standard normal numbers for each key."""
    bits = _bits(keys, -(-count // 4)).astype("<u8", copy=False).view("<u2")
    return _normal_quantiles()[bits[:, :count]]


class Draws:
    """A stream of random numbers."""

    def __init__(self, *names: int | str) -> None:
        self._key, self._n_calls = key_of(*names), 0

    def uniform(self, count: int, low: float = 0.0, high: float = 1.0) -> Array:
        return low + (high - low) * (_bits(self._keys(1), count)[0] >> np.uint64(11)) / 2.0**53

    def normal(self, n_rows: int, count: int) -> Array:
        return normal_rows(self._keys(n_rows), count)

    def signs(self, count: int) -> Array:
        return np.where(self.uniform(count) < 0.5, -1.0, 1.0)

    def permutation(self, count: int) -> Array:
        return np.argsort(self.uniform(count), kind="stable")

    def _keys(self, count: int) -> Array:
        self._n_calls += 1
        return _bits(np.array([key_of(self._key, self._n_calls)], np.uint64), count)[0]


def _bits(keys: Array, count: int) -> Array:
    return mixed(keys[:, None] + _GOLDEN * np.arange(1, count + 1, dtype=np.uint64))


@cache
def _normal_quantiles() -> Array:
    # Rounded, so that the last digits of another version of scipy do not matter.
    return ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES).astype(np.float32).astype(np.float64)
