"""Columns as they are drawn: numbers by a smooth distribution, and dates in parts.

A value stays as it is only if many rows share it. All others are read off a line through a few
knots, and rounded, so that no cell of a stand-in is the exact number of one row.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ..._typing import Array
from ...reading import TypedTable, ordinary_range
from .. import _tuned
from .._rows import Rows
from ..learning import DATE_PARTS, DAY, Inputs

_HOUR = 3600
# Below this, powers of ten are no longer exact enough to round by.
_TINY = 1e-290


# Rounding


def step_below(size: Array | float) -> Array:
    """Return the largest power of ten that is at most ``size``."""
    return 10.0 ** np.floor(np.log10(np.maximum(size, _TINY)))


def multiples(counts: Array, step: Array | float) -> Array:
    """Multiply by a power of ten. Dividing by its inverse gives the float that the decimal is."""
    inverse = np.round(1 / np.minimum(step, 1))
    return np.where(np.less(step, 1), counts / inverse, counts * step) + 0.0


def rounded(values: Array, step: Array | float) -> Array:
    return multiples(np.round(values / step), step)


def to_digits(values: Array | float, digits: int) -> Array:
    return rounded(np.asarray(values), step_below(np.abs(values) / 10 ** (digits - 1)))


def rounded_mean(values: Array, weight: Array) -> Array:
    """Return each column's mean, to about two digits of how far its values lie from each other.

    Whoever knows all rows but an outlier then learns no more than two digits of that.
    """
    mean = np.average(values, axis=0, weights=weight)
    spread = np.average(np.abs(values - np.median(values, axis=0)), axis=0, weights=weight)
    size = np.minimum(spread, np.average(np.abs(values), axis=0, weights=weight))
    is_shared = (spread == 0) & (len(values) >= _tuned.MANY_ROWS)
    step = step_below(np.where(spread > 0, size, np.abs(mean)) / _tuned.STEPS_OF_MEAN)
    return np.where(is_shared, values[0], rounded(mean, step))


def rounded_expected(expected: Array) -> Array:
    """Round one target's expected values, as few distinct ones take little room."""
    spread = np.abs(expected - np.median(expected)).mean()
    if not spread:
        return expected
    size = np.minimum(spread, np.abs(expected))
    return rounded(expected, step_below(size / _tuned.STEPS_OF_EXPECTED))


class Domain(NamedTuple):
    """The values that a column of numbers can take, as far as its rows show that."""

    low: float
    high: float
    grid: float
    """1 if all are whole numbers, and otherwise 0."""
    shared: Array
    """The values that so many rows have that they are no secret."""
    is_discrete: bool
    """Whether there are no others."""

    @classmethod
    def of(cls, values: Array, min_shared: float) -> Self:
        """``values`` is one column. A value is shared if ``min_shared`` rows or more have it."""
        values = values[~np.isnan(values)]
        distinct, counts = np.unique(values, return_counts=True)
        if not len(distinct):
            return cls(-np.inf, np.inf, 0.0, distinct, False)
        is_shared = counts >= max(min_shared, _tuned.SHARE_OF_MANY * len(values))
        is_shared &= (np.abs(distinct) < _tuned.LONG_NUMBER) | (distinct % 100 == 0)
        if np.isin(distinct, (0, 1)).all():
            is_shared[:] = True

        def bound(end: float, is_end_shared: bool) -> float:
            """Return a lower bound that keeps the sign, but is the end only if that is shared."""
            if is_end_shared or end == 0:
                return end
            return float(step_below(end)) if end > 0 else -np.inf

        # A few rows that share a value show no limit, as a flag that has not yet been set.
        is_limit = is_shared & (len(distinct) > 1)
        low, high = bound(distinct[0], is_limit[0]), -bound(-distinct[-1], is_limit[-1])
        grid = float((distinct % 1 == 0).all())
        return cls(low, high + 0.0, grid, distinct[is_shared], bool(is_shared.all()))

    def round_at_random(
        self, values: Array, step: Array | float, rng: np.random.Generator
    ) -> Array:
        """Move made-up numbers to round ones of this domain, up or down by their nearness."""
        chance = rng.random(len(values))
        if self.is_discrete:
            places = np.interp(values, self.shared, np.arange(len(self.shared)))
            return self.shared[(places + chance).astype(int)] + 0 * values
        step = np.maximum(step, self.grid)
        nearby = multiples(np.floor(np.round(values / step, 6) + chance), step)
        return np.clip(nearby, self.low, self.high)


# Smooth distributions


