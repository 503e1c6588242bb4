"""The random feature map of Heckel's experiments."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array

from .._core.checks import draw_seed
from .._core.docstrings import documented
from .._core.state import State, fitted
from .._core.stateful import StatefulEstimator
from .._core.tables import check_numeric_columns
from .._sklearn_compat import Interval, validate_params
from .._storage import record, stored_estimator
from .._typing import Array, Seed, Table

_FLOATS = [np.float64, np.float32]


@record("relu_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class _ReLUState(State):
    weights: Array

    @cached_property
    def single_weights(self) -> Array:
        return self.weights.astype(np.float32)


@stored_estimator
class RandomReLUFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StatefulEstimator):
    """Map rows to relu(X·Θ), where Θ has independent N(0, 1/n_features) entries.

    Θ depends only on the number of columns, so the map suits later tasks as well as the
    first. It has no offset: scaling a row scales its features. Append a constant column
    to data of few columns, where the length of a row matters.

    Parameters
    ----------
    n_components : int, default=1000
        The number of features made.
    random_state : int, RandomState instance or None, default=None
        Seeds Θ.

    Attributes
    ----------
    random_weights_ : ndarray of shape (n_features, n_components)
        Θ.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from sklearn_cl import RandomReLUFeatures
    >>> RandomReLUFeatures(50, random_state=0).fit_transform([[1, 2], [3, 4]]).shape
    (2, 50)
    """

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    random_weights_ = fitted(lambda state: state.weights)
    _n_features_out = fitted(lambda state: state.weights.shape[1])

    def __init__(self, n_components: int = 1000, *, random_state: Seed = None) -> None:
        self.n_components = n_components
        self.random_state = random_state

    @documented("self")
    def fit(self, X: Table, y: Any = None) -> Self:
        """Draw Θ.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Only its columns matter.
        y : object, default=None
            Ignored.
        """
        validate_params(self)
        blank, X = self._read_columns(State(), X, self._validate)
        rng, n_features = np.random.default_rng(draw_seed(self.random_state)), X.shape[1]
        weights = rng.normal(scale=n_features**-0.5, size=(n_features, self.n_components))
        self._state = _ReLUState(columns=blank.columns, weights=weights)
        return self

    @documented()
    def transform(self, X: Table) -> Array:
        """Compute the features.

        Returns
        -------
        features : ndarray of shape (n_samples, n_components)
            In float32 if X is, and otherwise in float64.
        """
        state = self._as_of_now()._state
        _, X = self._read_columns(state, X, self._validate)
        features = X @ (state.single_weights if X.dtype == np.float32 else state.weights)
        return np.maximum(features, 0, out=features)

    def _validate(self, X: Table) -> Table:
        check_numeric_columns(X)
        return check_array(X, "csr", dtype=_FLOATS, input_name="X", estimator=self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
