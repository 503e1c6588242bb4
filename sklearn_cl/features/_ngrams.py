"""From hashed n-grams to a dense random projection."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import fft

from .._utils.hashing import Draws
from .._utils.typing import Array
from ..reading import ngram_hashes
from ._tuned import TEXT_BUCKETS, WORD_WEIGHT

_ROW_SHIFT = np.uint64(40)


def ngram_rows(texts: Sequence[str]) -> Array:
    """Return a row of length 1 for each text, with a signed entry for each n-gram that it holds."""
    characters, words = ngram_hashes(texts)
    rows = _bucketed(*characters, len(texts)) + WORD_WEIGHT * _bucketed(*words, len(texts))
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def projected(texts: Sequence[str], count: int, seed: int, name: str = "") -> Array:
    """Return ``count`` random projections of each text's n-grams, each of variance 1.

    Random signs and a cosine transform, twice over, act as a Gaussian matrix and need no memory.
    """
    rows, parts = ngram_rows(texts) * TEXT_BUCKETS**0.5, []
    for start in range(0, max(count, 1), TEXT_BUCKETS):
        values = rows
        for signs in _signs(seed, name, start):
            values = fft.dct(values * signs, norm="ortho", overwrite_x=True)
        parts.append(values[:, : count - start])
    return np.hstack(parts)


@lru_cache(maxsize=16)
def _signs(seed: int, name: str, start: int) -> tuple[Array, Array]:
    draws = Draws(seed, "text", name, start)
    return draws.signs(TEXT_BUCKETS), draws.signs(TEXT_BUCKETS)


def _bucketed(rows: Array, hashes: Array, n_rows: int) -> Array:
    """Count each n-gram once in its row, so that the row has a length of about 1."""
    low_bits = (np.uint64(1) << _ROW_SHIFT) - np.uint64(1)
    distinct = np.unique(rows.astype(np.uint64) << _ROW_SHIFT | hashes & low_bits)
    rows, bits = (distinct >> _ROW_SHIFT).astype(np.intp), (distinct & low_bits).astype(np.int64)
    values = np.where(bits & TEXT_BUCKETS, 1.0, -1.0) / np.sqrt(np.bincount(rows)[rows])
    places = rows * TEXT_BUCKETS + bits % TEXT_BUCKETS
    sums = np.bincount(places, values, n_rows * TEXT_BUCKETS).astype(np.float64, copy=False)
    return sums.reshape(n_rows, TEXT_BUCKETS)
