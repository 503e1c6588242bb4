"""Random nonlinear features of raw strings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import fft
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from .._core.checks import draw_seed
from .._core.docstrings import documented
from .._core.hashing import Draws
from .._core.state import State, fitted
from .._core.stateful import StatefulEstimator
from .._core.tables import as_table, only_column
from .._sklearn_compat import Interval, validate_params
from .._storage import record, stored_estimator
from .._typing import Array, Seed, Table
from ..reading import TEXT, Column, ngram_hashes, read_column
from ._tuned import TEXT_BUCKETS, WORD_WEIGHT

# A block of hashed n-grams takes 16 MB.
_BLOCK_ROWS = 128


@record("text_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class _TextState(State):
    seed: int
    n_features: int


@stored_estimator
class TextFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StatefulEstimator):
    """Map strings, in any script, to ReLUs of random projections of their hashed n-grams.

    The n-grams are words, pairs of words, and runs of two to four characters. Case and punctuation
    do not count. There is no vocabulary, so words that come later are as good as the first.

    Parameters
    ----------
    n_components : int, default=8192
        The number of features made.
    random_state : int, RandomState instance or None, default=None
        Seeds the projection.

    Examples
    --------
    >>> from sklearn_cl import TextFeatures
    >>> a, b, c = TextFeatures(random_state=0).fit_transform(["Card lost!", "lost cards", "返金"])
    >>> bool(a @ b > a @ c)
    True
    """

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    _n_features_out = fitted(lambda state: state.n_features)

    def __init__(self, n_components: int = 8192, *, random_state: Seed = None) -> None:
        self.n_components = n_components
        self.random_state = random_state

    @documented("self")
    def fit(self, X: Table, y: Any = None) -> Self:
        """Fix the projection.

        Parameters
        ----------
        X : sequence of str, or a table of one column
            It is only checked.
        y : object, default=None
            Ignored.
        """
        validate_params(self)
        _texts(X)
        seed = draw_seed(self.random_state)
        self._state = _TextState(seed=seed, n_features=int(self.n_components))
        return self

    def transform(self, X: Table) -> Array:
        """Compute the features. A missing text counts as an empty one.

        Parameters
        ----------
        X : sequence of str, or a table of one column
            The texts.

        Returns
        -------
        features : ndarray of shape (n_samples, n_components)
            In float64.
        """
        state, texts = self._as_of_now()._state, _texts(X)
        features = np.empty((len(texts), state.n_features))
        for start in range(0, len(texts), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            values = projected(texts[block], state.n_features, state.seed)
            np.maximum(values, 0, out=features[block])
        return features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = False, True
        tags.input_tags.allow_nan = True
        return tags


def _texts(X: Table) -> list[str]:
    X = as_table(X)
    if X.shape[1:] not in {(), (1,)} or not X.shape or not X.shape[0]:
        raise ValueError(
            f"TextFeatures takes one text for each row, but X has shape {X.shape}. Pass a list of "
            "strings or one column. For a frame of several columns, use TableFeatures."
        )
    values = only_column(X)
    words = read_column(Column(getattr(values, "name", 0), TEXT), values).words
    assert words is not None
    return [words.keys[code] if code >= 0 else "" for code in words.codes]


# From hashed n-grams to a dense random projection.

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
