"""What a learner does with these transformers, beyond ``fit`` and ``transform``."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._utils.rows import block_slices, take_rows
from .._utils.tables import as_table, records_as_frame
from .._utils.typing import Array, Table
from ..reading import EMPTY, IGNORED, holds_texts
from ._encoder import ColumnEncoder
from ._probes import ProbeCounts, Probes, probes_of
from ._table import TableFeatures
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
    return isinstance(thawed(transformer), TableFeatures)


def reads_text(transformer: Any) -> bool:
    return isinstance(thawed(transformer), TextFeatures)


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


def disowned(transformer: Any) -> Any:
    """Let table features that were frozen out of one learner serve another."""
    is_frozen = reads_tables(transformer) and not is_growing(transformer)
    return changed(transformer, is_owned=False) if is_frozen else transformer


def with_scales(transformer: Any, scales: Array) -> Any:
    own = thawed(transformer)._state.scales
    return changed(transformer, scales=scales if own is None else own * scales)


def feature_groups(transformer: Any) -> FeatureGroups:
    layout = thawed(transformer)._state.layout
    return FeatureGroups(layout.families(), layout.dependence())


def count_inputs(transformer: Any) -> int:
    """Count the columns that can move the features: not those so far empty or constant."""
    columns = thawed(transformer)._state.encoder.columns
    return sum(bool(c.spread) if c.parts else c.kind not in {EMPTY, IGNORED} for c in columns)


def column_probes(transformer: Any, X: Table) -> Iterator[Probes]:
    """A column that has so far been constant gets units here, or its move would not show."""
    encoder, X = thawed(transformer)._state.encoder, as_table(X)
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
        thawed(transformer)._state.encoder.warn_of_unmeasured(map(as_table, tables))


def thawed(transformer: Any) -> Any:
    return transformer.estimator if isinstance(transformer, FrozenEstimator) else transformer


def changed(transformer: Any, **fields: Any) -> Any:
    features = thawed(transformer)
    result = features._with_state(replace(features._state, **fields))
    return result if features is transformer else FrozenEstimator(result)
