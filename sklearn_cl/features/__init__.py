"""Transformers from raw rows to features. Import them from ``sklearn_cl``."""

from ._encoder import ProbeCounts
from ._for_learners import (
    FeatureGroups,
    automatic_features,
    column_probes,
    count_admitted,
    count_inputs,
    feature_groups,
    grow_features,
    grown,
    is_growing,
    merged_features,
    reads_tables,
    reads_text,
    rows_ahead,
    shrink_features,
    shrunk,
    table_state,
    unfrozen,
    warn_of_unknown_columns,
    warn_of_unmeasured_columns,
    with_scales,
    without_owner,
)
from ._net_inputs import NetInputs, has_one_unit, has_wild_values, is_complete, plain_numbers
from ._random_relu import RandomReLUFeatures
from ._table import TableFeatures, as_rows
from ._table_map import Layout
from ._text import TextFeatures

__all__ = [
    "FeatureGroups",
    "Layout",
    "NetInputs",
    "ProbeCounts",
    "RandomReLUFeatures",
    "TableFeatures",
    "TextFeatures",
    "as_rows",
    "automatic_features",
    "column_probes",
    "count_admitted",
    "count_inputs",
    "feature_groups",
    "grow_features",
    "grown",
    "has_one_unit",
    "has_wild_values",
    "is_complete",
    "is_growing",
    "merged_features",
    "plain_numbers",
    "reads_tables",
    "reads_text",
    "rows_ahead",
    "shrink_features",
    "shrunk",
    "table_state",
    "unfrozen",
    "warn_of_unknown_columns",
    "warn_of_unmeasured_columns",
    "with_scales",
    "without_owner",
]
