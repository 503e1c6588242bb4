"""What the learners fit: inputs made of a typed table, and targets with their loss.

Trees read ``Inputs`` as they are. Linear models and nets read them through a ``Scaling``.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.preprocessing import normalize

from ..._storage import record
from ..._typing import Array
from ...reading import LEAST_DATE_RANGE, TypedTable, ordinary_range, positions_in
from .. import _tuned
from .._rows import LARGEST_NUMBER

DAY = 86_400
DATE_PARTS = ("weekday", "hour", "day of month", "day of year")


class Inputs(NamedTuple):
    """A column for each of the table's, with dates in days, and then each date's parts."""

    values: Array
    is_category: Array
    """A category's code is one more than in the table, as LightGBM takes -1 for a gap."""
    sources: Array
    """The table's column from which each comes."""
    bags: tuple[Any, ...]

    @classmethod
    def of(cls, table: TypedTable) -> Self:
        values, dates = table.values + table.is_category, np.flatnonzero(table.is_date)
        values[:, dates] /= DAY
        parts = [part for place in dates for part in date_parts(values[:, place])]
        values = np.column_stack([values, *parts]) if parts else values
        return cls(
            np.clip(values, -LARGEST_NUMBER, LARGEST_NUMBER, out=values),
            np.append(table.is_category, np.zeros(len(parts), bool)),
            np.r_[np.arange(len(table.names)), np.repeat(dates, len(DATE_PARTS))],
            tuple(bag.matrix for bag in table.bags),
        )

    def take(self, rows: Array | slice) -> Self:
        return self._replace(values=self.values[rows], bags=tuple(bag[rows] for bag in self.bags))

    def with_number(self, column: Array) -> Self:
        """Append a column of numbers for trees to read, and drop the bags, which they don't."""
        values, is_category = np.c_[self.values, column], np.append(self.is_category, False)
        return self._replace(values=values, is_category=is_category, bags=())

    def varying(self) -> Array:
        """Mark the inputs that can tell rows apart. A cycle must also have come round again."""
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        is_gap = np.isnan(self.values)
        varies = (low < high) | (is_gap.any(axis=0) & ~is_gap.all(axis=0))
        parts = np.flatnonzero(self.sources != np.arange(len(self.sources)))
        least_days = np.resize(_tuned.DAYS_FOR_PARTS, len(parts))
        dates = self.values[:, self.sources[parts[:: len(DATE_PARTS)]]]
        spans = [np.ptp(ordinary_days(days)) for days in dates.T]
        varies[parts] &= np.repeat(spans, len(DATE_PARTS)) >= least_days
        return varies


def ordinary_days(days: Array) -> tuple[float, float]:
    """Return the first and the last that is no slip, such as 9999-12-31."""
    return ordinary_range(days, LEAST_DATE_RANGE / DAY)


def date_parts(days: Array) -> list[Array]:
    """Return a column for each of the ``DATE_PARTS``."""
    whole = np.floor(days + 1e-9)
    date, gaps = np.nan_to_num(whole).astype(np.int64).astype("M8[D]"), 0 * days
    in_month, in_year = ((date - date.astype(unit)).astype(float) for unit in ("M8[M]", "M8[Y]"))
    return [(whole + 3) % 7, np.floor((days - whole) * 24 + 1e-6), in_month + gaps, in_year + gaps]


