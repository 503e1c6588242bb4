"""Predicting for dates that lie beyond those learned.

Trees would treat every later date as the last day learned, and so repeat whatever was special to
that day, such as its weather. So a later row gets the mean of its predictions for a day in each of
the last few weeks. A straight trend goes on from there, if that would have helped in the past.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._core.rows import spaced
from ..._storage import record
from ..._typing import Array
from .. import _tuned
from ._candidates import Problem, fit_linear
from ._inputs import VALUES, Inputs, Scaling, Targets, ordinary_days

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
    """A date among the inputs: the first and the last day learned, and its trend."""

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
    """Score as (rows, outputs). A later date gets the recent days' mean and the trend."""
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


def fit_clocks(problem: Problem, trends: tuple[str, ...]) -> tuple[Clock, ...]:
    """Return a clock for each date. Those that ``trends`` names get their slopes in a line."""
    clocks = []
    for place, rows in _dates(problem):
        days, slopes = problem.inputs.values[rows, place], np.zeros(problem.targets.n_outputs)
        if problem.table.names[place] in trends:
            X, own, targets = _line_problem(problem, place, rows)
            unit = np.ptp(days) / _UNITS or 1
            slopes = fit_linear(np.c_[own / unit, X], targets, _ALPHA)[0][0] / unit
        clocks.append(Clock(place, float(days.min()), float(days.max()), slopes))
    return tuple(clocks)


def trending_dates(problem: Problem) -> tuple[str, ...]:
    """Name the dates whose trend, in a linear model, improves every one of the trial forecasts."""
    names = []
    for place, rows in _dates(problem) if problem.targets.kind == VALUES else ():
        X, days, targets = _line_problem(problem, place, rows)
        unit, gains = np.ptp(days) / _UNITS, []
        for start, end in pairwise(np.quantile(days, _TRIALS, method="lower")):
            past, future = days <= start, (start < days) & (days <= end)
            if future.any() and np.ptp(days[past]):
                learned = np.c_[days / unit, X][past]
                weights, biases = fit_linear(learned, targets.take(past), _ALPHA)
                truth, level = targets.take(future), X[future] @ weights[1:] + biases
                flat, rising = (
                    truth.loss(level + np.outer(each / unit, weights[0]))[0]
                    for each in (np.minimum(days[future], start), days[future])
                )
                gains.append(flat - rising)
        if gains and min(gains) > 0:
            names.append(problem.table.names[place])
    return tuple(names)


def _dates(problem: Problem) -> Iterator[tuple[int, Array]]:
    """Yield the place of each date that may have a trend, and the rows in which it is no slip."""
    is_date = problem.table.is_date
    for place in np.flatnonzero(is_date & problem.is_unconstrained[: len(is_date)]).tolist():
        low, high = ordinary_days(days := problem.inputs.values[:, place])
        yield place, np.flatnonzero((low <= days) & (days <= high))


def _line_problem(problem: Problem, place: int, rows: Array) -> tuple[Array, Array, Targets]:
    """Return for a sample of the rows the other columns, scaled, the centred date, and targets."""
    rows = rows[spaced(len(rows), _MOST_ROWS)]
    others, inputs = problem.is_unconstrained, problem.inputs._replace(bags=()).take(rows)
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
    return X[:, is_kept], days, problem.targets.take(rows)
