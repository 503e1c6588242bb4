"""What a learner does with table features, beyond ``fit`` and ``transform``.

A learner grows a ``TableFeatures`` as rows come, and leaves one in a ``FrozenEstimator`` as it is.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
from sklearn.frozen import FrozenEstimator

from .._core.rows import block_slices, take_rows
from .._core.tables import as_table
from .._typing import Array, Table
from ..reading import EMPTY
from ._columns import ScaledColumn
from ._encoder import ProbeCounts, Probes, probes_of
from ._table import TableFeatures, TableState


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


def grow_features(features: TableFeatures, X: Table, weight: Array | None, **options: Any) -> Any:
    """Return a copy that has met these rows. The first call fits it."""
    state = features._next_state(features._state, X, weight, counts_words=True, **options)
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
