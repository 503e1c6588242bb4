"""Random nonlinear features of a raw table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_array

from .._core.backend import SAME_CLASSES, ClassMix
from .._core.checks import check_structure_kept, describe, draw_seed, read_weights
from .._core.docstrings import documented
from .._core.rows import block_slices, take_rows
from .._core.state import State, fitted
from .._core.stateful import StatefulEstimator
from .._core.tables import as_table, column_names, records_as_frame
from .._sklearn_compat import Interval, validate_params
from .._storage import record, stored_estimator
from .._typing import Array, Seed, Table
from ..reading import (
    CHOICE_CONSTRAINTS,
    EMPTY,
    IGNORED,
    ColumnList,
    check_width,
    described_choices,
    read_choices,
)
from ._columns import ScaledColumn
from ._encoder import ColumnEncoder, ProbeCounts, Probes, probes_of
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
        """Return the state once its encoder has learned X, under ``options`` of its ``learn``."""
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


# What a learner does with table features, beyond ``fit`` and ``transform``.
#
# It grows a ``TableFeatures`` as rows come, and leaves one in a ``FrozenEstimator`` as it is.


def unfrozen(transformer: Any) -> Any:
    return transformer.estimator if isinstance(transformer, FrozenEstimator) else transformer


def reads_tables(transformer: Any) -> bool:
    return isinstance(unfrozen(transformer), TableFeatures)


def table_state(transformer: Any) -> TableState:
    """Return what fitted table features have learned, be they frozen or not."""
    return unfrozen(transformer)._state


def _changed(transformer: Any, **fields: Any) -> Any:
    """Return a copy with these fields of its state replaced, frozen if the original is."""
    features = unfrozen(transformer)
    result = features._with_state(replace(features._state, **fields))
    return result if features is transformer else FrozenEstimator(result)


def grow_features(
    features: TableFeatures,
    X: Table,
    weight: Array | None,
    mix: ClassMix = SAME_CLASSES,
    *,
    is_preview: bool = False,
) -> Any:
    """Return a copy that knows these rows' columns, words and ranges. The first call fits it.

    Under ``is_preview`` the rows will come again, and so their words are not counted yet.
    """
    state = features._next_state(
        features._state, X, weight, mix=mix, counts_words=True, is_preview=is_preview
    )
    return features._with_state(replace(state, is_owned=True))


def shrink_features(transformer: Any, tables: Iterable[Table], counts: ProbeCounts) -> Any:
    """Drop the words and the ends of ranges that only these rows had. ``counts`` are the rest's."""
    if not isinstance(transformer, TableFeatures):
        return transformer
    encoder = table_state(transformer).encoder
    for X in tables:
        readings = encoder.read_known(X)
        encoder = encoder.with_columns(column.count_words(each, -1) for column, each in readings)
    return _changed(
        transformer, encoder=encoder.with_columns(map(counts.narrowed, encoder.columns))
    )


def count_admitted(transformer: Any) -> int:
    """Count the columns that were withheld, and no longer are."""
    columns = table_state(transformer).encoder.columns if reads_tables(transformer) else ()
    return sum(column.was_withheld and column.kind != EMPTY for column in columns)


def without_owner(transformer: Any) -> Any:
    """Let table features that were frozen out of one learner serve another."""
    is_frozen = reads_tables(transformer) and isinstance(transformer, FrozenEstimator)
    return _changed(transformer, is_owned=False) if is_frozen else transformer


def with_scales(transformer: Any, scales: Array) -> Any:
    """Return a copy whose features are multiplied by these factors."""
    own = table_state(transformer).scales
    return _changed(transformer, scales=scales if own is None else own * scales)


def column_probes(transformer: Any, X: Table) -> Iterator[Probes]:
    """Ask each column its probes. One that was constant gets units here, or no move would show."""
    encoder, X = table_state(transformer).encoder, as_table(X)
    constant = [column for column in encoder.columns if column.parts and not column.spread]
    if constant and isinstance(transformer, TableFeatures):
        encoder = encoder.with_columns(encoder.try_on(X, constant))
    return probes_of(encoder, X)


