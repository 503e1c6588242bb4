"""The random feature map of Heckel's experiments."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._guards import all_or_nothing
from .._random import draw_seed
from .._sklearn_compat import Interval
from .._storage import Storable
from .._tables import check_numeric_columns
from .._typing import Array, Seed, Table

_FLOATS = [np.float64, np.float32]


class RandomReLUFeatures(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Storable, BaseEstimator
):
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

    def __init__(self, n_components: int = 1000, *, random_state: Seed = None) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Table, y: Any = None) -> Self:
        """Draw Θ.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Only its columns matter.
        y : object, default=None
            Ignored.

        Returns
        -------
        self : object
            The transformer.
        """
        with all_or_nothing(self):
            self._validate_params()
            check_numeric_columns(X)
            n_features = validate_data(self, X, accept_sparse="csr").shape[1]
            rng = np.random.default_rng(draw_seed(self.random_state))
            shape = (n_features, self.n_components)
            self.random_weights_: Array = rng.normal(scale=n_features**-0.5, size=shape)
            self._n_features_out = self.n_components
        return self

    def transform(self, X: Table) -> Array:
        """Compute the features.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        features : ndarray of shape (n_samples, n_components)
            In float32 if X is, and otherwise in float64.
        """
        check_is_fitted(self)
        check_numeric_columns(X)
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
        features = X @ self.random_weights_.astype(X.dtype, copy=False)
        return np.maximum(features, 0, out=features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
