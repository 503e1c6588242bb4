"""Frames, arrays and sparse matrices behind one set of functions."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse
from sklearn.utils import check_consistent_length

from .._sklearn_compat import num_samples, safe_indexing
from .._typing import Array, Pair, Table
from .items import ItemRows, wrap_dataset
from .rows import gather_arguments, gathered, take_rows

# Data frames and series of any library, through narwhals.


def as_frame(X: Any) -> "nw.DataFrame[Any] | None":
    """Return None unless X is a frame in memory."""
    if type(X) is np.ndarray:  # which narwhals takes a while to rule out
        return None
    return nw.from_native(X, eager_only=True) if is_into_dataframe(X) else None


def as_series(values: Any) -> "nw.Series[Any] | None":
    """Return None unless the values are a series."""
    if type(values) is np.ndarray:
        return None
    return nw.from_native(values, series_only=True) if is_into_series(values) else None


def has_categorical_type(values: Any) -> bool:
    if (series := as_series(values)) is None:
        return hasattr(values, "categories")
    return series.dtype in (nw.Categorical, nw.Enum)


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


def is_present(cell: Any) -> bool:
    """The opposite of ``is_missing``, for a cell that may itself be an array."""
    return hasattr(cell, "__len__") or not is_missing(cell)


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


def column_kinds(X: Table) -> tuple[str, ...]:
    """Return the kind of each column of a frame, a series, or an array that is not of numbers.

    Arrays of numbers, which may be very wide, give no entries.
    """
    if (frame := as_frame(X)) is not None:
        dtypes = list(getattr(X, "dtypes", [None]))
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return tuple(REAL if dtype.kind == "f" else INTEGER for dtype in dtypes)  # quicker
        return tuple(map(_kind_of_series, frame.iter_columns()))
    if (series := as_series(X)) is not None:
        return (_kind_of_series(series),)
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "OUT" or X.ndim > 2:
        return ()
    return tuple(_kind_of_objects(column.tolist()) for column in (X.T if X.ndim == 2 else [X]))


def _kind_of_series(series: Any) -> str:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return INTEGER if dtype.is_integer() or dtype == nw.Boolean else REAL
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return ZONED_DATE
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return DURATION if dtype == nw.Duration else DATE
    # Even a column that is called text may hold other objects further down.
    return _kind_of_objects(series.to_list())


def _kind_of_objects(values: Iterable[Any]) -> str:
    kinds = set()
    for value in {type(value): value for value in values if is_present(value)}.values():
        kind = next((kind for types, kind in _BY_TYPE.items() if isinstance(value, types)), OTHER)
        kinds.add(ZONED_DATE if kind == DATE and getattr(value, "tzinfo", None) else kind)
    if len(kinds) > 1:
        return REAL if kinds == NUMBERS else MIXED
    return kinds.pop() if kinds else EMPTY


# Columns and concatenation for arrays, sparse matrices and data frames.


def as_table(X: Any) -> Table:
    """Return X in a form whose rows and columns can be indexed, without copying an array."""
    if type(X) is np.ndarray:  # the commonest case, for which the checks below are slow
        return X
    X = gathered(wrap_dataset(X))
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame. Call its collect method, or pass a Dask frame.")
    if sparse.issparse(X):
        return X.tocsr()
    if not hasattr(X, "shape") and (series := as_series(X)) is not None:  # Arrow's has none
        return series.to_numpy()
    if isinstance(X, np.ndarray) or is_into_dataframe(X) or is_into_series(X):
        return X
    if isinstance(X, str):
        raise ValueError(f"Expected rows, but got the one string {X[:40]!r}. Put it in a list.")
    if not isinstance(X, list | tuple) or (X and isinstance(X[0], np.ndarray)):
        return np.asarray(X)
    # Text stays as objects: numpy would pad it all to the longest, and spell numbers out.
    objects = np.array(X, dtype=object)
    are_numbers = all(isinstance(value, Number | np.bool_) for value in objects.flat)
    return np.asarray(X) if are_numbers else objects


def as_lazy_table(X: Any) -> Table:
    """Like ``as_table``, but leave the items of a Dataset unread."""
    return X if isinstance(X := wrap_dataset(X), ItemRows) else as_table(X)


def records_as_frame(X: Any, known: Sequence[Any] = ()) -> Any:
    """Turn a dict for each row, or one of columns, into a frame. A key that rows lack is a gap."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        return pd.DataFrame(X if any(map(pd.api.types.is_list_like, X.values())) else [X])
    is_list = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1)
    if not (is_list and len(X) and isinstance(X[0], Mapping)):
        return X
    frame = pd.DataFrame(list(X), dtype=object)  # which keeps long integers beside gaps
    given = set(map(str, frame.columns))
    return frame.reindex(columns=[*frame.columns, *(name for name in known if name not in given)])