@record("input_scaling")
@dataclass(frozen=True, eq=False, kw_only=True)
class Scaling:
    """Gives numbers a spread of 1, categories an indicator each, and n-grams their tf-idf."""

    numbers: Array
    """The places among the inputs."""
    centres: Array
    spreads: Array
    lows: Array
    highs: Array
    ranked: Array
    """Which of ``numbers`` also give their rank, by interpolating between ``knots``."""
    knots: Array
    knot_ranks: Array
    indicated: Array
    """The place of each indicator's input."""
    indicated_values: Array
    """Its category or weekday, or NaN if it marks gaps."""
    factors: Array
    """On each input, by how much it matters."""
    bag_columns: tuple[Array, ...]
    bag_weights: tuple[Array, ...]
    are_texts: tuple[bool, ...]

    @classmethod
    def of(cls, inputs: Inputs, is_used: Array, importance: Array | None = None) -> Self:
        is_used = is_used & ~np.isnan(inputs.values).all(axis=0)
        numbers = np.flatnonzero(is_used & ~inputs.is_category)
        values = inputs.values[:, numbers]
        quantiles = np.quantile if not np.isnan(values).any() else np.nanquantile
        knots = np.empty((0, _tuned.KNOTS))
        if len(numbers):
            knots = quantiles(values, np.linspace(0, 1, _tuned.KNOTS), axis=0).T
        # A few wild values set no unit, unless nothing else varies.
        low, high = knots[:, 1], knots[:, -2]
        fenced = np.clip(values, low - (high - low), high + (high - low))
        tamed = np.where(low < high, fenced, values)
        spreads = np.nanstd(tamed, axis=0)
        is_narrow = len(numbers) <= _tuned.NARROW_TABLE
        ranked = np.flatnonzero(((np.diff(knots) > 0).sum(axis=1) > 2) & is_narrow)
        ties = (knots[ranked, :, None] > knots[ranked, None]).mean(axis=2)
        ties += (knots[ranked, :, None] >= knots[ranked, None]).mean(axis=2)
        indicated, indicated_values = _indicators(inputs, is_used)
        bags = [_bag_weights(bag) for bag in inputs.bags]
        return cls(
            numbers=numbers,
            centres=np.nanmean(tamed, axis=0),
            spreads=np.where(spreads > 0, spreads, 1),
            lows=knots[:, 0],
            highs=knots[:, -1],
            ranked=ranked,
            knots=knots[ranked],
            knot_ranks=(ties - 1) * 3**0.5,
            indicated=indicated,
            indicated_values=indicated_values,
            factors=importance_factors(importance, len(is_used)),
            bag_columns=tuple(columns for columns, _ in bags),
            bag_weights=tuple(weights for _, weights in bags),
            are_texts=tuple(bool((bag.data == 1).all()) for bag in inputs.bags),
        )

    @property
    def owners(self) -> Array:
        """For each column that it gives, the place among the inputs, and after those the bags."""
        of_bags = len(self.factors) + np.arange(len(self.bag_columns))
        of_bags = of_bags.repeat(np.array(list(map(len, self.bag_columns)), int))
        return np.r_[self.numbers, self.numbers[self.ranked], self.indicated, of_bags]

    def __call__(self, inputs: Inputs, dtype: Any, *, stays_in_range: bool = False) -> Any:
        """Return a dense matrix, or a sparse one if there are n-grams."""
        values, factors = inputs.values[:, self.numbers], self.factors[self.numbers]
        values = np.clip(values, self.lows, self.highs) if stays_in_range else values
        scaled = _tuned.TAIL * np.arcsinh((values - self.centres) / self.spreads / _tuned.TAIL)
        ranks = [
            factors[place] * np.interp(values[:, place], knots, ranks)
            for place, knots, ranks in zip(self.ranked, self.knots, self.knot_ranks, strict=True)
        ]
        n_numbers = len(self.numbers) + len(ranks)
        dense = np.zeros((len(values), n_numbers + len(self.indicated)), dtype)
        dense[:, : len(self.numbers)] = scaled * factors
        dense[:, len(self.numbers) : n_numbers] = np.reshape(ranks, (len(ranks), len(values))).T
        np.nan_to_num(dense[:, :n_numbers], copy=False)
        for place in np.unique(self.indicated):
            own = np.flatnonzero(self.indicated == place)
            # A gap is looked up as infinity, which no input can be.
            known, asked = (
                np.nan_to_num(each, nan=np.inf)
                for each in (self.indicated_values[own], inputs.values[:, place])
            )
            rows = np.flatnonzero((found := positions_in(known, asked)) >= 0)
            dense[rows, n_numbers + own[found[rows]]] = self.factors[place]
        if not inputs.bags:
            return dense
        blocks = [sparse.csr_array(dense)]
        for bag, columns, weights, is_text in zip(
            inputs.bags, self.bag_columns, self.bag_weights, self.are_texts, strict=True
        ):
            block = sparse.csr_array(bag[:, columns] * weights)
            is_normalised = is_text and block.shape[1]
            blocks.append(_tuned.TEXT_LENGTH * (normalize(block) if is_normalised else block))
        return sparse.hstack(blocks, "csr", dtype)


def importance_factors(importance: Array | None, count: int) -> Array:
    """Turn the trees' gains into factors of about 1, by which inputs that matter count more."""
    if importance is None or not importance.any():
        return np.ones(count)
    return (importance / importance[importance > 0].mean() + 0.05) ** _tuned.IMPORTANCE_POWER


def most_common(counts: Array, limit: int) -> Array:
    """Return the places of the ``limit`` greatest counts, in ascending order."""
    return np.sort(np.argsort(-counts, kind="stable")[:limit])


def _indicators(inputs: Inputs, is_used: Array) -> tuple[Array, Array]:
    """List the commonest categories and weekdays of all columns, and the gaps of numbers."""
    places, values, counts = [np.empty(0, int)], [np.empty(0)], [np.empty(0, int)]
    is_discrete = inputs.is_category.copy()
    parts = np.flatnonzero(inputs.sources != np.arange(len(is_used)))
    is_discrete[parts[:: len(DATE_PARTS)]] = True
    for place in np.flatnonzero(is_used & (is_discrete | np.isnan(inputs.values).any(axis=0))):
        column = inputs.values[:, place]
        met, n = np.unique(column[is_discrete[place] | np.isnan(column)], return_counts=True)
        places.append(np.full(len(met), place))
        values.append(met)
        counts.append(n)
    kept = most_common(np.concatenate(counts), _tuned.MAX_INDICATORS)
    return np.concatenate(places)[kept], np.concatenate(values)[kept]