def smooth_quantiles(ascending: Array, weight: Array, least_rows: float) -> tuple[Array, Array]:
    """Return shares from 0 to 1, and the quantiles between which the values are to lie evenly.

    Each stretch has ``least_rows`` or more. The outer two are the shortest, and keep their mean.
    """
    n_rows = len(ascending)
    count = int(np.clip(min(n_rows / least_rows, (n_rows / 2) ** 0.5), 1, _tuned.MOST_KNOTS))
    spare = n_rows - count * min(least_rows, n_rows)
    bunched = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    edges = np.round(np.linspace(0, n_rows - spare, count + 1) + spare * bunched).astype(int)
    totals = np.add.reduceat(weight, edges[:-1])
    means = np.add.reduceat(weight * ascending, edges[:-1]) / totals
    if count == 1:
        reach = np.sqrt(3 * np.average((ascending - means) ** 2, weights=weight))
        reach = min(reach, means[0] - ascending[0], ascending[-1] - means[0])
        return np.array([0.0, 1.0]), means + max(reach, 0) * np.array([-1, 1])
    inner = ascending[np.minimum(edges[1:-1, None] + np.arange(-2, 2), n_rows - 1)].mean(axis=1)
    ends = np.clip(2 * means[[0, -1]] - inner[[0, -1]], ascending[0], ascending[-1])
    knots = np.maximum.accumulate(np.r_[ends[0], inner, ends[1]])
    return np.r_[0, np.cumsum(totals)] / totals.sum(), knots