def rows_ahead(transformer: Any, X: Table, rows: Array) -> Array:
    """Tell which of these rows are of a later day, by the clock, than all that it has met."""
    is_ahead = np.zeros(len(rows), bool)
    if not isinstance(transformer, TableFeatures):
        return is_ahead
    encoder = table_state(transformer).encoder
    clocks = [column for column in encoder.columns if column.is_clock]
    for block in block_slices(len(rows), len(encoder.columns)) if clocks else ():
        for column, reading in encoder.read_known(take_rows(X, rows[block]), clocks):
            day = column.parts.index("day")
            is_ahead[block] |= column.inputs(reading).numbers[:, day] > column.high[day]
    return is_ahead


def warn_of_unknown_columns(transformer: Any, X: Table) -> None:
    """Table features that a learner grows leave this to it."""
    if isinstance(transformer, TableFeatures):
        transformer._warn_of_unknown(X)


# One transformer for the rows of several models, if it gives each the features that it had.

_RECIPE = (
    "Fit a TableFeatures once, on a sample that has every column, and give each site "
    "features=FrozenEstimator(that)."
)


def merged_features(a: Any, b: Any) -> Any:
    """Raise if the two make different features of some row that either has learned."""
    is_one_frozen = isinstance(a, FrozenEstimator) != isinstance(b, FrozenEstimator)
    if not (reads_tables(a) and reads_tables(b)) or is_one_frozen:
        if a is not b and joblib.hash(unfrozen(a)) != joblib.hash(unfrozen(b)):
            raise ValueError(
                f"The fitted features differ: {unfrozen(a)!r} and {unfrozen(b)!r}. "
                "Give the models one random_state. If the transformer learns from the rows, fit "
                "it once on a shared sample, and pass it in a FrozenEstimator."
            )
        return a
    first, second = unfrozen(a)._state, unfrozen(b)._state
    if first.structure != second.structure:
        raise ValueError(
            f"The TableFeatures differ: {unfrozen(a)!r} and {unfrozen(b)!r}. {_RECIPE}"
        )
    ours, theirs = ({c.key: c for c in each.encoder.columns} for each in (first, second))
    if not first.encoder.has_names and len(ours) != len(theirs):
        raise ValueError(f"One model has {len(ours)} columns, and another {len(theirs)}.")
    columns = tuple(_merged_column(ours.get(name), theirs.get(name)) for name in ours | theirs)
    if first.seed != second.seed or not np.array_equal(first.scales, second.scales):
        raise ValueError(
            f"The features were drawn from different seeds. Use one random_state. Better: {_RECIPE}"
        )
    if first.columns.is_frame:
        a = _changed(a, columns=first.columns.joined(second.columns))
    return _changed(a, encoder=replace(first.encoder, columns=columns))


def _merged_column(a: ScaledColumn | None, b: ScaledColumn | None) -> ScaledColumn:
    """None stands for a column that one model lacks."""
    some = a or b
    assert some is not None
    a, b = a or ScaledColumn(some.name), b or ScaledColumn(some.name)
    if a.kind == EMPTY:
        a, b = b, a
    if b.kind == EMPTY and a.is_late:
        return replace(a, is_required=a.is_required and b.is_required)
    if a.is_late != b.is_late:
        difference = "was in the first call of one model, and not of another"
    elif a.kind != b.kind:
        difference = f"is read as {a.kind} in one model, and as {b.kind} in another"
    elif _units(a) != _units(b) or (a.spread and b.spread and a.spread != b.spread):
        difference = (
            f"has other units in each model: centre {a.centre!r} and spread {a.spread:.6g}, "
            f"against {b.centre!r} and {b.spread:.6g}"
        )
    else:
        return replace(
            a,
            spread=a.spread or b.spread,
            notation=a.notation.joined(b.notation),
            known_words=a.known_words and b.known_words and a.known_words.added(*b.known_words),
            low=tuple(map(min, a.low, b.low)),
            high=tuple(map(max, a.high, b.high)),
        )
    raise ValueError(f"Column {a.name!r} {difference}. {_RECIPE}")


def _units(column: ScaledColumn) -> tuple[Any, ...]:
    notation = bool(column.notation.is_zoned), column.notation.is_verbatim
    return column.centre, column.parts, column.fences, column.cycle, *notation
