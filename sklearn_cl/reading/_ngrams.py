"""From strings to the hashes of their n-grams. Stored models depend on these hashes."""

import re
import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .._core.hashing import mixed
from .._core.spelling import words_of
from .._typing import Array

# Compared on Banking77 alone: n-grams of characters have from two up to this many.
_MOST_CHARACTERS = 4
# Han and kana. These scripts have no spaces, so each sign counts as a word.
_SIGNS = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_SIGNS}]|[^ {_SIGNS}]+")
# Thai, Lao, Myanmar and Khmer have none either, and spell a word with several letters.
_UNSPACED = re.compile(f"[{_SIGNS}]|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{{2}}")
# An address starts only where a word does, so that a long word is not tried at each of its letters.
_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]+[@＠][\w-]+(\.[\w-]+)+")
# Card and phone numbers are often typed in blocks, which count as one run if they have nine digits.
_LONG_NUMBER = re.compile(r"\d(?:[ .()-]{0,2}\d){8,}|\d{5,}")


def masked(text: str) -> str:
    """Put one word in place of each e-mail address, and another in place of each long number."""
    return _LONG_NUMBER.sub(" ǂ ", _ADDRESS.sub(" ǁ ", text))


def count_words(text: str) -> float:
    """Estimate the number of words, in any script."""
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)


def ngram_hashes(texts: Sequence[str]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Return the row and the hash of each n-gram of characters, and of each one of words."""
    runs, rows = list(map(words_of, texts)), np.arange(len(texts))

    # An n-gram of characters lies within a word, or takes in the space at either end of it.
    padded = [f" {'  '.join(each)} " for each in runs]
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), "<u4").astype(np.uint64)
    row_of_code, is_space = np.repeat(rows, list(map(len, padded))), codes == ord(" ")
    hashes, is_whole = mixed(codes), ~(is_space[:-1] & is_space[1:])
    found_rows, found_hashes = [], []
    for n in range(2, _MOST_CHARACTERS + 1):
        hashes = mixed(hashes[:-1] + codes[n - 1 :])
        count = len(hashes)
        if n > 2:
            is_whole = is_whole[:count] & ~is_space[n - 2 :][:count]
        found_rows.append(row_of_code[:count][is_whole])
        found_hashes.append(hashes[is_whole])
    of_characters = np.concatenate(found_rows), np.concatenate(found_hashes)

    # An n-gram of words is a word, or a pair of neighbours.
    words = [_WORD.findall(" ".join(each)) for each in runs]
    grams = [[*each, *map(" ".join, pairwise(each))] for each in words]
    hashes = np.array([zlib.crc32(gram.encode()) for each in grams for gram in each], np.uint64)
    return of_characters, (np.repeat(rows, list(map(len, grams))), mixed(~hashes))
