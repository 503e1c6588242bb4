"""Multilabel targets: a column of 0 and 1 for each label."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.frames import column_names
from .._utils.labels import in_one_type, read_labels
from .._utils.spelling import FLAGS, SHORT_FLAGS, canonical, folded
from .._utils.tables import as_table
from .._utils.typing import Array
from ._labels import Labels

_SPELLINGS = {"0": 0.0, "1": 1.0} | FLAGS | SHORT_FLAGS


def is_multilabel(labels: Labels | None, y: Any) -> bool:
    """Go by the first call. In that one, a single column is a column of classes."""
    shape = as_table(y).shape
    is_wide = len(shape) == 2 and shape[1] > 1
    if labels is None:
        return is_wide
    if len(shape) != 2 if labels.is_multilabel else is_wide:
        then = "a column of 0 and 1 for each label" if labels.is_multilabel else "one class per row"
        raise ValueError(
            f"y has shape {shape}, but earlier calls had {then}. Keep to that, or start anew "
            "with fit."
        )
    return labels.is_multilabel


def read_indicators(labels: Labels | None, y: Any) -> tuple[Labels, Array]:
    """Admit the labels that are new, and return y as booleans with a column for each output."""
    labels, names = labels or Labels(is_multilabel=True), column_names(y)
    values = np.asarray(y.toarray() if sparse.issparse(y) else y)
    known = labels.classes
    given = read_labels(names, "The header of y") if names else _by_position(known, values.shape[1])
    if len(known):
        known, given = in_one_type(known, given)
    if len(absent := known[~np.isin(known, given)]):
        raise ValueError(
            f"y lacks the labels {absent.tolist()}, which earlier calls had. Pass them as columns "
            "of 0, or retire them with relabel."
        )
    labels = labels.appended(given[~np.isin(given, known)] if len(known) else given)
    indicators = np.zeros((len(values), len(labels.by_output)), bool)
    for name, output, column in zip(given.tolist(), labels.encode(given), values.T, strict=True):
        indicators[:, output] = _as_booleans(column, name)
    return replace(labels, is_multilabel=True), indicators


def _by_position(known: Array, width: int) -> Array:
    if width <= len(known):
        return known[:width]
    if len(known) and known.dtype.kind not in "iu":
        raise ValueError(
            f"y has {width} columns for the {len(known)} labels {known.tolist()}. To add a label, "
            "pass a frame that names it."
        )
    return np.r_[
        known.astype(int), np.arange(width - len(known)) + known.max(initial=-1) + 1
    ].astype(int)


def _as_booleans(column: Array, name: Any) -> Array:
    if column.dtype.kind not in "biuf":  # a CSV reader may have left them as text
        column = np.array([_SPELLINGS.get(canonical(folded(str(value))), -1) for value in column])
    if not np.isin(column, (0, 1)).all():
        raise ValueError(
            f"Column {name!r} of y holds values other than 0 and 1. A 2-D y is read as multilabel. "
            "For several targets of many classes, use MultiOutputClassifier."
        )
    return column == 1
