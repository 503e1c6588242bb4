"""From strings to hashed n-grams, and from those to a dense random projection."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import fft

from .._utils.typing import Array
from ._hashing import Draws, mixed
from ._tuned import CHARACTER_NGRAMS, TEXT_BUCKETS, WORD_WEIGHT

# Han and kana. These scripts have no spaces, so each sign counts as a word.
_SIGNS = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_SIGNS}]|[^ {_SIGNS}]+")
# Thai, Lao, Myanmar and Khmer have none either, and spell a word with several letters.
_UNSPACED = re.compile(f"[{_SIGNS}]|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{{2}}")
_SPACE = ord(" ")
_ROW_SHIFT = np.uint64(40)


class _Separators(dict[int, int]):
    """A table for ``str.translate`` that turns punctuation, blanks and controls into spaces."""

    def __missing__(self, code: int) -> int:
        return self.setdefault(
            code, _SPACE if unicodedata.category(chr(code))[0] in "PZC" else code
        )


_SEPARATORS = _Separators()


def count_words(text: str) -> float:
    """Estimate the number of words, in any script."""
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)


def ngram_rows(texts: Sequence[str]) -> Array:
    """Return a row of length 1 for each text, with a signed entry for each n-gram that it holds."""
    runs = [
        unicodedata.normalize("NFKC", t).casefold().translate(_SEPARATORS).split() for t in texts
    ]
    rows = _bucketed(*_character_hashes(runs), len(texts))
    rows += WORD_WEIGHT * _bucketed(*_word_hashes(runs), len(texts))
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


def _word_hashes(runs: list[list[str]]) -> tuple[Array, Array]:
    """Return the row and the hash of each word, and of each pair of neighbours."""
    words = [_WORD.findall(" ".join(each)) for each in runs]
    grams = [[*each, *map(" ".join, pairwise(each))] for each in words]
    hashes = np.array([zlib.crc32(gram.encode()) for each in grams for gram in each], np.uint64)
    return np.repeat(np.arange(len(runs)), list(map(len, grams))), mixed(~hashes)


def _character_hashes(runs: list[list[str]]) -> tuple[Array, Array]:
    """Return the row and the hash of each n-gram within a word, or with the space at its end."""
    padded = [f" {'  '.join(each)} " for each in runs]
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), "<u4").astype(np.uint64)
    row = np.repeat(np.arange(len(runs)), list(map(len, padded)))
    is_space, hashes = codes == _SPACE, mixed(codes)
    is_whole, found = np.ones(len(codes), bool), []
    for n in range(2, max(CHARACTER_NGRAMS) + 1):
        hashes = mixed(hashes[:-1] + codes[n - 1 :])
        count = len(hashes)
        if n == 2:
            is_whole = ~(is_space[:-1] & is_space[1:])
        else:
            is_whole = is_whole[:count] & ~is_space[n - 2 :][:count]
        if n in CHARACTER_NGRAMS:
            found.append((row[:count][is_whole], hashes[is_whole]))
    return np.concatenate([each[0] for each in found]), np.concatenate([each[1] for each in found])


def _bucketed(rows: Array, hashes: Array, n_rows: int) -> Array:
    """Count each n-gram once in its row, so that the row has a length of about 1."""
    low_bits = (np.uint64(1) << _ROW_SHIFT) - np.uint64(1)
    distinct = np.unique(rows.astype(np.uint64) << _ROW_SHIFT | hashes & low_bits)
    rows, bits = (distinct >> _ROW_SHIFT).astype(np.intp), (distinct & low_bits).astype(np.int64)
    values = np.where(bits & TEXT_BUCKETS, 1.0, -1.0) / np.sqrt(np.bincount(rows)[rows])
    places = rows * TEXT_BUCKETS + bits % TEXT_BUCKETS
    sums = np.bincount(places, values, n_rows * TEXT_BUCKETS).astype(np.float64, copy=False)
    return sums.reshape(n_rows, TEXT_BUCKETS)
