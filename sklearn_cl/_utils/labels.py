"""Reading class labels, so that no two distinct ones become one."""

from enum import Enum
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .frames import as_series, is_missing
from .typing import Array

_FAMILIES = dict.fromkeys("biuf", "number")


def read_labels(y: Any, name: str = "y") -> Array:
    """Return labels as a 1-D array of numbers or of strings."""
    if not hasattr(y, "dtype") and (series := as_series(y)) is not None:  # Arrow's has none
        y = series.to_list()
    dtype = getattr(y, "dtype", None)
    # numpy would spell out the NaN in a list of strings, and make floats of nullable integers.
    if (
        isinstance(y, list | tuple)
        or hasattr(dtype, "na_value")
        or getattr(dtype, "kind", "") == "T"
    ):
        y = np.asarray(y, dtype=object)
    labels = column_or_1d(y, warn=True)
    if labels.dtype == object:
        labels = _from_objects(labels.tolist(), name)
    assert_all_finite(labels, input_name=name)
    if labels.dtype.kind == "U" and (count := np.sum(np.strings.strip(labels) == "")):
        raise ValueError(
            f"{name} holds {count} blank labels. Drop those rows, or name their class."
        )
    if labels.dtype.kind not in "biuU":
        check_classification_targets(labels)
    return labels


def in_one_type(known: Array, labels: Array) -> tuple[Array, Array]:
    """Return earlier and new labels in a type that holds both exactly: 2.0 after 1 is 2."""
    kinds = known.dtype.kind, labels.dtype.kind
    if len({_FAMILIES.get(kind, kind) for kind in kinds}) > 1:
        raise ValueError(
            f"The labels {np.unique(labels)[:5].tolist()} are of another type than the earlier "
            f"{known[:5].tolist()}. Give labels one type throughout, numbers or strings."
        )
    if kinds[0] == kinds[1] or "b" in kinds:
        return known, labels
    for floats in (each for each in (known, labels) if each.dtype.kind == "f"):
        if np.abs(floats).max(initial=0) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1):
            raise ValueError(
                f"Some labels are integers and some are {floats.dtype}, which is too coarse to "
                "tell labels of this size apart. Read the labels as integers in every call."
            )
    ends = [int(end(each)) for each in (known, labels) if len(each) for end in (np.min, np.max)]
    common = _integer_type(min(ends), max(ends), prefer=known.dtype)
    return known.astype(common), labels.astype(common)


def _integer_type(low: int, high: int, prefer: np.dtype[Any]) -> np.dtype[Any]:
    if prefer.kind == "f" and max(-low, high) < 2 ** (np.finfo(prefer).nmant + 1):
        return prefer
    for dtype in ([prefer] if prefer.kind in "iu" else []) + [np.dtype("i8"), np.dtype("u8")]:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    raise ValueError(
        f"The labels run from {low} to {high}, which no integer type holds. Use strings."
    )


def _from_objects(values: list[Any], name: str) -> Array:
    distinct = set(values)
    if any(isinstance(value, Enum) for value in distinct):
        return _from_objects([v.value if isinstance(v, Enum) else v for v in values], name)
    if any(map(is_missing, distinct)):
        raise ValueError(f"{name} holds missing values (None or NaN). Drop those rows.")
    if len({isinstance(value, str) for value in distinct}) > 1:
        raise ValueError(f"{name} mixes strings and numbers. Give labels one type.")
    if distinct and all(type(value) is int for value in distinct):
        return np.array(values, _integer_type(min(distinct), max(distinct), np.dtype("i8")))
    labels = np.array(values)
    if labels.dtype.kind in "fU" and set(labels.tolist()) != distinct:
        changed = sorted(distinct - set(labels.tolist()))[:5]
        raise ValueError(
            f"{name} holds the labels {changed}, which one array cannot hold exactly beside the "
            "others. Use integers alone, or plain strings."
        )
    return labels
