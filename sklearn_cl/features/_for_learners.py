"""What a learner does with these transformers, beyond ``fit`` and ``transform``."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.frozen import FrozenEstimator

from .._core.rows import block_slices, take_rows
from .._core.tables import as_table, records_as_frame
from .._typing import Array, Table
from ..reading import EMPTY, IGNORED, holds_texts
from ._columns import Column
from ._encoder import ColumnEncoder, ProbeCounts, Probes, probes_of
from ._table import TableFeatures, TableState
from ._text import TextFeatures


class FeatureGroups(NamedTuple):
    """Which features are alike, and so may share a ridge weight."""

    families: Array
    dependence: Array
    """The share by which each feature depends on each input."""


def automatic_features(sample: Table) -> TableFeatures | TextFeatures:
    """Return what ``features="auto"`` means for rows like these."""
    return TextFeatures() if holds_texts(as_table(records_as_frame(sample))) else TableFeatures()


def is_growing(transformer: Any) -> bool:
    return isinstance(transformer, TableFeatures)


def reads_tables(transformer: Any) -> bool:
    return isinstance(unfrozen(transformer), TableFeatures)


def reads_text(transformer: Any) -> bool:
    return isinstance(unfrozen(transformer), TextFeatures)


def grown(features: TableFeatures, X: Table, weight: Array | None, **options: Any) -> TableFeatures:
    """Return a copy that has met these rows. The first call fits it."""
    state = features._next_state(features._state, X, weight, counts_words=True, **options)
    return features._with_state(replace(state, is_owned=True))


def shrunk(transformer: Any, tables: Iterable[Table], counts: ProbeCounts) -> Any:
    """Drop the words and the ends of ranges that only these rows had. ``counts`` are the rest's."""
    if not is_growing(transformer):
        return transformer
    encoder = reduce(ColumnEncoder.without_words_of, tables, transformer._state.encoder)
    columns = tuple(map(counts.narrowed, encoder.columns))
    return changed(transformer, encoder=replace(encoder, columns=columns))


def count_admitted(transformer: Any) -> int:
    """Count the columns that were withheld, and no longer are."""
    columns = transformer._state.encoder.columns if is_growing(transformer) else ()
    return sum(column.was_withheld and column.kind != EMPTY for column in columns)


def without_owner(transformer: Any) -> Any:
    """Let table features that were frozen out of one learner serve another."""
    is_frozen = reads_tables(transformer) and not is_growing(transformer)
    return changed(transformer, is_owned=False) if is_frozen else transformer


def with_scales(transformer: Any, scales: Array) -> Any:
    own = unfrozen(transformer)._state.scales
    return changed(transformer, scales=scales if own is None else own * scales)


def feature_groups(transformer: Any) -> FeatureGroups:
    layout = unfrozen(transformer)._state.layout
    return FeatureGroups(layout.families(), layout.dependence())


def count_inputs(transformer: Any) -> int:
    """Count the columns that can move the features: not those so far empty or constant."""
    columns = unfrozen(transformer)._state.encoder.columns
    return sum(bool(c.spread) if c.parts else c.kind not in {EMPTY, IGNORED} for c in columns)


def column_probes(transformer: Any, X: Table) -> Iterator[Probes]:
    """A column that has so far been constant gets units here, or its move would not show."""
    encoder, X = unfrozen(transformer)._state.encoder, as_table(X)
    if is_growing(transformer) and any(c.parts and not c.spread for c in encoder.columns):
        encoder = encoder.with_spreads(X)
    return probes_of(encoder, X)


def rows_ahead(transformer: Any, X: Table, rows: Array) -> Array:
    """Tell which of these rows are of a later day, by the clock, than all that it has met."""
    is_ahead = np.zeros(len(rows), bool)
    encoder = transformer._state.encoder if is_growing(transformer) else None
    if encoder is not None and any(column.is_clock for column in encoder.columns):
        for block in block_slices(len(rows), len(encoder.columns)):
            for column, inputs in encoder.inputs(take_rows(X, rows[block]), only_clocks=True):
                day = column.parts.index("day")
                is_ahead[block] |= inputs.numbers[:, day] > column.high[day]
    return is_ahead


def warn_of_unknown_columns(transformer: Any, X: Table) -> None:
    """Table features that a learner grows leave this to it."""
    if is_growing(transformer):
        transformer._warn_of_unknown(X)


def warn_of_unmeasured_columns(transformer: Any, tables: Iterable[Table]) -> None:
    if reads_tables(transformer) and not is_growing(transformer):
        unfrozen(transformer)._state.encoder.warn_of_unmeasured(map(as_table, tables))


def table_state(transformer: Any) -> TableState:
    """Return what fitted table features have learned, be they frozen or not."""
    return unfrozen(transformer)._state


grow_features, shrink_features = grown, shrunk


def unfrozen(transformer: Any) -> Any:
    return transformer.estimator if isinstance(transformer, FrozenEstimator) else transformer


def changed(transformer: Any, **fields: Any) -> Any:
    features = unfrozen(transformer)
    result = features._with_state(replace(features._state, **fields))
    return result if features is transformer else FrozenEstimator(result)


# One transformer for the rows of several models, if it gives each the features that it had.

_RECIPE = (
    "Fit a TableFeatures once, on a sample that has every column, and give each site "
    "features=FrozenEstimator(that)."
)


def merged_features(a: Any, b: Any) -> Any:
    """Raise if the two make different features of some row that either has learned."""
    if not (reads_tables(a) and reads_tables(b) and is_growing(a) == is_growing(b)):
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
    ours, theirs = ({str(c.name): c for c in each.encoder.columns} for each in (first, second))
    if not first.encoder.has_names and len(ours) != len(theirs):
        raise ValueError(f"One model has {len(ours)} columns, and another {len(theirs)}.")
    columns = tuple(_merged_column(ours.get(name), theirs.get(name)) for name in ours | theirs)
    if first.seed != second.seed or not np.array_equal(first.scales, second.scales):
        raise ValueError(
            f"The features were drawn from different seeds. Use one random_state. Better: {_RECIPE}"
        )
    if first.columns.is_frame:
        a = changed(a, columns=first.columns.joined(second.columns))
    return changed(a, encoder=replace(first.encoder, columns=columns))


def _merged_column(a: Column | None, b: Column | None) -> Column:
    some = a or b
    assert some is not None
    a, b = a or Column(some.name), b or Column(some.name)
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


def _units(column: Column) -> tuple[Any, ...]:
    notation = bool(column.notation.is_zoned), column.notation.is_verbatim
    return column.centre, column.parts, column.fences, column.cycle, *notation
