"""Columns whose type has changed since a transformer was fitted on them.

A CSV reader types each chunk on its own, and to an encoder the shop "10" is not the shop 10.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .frames import as_frame, as_series, column_names, is_missing
from .kinds import (
    EMPTY,
    INTEGER,
    MAX_EXACT_INTEGER,
    MIXED,
    NUMBERS,
    REAL,
    TEXT,
    column_kinds,
)
from .rows import take_rows
from .spelling import canonical
from .tables import get_column
from .typing import Table

_TRIAL_ROWS = 200

Clock = tuple[str, str | None]
"""The unit and the time zone of a column of dates."""


def clocks_of(X: Table) -> tuple[Clock | None, ...]:
    """Return each column's clock, or nothing if no column has one."""
    frame = as_frame(X)
    dtypes = [] if frame is None else frame.schema.dtypes()
    clocks = [(d.time_unit, d.time_zone) if isinstance(d, nw.Datetime) else None for d in dtypes]
    return tuple(clocks) if any(clocks) else ()


def on_clocks(X: Table, clocks: Sequence[Clock | None]) -> Table:
    """Give dates their earlier zone, and their earlier unit if that holds them exactly."""
    frame = as_frame(X)
    if frame is None or len(clocks) != frame.shape[1]:
        return X
    for series, clock in zip(list(frame.iter_columns()), clocks, strict=True):
        dtype = series.dtype
        if clock is None or dtype not in (nw.Datetime, nw.Date):
            continue
        unit, zone = clock
        has_zone = getattr(dtype, "time_zone", None)
        if bool(zone) != bool(has_zone) or (getattr(dtype, "time_unit", ""), has_zone) == clock:
            continue
        moved = series.dt.convert_time_zone(zone) if zone else series
        with suppress(Exception):  # not every library has every unit
            cast = moved.cast(nw.Datetime(unit, zone))  # type: ignore[arg-type]
            moved = (
                cast if (cast.cast(moved.dtype) == moved).filter(~moved.is_null()).all() else moved
            )
        frame = frame.with_columns(moved)
    return frame.to_native()


def with_kinds(X: Table, kinds: Sequence[str], transform: Callable[[Table], Any]) -> Table:
    """Return X once it is certain that no change of type changes the result of ``transform``.

    Empty ``kinds`` stand for columns that all held numbers.
    """
    now = column_kinds(X)
    if not now and (not kinds or not isinstance(X, np.ndarray)):
        return X
    width = len(now) or (X.shape[1] if X.ndim == 2 else 1)
    if kinds and len(kinds) != width:
        return X
    now = now or (REAL if X.dtype.kind == "f" else INTEGER,) * width
    changed = {}
    for position, (before, after) in enumerate(zip(kinds or [REAL] * width, now, strict=True)):
        if before in {after, MIXED, EMPTY}:
            continue
        if {before, after} <= NUMBERS and not (before == INTEGER and _is_rounded(X, position)):
            continue
        values = _values(X, position)
        if all(map(is_missing, values)):  # a reader cannot tell the type of an empty column
            X = _with_gaps(X, position, before)
        else:
            changed[position] = before, after, values
    for position, (before, after, values) in changed.items():
        try:
            if _is_indifferent(transform, X, position, values, before, after):
                continue
            reason = "they might take old values for new ones"
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            reason = f"they fail on it ({error})"
        name = (column_names(X) or range(width))[position]
        raise ValueError(
            f"Column {name!r} of X holds {after}, but held {before} when the transformers were "
            f"fitted, and {reason}. Give it one type in every call, for example with "
            f"read_csv(..., dtype={{{name!r}: str}})."
        )
    return X


def _is_rounded(X: Table, position: int) -> bool:
    """A gap turns a column of long integers into floats, in which neighbours merge."""
    values = (value for value in _values(X, position) if not is_missing(value))
    return any(MAX_EXACT_INTEGER <= abs(value) < np.inf for value in values)


def _is_indifferent(
    transform: Callable[[Table], Any],
    X: Table,
    position: int,
    values: list[Any],
    before: str,
    after: str,
) -> bool:
    """Transform some rows as they are, and as they would have been typed before."""
    earlier: dict[int, Any] = {}
    is_convertible = (before in NUMBERS) != (after in NUMBERS) and (
        {before, after} - NUMBERS <= {TEXT, MIXED}
    )
    for row, value in enumerate(values):
        with suppress(ValueError):
            if not is_missing(value):
                # Any other change is safe only in a column that is not read at all.
                earlier[row] = _converted(value, before) if is_convertible else 0
        if len(earlier) == _TRIAL_ROWS:
            break
    if not earlier:  # words that could not have been numbers
        transform(take_rows(X, slice(_TRIAL_ROWS)))
        return True
    rows = take_rows(X, np.array(list(earlier)))
    first, second = transform(rows), transform(_replaced(rows, position, [*earlier.values()]))
    if sparse.issparse(first):
        return not (first != second).nnz
    first, second = np.asarray(first), np.asarray(second)
    return bool(np.all((first == second) | ((first != first) & (second != second))))


def _converted(value: Any, kind: str) -> Any:
    if kind == TEXT:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    number = float(canonical(value) if isinstance(value, str) else value)
    return int(number) if kind == INTEGER and number.is_integer() else number


def _values(X: Table, position: int) -> list[Any]:
    column = get_column(X, position) if len(X.shape) == 2 else X
    series = as_series(column)
    return column.tolist() if series is None else series.to_list()


def _with_gaps(X: Table, position: int, kind: str) -> Table:
    frame = as_frame(X)
    if frame is None or kind not in {TEXT, *NUMBERS}:
        return X
    column = frame.get_column(frame.columns[position])
    return frame.with_columns(column.cast(nw.String if kind == TEXT else nw.Float64)).to_native()


def _replaced(X: Table, position: int, values: list[Any]) -> Table:
    if (frame := as_frame(X)) is not None:
        new = nw.new_series(frame.columns[position], values, backend=frame.implementation)
        return frame.with_columns(new).to_native()
    if (series := as_series(X)) is not None:
        return nw.new_series(series.name, values, backend=series.implementation).to_native()
    table = X.astype(object)
    table.reshape(len(table), -1)[:, position] = values
    return table
