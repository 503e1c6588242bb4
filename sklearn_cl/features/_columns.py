"""The inputs that one column gives to table features or to a net."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._core.backend import ClassMix
from .._storage import record
from .._typing import Array
from ..reading import (
    BOOLEAN,
    CATEGORY,
    DATE,
    EMPTY,
    LEAST_DATE_RANGE,
    NUMBER,
    Column,
    Reading,
    Words,
    lies_far_from,
    ordinary_range,
)
from . import _tuned
from ._tuned import MONTH_BINS, RECENT_DAYS

# The inputs that a date gives.
#
# The hour and the weekday are numbers like any other. The slow parts only add to the target, each
# through bins of its own. Rows of one day share an effect, as of the weather. Free to bend with
# time, the features would fit that effect and swing wildly in the next month, whereas a bin that
# has had no rows has no weight.

DAY = 86_400
YEAR = 365.25 * DAY
CLOCK_PARTS = ("trend", "month", "day")
CALENDAR_PARTS = ("hour", "weekday", "day of month", "week of year")
ADDITIVE_PARTS = {
    "trend": 1,
    "day number": 1,
    "month": MONTH_BINS,
    "day": 12 * 31,
    "day of month": 31,
    "week of year": 54,
}
"""How many linear features each has."""


def date_waves(days: Array, hours: Array) -> Array:
    """Return the first harmonics of the day, the week and the year, of shape (n_rows, 14).

    ``days`` count from 1970, and ``hours`` are the standardised part "hour".
    """
    turns = np.column_stack([hours / 12**0.5, days % 7 / 7, days * DAY / YEAR % 1])
    angles = 2 * np.pi * turns[:, [0, 0, 1, 1, 1, 2, 2]] * [1, 2, 1, 2, 3, 1, 2]
    return np.hstack([np.cos(angles), np.sin(angles)]) / 2


def is_day_of_month(numbers: Array, seconds: Array) -> bool:
    """Tell whether a column repeats that of some dates, in whichever time zone."""
    there = ~np.isnan(numbers + seconds)
    days = _bins("day of month", np.floor(seconds[there] / DAY)).argmax(axis=1) + 1
    is_near = np.abs(numbers[there] - days) <= 1
    return len(np.unique(days)) >= 7 and bool(is_near.mean() > 0.9)


def additive_inputs(part: str, values: Array, low: float, high: float) -> Array:
    """Return a column for each of the part's linear features, given the range that is learned."""
    if ADDITIVE_PARTS[part] == 1:
        return np.nan_to_num(values[:, None])
    bins = _bins(part, values)
    if part == "day":  # one that is yet to come has no effect yet, whichever bin it shares
        bins[(values < low) | (values > high)] = 0
    elif part != "day of month":  # a month or a season that is yet to come is like the latest
        is_new = (values > high) & ((values - YEAR / DAY < low) | (part == "month"))
        if is_new.any():
            bins[is_new] = _bins(part, np.arange(low, high + 1)[-RECENT_DAYS:]).mean(axis=0)
    return bins


