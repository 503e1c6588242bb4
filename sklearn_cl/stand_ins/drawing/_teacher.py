"""The teacher: a small model of one task's y, which gives each stand-in its expected target.

It is a line with boosted trees on top. It is regularised only lightly, since the chance errors of
many tasks' teachers average out in the refit, and what all of them smooth away is lost for good.
Two more teachers learn half of the rows each, and show how it does on rows that it has not seen.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestNeighbors

from ..._core.rows import block_slices, spaced, turns_within
from ..._typing import Array
from .. import _tuned
from ..learning import (
    VALUES,
    Boosted,
    Inputs,
    Scaling,
    Targets,
    boosted,
    importance_factors,
    linear_layer,
    side_by_side,
)


class Teacher(NamedTuple):
    predict: Callable[[Inputs], Array]
    """Gives values or probabilities, with a column for each target, label or class."""
    importance: Array
    """Of each input."""
    tested: Array
    """The rows that it has learned: all, or a sample of a large task."""
    unseen: Array
    """For each of those, what the half that has not learned it makes of it."""
    optimism: float
    """How fast their mean loss rises as their scores are scaled up. It is 0 if calibrated."""
    chance_variance: Callable[[Inputs], Array]
    """Gives for each output how much of a half's squared error on these rows comes of chance."""


def has_trees(inputs: Inputs, n_outputs: int) -> bool:
    budget = max(_tuned.TEACHER_TREES_BUDGET, _tuned.TEACHER_CELLS_BUDGET / len(inputs.values))
    return n_outputs <= _tuned.TEACHER_OUTPUTS and 0 < inputs.varying().sum() * n_outputs <= budget


def sample_of(targets: Targets, most: int) -> Array:
    """Return the rows from which a small model learns. No class or label is left out."""
    sample = spaced(len(targets.y), most)
    if targets.kind == VALUES or len(sample) == len(targets.y):
        return sample
    columns = targets.y.reshape(len(targets.y), -1).T
    firsts = (np.flatnonzero(turns_within(each) < _tuned.ROWS_OF_CLASS) for each in columns)
    return np.unique(np.concatenate([sample, *firsts]))


def fit_teacher(
    inputs: Inputs,
    y: Array,
    weight: Array,
    seed: int,
    *,
    copies: float = 1.0,
    n_threads: int = 1,
    may_boost: bool = True,
) -> Teacher:
    """``y`` is as for ``Targets.of``, and so many ``copies`` of a row count as one."""
    # The regularisers go by the effective number of rows, whatever the weights' unit.
    weight = np.maximum(weight / weight.max(), 1e-12)
    targets = Targets.of(y, weight * weight.sum() / np.sum(weight**2) / copies)
    centre: Array | float = 0.0
    spread: Array | float = 1.0
    if targets.kind == VALUES:
        centre = targets.baseline()
        spread = np.sqrt(np.average((y - centre) ** 2, axis=0, weights=weight))
        targets = targets._replace(y=(y - centre) / np.where(spread > 0, spread, 1))
    tested = sample_of(targets, _tuned.TEACHER_ROWS)
    learned, truth = inputs.take(tested), targets.take(tested)
    design = _Design.of(learned, copies)
    X, baseline = design(learned), truth.baseline()
    alpha, is_boosted = _alpha(X, truth), may_boost and has_trees(learned, truth.n_outputs)

    def fit(rows: Array) -> _Terms:
        own = truth.take(rows)
        weights, biases = linear_layer(X[rows], own, alpha)
        line = _Terms(weights, biases - baseline, None, 1.0 if inputs.bags else _tuned.LINE_SHARE)
        if not is_boosted:
            return line
        start = baseline + line.share * line(learned.take(rows), X[rows])[0]
        return line._replace(trees=_trees(learned.take(rows), own, start, copies, seed))

    # Like targets lie together, so that each half gets its share of each class and of the tails.
    half = np.argsort(np.argsort(truth.y.reshape(len(tested), -1).sum(axis=1), kind="stable")) % 2
    sides = [np.flatnonzero(half == side) for side in (0, 1)]
    halves, whole = side_by_side(
        lambda: list(map(fit, sides)), partial(fit, np.arange(len(tested))), n_threads > 1
    )
    unseen_terms = np.empty((2, len(tested), truth.n_outputs))
    for terms, rows in zip(halves, sides[::-1], strict=True):
        unseen_terms[:, rows] = terms(learned.take(rows), X[rows])
    shares = _shares_of_terms(unseen_terms, baseline, truth)

    def outputs(terms: Array) -> Array:
        return truth.outputs(baseline + np.tensordot(shares, terms, 1))

    unseen, scores = outputs(unseen_terms), np.tensordot(shares, unseen_terms, 1)
    optimism = np.sum(truth.loss(baseline + scores)[1] * scores) / truth.weight.sum()
    importance = whole.importance(X, design.owners, truth, len(inputs.sources))
    nearby = _nearby_residuals(X, design.owners, importance, truth, unseen, copies)

    def predict(asked: Inputs) -> Array:
        blocks = (asked.take(b) for b in block_slices(len(asked.values), X.shape[1]))
        found = [outputs(whole(b, Z := design(b))) + shares[1] * nearby(Z) for b in blocks]
        return centre + spread * np.vstack(found)

    def chance_variance(asked: Inputs) -> Array:
        Z = design(asked)
        swing = outputs(halves[0](asked, Z)) - outputs(halves[1](asked, Z))
        return np.mean(swing**2, axis=0) / 2 * spread**2

    return Teacher(
        predict,
        importance,
        tested,
        centre + spread * unseen,
        float(optimism * np.mean(np.square(spread))),
        chance_variance,
    )


