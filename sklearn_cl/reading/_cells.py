"""One column's cells as numbers, dates and words, however its container has typed them."""

import datetime as dt
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._utils.frames import is_missing
from .._utils.typing import Array

# What one CSV reader takes for a gap, another leaves as text.
_GAPS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None"}
_TRUTH = {"true": True, "false": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/]([0-9]{2})(?:[-/]([0-9]{2})([T ].+)?)?")
_EPOCH = dt.datetime(1970, 1, 1)


class CellError(TypeError, ValueError):
    """A column holds something that cannot be read."""


class Cell(NamedTuple):
    text: str | None = None
    """One spelling for each value, or None for a gap."""
    number: float = math.nan
    moment: float = math.nan
    """Seconds since 1970, in UTC if there is a time zone."""
    is_zoned: bool = False
    is_boolean: bool = False


@dataclass(frozen=True, eq=False)
class Cells:
    numbers: Array
    """NaN wherever a cell is no number."""
    moments: Array | None = None
    zones: frozenset[bool] = frozenset()
    """Whether some dates have a time zone, and whether some have none."""
    is_boolean: bool = False
    is_categorical: bool = False
    """Whether the frame says so."""
    levels: tuple[Array, list[str]] | None = None
    typed: Array | None = None
    """The cells as they came, if that was as an array of numbers."""

    @property
    def is_number(self) -> Array:
        return ~np.isnan(self.numbers)

    @property
    def is_date(self) -> Array:
        return (
            np.zeros(len(self.numbers), bool) if self.moments is None else ~np.isnan(self.moments)
        )

    @property
    def is_present(self) -> Array:
        return self.is_number | self.is_date if self.levels is None else self.levels[0] >= 0

    def spelled(self) -> tuple[Array, list[str]]:
        """Return each cell's place among the distinct spellings, or -1 for a gap, and those."""
        if self.levels is not None:
            return self.levels
        source: Any = self.typed if self.moments is None else self.moments
        present, codes = self.is_present, np.full(len(self.numbers), -1)
        distinct, codes[present] = np.unique(source[present], return_inverse=True)
        read = _number if self.moments is None else _moment
        return codes, [str(read(value).text) for value in distinct]


def read_cells(values: Any, name: Any) -> Cells:
    """``values`` is a narwhals series, a 1-D array or a sparse column."""
    if sparse.issparse(values):
        values = values.toarray()[:, 0]
    is_zoned = is_categorical = False
    if not isinstance(values, np.ndarray):
        dtype = values.dtype
        is_zoned = bool(getattr(dtype, "time_zone", None))
        is_categorical = dtype in (nw.Categorical, nw.Enum)
        is_exact = dtype.is_float() or dtype in (nw.Datetime, nw.Date, nw.Duration)
        if not (
            is_exact or ((dtype.is_integer() or dtype == nw.Boolean) and not values.null_count())
        ):
            return _from_objects(values.to_list(), name, is_categorical)
        values = values.to_numpy()
    if values.dtype.kind == "M":
        moments = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        zones = frozenset([is_zoned] if not np.isnan(moments).all() else [])
        return Cells(np.full(len(values), np.nan), moments, zones)
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    if values.dtype.kind not in "biuf":
        return _from_objects(values.tolist(), name, is_categorical)
    numbers = values.astype(np.float64)
    _check_finite(numbers, name)
    return Cells(numbers, is_boolean=values.dtype.kind == "b", typed=values)


def _from_objects(values: Iterable[Any], name: Any, is_categorical: bool) -> Cells:
    distinct: dict[Any, int] = {}
    codes = []
    for value in values:
        try:
            codes.append(distinct.setdefault(value, len(distinct)))
        except TypeError:
            raise _unreadable(value, name) from None
    cells = [_read(value, name) for value in distinct]
    spellings: dict[str, int] = {}
    places = [-1 if c.text is None else spellings.setdefault(c.text, len(spellings)) for c in cells]
    numbers = np.array([cell.number for cell in cells])
    _check_finite(numbers, name)
    zones = frozenset(cell.is_zoned for cell in cells if not math.isnan(cell.moment))
    return Cells(
        numbers[codes],
        np.array([cell.moment for cell in cells])[codes] if zones else None,
        zones,
        is_boolean=all(cell.is_boolean for cell in cells if cell.text is not None),
        is_categorical=is_categorical,
        levels=(np.array(places, np.intp)[codes], list(spellings)),
    )


def _read(value: Any, name: Any) -> Cell:
    if isinstance(value, Enum):
        return _read(value.value, name)
    if isinstance(value, str):
        return _parsed(value.strip())
    if isinstance(value, tuple | frozenset | bytes | complex):
        raise _unreadable(value, name)
    if is_missing(value):
        return Cell()
    if isinstance(value, dt.timedelta | np.timedelta64):
        return _number(np.timedelta64(value) / np.timedelta64(1, "s"))
    if isinstance(value, Real | Decimal | np.bool_):
        return _number(value)
    if isinstance(value, np.datetime64):
        return _moment((value - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(start := getattr(value, "start_time", value), dt.date):  # a pandas Period has one
        return _date(start)
    if isinstance(value, dt.time):
        return _number((dt.datetime.combine(_EPOCH, value, None) - _EPOCH).total_seconds())
    if isinstance(value, UUID | PurePath) or hasattr(value, "closed_left"):  # a pandas Interval
        return Cell(str(value))
    raise _unreadable(value, name)


def _parsed(text: str) -> Cell:
    if text in _GAPS:
        return Cell()
    if text.lower() in _TRUTH:
        return _number(_TRUTH[text.lower()])
    if _INTEGER.fullmatch(text):
        return _number(int(text))
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return _number(float(text))
    if date := _YEAR_FIRST.fullmatch(text):
        year, month, day, time = date.groups("")
        with suppress(ValueError):
            return _date(dt.datetime.fromisoformat(f"{year}-{month}-{day or '01'}{time}"))
    return Cell(text)


def _number(value: Any) -> Cell:
    """10, 10.0 and "10" are one value, and a float32 is the decimal that it prints as."""
    is_boolean = isinstance(value, bool | np.bool_)
    if isinstance(value, Integral) or is_boolean or (math.isfinite(value) and value % 1 == 0):
        return Cell(str(int(value)), float(value), is_boolean=is_boolean)
    return Cell(repr(float(str(value) if isinstance(value, np.floating) else value)), float(value))


def _date(value: dt.date) -> Cell:
    moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    epoch = _EPOCH.replace(tzinfo=dt.UTC) if moment.tzinfo else _EPOCH
    return _moment((moment - epoch).total_seconds())._replace(is_zoned=bool(moment.tzinfo))


def _moment(seconds: float) -> Cell:
    return Cell(f"@{seconds:.6f}", moment=seconds)


def _check_finite(numbers: Array, name: Any) -> None:
    if np.isinf(numbers).any():
        raise ValueError(
            f"Column {name!r} of X holds infinity. Replace it with a missing value (NaN), or with "
            "a large number."
        )


def _unreadable(value: Any, name: Any) -> CellError:
    kind = type(value).__name__
    return CellError(
        f"{'Complex data not supported. ' * isinstance(value, complex)}Column {name!r} of X holds "
        f"a {kind}, but each cell of this argument must be a string, a number, a date or missing. "
        "Convert the column, spread it over several, drop it, or list it in ignore_columns."
    )
