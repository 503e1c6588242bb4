"""Random nonlinear features of a raw table."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array

from .._core.checks import check_structure_kept, describe, draw_seed, read_weights
from .._core.docstrings import documented
from .._core.rows import take_rows
from .._core.state import State, fitted
from .._core.stateful import StatefulEstimator
from .._core.tables import as_table, column_names, records_as_frame
from .._sklearn_compat import Interval, validate_params
from .._storage import record, stored_estimator
from .._typing import Array, Seed, Table
from ..reading import (
    CHOICE_CONSTRAINTS,
    IGNORED,
    ColumnList,
    check_width,
    described_choices,
    read_choices,
)
from ._encoder import ColumnEncoder
from ._table_map import Layout, layout_of, table_features

_ARGUMENTS = """
X : data frame or array-like of shape (n_samples, n_features)
    The rows.
y : object
    Ignored.
"""


@record("table_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class TableState(State):
    structure: dict[str, str]
    seed: int
    n_features: int
    encoder: ColumnEncoder
    is_owned: bool = False
    """Whether a learner grows it, and so shows it every row before learning that row."""
    scales: Array | None = None
    """A factor on each feature, by which a learner shows the ridge weights that it has chosen."""

    @property
    def layout(self) -> Layout:
        return layout_of(self.encoder.columns, self.n_features, self.seed)


@stored_estimator
class TableFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StatefulEstimator):
    """Map a raw frame or array to random nonlinear features, which new columns never disturb.

    Numbers in any unit, booleans, categories, dates, free text and gaps are taken as they are.
    The features are linear terms, products of soft steps in a few columns, as in the leaves of a
    tree, and cosines of many columns. A category, a gap or a column that first comes later is
    zero on all earlier rows, so their features stay as they were. Columns are matched by name.

    Parameters
    ----------
    n_components : int, default=4096
        The number of features made.
    categorical_columns : list of str or int, default=None
        Columns to read as categories though they hold numbers, such as postcodes. Here and below,
        a name may be that of a column that is yet to come, and an integer is a position.
    text_columns : list of str or int, default=None
        Columns to read as free text, however short their cells are.
    ignore_columns : list of str or int, default=None
        Columns to leave out.
    random_state : int, RandomState instance or None, default=None
        Seeds the features.

    Attributes
    ----------
    column_kinds_ : dict
        How each column is read: as "number", "boolean", "category", "date" or "text", or not at
        all, as "ignored" or so far "empty". The first values of a column decide.
    n_features_in_ : int
        The number of columns met so far.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_cl import TableFeatures
    >>> may = pd.DataFrame({"shop": [10, 20], "price": [3.5, None], "day": "2024-05-31"})
    >>> features = TableFeatures(100, categorical_columns=["shop"], random_state=0).fit(may)
    >>> features.partial_fit(may.assign(shop="7B", offer=True)).column_kinds_
    {'shop': 'category', 'price': 'number', 'day': 'date', 'offer': 'boolean'}
    >>> features.transform(may).shape
    (2, 100)
    """

    _parameter_constraints = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        **CHOICE_CONSTRAINTS,
        "random_state": ["random_state"],
    }

    column_kinds_ = fitted(lambda state: {each.name: each.kind for each in state.encoder.columns})
    _n_features_out = fitted(lambda state: state.n_features)

    def __init__(
        self,
        n_components: int = 4096,
        *,
        categorical_columns: ColumnList = None,
        text_columns: ColumnList = None,
        ignore_columns: ColumnList = None,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.categorical_columns = categorical_columns
        self.text_columns = text_columns
        self.ignore_columns = ignore_columns
        self.random_state = random_state

    @documented("self", arguments=_ARGUMENTS)
    def fit(self, X: Table, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything, then find each column's kind and units."""
        with self._writers_turn():
            self._state = self._next_state(None, X, sample_weight)
        return self

    @documented("self", arguments=_ARGUMENTS)
    def partial_fit(self, X: Table, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn new columns, and units that were not yet known. Old rows keep their features."""
        with self._writers_turn():
            self._state = self._next_state(self._state, X, sample_weight)
        return self

    @documented(arguments=_ARGUMENTS)
    def transform(self, X: Table) -> Array:
        """Compute the features. A column that has not been learned is ignored, with a warning.

        Returns
        -------
        features : ndarray of shape (n_samples, n_components)
            In float64.
        """
        state = self._as_of_now()._state
        _, X = self._read_columns(state, X, _as_rows)
        # Features that no learner grows must take categories and values that they have never met.
        inputs = state.encoder.inputs(X, only_known_words=state.is_owned)
        features = table_features(state.layout, inputs, X.shape[0], knows_range=state.is_owned)
        if not state.is_owned:  # an owner warns once, and not for each block of rows
            self._warn_of_unknown(X)
        if state.scales is not None:
            features *= state.scales
        return features

    def _next_state(
        self, state: TableState | None, X: Table, sample_weight: Any, **options: Any
    ) -> TableState:
        """``options`` go to ``ColumnEncoder.learn``."""
        validate_params(self)
        structure = {"n_components": describe(self.n_components)} | described_choices(self)
        if state is None:
            seed, width = draw_seed(self.random_state), int(self.n_components)
            state = TableState(
                structure=structure, seed=seed, n_features=width, encoder=ColumnEncoder()
            )
        check_structure_kept(state.structure, structure)
        state, X = self._read_columns(state, X, _as_rows)
        weight = read_weights(sample_weight, X.shape[0])
        if not weight.all():
            if not weight.any() and not state.encoder.columns:
                raise ValueError("Every row has weight zero. Give some a positive sample_weight.")
            X, weight = take_rows(X, np.flatnonzero(weight)), weight[weight > 0]
        return replace(state, encoder=state.encoder.learn(X, weight, read_choices(self), **options))

    def _warn_of_unknown(self, X: Table) -> None:
        state, ignored = self._state, read_choices(self)[IGNORED]
        state.encoder.warn_of_unknown(column_names(X), ignored, may_be_frozen=not state.is_owned)

    def _takes_new_columns(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def as_rows(X: Table) -> Table:
    """Check that X is a table with rows and columns."""
    X = as_table(records_as_frame(X))
    if len(X.shape) == 1 and X.shape[0] and isinstance(next(iter(X)), str):
        raise ValueError(
            "X is one column of strings. Use TextFeatures, ContinualClassifier or "
            "ContinualRegressor, or put it in a frame."
        )
    if len(X.shape) != 2 or not all(X.shape):
        check_array(np.empty(X.shape))  # raises scikit-learn's own error for each
    return X


def _as_rows(X: Table) -> Table:
    """Check an array's width too. A frame's is checked once its ignored columns are known."""
    X = as_rows(X)
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        check_width(X.shape[1])
    return X