class _Design(NamedTuple):
    """What the line reads: scaled columns, and if the rows are many, waves along their ranks."""

    scaling: Scaling
    n_waves: int

    @classmethod
    def of(cls, inputs: Inputs, copies: float) -> "_Design":
        scaling = Scaling.of(inputs, inputs.varying())
        rows_of_column = len(inputs.values) / copies / max(len(scaling.ranked), 1)
        is_enough = rows_of_column >= _tuned.ROWS_FOR_WAVES and not inputs.bags
        return cls(scaling, _tuned.WAVES * is_enough)

    @property
    def owners(self) -> Array:
        ranked = self.scaling.numbers[self.scaling.ranked]
        return np.r_[self.scaling.owners, ranked.repeat(self.n_waves)]

    def __call__(self, inputs: Inputs) -> Any:
        X, first = self.scaling(inputs, np.float32), len(self.scaling.numbers)
        if not self.n_waves:
            return X
        shares = X[:, first : first + len(self.scaling.ranked), None] / 12**0.5 + 0.5
        frequencies = np.arange(2, self.n_waves + 2, dtype=np.float32)
        waves = np.cos(np.pi * shares * frequencies) / frequencies
        return np.hstack([X, waves.reshape(len(X), -1)])


class _Terms(NamedTuple):
    weights: Array
    biases: Array
    """Less the task's baseline."""
    trees: Boosted | None
    share: float
    """Of the line, on which the trees build. They may explain the rest better."""

    def __call__(self, inputs: Inputs, X: Any) -> Array:
        """Return the line's scores and what the trees change in them, as (2, rows, outputs)."""
        line = X @ self.weights + self.biases
        change = self.trees.scores(inputs) - (1 - self.share) * line if self.trees else 0 * line
        return np.array([line, change], float)

    def importance(self, X: Any, owners: Array, targets: Targets, n_inputs: int) -> Array:
        """Return about how much each input takes off the loss."""
        result = np.zeros(n_inputs)
        is_dense = owners < n_inputs  # the others are n-grams
        X = X[:, : is_dense.sum()].toarray() if sparse.issparse(X) else X
        curvature = np.mean(np.var(targets.wanted(), axis=0))
        for owner in np.unique(owners[is_dense]):
            own = np.flatnonzero(owners == owner)
            result[owner] = curvature * np.var(X[:, own] @ self.weights[own], axis=0).sum()
        if self.trees:
            rate = _tuned.TEACHER_TREES["learning_rate"]
            result += rate * self.trees.importance / targets.weight.sum()
        return result