def read_pair(X: Any, y: Any) -> Pair:
    """Return X and y as tables of one length, with their rows in one order."""
    X, y = gather_arguments(X, y)
    X, y = as_lazy_table(X), as_table(y)
    check_consistent_length(X, y)
    return X, y


def take_pair(X: Table, y: Any, rows: Array) -> Pair:
    return take_rows(X, rows), take_rows(y, rows)


def is_numeric(X: Table) -> bool:
    """Whether X has rows and columns, and holds only numbers."""
    if len(getattr(X, "shape", ())) != 2:
        return False
    kinds = column_kinds(X)
    return NUMBERS.issuperset(kinds) if kinds else X.dtype.kind in "biuf"


def check_rows_kept(transformer: Any, before: Table, after: Table) -> Table:
    """Return ``after``. A text vectoriser reads a frame's column names as if they were its rows."""
    if num_samples(after) != num_samples(before):
        raise ValueError(
            f"{type(transformer).__name__} turned {num_samples(before)} rows into "
            f"{num_samples(after)}. If it takes text, pass df['text'], not df[['text']]."
        )
    return after


def check_numeric_columns(X: Table) -> None:
    """Say where X holds text or dates, and what to do, as scikit-learn's error does not."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if is_flat and isinstance(next(iter(X), None), str):
        raise ValueError(
            "X holds text. Use ContinualClassifier or ContinualRegressor, which take it as it is, "
            "or put TextFeatures or a HashingVectorizer first in a TaskSequence's Pipeline."
        )
    names = column_names(X)
    kinds = column_kinds(X) if names else ()
    others = [n for n, kind in zip(names, kinds, strict=True) if kind not in {*NUMBERS, EMPTY}]
    if others:
        raise ValueError(
            f"The columns {others} of X do not hold numbers. Use ContinualClassifier or "
            "ContinualRegressor, which take them as they are, or encode them with TableFeatures or "
            "OneHotEncoder in a TaskSequence's Pipeline."
        )


def column_position(X: Table, column: str | int) -> int:
    """Find a column by name or by position."""
    if len(X.shape) != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {X.shape}.")
    if isinstance(column, str):
        names = column_names(X)
        if column not in names:
            found = f"its columns are {names}" if names else "it has no column names"
            raise ValueError(f"X has no column {column!r}: {found}. Give a name or a position.")
        return names.index(column)
    if not -X.shape[1] <= column < X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, so there is no column {column}.")
    return int(column % X.shape[1])


def get_column(X: Table, column: str | int) -> Any:
    """Return one column, as a series if X is a frame."""
    position = column_position(X, column)
    if sparse.issparse(X):
        return X[:, [position]].toarray().ravel()
    return safe_indexing(X, position, axis=1)


def only_column(X: Table) -> Any:
    """Return a table of one column as a narwhals series, or else as a 1-D array."""
    frame = as_frame(X)
    series = as_series(X) if frame is None else next(frame.iter_columns())
    return np.ravel(X) if series is None else series


def drop_column(X: Table, column: str | int) -> Table:
    position = column_position(X, column)
    return safe_indexing(X, [i for i in range(X.shape[1]) if i != position], axis=1)


def concatenate(parts: Sequence[Table]) -> Table:
    """Stack tables of one kind, row after row."""
    if isinstance(parts[0], ItemRows):
        return ItemRows.joined(parts)
    if as_frame(parts[0]) is not None:
        frames = [nw.from_native(part, eager_only=True) for part in parts]
        return nw.maybe_reset_index(nw.concat(frames, how="diagonal")).to_native()
    if (first := as_series(parts[0])) is not None:
        frames = [nw.from_native(part, series_only=True).alias("_").to_frame() for part in parts]
        return nw.maybe_reset_index(nw.concat(frames))["_"].alias(first.name).to_native()
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return np.concatenate(parts)
