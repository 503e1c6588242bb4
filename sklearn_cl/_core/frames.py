"""Data frames and series of any library, through narwhals."""

import datetime as dt
from collections.abc import Iterable
from numbers import Integral, Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series

from .._typing import Table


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


# What a column holds, whichever type its container gives it.

INTEGER, REAL, TEXT, DATE, ZONED_DATE, DURATION = (
    "whole numbers",
    "numbers",
    "text",
    "dates",
    "dates with a time zone",
    "durations",
)
MIXED, OTHER, EMPTY = "mixed values", "other values", "only gaps"
NUMBERS = frozenset({INTEGER, REAL})
# Above this, float64 no longer tells every whole number from the next.
MAX_EXACT_INTEGER = 2**53

_BY_TYPE: dict[Any, str] = {
    str: TEXT,
    dt.timedelta | np.timedelta64: DURATION,
    Integral | np.bool_: INTEGER,
    Number: REAL,
    dt.date | np.datetime64: DATE,
}
_BY_NUMPY_KIND = dict.fromkeys("biu", INTEGER) | {"f": REAL, "M": DATE, "m": DURATION}


def column_kinds(X: Table) -> tuple[str, ...]:
    """Return the kind of each column of a frame, a series, or an array that is not of numbers.

    Arrays of numbers, which may be very wide, give no entries.
    """
    if (frame := as_frame(X)) is not None:
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in _dtypes(X)):
            return tuple(_BY_NUMPY_KIND[dtype.kind] for dtype in _dtypes(X))  # the quick way
        return tuple(map(series_kind, frame.iter_columns()))
    if (series := as_series(X)) is not None:
        return (series_kind(series),)
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "OUT" or X.ndim > 2:
        return ()
    return tuple(kind_of(column.tolist()) for column in (X.T if X.ndim == 2 else [X]))


def series_kind(series: Any) -> str:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return INTEGER if dtype.is_integer() or dtype == nw.Boolean else REAL
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return ZONED_DATE
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return DURATION if dtype == nw.Duration else DATE
    # Even a column that is called text may hold other objects further down.
    return kind_of(series.to_list())


def kind_of(values: Iterable[Any]) -> str:
    examples = {type(value): value for value in values if _is_there(value)}
    kinds = set(map(value_kind, examples.values()))
    if len(kinds) > 1:
        return REAL if kinds == NUMBERS else MIXED
    return kinds.pop() if kinds else EMPTY


def value_kind(value: Any) -> str:
    kind = next((kind for types, kind in _BY_TYPE.items() if isinstance(value, types)), OTHER)
    return ZONED_DATE if kind == DATE and getattr(value, "tzinfo", None) else kind


def _is_there(value: Any) -> bool:
    return hasattr(value, "__len__") or not is_missing(value)


def _dtypes(X: Any) -> Any:
    return getattr(X, "dtypes", [None])
