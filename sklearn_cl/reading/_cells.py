"""One column's cells, whichever container holds them. Strings are not yet parsed here."""

import datetime as dt
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum
from functools import cached_property
from itertools import repeat
from numbers import Real
from pathlib import PurePath
from typing import Any, NamedTuple, NoReturn, Self
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from .._core.spelling import canonical, seconds_of, spelled_moment, spelled_number
from .._core.tables import is_missing
from .._typing import Array

NUMERAL, FLAG, TIME, MOMENT, ZONED_MOMENT, STRING = (
    "numbers",
    "booleans",
    "durations",
    "dates",
    "dates with a time zone",
    "strings",
)
"""The forms that a cell can have. A time is a duration or a time of day."""


class CellError(TypeError, ValueError):
    """A column holds something that cannot be read."""


class Cell(NamedTuple):
    """One distinct value of a column, and which of the forms above it has."""

    form: str
    value: Any
    """A number, seconds, or a string without blanks at its ends."""

    @property
    def canonical(self) -> str:
        """One spelling for each value, however it was typed."""
        if self.form == STRING:
            return canonical(self.value)
        is_moment = self.form in {MOMENT, ZONED_MOMENT}
        return spelled_moment(self.value) if is_moment else spelled_number(self.value)

    @property
    def written(self) -> str:
        """The value as it is shown to the user."""
        if self.form in {MOMENT, ZONED_MOMENT}:
            return np.datetime_as_string(np.datetime64(round(self.value * 1e6), "us"), "auto")
        return str(self.value) if self.form in {STRING, FLAG} else self.canonical


@dataclass(frozen=True, eq=False)
class Cells:
    """A column of one ``form`` as an array, or any other as codes of its distinct ``objects``."""

    name: Any
    values: Array
    """Numbers or seconds, with NaN for gaps. Without a ``form``, places in ``objects`` or -1."""
    form: str | None = None
    objects: Sequence[Cell] = ()
    declared: Iterable[Any] | None = None
    """The categories of a categorical type."""

    @cached_property
    def is_present(self) -> Array:
        return self.values >= 0 if self.form is None else self.values == self.values

    @cached_property
    def distinct(self) -> tuple[Array, Sequence[Cell]]:
        """Each cell's place among the distinct ones, or -1 for a gap, and those."""
        if self.form is None:
            return self.values, self.objects
        codes = np.full(len(self.values), -1)
        found, codes[self.is_present] = np.unique(self.values[self.is_present], return_inverse=True)
        return codes, [Cell(self.form, value) for value in found]

    def without(self, gaps: Collection[str], *, in_any_case: bool = False) -> Self:
        """Turn these strings into gaps."""
        is_kept = [
            form != STRING or (value.lower() if in_any_case else value) not in gaps
            for form, value in self.objects
        ]
        if all(is_kept):
            return self
        places = np.r_[np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1]
        objects = [cell for cell, stays in zip(self.objects, is_kept, strict=True) if stays]
        return replace(self, values=places[self.values], objects=objects)


def cells_of(values: Any, name: Any) -> Cells:
    """Take the cells out of a narwhals series, a 1-D array or a sparse column."""
    is_zoned = False
    if sparse.issparse(values):
        values = values.toarray()[:, 0]
    elif not isinstance(values, np.ndarray):
        dtype = values.dtype
        is_zoned = bool(getattr(dtype, "time_zone", None))
        is_exact = dtype.is_float() or dtype in (nw.Datetime, nw.Date, nw.Duration)
        is_whole = dtype.is_integer() or dtype == nw.Boolean
        if not (is_exact or (is_whole and not values.null_count())):  # numpy would spoil these
            return _of_series(values, name)
        values = values.to_numpy()
    if values.dtype.kind == "M":
        return Cells(name, seconds_since_1970(values), ZONED_MOMENT if is_zoned else MOMENT)
    if values.dtype.kind == "m":
        return Cells(name, values / np.timedelta64(1, "s"), TIME)
    if values.dtype.kind not in "biuf":
        return _of_objects(values.tolist(), name)
    if np.isinf(values).any():
        refuse_infinity(name)
    return Cells(name, values, FLAG if values.dtype.kind == "b" else NUMERAL)


