"""What every estimator notes of X's columns, and the checks of a later X against that.

This is scikit-learn's contract of a width and names, and a guard for other libraries' transformers.
What the cells of a raw table mean is left to the package ``reading``.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._sklearn_compat import feature_names
from .._storage import record
from .._typing import Array, Table
from .rows import take_rows
from .spelling import canonical
from .tables import (
    EMPTY,
    INTEGER,
    MAX_EXACT_INTEGER,
    MIXED,
    NUMBERS,
    REAL,
    TEXT,
    as_frame,
    as_series,
    column_kinds,
    column_names,
    get_column,
    is_present,
)

_TRIAL_ROWS = 200

Clock = tuple[str, str | None]
"""The unit and the time zone of a column of dates."""
Transform = Callable[[Table], Any]


@record("columns")
@dataclass(frozen=True, eq=False)
class Columns:
    count: int | None = None
    names: Array | None = None
    """As scikit-learn knows them: only if all are strings."""
    labels: tuple[str, ...] | None = None
    """Any names, as text."""
    kinds: tuple[str, ...] | None = None
    """What each column held, if a transformer reads them."""
    clocks: tuple[Clock | None, ...] = ()
    """One for each column, or none at all if there are no dates."""
    is_frame: bool = False

    @classmethod
    def of(cls, X: Table, values: Table) -> Self:
        """Describe X, of which ``values`` is the validated form."""
        count = values.shape[1] if len(values.shape) > 1 else None
        frame = as_frame(values)
        dtypes = [] if frame is None else frame.schema.dtypes()
        times = [(d.time_unit, d.time_zone) if isinstance(d, nw.Datetime) else None for d in dtypes]
        clocks, labels = tuple(times) if any(times) else (), labels_of(X)
        return cls(count, feature_names(X), labels, column_kinds(values), clocks, bool(labels))

    def extended(self, X: Table) -> Self:
        """Add the columns of a frame that are new."""
        return self._with_names(column_names(X))

    def joined(self, other: Self) -> Self:
        """Add the columns that only another model has."""
        return self._with_names(list((other.labels or ()) if other.names is None else other.names))

    def restricted(self, kept: Collection[str]) -> Self:
        labels = tuple(label for label in self.labels or () if label in kept)
        names = None if self.names is None else np.array(labels, object)
        return replace(self, count=len(labels), names=names, labels=labels, kinds=None, clocks=())

    def _with_names(self, given: list[Any]) -> Self:
        known = self.labels or ()
        known_set = set(known)
        new = [name for name in given if str(name) not in known_set]
        if not new:
            return self
        labels = (*known, *map(str, new))
        is_named = self.names is not None and all(isinstance(name, str) for name in new)
        names = np.array(labels, object) if is_named else None
        return replace(self, count=len(labels), names=names, labels=labels, kinds=None)

    def check_order(self, X: Table) -> None:
        """scikit-learn checks names only if they are strings, both then and now."""
        now, n_named = labels_of(X), (self.names is not None) + (feature_names(X) is not None)
        if self.labels and now and (not n_named or (n_named == 1 and set(now) == set(self.labels))):
            check_same_order("X", self.labels, now)

    def check_same(self, other: Self) -> None:
        """Refuse the columns of another model, unless they are these."""
        are_named = self.labels and other.labels
        ours, theirs = ((each.labels if are_named else each.count) for each in (self, other))
        if ours != theirs:
            raise ValueError(
                f"The models differ in their columns: {ours} and {theirs}. They must have the same "
                "ones, in the same order."
            )

    def without(self, label: str, others: list[Any]) -> Self | None:
        """Return the kinds of all columns but one, if they are ``others`` in this order."""
        labels = list(self.labels or ())
        if not self.kinds or [each for each in labels if each != label] != list(map(str, others)):
            return None
        kept = [position for position, each in enumerate(labels) if each != label]
        clocks = self.clocks and tuple(self.clocks[position] for position in kept)
        return type(self)(kinds=tuple(self.kinds[position] for position in kept), clocks=clocks)

    def conformed(self, X: Table, transform: Transform) -> Table:
        """Return X with its columns typed as ``transform`` knows them, or say which is not."""
        if self.kinds is None:
            return X
        return _with_kinds(_on_clocks(X, self.clocks), self.kinds, transform)


def labels_of(table: Any) -> tuple[str, ...] | None:
    """Return a frame's column names as text, and None for anything else."""
    return tuple(map(str, column_names(table))) or None


