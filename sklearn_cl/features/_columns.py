"""How one column is read: its kind, its units, and the inputs that it gives."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._storage import record
from .._utils.typing import Array
from ..reading import BOOLEAN, DATE, EMPTY, NUMBER, Cells, kind_of, values_of
from . import _tuned
from ._dates import CALENDAR_PARTS, CLOCK_PARTS, YEAR, calendar_values, clock_values


class Levels(NamedTuple):
    """The cells that hold a word: ``codes`` are places in ``spellings``, or -1."""

    codes: Array
    spellings: list[str]


class Inputs(NamedTuple):
    """What a column gives. All of it is zero or absent on the rows from before it came."""

    numbers: Array
    """Standardised, with a column for each of its ``parts``, and NaN where there is none."""
    words: Levels | None
    is_marked: Array
    """Where it has a gap, or, if it came late, where it has none."""


@record("table_column")
@dataclass(frozen=True, eq=False)
class Column:
    name: str | int
    kind: str = EMPTY
    is_required: bool = False
    """Whether the first call had it."""
    is_late: bool = True
    """Whether the first call had no value of it."""
    is_zoned: bool = False
    is_clock: bool = False
    """Whether its first dates lay close together, as if they told when the rows were made."""
    repeats_clock: bool = False
    """Whether it is the clock's day of the month, and so could single out each day's luck too."""
    centre: float | None = None
    spread: float = 0.0
    """0 until a value differs from the centre."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """The range that each part has covered, standardised."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of its numeric inputs."""
        if self.kind == DATE:
            return (*(CLOCK_PARTS if self.is_clock else ("value",)), *CALENDAR_PARTS)
        if self.repeats_clock:
            return ("day number",)
        return ("value",) * (self.kind in {NUMBER, BOOLEAN})

    @property
    def lacks_units(self) -> bool:
        """Whether it has been empty or one number, so that no value of it can show yet."""
        return self.kind == EMPTY or (self.kind in {NUMBER, BOOLEAN} and not self.spread)

    def following(self, cells: Cells, weight: Array, kind: str | None, *, is_first: bool) -> Self:
        """Fix whatever these cells are the first to show. ``kind`` is the user's choice."""
        if self.kind == EMPTY and cells.is_present.any():
            kind = kind or kind_of(cells, weight, self.name)
            self = replace(self, kind=kind, is_late=not is_first, is_zoned=any(cells.zones))
        if not self.parts:
            return self
        values = values_of(cells, self.name, self.kind, self.is_zoned)
        there = ~np.isnan(values)
        if not there.any():
            return self
        if not self.spread:
            self = self._with_units(values[there], weight[there])
        if self.kind == DATE and not self.low:
            self = replace(self, is_clock=self.spread < _tuned.CLOCK_YEARS * YEAR)
        numbers = self._standardised(values[there])
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        if self.low:
            low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        return replace(self, low=tuple(low.tolist()), high=tuple(high.tolist()))

    def inputs(self, cells: Cells) -> Inputs:
        present = cells.is_present
        is_marked = present if self.is_late else ~present
        if not self.parts:
            return Inputs(np.empty((len(present), 0)), Levels(*cells.spelled()), is_marked)
        values, words = values_of(cells, self.name, self.kind, self.is_zoned), None
        if (is_word := present & np.isnan(values)).any():
            codes, spellings = cells.spelled()
            words = Levels(np.where(is_word, codes, -1), spellings)
        return Inputs(self._standardised(values), words, is_marked)

    def _with_units(self, values: Array, weight: Array) -> Self:
        size = np.abs(values).max() or 1.0  # so that no sum or square overflows
        centre = self.centre
        if centre is None:
            is_constant = values.min() == values.max()
            centre = values[0] if is_constant else size * np.average(values / size, weights=weight)
        size = max(size, abs(centre))
        spread = size * np.sqrt(np.average((values / size - centre / size) ** 2, weights=weight))
        return replace(self, centre=float(centre), spread=float(spread))

    def _standardised(self, values: Array) -> Array:
        if self.spread and self.centre is not None:
            with np.errstate(over="ignore"):
                scaled = np.clip((values - self.centre) / self.spread, -1e100, 1e100)
        else:
            scaled = values * 0
        if self.kind != DATE:
            return scaled[:, None]
        slow = clock_values(values, self.centre or 0) if self.is_clock else [scaled]
        return np.column_stack([*slow, *calendar_values(values)])
