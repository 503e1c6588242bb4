"""The inputs that a date gives.

The hour and the weekday are numbers like any other. The slow parts only add to the target, each
through bins of its own. Rows of one day share their luck, such as the weather. Free to bend with
time, the features would fit that luck and swing wildly in the next month, whereas a bin that has
had no rows has no weight.
"""

import numpy as np

from .._utils.typing import Array
from ._tuned import DAY_BINS, MONTH_BINS, RECENT_DAYS

DAY = 86_400
YEAR = 365.25 * DAY
CLOCK_PARTS = ("trend", "month", "day")
CALENDAR_PARTS = ("hour", "weekday", "day of month", "week of year")
ADDITIVE_PARTS = {
    "trend": 1,
    "month": MONTH_BINS,
    "day": DAY_BINS,
    "day of month": 31,
    "week of year": 53,
}
"""How many linear features each has."""


def clock_values(seconds: Array, centre: float) -> list[Array]:
    days = np.floor(seconds / DAY)
    return [(seconds - centre) / YEAR, days, days]


def calendar_values(seconds: Array) -> list[Array]:
    """The hour and the weekday get a variance of about 1. Bins are found later, from the day."""
    days = np.floor(seconds / DAY)
    return [(seconds / DAY - days - 0.5) * 12**0.5, ((days + 3) % 7 - 3) / 2, days, days]


def additive_inputs(part: str, values: Array, low: float, high: float) -> Array:
    """Return a column for each of the part's linear features, given the range that is learned."""
    if part == "trend":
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
    whole = np.nan_to_num(days).astype(np.int64)
    date = whole.astype("M8[D]")
    if part == "day of month":
        whole = (date - date.astype("M8[M]")).astype(np.int64)
    elif part == "month":
        whole = date.astype("M8[M]").astype(np.int64)
    elif part == "week of year":
        whole = (date - date.astype("M8[Y]")).astype(np.int64) // 7
    bins = np.zeros((len(days), ADDITIVE_PARTS[part]))
    bins[np.arange(len(days)), whole % ADDITIVE_PARTS[part]] = ~np.isnan(days)
    return bins
