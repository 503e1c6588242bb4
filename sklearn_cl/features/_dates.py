"""The inputs that a date gives.

The hour and the weekday are numbers like any other. The slow parts only add to the target, each
through bins of its own. Rows of one day share their luck, such as the weather. Free to bend with
time, the features would fit that luck and swing wildly in the next month, whereas a bin that has
had no rows has no weight.
"""

import numpy as np

from .._utils.typing import Array
from ._tuned import MONTH_BINS, RECENT_DAYS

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


def clock_values(seconds: Array, centre: float) -> list[Array]:
    days = np.floor(seconds / DAY)
    return [(seconds - centre) / YEAR, days, days]


def calendar_values(seconds: Array) -> list[Array]:
    """The hour and the weekday get a variance of about 1. Bins are found later, from the day."""
    days = np.floor(seconds / DAY)
    return [(seconds / DAY - days - 0.5) * 12**0.5, ((days + 3) % 7 - 3) / 2, days, days]


def date_waves(days: Array, hours: Array) -> Array:
    """Return the first harmonics of the day, the week and the year, from ``calendar_values``."""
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
    if part == "day":  # one that is yet to come has no luck, whichever bin it shares
        bins[(values < low) | (values > high)] = 0
    elif part != "day of month":  # a month or a season that is yet to come is like the latest
        is_new = (values > high) & ((values - YEAR / DAY < low) | (part == "month"))
        if is_new.any():
            bins[is_new] = _bins(part, np.arange(low, high + 1)[-RECENT_DAYS:]).mean(axis=0)
    return bins


def _bins(part: str, days: Array) -> Array:
    """Days share a bin only a whole number of years apart. Were they of different weeks or days
    of the month, those bins would be bent to fit the difference in their luck.
    """
    date = np.nan_to_num(days).astype(np.int64).astype("M8[D]")
    month = date.astype("M8[M]").astype(np.int64)
    day = month % 12 * 31 + (date - date.astype("M8[M]")).astype(np.int64)
    whole = {"month": month, "week of year": day // 7}.get(part, day)
    bins = np.zeros((len(days), ADDITIVE_PARTS[part]))
    bins[np.arange(len(days)), whole % ADDITIVE_PARTS[part]] = ~np.isnan(days)
    return bins