def seconds_since_1970(dates: Any) -> Any:
    return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def refuse_infinity(name: Any) -> NoReturn:
    raise ValueError(
        f"Column {name!r} of X holds infinity. Replace it with a missing value (NaN), or with "
        "a large number."
    )


def _of_series(series: Any, name: Any) -> Cells:
    native, dtype = series.to_native(), series.dtype
    if isinstance(native, pd.Series) and isinstance(native.dtype, pd.CategoricalDtype):
        # By the codes, as a gap would turn the intervals and long integers themselves into floats.
        codes, used = pd.factorize(native.array)
        categories = native.dtype.categories
        return replace(_coded(codes, categories[used.codes], name), declared=categories)
    if isinstance(native, pd.Series) and isinstance(native.dtype, pd.StringDtype):
        codes, distinct = native.array.factorize()
        texts = distinct.tolist()
        if "" not in texts and texts == list(map(str.strip, texts)):  # so all stay distinct
            return Cells(name, codes, objects=list(map(Cell, repeat(STRING), texts)))
        return _coded(codes, texts, name)
    cells = _of_objects(series.to_list(), name)
    is_declared = dtype in (nw.Categorical, nw.Enum)
    return replace(cells, declared=getattr(dtype, "categories", ())) if is_declared else cells


def _of_objects(values: Iterable[Any], name: Any) -> Cells:
    distinct: dict[Any, int] = {}
    codes = []
    for value in values:
        try:
            codes.append(distinct.setdefault(value, len(distinct)))
        except TypeError:
            raise _unreadable(value, name) from None
    return _coded(np.array(codes, np.intp), distinct, name)


def _coded(codes: Array, distinct: Iterable[Any], name: Any) -> Cells:
    """``codes`` are places in ``distinct``, whose values may turn out to be gaps, or equal."""
    places: dict[Cell, int] = {}
    cells = (cell_of(value, name) for value in distinct)
    new_codes = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in cells]
    return Cells(name, np.array([*new_codes, -1])[codes], objects=list(places))


def cell_of(value: Any, name: Any) -> Cell | None:
    """Tell the form of one Python object. Return None for a gap."""
    if isinstance(value, Enum):
        return cell_of(value.value, name)
    if isinstance(value, str):
        return Cell(STRING, text) if (text := value.strip()) else None
    if isinstance(value, tuple | frozenset | bytes | complex):
        raise _unreadable(value, name)
    if is_missing(value):
        return None
    if isinstance(value, dt.timedelta | np.timedelta64):
        return Cell(TIME, pd.Timedelta(value).total_seconds())
    if isinstance(value, Real | Decimal | np.bool_):
        if math.isinf(value):
            refuse_infinity(name)
        return Cell(FLAG if isinstance(value, bool | np.bool_) else NUMERAL, value)
    if isinstance(value, np.datetime64):
        return Cell(MOMENT, seconds_since_1970(value))
    if isinstance(date := value.start_time if isinstance(value, pd.Period) else value, dt.date):
        return Cell(ZONED_MOMENT if getattr(date, "tzinfo", None) else MOMENT, seconds_of(date))
    if isinstance(value, dt.time):
        return Cell(TIME, seconds_of(dt.datetime.combine(dt.date(1970, 1, 1), value, None)))
    if isinstance(value, UUID | PurePath | pd.Interval):
        return Cell(STRING, str(value))
    raise _unreadable(value, name)


def _unreadable(value: Any, name: Any) -> CellError:
    kind = type(value).__name__
    return CellError(
        f"{'Complex data not supported. ' * isinstance(value, complex)}Column {name!r} of X holds "
        f"a {kind}, but each cell of this argument must be a string, a number, a date or missing. "
        "Convert the column, spread it over several, drop it, or list it in ignore_columns."
    )