def check_same_order(role: str, before: tuple[str, ...], now: tuple[str, ...]) -> None:
    if before != now and len(before) == len(now) > 1:
        raise ValueError(
            f"The columns of {role} are {list(now)}, but earlier they were {list(before)}. "
            "Pass the same columns, in the same order."
        )


# Columns whose type has changed since a transformer was fitted on them.
#
# A CSV reader types each chunk on its own, and to an encoder the shop "10" is not the shop 10.


def _on_clocks(X: Table, clocks: Sequence[Clock | None]) -> Table:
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
            if (cast.cast(moved.dtype) == moved).filter(~moved.is_null()).all():
                moved = cast
        frame = frame.with_columns(moved)
    return frame.to_native()


def _with_kinds(X: Table, kinds: Sequence[str], transform: Transform) -> Table:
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

    # Find the columns whose change of type could matter.
    changed = {}
    for position, (before, after) in enumerate(zip(kinds or [REAL] * width, now, strict=True)):
        if before in {after, MIXED, EMPTY} or (before, after) == (REAL, INTEGER):
            continue
        column = get_column(X, position) if len(X.shape) == 2 else X
        series = as_series(column)
        values = column.tolist() if series is None else series.to_list()
        present = {row: value for row, value in enumerate(values) if is_present(value)}
        # A gap turns integers into floats, in which only long ones merge with their neighbours.
        sizes = map(abs, present.values())
        if {before, after} == NUMBERS and not any(MAX_EXACT_INTEGER <= s < np.inf for s in sizes):
            continue
        if present:
            changed[position] = before, after, present
        elif before in {TEXT, *NUMBERS} and (frame := as_frame(X)) is not None:
            # A reader cannot tell the type of an empty column.
            gaps = frame.get_column(frame.columns[position])
            X = frame.with_columns(gaps.cast(nw.String if before == TEXT else nw.Float64))
            X = X.to_native()

    # Try the transformers on each of those.
    for position, (before, after, present) in changed.items():
        try:
            if _is_indifferent(transform, X, position, present, before, after):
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


def _is_indifferent(
    transform: Transform, X: Table, position: int, cells: dict[int, Any], before: str, after: str
) -> bool:
    """Whether some rows give the same result as they are, and as they would have been typed before.

    ``cells`` are the column's values by row, without its gaps.
    """
    others = {before, after} - NUMBERS
    is_convertible = len(others) == 1 and others <= {TEXT, MIXED}
    earlier: dict[int, Any] = {}
    for row, value in cells.items():
        if not is_convertible:  # any other change is safe only in a column that is not read at all
            earlier[row] = 0
        elif before == TEXT:
            is_whole = isinstance(value, float) and value.is_integer()
            earlier[row] = str(int(value) if is_whole else value)
        else:
            with suppress(ValueError):
                number = float(canonical(value) if isinstance(value, str) else value)
                earlier[row] = int(number) if before == INTEGER and number.is_integer() else number
        if len(earlier) == _TRIAL_ROWS:
            break
    if not earlier:  # words that could not have been numbers
        transform(take_rows(X, slice(_TRIAL_ROWS)))
        return True
    rows = take_rows(X, np.array(list(earlier)))
    first, second = transform(rows), transform(_with_column(rows, position, [*earlier.values()]))
    if sparse.issparse(first):
        return not (first != second).nnz
    first, second = np.asarray(first), np.asarray(second)
    return bool(np.all((first == second) | ((first != first) & (second != second))))


def _with_column(X: Table, position: int, values: list[Any]) -> Table:
    if (frame := as_frame(X)) is not None:
        new = nw.new_series(frame.columns[position], values, backend=frame.implementation)
        return frame.with_columns(new).to_native()
    if (series := as_series(X)) is not None:
        return nw.new_series(series.name, values, backend=series.implementation).to_native()
    table = X.astype(object)
    table.reshape(len(table), -1)[:, position] = values
    return table
