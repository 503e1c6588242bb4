from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core.tables import as_table, records_as_frame
from .._typing import Array, Table
from ..reading import holds_texts
from ._for_learners import grow_features, reads_tables, shrink_features, table_state, unfrozen
from ._table import TableFeatures
from ._text import TextFeatures

grown, shrunk = grow_features, shrink_features


class FeatureGroups(NamedTuple):
    families: Array
    dependence: Array


def automatic_features(sample: Table) -> TableFeatures | TextFeatures:
    return TextFeatures() if holds_texts(as_table(records_as_frame(sample))) else TableFeatures()


def is_growing(transformer: Any) -> bool:
    return isinstance(transformer, TableFeatures)


def reads_text(transformer: Any) -> bool:
    return isinstance(unfrozen(transformer), TextFeatures)


def feature_groups(transformer: Any) -> FeatureGroups:
    layout = table_state(transformer).layout
    return FeatureGroups(layout.families(), layout.dependence())


def count_inputs(transformer: Any) -> int:
    return table_state(transformer).encoder.n_moving


def warn_of_unmeasured_columns(transformer: Any, tables: Iterable[Table]) -> None:
    if reads_tables(transformer) and not is_growing(transformer):
        table_state(transformer).encoder.warn_of_unmeasured(tables)
