"""Columns and concatenation for arrays, sparse matrices, and pandas and polars frames."""

from collections.abc import Sequence
from importlib import import_module
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length

from ._rows import take_rows
from ._sklearn_compat import num_samples, safe_indexing
from ._typing import Array, Pair, Table

_FRAMES = {"DataFrame", "Series"}


def as_table(X: Any) -> Table:
    """Return X in a form whose rows and columns can be indexed, without copying an array."""
    if sparse.issparse(X):
        return X.tocsr()
    if _frame_library(X) or isinstance(X, np.ndarray):
        return X
    if isinstance(X, str):
        raise ValueError(f"Expected rows, but got the one string {X[:40]!r}. Put it in a list.")
    if not isinstance(X, list | tuple) or (X and isinstance(X[0], np.ndarray)):
        return np.asarray(X)
    # Text stays as objects: numpy would pad it all to the longest, and spell numbers out.
    objects = np.array(X, dtype=object)
    return np.asarray(X) if _holds_numbers(objects) else objects


def read_pair(X: Any, y: Any) -> Pair:
    X, y = as_table(X), as_table(y)
    check_consistent_length(X, y)
    return X, y


def take_pair(X: Table, y: Any, rows: Array) -> Pair:
    return take_rows(X, rows), take_rows(y, rows)


def is_numeric(X: Table) -> bool:
    """Whether X has rows and columns, and holds only numbers."""
    if len(getattr(X, "shape", ())) != 2:
        return False
    dtypes = X.dtypes if _frame_library(X) else [X.dtype]
    if any(dtype is np.dtype(object) for dtype in dtypes):
        return _holds_numbers(np.asarray(X))
    return all(map(_is_number, dtypes))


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
    if is_flat and _starts_with_text(X):
        raise ValueError(
            "X holds text. Turn it into numbers with a HashingVectorizer, given as features to "
            "the closed form or as a step in a TaskSequence's Pipeline."
        )
    if type(X).__name__ != "DataFrame" or not _frame_library(X):
        return
    others = [
        name
        for position, (name, dtype) in enumerate(zip(X.columns, X.dtypes, strict=True))
        if not _is_number(dtype)
        or (str(dtype) == "object" and _starts_with_text(get_column(X, position)))
    ]
    if others:
        raise ValueError(
            f"The columns {others} of X do not hold numbers. Drop them, or encode them, for "
            "example with a ColumnTransformer and OneHotEncoder in a TaskSequence's Pipeline."
        )


def _starts_with_text(values: Any) -> bool:
    return isinstance(next(iter(values), None), str)


def _holds_numbers(objects: Array) -> bool:
    return all(isinstance(value, Number | np.bool_) for value in objects.flat)


def _is_number(dtype: Any) -> bool:
    if hasattr(dtype, "is_numeric"):  # polars
        return dtype.is_numeric() or str(dtype) == "Boolean"
    if hasattr(dtype, "categories"):
        return _holds_numbers(np.asarray(dtype.categories))
    return dtype.kind in "biuf" or dtype == np.dtype(object)  # objects are judged one by one


def column_position(X: Table, column: str | int) -> int:
    """Find a column by name or by position."""
    if len(X.shape) != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {X.shape}.")
    if isinstance(column, str):
        names = list(getattr(X, "columns", []))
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


def drop_column(X: Table, column: str | int) -> Table:
    position = column_position(X, column)
    return safe_indexing(X, [i for i in range(X.shape[1]) if i != position], axis=1)


def concatenate(parts: Sequence[Table]) -> Table:
    """Stack tables of one kind, row after row."""
    match _frame_library(parts[0]):
        case "pandas":
            return import_module("pandas").concat(parts, ignore_index=True)
        case "polars":
            return import_module("polars").concat(parts)
    return (
        sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
    )


def _frame_library(X: Any) -> str | None:
    library = type(X).__module__.partition(".")[0]
    return library if library in {"pandas", "polars"} and type(X).__name__ in _FRAMES else None