def _alpha(X: Any, targets: Targets) -> float:
    """Return the ridge: for values, a share of the one that leaves out each row best."""
    if targets.kind != VALUES or sparse.issparse(X) or not X.shape[1]:
        return _tuned.TEACHER_ALPHA
    rows = spaced(len(X), _tuned.ROWS_FOR_ALPHA)
    search = RidgeCV(np.geomspace(1e-2, 1e4, 7))
    best = search.fit(X[rows].astype(float), targets.y[rows], targets.weight[rows]).alpha_
    # Drawing blurs how alike two columns are, so the line must not rest on their difference.
    return max(float(best) * _tuned.ALPHA_SHARE, _tuned.LEAST_ALPHA * targets.weight.sum())


def _trees(
    inputs: Inputs, targets: Targets, start: Array, copies: float, seed: int
) -> Boosted | None:
    n_rows, settings = len(targets.y) / copies, dict(_tuned.TEACHER_TREES)
    growth = np.clip(n_rows / _tuned.ROWS_FOR_LEAVES, 1, _tuned.MOST_LEAF_GROWTH**2) ** 0.5
    settings["num_leaves"] = int(settings["num_leaves"] * growth)
    for name in "min_data_in_leaf", "min_data_per_group":
        settings[name] = int(settings[name] * copies)
    is_used = inputs.varying()
    if n_rows < 2 * _tuned.TEACHER_TREES["min_data_in_leaf"] or not is_used.any():
        return None
    n_rounds = _tuned.TEACHER_ROUNDS if targets.kind == VALUES else _tuned.TEACHER_ROUNDS_OF_CLASSES
    return boosted(
        inputs, targets, is_used, settings | {"seed": seed % 2**31}, n_rounds, start=start
    )


def _shares_of_terms(terms: Array, baseline: Array, truth: Targets) -> Array:
    """Weigh the line and the trees' change, from 0 to 1, by the rows that they have not seen.

    Both stay whole unless they clearly do harm, as they do where y is mostly noise or is a line.
    """
    n_values = truth.weight.sum() * truth.n_outputs

    def objective(shares: Array) -> tuple[float, Array]:
        loss, gradient = truth.loss(baseline + np.tensordot(shares, terms, 1))
        if truth.kind == VALUES:  # with the variance of the noise at its best
            variance = 2 * loss / n_values + 1e-12
            loss, gradient = n_values / 2 * np.log(variance), gradient / variance
        pull = _tuned.TERM_PULL * (shares - 1)
        return loss + pull @ (shares - 1), np.tensordot(terms, gradient, 2) + 2 * pull

    best = optimize.minimize(objective, [1, 1], jac=True, method="L-BFGS-B", bounds=[(0, 1)] * 2)
    return np.minimum(_tuned.TERM_LENIENCE * best.x, 1)


def _nearby_residuals(
    X: Any, owners: Array, importance: Array, truth: Targets, unseen: Array, copies: float
) -> Callable[[Any], Array | float]:
    """Return what gives a share of the mean error on the nearest rows, which trees smooth away."""
    is_small = _tuned.MANY_ROWS <= X.shape[0] / copies <= _tuned.ROWS_FOR_NEIGHBOURS
    if truth.kind != VALUES or sparse.issparse(X) or not (is_small and importance.any()):
        return lambda _: 0.0
    factors = importance_factors(importance, len(importance))[owners].astype(np.float32)
    search = NearestNeighbors(n_neighbors=int(_tuned.NEAREST_ROWS * copies), algorithm="brute")
    search.fit(X * factors)
    # One row's large error must not mark its place.
    residuals = truth.y - unseen
    bound = np.quantile(np.abs(residuals), 1 - _tuned.MANY_ROWS * copies / 2 / len(X), axis=0)
    residuals = np.clip(residuals, -bound, bound)

    def mean_nearby(Z: Any) -> Array:
        rows = search.kneighbors(Z * factors, return_distance=False)
        weight = truth.weight[rows, None]
        total = np.maximum(weight.sum(axis=1), rows.shape[1] * np.median(truth.weight))
        return _tuned.NEAREST_SHARE * np.sum(weight * residuals[rows], axis=1) / total

    return mean_nearby
