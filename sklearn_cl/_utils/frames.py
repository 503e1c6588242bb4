"""Data frames and series of any library, through narwhals."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series


def as_frame(X: Any) -> "nw.DataFrame[Any] | None":
    """Return None unless X is a frame in memory."""
    if type(X) is np.ndarray:  # which narwhals takes a while to rule out
        return None
    return nw.from_native(X, eager_only=True) if is_into_dataframe(X) else None


def as_series(values: Any) -> "nw.Series[Any] | None":
    return nw.from_native(values, series_only=True) if is_into_series(values) else None


def is_frame_or_series(X: Any) -> bool:
    return is_into_dataframe(X) or is_into_series(X)


def has_categorical_type(values: Any) -> bool:
    series = as_series(values)
    return (
        hasattr(values, "categories")
        if series is None
        else series.dtype in (nw.Categorical, nw.Enum)
    )


def column_names(X: Any) -> list[Any]:
    """Return a frame's column names, which need not be strings, and none for anything else."""
    frame = as_frame(X)
    return [] if frame is None else frame.columns


def is_missing(value: Any) -> bool:
    """Tell None, NaN, NaT and pandas.NA from real values."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True
