"""Transformers from raw rows to features. Import them from ``sklearn_cl``."""

from ._for_learners import (
    FeatureGroups,
    automatic_features,
    count_inputs,
    disowned,
    feature_groups,
    grown,
    is_growing,
    reads_tables,
    reads_text,
    warn_of_unknown_columns,
    with_scales,
)
from ._random_relu import RandomReLUFeatures
from ._table import TableFeatures
from ._text import TextFeatures

__all__ = [
    "FeatureGroups",
    "RandomReLUFeatures",
    "TableFeatures",
    "TextFeatures",
    "automatic_features",
    "count_inputs",
    "disowned",
    "feature_groups",
    "grown",
    "is_growing",
    "reads_tables",
    "reads_text",
    "warn_of_unknown_columns",
    "with_scales",
]