def _bag_weights(matrix: Any) -> tuple[Array, Array]:
    """Return the commonest columns, and their idf for a text or else one factor for all."""
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    columns = most_common(counts, _tuned.MAX_NGRAMS)
    if (matrix.data == 1).all():
        return columns, np.log((1 + matrix.shape[0]) / (1 + counts[columns])) + 1
    length = np.linalg.norm(matrix.data) / matrix.shape[0] ** 0.5
    return columns, np.full(len(columns), 1 / length)


# What the learners fit, and by which loss.

VALUES, LABELS, CLASSES = "values", "labels", "classes"


class Targets(NamedTuple):
    """The y and the weights of some rows, with the loss by which scores are fitted to them."""

    kind: str
    """Values take the squared error. Labels, each true or false, and classes take the log loss."""
    y: Array
    """A column for each output, or the number of each row's class. A label may be a chance."""
    weight: Array
    n_outputs: int
    chances: Array | None = None
    """For classes, the probabilities that are fitted in place of y."""

    @classmethod
    def of(cls, y: Array, weight: Array) -> Self:
        """Two classes are one label. Classes are numbered from 0, and all have rows."""
        if y.ndim == 1 and y.max() > 1:
            return cls(CLASSES, y, weight, int(y.max()) + 1)
        columns = y.reshape(len(y), -1)
        kind = VALUES if y.dtype.kind == "f" else LABELS
        return cls(kind, columns.astype(float), weight, columns.shape[1])

    def take(self, rows: Array) -> Self:
        chances = None if self.chances is None else self.chances[rows]
        return self._replace(y=self.y[rows], weight=self.weight[rows], chances=chances)

    def standardised(self, weight: Array) -> tuple[Self, Array | float, Array | float]:
        """Give values mean 0 and, under ``weight``, spread 1. Return the old two as well."""
        if self.kind != VALUES:
            return self, 0.0, 1.0
        centre = self.baseline()
        spread = np.sqrt(np.average((self.y - centre) ** 2, axis=0, weights=weight))
        return self._replace(y=(self.y - centre) / np.where(spread > 0, spread, 1)), centre, spread

    def ideal_outputs(self) -> Array:
        """Return what ``outputs`` would be for a perfect fit."""
        if self.kind != CLASSES or self.chances is not None:
            return self.y if self.chances is None else self.chances
        return 1.0 * (self.y[:, None] == np.arange(self.n_outputs))

    def outputs(self, scores: Array) -> Array:
        """Turn scores into values or probabilities."""
        if self.kind == CLASSES:
            return softmax(scores, axis=1)
        return expit(scores) if self.kind == LABELS else scores

    def baseline(self) -> Array:
        """Return the scores that fit best if nothing is known of a row."""
        weight = self.weight / self.weight.sum()
        floor = 0.5 / (len(weight) + 1)
        if self.kind == CLASSES:
            return np.log(np.maximum(np.bincount(self.y, weight, self.n_outputs), floor**2))
        mean = weight @ self.y
        return mean if self.kind == VALUES else logit(np.clip(mean, floor, 1 - floor))

    def loss(self, scores: Array) -> tuple[float, Array]:
        """Return the weighted sum over the rows, and its ``gradient``."""
        if self.kind == CLASSES:
            logs = log_softmax(scores, axis=1)
            if self.chances is None:
                losses = -logs[np.arange(len(scores)), self.y]
            else:
                losses = -np.einsum("ij,ij->i", logs, self.chances)
            return float(self.weight @ losses), self._gradient_at(np.exp(logs, out=logs))
        y = self.y.astype(scores.dtype)
        if self.kind == LABELS:
            losses = np.sum(np.logaddexp(0, scores) - scores * y, axis=1)
        else:
            losses = np.sum((scores - y) ** 2, axis=1) / 2
        return float(self.weight @ losses), self.gradient(scores)

    def gradient(self, scores: Array) -> Array:
        """Return that of the loss. Like the scores, it is (rows, outputs), and of their type."""
        if self.kind == CLASSES:
            return self._gradient_at(np.exp(log_softmax(scores, axis=1)))
        errors = self.outputs(scores) - self.y.astype(scores.dtype)
        return errors * self.weight[:, None].astype(scores.dtype)

    def negative_log_likelihood(self, scores: Array, n_rows: float) -> tuple[float, Array]:
        """Return ``loss``, but for values that of a Gaussian noise whose variance fits best."""
        loss, gradient = self.loss(scores)
        if self.kind != VALUES:
            return loss, gradient
        variance = 2 * loss / (n_rows * self.n_outputs) + 1e-12
        return n_rows * self.n_outputs / 2 * np.log(variance), gradient / variance

    def _gradient_at(self, probabilities: Array) -> Array:
        """Turn the classes' probabilities into the gradient, in place."""
        if self.chances is None:
            probabilities[np.arange(len(self.y)), self.y] -= 1
        else:
            probabilities -= self.chances
        probabilities *= self.weight[:, None].astype(probabilities.dtype)
        return probabilities
