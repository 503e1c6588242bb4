"""Random nonlinear features of raw strings."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from .._base import State, StatefulEstimator, fitted
from .._storage import record, stored_estimator
from .._utils.frames import as_frame, as_series
from .._utils.seeds import draw_seed
from .._utils.sklearn_compat import Interval, validate_params
from .._utils.tables import as_table
from .._utils.typing import Array, Seed, Table
from ..reading import TEXT, Notation, read_column
from ._ngrams import projected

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

    def fit(self, X: Table, y: Any = None) -> Self:
        """Fix the projection.

        Parameters
        ----------
        X : sequence of str, or a table of one column
            It is only checked.
        y : object, default=None
            Ignored.

        Returns
        -------
        self : object
            The transformer.
        """
        validate_params(self)
        _texts(X)
        self._state = _TextState(
            seed=draw_seed(self.random_state), n_features=int(self.n_components)
        )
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
            np.maximum(
                projected(texts[block], state.n_features, state.seed), 0, out=features[block]
            )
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
    frame = as_frame(X)
    series = as_series(X) if frame is None else next(frame.iter_columns())
    name = 0 if series is None else series.name
    words = read_column(np.ravel(X) if series is None else series, name, TEXT, Notation()).words
    assert words is not None
    return [words.keys[code] if code >= 0 else "" for code in words.codes]