def smooth_values(
    real: Array, count: int, domain: Domain, min_shared: float, coarsest: float = np.inf
) -> Array:
    """Return ``count`` ascending values that are distributed about as the ``real`` ones are."""
    # Shared values keep their share. The others are "free", and come from smooth quantiles.
    real = np.sort(real)
    values = real[((np.arange(count) + 0.5) * len(real) / count).astype(int)]
    is_free = ~np.isin(values, domain.shared, kind="sort")
    if not is_free.any():
        return values
    rest = real[~np.isin(real, domain.shared, kind="sort")]
    # A wild value would stretch the outer knot, and show in it. If it tells, it is kept as a fact.
    low, high = ordinary_range(rest)
    rest = np.maximum(rest, low) if np.sum(rest < low) < min_shared else rest
    rest = np.minimum(rest, high) if np.sum(rest > high) < min_shared else rest
    shares, knots = smooth_quantiles(rest, np.ones(len(rest)), min_shared)
    asked = (np.arange(is_free.sum()) + 0.5) / is_free.sum()
    drawn = np.interp(asked, shares, knots)
    # Round them by the distance between their knots, or by that from the median if it is far.
    stretch = np.diff(knots)[np.searchsorted(shares, asked) - 1]
    size = np.maximum(stretch, np.abs(drawn - real[len(real) // 2]) / 8)
    size = np.where(size > 0, size, np.abs(drawn)) / _tuned.STEPS_OF_STRETCH
    step = np.maximum(np.minimum(step_below(size), coarsest), domain.grid)
    values[is_free] = np.clip(rounded(drawn, step), domain.low, domain.high)
    return np.sort(values)


# Dates in parts


class _Date(NamedTuple):
    """How the date column at ``place`` is split into parts."""

    place: int
    anchor: int | None
    """The place of another date, if this one is drawn as its distance from that."""
    unit: int | None
    """The seconds in which that is counted, or None for calendar days and an hour of its own."""
    days: tuple[float, float]
    """The least and the greatest day, or distance in days."""
    shared_days: Array
    """The days that so many rows have that they are no secret."""
    weekdays: Array


class Layout(NamedTuple):
    """How a table's cells become the *parts* that are drawn, and come back.

    There is a part for each column, in which a date is its day, or its distance from an earlier
    date column. After those, each date has a part for its weekday and one for its hour.
    """

    header: TypedTable
    dates: tuple[_Date, ...]

    @classmethod
    def of(cls, table: TypedTable, min_shared: float) -> Self:
        def precedence(place: int) -> tuple[float, float]:
            """Later dates, and those with more gaps, follow from the others."""
            return np.isnan(table.values[:, place]).sum(), np.nansum(table.values[:, place])

        dates = list[_Date]()
        for place in sorted(np.flatnonzero(table.is_date).tolist(), key=precedence):
            seconds, anchor, unit = table.values[:, place], None, None
            # Its anchor is the date from which its distance varies least, if that is little.
            least_spread = _spread(seconds) / 2
            for other in dates:
                distances = seconds - table.values[:, other.place]
                is_covered = np.sum(~np.isnan(distances)) >= 0.9 * np.sum(~np.isnan(seconds))
                is_in_days = not np.nan_to_num(np.round(distances, 3) % DAY).any()
                if is_covered and (spread := _spread(distances)) < least_spread:
                    # Whole days are no chance, so only a far closer date comes before this one.
                    anchor, least_spread = other.place, spread / 2 if is_in_days else spread
                    unit = DAY if is_in_days else _HOUR if spread < DAY / 2 else None
            days, counts = np.unique(seconds[~np.isnan(seconds)] // DAY, return_counts=True)
            span = days if anchor is None else (seconds - table.values[:, anchor]) / DAY
            ends = np.fmin.reduce(span, initial=np.nan), np.fmax.reduce(span, initial=np.nan)
            shared_days = days[counts >= min_shared]
            dates.append(_Date(place, anchor, unit, ends, shared_days, _weekday(days)))
        return cls(table.take(np.arange(0)), tuple(dates))

    @property
    def is_category(self) -> Array:
        return np.r_[self.header.is_category, np.tile([True, False], len(self.dates))].astype(bool)

    @property
    def coarsest(self) -> Array:
        """For each part, the most by which it is rounded. A day is large only by convention."""
        steps = np.full(len(self.is_category), np.inf)
        steps[[date.place for date in self.dates if date.anchor is None]] = 10
        return steps

    def parts(self, table: TypedTable) -> Array:
        """Return an array of (rows, parts)."""
        if not self.dates:
            return table.values
        parts = np.c_[table.values, np.zeros((len(table), 2 * len(self.dates)))]
        for turn, (place, anchor, unit, *_) in enumerate(self.dates):
            seconds, first = table.values[:, place], len(table.names) + 2 * turn
            origin = 0 if anchor is None else table.values[:, anchor]
            parts[:, place] = (seconds - origin) / unit if unit else seconds // DAY - origin // DAY
            if not unit and len(present := seconds[~np.isnan(seconds)]):
                # The first part alone marks a gap.
                seconds = np.where(np.isnan(seconds), np.resize(present, len(seconds)), seconds)
                parts[:, first] = _weekday(seconds // DAY)
                parts[:, first + 1] = seconds % DAY / _HOUR
        return parts

    def cells(self, parts: Array) -> Array:
        """Return the table's values that the ``parts`` stand for."""
        values = parts[:, : len(self.header.names)].copy()
        for turn, date in enumerate(self.dates):
            own, first = values[:, date.place], len(self.header.names) + 2 * turn
            origin = 0 if date.anchor is None else values[:, date.anchor]
            if date.unit:
                values[:, date.place] = np.round(origin + own * date.unit, 6)
                continue
            # Move the day by up to three, to its drawn weekday, unless that leaves its range.
            day = np.round(own) + origin // DAY
            moved = day + (parts[:, first] - _weekday(day) + 3) % 7 - 3
            if date.anchor is None:
                moved += 7 * (moved < date.days[0]) - 7 * (moved > date.days[1])
                stays = np.isin(day, date.shared_days) & ~np.isin(moved, date.shared_days)
                stays |= (moved < date.days[0]) | (moved > date.days[1])
            else:  # its distance counts for more, unless it would fall on a day that it never has
                stays = np.isin(_weekday(day), date.weekdays)
            hours = np.clip(parts[:, first + 1], 0, 24 - 1 / _HOUR)
            seconds = np.round(np.where(stays, day, moved) * DAY + hours * _HOUR, 6)
            is_never_before = date.anchor is not None and date.days[0] >= 0
            values[:, date.place] = np.maximum(seconds, origin) if is_never_before else seconds
        return values

    def teacher_inputs(self, rows: Rows) -> Inputs:
        """Give the rows' columns, the distances between their dates, and when each row came."""
        table = rows.table
        distances = [
            (table.values[:, date.place] - table.values[:, date.anchor]) / DAY
            for date in self.dates
            if date.anchor is not None
        ]
        more = len(distances) + 1
        extended = replace(
            table,
            names=(*table.names, *[""] * more),
            values=np.column_stack([table.values, *distances, rows.period]),
            levels=(*table.levels, *[None] * more),
            spellings=(*table.spellings, *[None] * more),
        )
        return Inputs.of(extended)

    def importance_of_parts(self, of_inputs: Array) -> Array:
        """Turn the importance of each of the ``teacher_inputs`` into one for each part."""
        width, followers = len(self.header.names), [d for d in self.dates if d.anchor is not None]
        result = np.r_[of_inputs[:width], np.zeros(2 * len(self.dates))]
        of_dates = of_inputs[width + len(followers) + 1 :].reshape(-1, len(DATE_PARTS))
        order = np.argsort(np.argsort([date.place for date in self.dates]))
        for turn, date in enumerate(self.dates):
            weekday, hour, *cycles = of_dates[order[turn]]
            result[date.place] += sum(cycles)
            result[width + 2 * turn : width + 2 * turn + 2] = weekday, hour
        for turn, date in reversed(list(enumerate(followers))):
            result[date.anchor] += result[date.place]
            result[date.place] += of_inputs[width + turn]
        return result


def _weekday(days: Array) -> Array:
    return (days + 3) % 7


def _spread(values: Array) -> float:
    values = values[~np.isnan(values)]
    return float(np.ptp(np.quantile(values, [0.1, 0.9]))) / 2 if len(values) else np.inf
