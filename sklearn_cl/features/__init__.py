"""Transformers from raw rows to features. Import them from ``sklearn_cl``."""

from ._for_learners import (
    FeatureGroups,
    automatic_features,
    column_probes,
    count_inputs,
    disowned,
    feature_groups,
    grown,
    is_growing,
    reads_tables,
    reads_text,
    rows_ahead,
    warn_of_unknown_columns,
    with_scales,
)
from ._merging import merged_features
from ._probes import ProbeCounts
from ._random_relu import RandomReLUFeatures
from ._table import TableFeatures
from ._text import TextFeatures

__all__ = [
    "FeatureGroups",
    "ProbeCounts",
    "RandomReLUFeatures",
    "TableFeatures",
    "TextFeatures",
    "automatic_features",
    "column_probes",
    "count_inputs",
    "disowned",
    "feature_groups",
    "grown",
    "is_growing",
    "merged_features",
    "reads_tables",
    "reads_text",
    "rows_ahead",
    "warn_of_unknown_columns",
    "with_scales",
]
