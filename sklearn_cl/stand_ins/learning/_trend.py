"""Predicting for dates that lie beyond those learned.

The last day has had its own noise, as from the weather, which must not be taken for the future's.
So a later row is predicted as if it lay in each of the last few weeks. A straight trend goes on
from there, if that would have helped in the past.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._core.rows import spaced
from ..._storage import record
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from ._inputs import VALUES, Inputs, Scaling, Targets, ordinary_days
from ._smooth import linear_layer

# A trend is tried on the rows between each two of these quantiles of a date, from those before.
_TRIALS = (0.5, 2 / 3, 5 / 6, 1.0)
_MOST_ROWS = 30_000
_ALPHA = 1.0
# A date enters the line in this many units over its span, so that the ridge hardly shrinks it.
_UNITS = 100
# The other columns of the line may explain this share of the date's variance.
_MOST_EXPLAINED = 0.8


@record("clock")
class Clock(NamedTuple):
    place: int
    first: float
    last: float
    slopes: Array
    """By how much each output grows in a day."""

    @property
    def recent_days(self) -> Array:
        days = np.array(_tuned.RECENT_DAYS, float)
        return self.last - days * min((self.last - self.first) / (2 * days.max()), 1)


def scores_ahead(
    scores_of: Callable[[Inputs], Array], inputs: Inputs, clocks: tuple[Clock, ...]
) -> Array:
    places, values = [clock.place for clock in clocks], inputs.values.copy()
    firsts, lasts = np.reshape([clock[1:3] for clock in clocks], (-1, 2)).T
    is_ahead = values[:, places] > lasts
    values[:, places] = np.clip(values[:, places], firsts, lasts)
    if not is_ahead.any():
        return scores_of(inputs._replace(values=values))

    ahead = np.flatnonzero(is_ahead.any(axis=1))
    recent = np.array([clock.recent_days for clock in clocks])
    # Each row that lies ahead is asked once for each recent day.
    rows = np.r_[np.arange(len(values)), np.tile(ahead, recent.shape[1] - 1)]
    turn = np.r_[np.zeros(len(values), int), np.repeat(np.arange(1, recent.shape[1]), len(ahead))]
    asked = inputs._replace(values=values).take(rows)
    asked.values[:, places] = np.where(is_ahead[rows], recent.T[turn], asked.values[:, places])
    scores, more = np.split(scores_of(asked), [len(values)])
    scores[ahead] += more.reshape(-1, len(ahead), scores.shape[1]).sum(axis=0)
    scores[ahead] /= recent.shape[1]
    # A trend goes on for as long as it has been seen.
    days = np.minimum(inputs.values[:, places], 2 * lasts - firsts) - recent.mean(axis=1)
    return scores + np.where(is_ahead, days, 0) @ np.array([clock.slopes for clock in clocks])


def clocks_of(
    table: TypedTable, inputs: Inputs, targets: Targets, is_used: Array, trends: tuple[str, ...]
) -> tuple[Clock, ...]:
    clocks = []
    for place in np.flatnonzero(table.is_date & is_used[: len(table.names)]).tolist():
        rows, slopes = _ordinary_rows(inputs.values[:, place]), np.zeros(targets.n_outputs)
        days = inputs.values[rows, place]
        if table.names[place] in trends:
            X, own = _line_inputs(inputs, is_used, place, rows := _sample(rows))
            unit = np.ptp(days) / _UNITS or 1
            slopes = linear_layer(np.c_[own / unit, X], targets.take(rows), _ALPHA)[0][0] / unit
        clocks.append(Clock(place, float(days.min()), float(days.max()), slopes))
    return tuple(clocks)


def trending(
    table: TypedTable, inputs: Inputs, targets: Targets, is_used: Array
) -> tuple[str, ...]:
    """Name the dates whose trend, in a linear model, improves every one of the trial forecasts."""
    names = []
    places = np.flatnonzero(table.is_date & is_used[: len(table.names)])
    for place in places.tolist() if targets.kind == VALUES else ():
        rows = _sample(_ordinary_rows(inputs.values[:, place]))
        X, days = _line_inputs(inputs, is_used, place, rows)
        edges, unit, gains = np.quantile(days, _TRIALS, method="lower"), np.ptp(days) / _UNITS, []
        for start, end in pairwise(edges):
            past, future = days <= start, (start < days) & (days <= end)
            if future.any() and np.ptp(days[past]):
                weights, biases = linear_layer(
                    np.c_[days / unit, X][past], targets.take(rows[past]), _ALPHA
                )
                truth, level = targets.take(rows[future]), X[future] @ weights[1:] + biases
                flat, rising = (
                    truth.loss(level + np.outer(each / unit, weights[0]))[0]
                    for each in (np.minimum(days[future], start), days[future])
                )
                gains.append(flat - rising)
        if gains and min(gains) > 0:
            names.append(table.names[place])
    return tuple(names)


def _ordinary_rows(days: Array) -> Array:
    low, high = ordinary_days(days)
    return np.flatnonzero((low <= days) & (days <= high))


def _sample(rows: Array) -> Array:
    return rows[spaced(len(rows), _MOST_ROWS)]


def _line_inputs(inputs: Inputs, is_used: Array, place: int, rows: Array) -> tuple[Array, Array]:
    """Return the other columns, scaled, and the days since the mean of these rows."""
    others, inputs = is_used.copy(), inputs._replace(bags=()).take(rows)
    others[place] = False
    others[np.flatnonzero(inputs.sources == place)[3:]] = False  # the slow cycles
    days = inputs.values[:, place]
    days, scaling = days - days.mean(), Scaling.of(inputs, others)
    X, owners = scaling(inputs, np.float64), scaling.owners
    # Beside columns that spell out the date, such as a month and a day, its slope could be any.
    offsets = X - X.mean(axis=0)
    products, with_days = offsets.T @ offsets + _ALPHA * np.eye(X.shape[1]), days @ offsets
    likeness, is_kept = with_days**2 / np.diag(products), np.ones(X.shape[1], bool)
    while is_kept.any():
        own = np.linalg.solve(products[np.ix_(is_kept, is_kept)], with_days[is_kept])
        if own @ with_days[is_kept] <= _MOST_EXPLAINED * (days @ days):
            break
        is_kept &= owners != owners[np.argmax(np.where(is_kept, likeness, -1))]
    return X[:, is_kept], days
