"""Telling slips and sentinels, such as an age of 9999, from a column's ordinary values."""

import numpy as np

from .._utils.typing import Array

# Rules of thumb. Values are wild if they are at most this share of the rows, and lie beyond an
# empty stretch that is this many times as long as the range of the others.
_MOST_WILD = 0.1
_GAP = 5.0
LEAST_DATE_RANGE = 30 * 86_400.0
"""Dates that are close together say little of how far apart they may be."""


def ordinary_range(values: Array, least_range: float = 0.0) -> tuple[float, float]:
    """Return the least and the greatest value that is not wild, or NaN if all are gaps."""
    halves = np.sort(values[~np.isnan(values)]) / 2  # so that no difference overflows
    if not (count := len(halves)):
        return np.nan, np.nan
    n_outer = max(int(_MOST_WILD * count), int(count >= 5))

    def last_ordinary(ascending: Array) -> float:
        outer = ascending[count - 1 - n_outer :]
        ranges = np.maximum(outer[:-1] - ascending[n_outer], least_range / 2)
        is_edge = (np.diff(outer) / _GAP > ranges) & (ranges > 0)
        return float(outer[np.argmax(np.r_[is_edge, True])])

    return -2 * last_ordinary(-halves[::-1]), 2 * last_ordinary(halves)


def lies_far_from(values: Array, low: float, high: float, least_range: float = 0.0) -> Array:
    reach = _GAP * max(high - low, least_range)
    return (values < low - reach) | (values > high + reach)