def _bins(part: str, days: Array) -> Array:
    """Return an indicator of each day's bin, of shape (n_rows, ADDITIVE_PARTS[part]).

    Days share a bin only a whole number of years apart. Were they of different weeks or days
    of the month, those bins would be bent to fit the difference in their days' effects.
    """
    date = np.nan_to_num(days).astype(np.int64).astype("M8[D]")
    month = date.astype("M8[M]").astype(np.int64)
    day = month % 12 * 31 + (date - date.astype("M8[M]")).astype(np.int64)
    whole = {"month": month, "week of year": day // 7}.get(part, day)
    bins = np.zeros((len(days), ADDITIVE_PARTS[part]))
    bins[np.arange(len(days)), whole % ADDITIVE_PARTS[part]] = ~np.isnan(days)
    return bins


# One column of table features or of a net: its units, its range, and the inputs that it gives.

# No category's key has a space, so these clash with none.
_WILD_WORDS = ["too low", "too high"]


class Inputs(NamedTuple):
    """What a column gives. All of it is zero or absent on the rows from before it came."""

    numbers: Array
    """Standardised, of shape (n_rows, len(parts)), with NaN where there is none."""
    words: Words | None
    """Its categories or texts, or the stray words and wild values among its numbers."""
    is_marked: Array
    """Where it has a gap, or, if it came late, where it has none."""


@record("word_counts")
class WordCounts(NamedTuple):
    """The ascending hashes of the words that a column has had, and the rows of each."""

    hashes: Array = np.empty(0, np.uint64)
    counts: Array = np.empty(0, int)

    def added(self, hashes: Array, counts: Array) -> "WordCounts | None":
        """Give up past a budget, as in a column of ids."""
        distinct, places = np.unique(np.r_[self.hashes, hashes], return_inverse=True)
        totals = np.bincount(places, np.r_[self.counts, counts]).astype(int)
        kept = WordCounts(distinct[totals > 0], totals[totals > 0])
        return kept if len(kept.hashes) <= _tuned.MAX_KNOWN_WORDS else None


@record("table_column")
@dataclass(frozen=True)
class ScaledColumn(Column):
    """A column with the units and the range of its values, and the words that it has had."""

    is_late: bool = True
    """Whether the first call had no value of it."""
    is_clock: bool = False
    """Whether its first dates lay close together, as if they told when the rows were made."""
    repeats_clock: bool = False
    """Whether it is the clock's day of the month, and so could single out each day too."""
    centre: float | None = None
    spread: float = 0.0
    """0 until a value differs from the centre."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """The range that each part has covered, standardised."""
    fences: tuple[float, float] = (-np.inf, np.inf)
    """Values beyond these are wild, and count as a word."""
    known_words: WordCounts | None = None
    """None if they are not counted. Then none is unknown."""
    cycle: tuple[float, float] | None = None
    """The start and the length of the days that later dates repeat, lest they mark classes."""
    was_withheld: bool = False
    """Whether it came while some classes were absent, and so has had to wait for those."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of its numeric inputs."""
        if self.kind == DATE:
            return (*(CLOCK_PARTS if self.is_clock else ("value",)), *CALENDAR_PARTS)
        if self.repeats_clock:
            return ("day number",)
        return ("value",) * (self.kind in {NUMBER, BOOLEAN})

    def learn(self, reading: Reading, weight: Array, mix: ClassMix, *, is_first: bool) -> Self:
        """Fix whatever these cells are the first to show, and widen the range to cover them."""
        # Its first values give it a kind, unless they could be taken for a sign of some classes.
        column = self
        if self.kind == EMPTY and reading.kind != EMPTY:
            if mix.lacks_old or (self.was_withheld and not mix.covers_old):
                if not self.was_withheld:
                    warnings.warn(
                        f"The new column {self.name!r} comes in a call that lacks some earlier "
                        "classes, so it would be taken for a sign of the others. It is left out "
                        "until a call has those classes too. ContinualClassifier can learn it at "
                        "once.",
                        UserWarning,
                        stacklevel=2,
                    )
                return replace(self, was_withheld=True)
            column = replace(column, kind=reading.kind, is_late=not is_first)
        if reading.notation != column.notation:
            column = replace(column, notation=reading.notation)
        if not column.parts or reading.values is None or np.isnan(reading.values).all():
            return column

        # So could later dates that come with new classes. They repeat the last known days instead.
        if (
            column.kind == DATE
            and mix.lacks_old
            and mix.has_new
            and column.low
            and not column.cycle
        ):
            end = column.high[-1] + 1
            if np.nanmedian(reading.values) >= end * DAY:
                days = min(end - column.low[-1], RECENT_DAYS)
                days = days // 7 * 7 or days  # whole weeks keep the weekday
                column = replace(column, cycle=((end - days) * DAY, days * DAY))
        values = column._cycled(reading.values)

        # Fence off wild values, so that they have no say in the units or the range.
        if column.kind != BOOLEAN:
            column = column._with_fences(values[~np.isnan(values)])
        is_tame = (column.fences[0] <= values) & (values <= column.fences[1])
        if not is_tame.any():
            return column
        values, weight = values[is_tame], weight[is_tame]

        # The first values fix the centre, and the first that differ from it fix the spread.
        if not column.spread:
            centre, spread = _units(values, weight, column.centre)
            column = replace(column, centre=centre, spread=spread)
        if column.kind == DATE and not column.low:
            column = replace(column, is_clock=column.spread < _tuned.CLOCK_YEARS * YEAR)

        numbers = column._standardised(values)
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        if not column.is_clock:  # rounded outwards, so that it is no row's own value
            step = _tuned.RANGE_STEP
            low[0], high[0] = step * np.floor(low[0] / step), step * np.ceil(high[0] / step)
        if column.low:
            low, high = np.minimum(low, column.low), np.maximum(high, column.high)
        return replace(column, low=tuple(low.tolist()), high=tuple(high.tolist()))

    def count_words(self, reading: Reading, times: int) -> Self:
        """Add these rows to the counts of its words so many times: 1 to learn, -1 to unlearn."""
        if self.known_words is None or not (self.parts or self.kind == CATEGORY):
            return self
        if (words := self.inputs(reading).words) is None:
            return self
        return replace(self, known_words=self.known_words.added(words.hashes, times * words.counts))

    def inputs(self, reading: Reading, *, only_known_words: bool = False) -> Inputs:
        """Standardise the cells. Under ``only_known_words``, one that is not learned is dropped."""
        numbers, words = np.empty((len(reading.is_present), 0)), reading.words
        if self.parts and reading.values is not None:
            values = self._cycled(reading.values)
            is_high = values > self.fences[1]
            is_wild = is_high | (values < self.fences[0])
            numbers = self._standardised(np.where(is_wild, np.nan, values))
            if is_wild.any():  # such a value counts as a word
                codes, keys, spellings = words or Words(np.full(len(values), -1), [], [])
                codes = np.where(is_wild, len(keys) + is_high, codes)
                words = Words(codes, keys + _WILD_WORDS, spellings + _WILD_WORDS)
        known = self.known_words if only_known_words else None
        if words and known and (self.parts or self.kind == CATEGORY):
            is_known = np.append(np.isin(words.hashes, known.hashes), False)
            words = words._replace(codes=np.where(is_known[words.codes], words.codes, -1))
        return Inputs(numbers, words, reading.is_present if self.is_late else ~reading.is_present)

    def _cycled(self, values: Array) -> Array:
        if self.cycle is None:
            return values
        start, length = self.cycle
        return np.where(values > start, start + (values - start) % length, values)

    def _with_fences(self, values: Array) -> Self:
        """Fence off those of these values that lie far from the others and the known range."""
        least, (below, above) = LEAST_DATE_RANGE * (self.kind == DATE), self.fences
        is_outside = (values < below) | (values > above)
        if len(np.unique(values[is_outside])) <= _tuned.MAX_SENTINELS:
            values = values[~is_outside]
        ends = ordinary_range(values, least)
        if self.low and self.centre is not None:
            centre, spread = self.centre, self.spread
            known = centre + spread * self.low[0], centre + spread * self.high[0]
            if self.kind == DATE:
                known = self.low[-1] * DAY, self.high[-1] * DAY
                # A few rows cannot outvote each other, but no stream skips centuries.
                if len(values) < 5 and lies_far_from(values, *known, _tuned.MAX_LEAP * YEAR).any():
                    ends = known
            ends = np.fmin(ends[0], known[0]), np.fmax(ends[1], known[1])
        low, high = ends
        with np.errstate(over="ignore"):
            wild = values[lies_far_from(values, low, high, least)]
        fences = -_fence(-low, -wild, -below), _fence(high, wild, above)
        return self if fences == self.fences else replace(self, fences=fences)

    def _standardised(self, values: Array) -> Array:
        """Return the value of each of its ``parts``, of shape (n_rows, len(parts))."""
        if self.spread and self.centre is not None:
            with np.errstate(over="ignore"):
                scaled = np.clip((values - self.centre) / self.spread, -1e100, 1e100)
        else:
            scaled = values * 0
        if self.kind != DATE:
            return scaled[:, None]
        # The hour and the weekday get a variance of about 1. Bins are found later, from the day.
        days = np.floor(values / DAY)
        hour, weekday = (values / DAY - days - 0.5) * 12**0.5, ((days + 3) % 7 - 3) / 2
        slow = [(values - (self.centre or 0)) / YEAR, days, days] if self.is_clock else [scaled]
        return np.column_stack([*slow, hour, weekday, days, days])


def _units(values: Array, weight: Array, centre: float | None) -> tuple[float, float]:
    """Return the centre, which is the mean unless it is given, and the spread around it."""
    size = np.abs(values).max() or 1.0  # so that no sum or square overflows
    if centre is None:
        is_constant = values.min() == values.max()
        centre = values[0] if is_constant else size * np.average(values / size, weights=weight)
    size = max(size, abs(centre))
    spread = size * np.sqrt(np.average((values / size - centre / size) ** 2, weights=weight))
    return float(centre), float(spread)


def _fence(edge: float, wild: Array, before: float) -> float:
    """Put the upper fence halfway from ``edge`` to the nearest wild value, at a round number."""
    fence = np.inf if before <= edge else before
    if (nearest := wild[wild > edge].min(initial=np.inf)) < fence:
        step = 2 ** np.floor(np.log2(nearest / 4 - edge / 4))
        fence = step * np.floor((nearest / 2 + edge / 2) / step)
    return float(fence)
