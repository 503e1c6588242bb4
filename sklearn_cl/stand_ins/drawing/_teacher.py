"""The teacher: a small model of one task's y, which gives each stand-in its expected target.

It is a line with boosted trees on top. It is regularised only lightly, since the chance errors of
many tasks' teachers average out in the refit, and what all of them smooth away is lost for good.
Two more teachers learn half of the rows each, and show how it does on rows that it has not seen.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
    fit_linear,
    fit_trees,
    importance_factors,
)


class _LineAndTrees(NamedTuple):
    weights: Array
    biases: Array
    """Less the task's baseline."""
    line_share: float
    """The share of the line on which the trees build. They may explain the rest better."""
    trees: Boosted | None = None

    def terms(self, inputs: Inputs, X: Any) -> Array:
        """Return the line's scores and what the trees change in them, as (2, rows, outputs)."""
        line = X @ self.weights + self.biases
        if self.trees is None:
            return np.array([line, 0 * line], float)
        return np.array([line, self.trees.scores(inputs) - (1 - self.line_share) * line], float)


class _NearbyErrors(NamedTuple):
    """The teacher's errors on the nearest real rows, which trees smooth away."""

    search: NearestNeighbors
    factors: Array
    residuals: Array
    weight: Array

    def correction(self, X: Array) -> Array:
        """Return a share of their mean for each row of the line's inputs, as (rows, targets)."""
        rows = self.search.kneighbors(X * self.factors, return_distance=False)
        weight = self.weight[rows, None]
        total = np.maximum(weight.sum(axis=1), rows.shape[1] * np.median(self.weight))
        return _tuned.NEAREST_SHARE * np.sum(weight * self.residuals[rows], axis=1) / total


@dataclass(frozen=True, eq=False, kw_only=True)
class Teacher:
    """What ``fit_teacher`` returns. It is never stored."""

    importance: Array
    """About how much each input takes off the loss."""
    rows: Array
    """Those that it has learned: all, or a sample of a large task."""
    held_out: Array
    """For each of those, the outputs of the half that has not learned it."""
    optimism: float
    """How fast the mean loss of those rises as their scores are scaled up. 0 if calibrated."""

    targets: Targets
    """Those of its ``rows``. Values are standardised by ``centre`` and ``spread``."""
    centre: Array | float
    spread: Array | float
    scaling: Scaling
    n_waves: int
    whole: _LineAndTrees
    halves: list[_LineAndTrees]
    term_weights: Array
    """On the line, and on what the trees change in it."""
    nearby: _NearbyErrors | None

    def predict(self, inputs: Inputs) -> Array:
        """Return values or probabilities as (rows, outputs). Two classes have one output."""
        outputs = []
        for block in block_slices(len(inputs.values), len(self.whole.weights)):
            own = inputs.take(block)
            X = _line_inputs(own, self.scaling, self.n_waves)
            correction = self.nearby.correction(X) if self.nearby else 0.0
            outputs.append(self._outputs(self.whole, own, X) + self.term_weights[1] * correction)
        return self.centre + self.spread * np.vstack(outputs)

    def chance_variance(self, inputs: Inputs) -> Array:
        """Return for each output how much of a half's squared error on these comes of chance."""
        X = _line_inputs(inputs, self.scaling, self.n_waves)
        first, second = (self._outputs(half, inputs, X) for half in self.halves)
        return np.mean((first - second) ** 2, axis=0) / 2 * self.spread**2

    def _outputs(self, model: _LineAndTrees, inputs: Inputs, X: Any) -> Array:
        scores = np.tensordot(self.term_weights, model.terms(inputs, X), 1)
        return self.targets.outputs(self.targets.baseline() + scores)


def fit_teacher(
    inputs: Inputs,
    y: Array,
    weight: Array,
    seed: int,
    multiplicity: float = 1.0,
    n_threads: int = 1,
    *,
    may_boost: bool = True,
) -> Teacher:
    """Fit a teacher. ``y`` is as for ``Targets.of``, and ``multiplicity`` as in ``Plan``."""
    # The regularisers go by the effective number of rows, whatever the weights' unit.
    weight = np.maximum(weight / weight.max(), 1e-12)
    targets = Targets.of(y, weight * weight.sum() / np.sum(weight**2) / multiplicity)
    targets, centre, spread = targets.standardised(weight)
    sample = sample_of(targets, _tuned.TEACHER_ROWS)
    inputs, targets = inputs.take(sample), targets.take(sample)

    # The line reads scaled columns, and if the rows are many, waves along their ranks.
    scaling = Scaling.of(inputs, inputs.varying())
    rows_of_column = len(sample) / multiplicity / max(len(scaling.ranked), 1)
    n_waves = _tuned.WAVES if rows_of_column >= _tuned.ROWS_FOR_WAVES and not inputs.bags else 0
    X = _line_inputs(inputs, scaling, n_waves)
    owners = np.r_[scaling.owners, scaling.numbers[scaling.ranked].repeat(n_waves)]
    alpha, baseline = _choose_alpha(X, targets), targets.baseline()
    has_trees = may_boost and can_afford_trees(inputs, targets.n_outputs)

    def fit(rows: Array) -> _LineAndTrees:
        own, truth = inputs.take(rows), targets.take(rows)
        weights, biases = fit_linear(X[rows], truth, alpha)
        line = _LineAndTrees(weights, biases - baseline, 1.0 if inputs.bags else _tuned.LINE_SHARE)
        if not has_trees:
            return line
        start = baseline + line.line_share * line.terms(own, X[rows])[0]
        return line._replace(trees=_boost(own, truth, start, multiplicity, seed))

    # Fit on all rows, and on each half. Halves alternate along y, to share its classes and tails.
    ranks = np.argsort(np.argsort(targets.y.reshape(len(sample), -1).sum(axis=1), kind="stable"))
    even, odd = np.flatnonzero(ranks % 2 == 0), np.flatnonzero(ranks % 2 == 1)
    if n_threads > 1:  # the halves take longer, so they stay where an interrupt reaches them
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(fit, np.arange(len(sample)))
            halves, whole = [fit(even), fit(odd)], job.result()
    else:
        halves, whole = [fit(even), fit(odd)], fit(np.arange(len(sample)))

    # Each half predicts the other's rows, which shows how far to trust the line and the trees.
    terms = np.empty((2, len(sample), targets.n_outputs))
    for half, rows in zip(halves, (odd, even), strict=True):
        terms[:, rows] = half.terms(inputs.take(rows), X[rows])
    term_weights = _weigh_terms(terms, baseline, targets)
    scores = np.tensordot(term_weights, terms, 1)
    held_out = targets.outputs(baseline + scores)
    optimism = np.sum(targets.gradient(baseline + scores) * scores) / targets.weight.sum()
    importance = _importance(whole, X, owners, targets, len(inputs.sources))
    return Teacher(
        importance=importance,
        rows=sample,
        held_out=centre + spread * held_out,
        optimism=float(optimism * np.mean(np.square(spread))),
        targets=targets,
        centre=centre,
        spread=spread,
        scaling=scaling,
        n_waves=n_waves,
        whole=whole,
        halves=halves,
        term_weights=term_weights,
        nearby=_nearby_errors(X, owners, importance, targets, held_out, multiplicity),
    )


def can_afford_trees(inputs: Inputs, n_outputs: int) -> bool:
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


def _line_inputs(inputs: Inputs, scaling: Scaling, n_waves: int) -> Any:
    """Return the scaled inputs, and then ``n_waves`` cosines of each column of ranks."""
    X, first = scaling(inputs, np.float32), len(scaling.numbers)
    if not n_waves:
        return X
    shares = X[:, first : first + len(scaling.ranked), None] / 12**0.5 + 0.5
    frequencies = np.arange(2, n_waves + 2, dtype=np.float32)
    waves = np.cos(np.pi * shares * frequencies) / frequencies
    return np.hstack([X, waves.reshape(len(X), -1)])


def _choose_alpha(X: Any, targets: Targets) -> float:
    """Return the line's α: for values, a share of the best by leave-one-out error."""
    if targets.kind != VALUES or sparse.issparse(X) or not X.shape[1]:
        return _tuned.TEACHER_ALPHA
    rows = spaced(len(X), _tuned.ROWS_FOR_ALPHA)
    search = RidgeCV(np.geomspace(1e-2, 1e4, 7))
    best = search.fit(X[rows].astype(float), targets.y[rows], targets.weight[rows]).alpha_
    # Drawing blurs how alike two columns are, so the line must not rest on their difference.
    return max(float(best) * _tuned.ALPHA_SHARE, _tuned.LEAST_ALPHA * targets.weight.sum())


def _boost(
    inputs: Inputs, targets: Targets, start: Array, multiplicity: float, seed: int
) -> Boosted | None:
    """Fit trees that add to the scores of ``start``, unless no tree could split these rows."""
    n_rows, is_used = len(targets.y) / multiplicity, inputs.varying()
    settings = _tuned.TEACHER_TREES | {"seed": seed % 2**31}
    if n_rows < 2 * settings["min_data_in_leaf"] or not is_used.any():
        return None
    growth = np.clip(n_rows / _tuned.ROWS_FOR_LEAVES, 1, _tuned.MOST_LEAF_GROWTH**2) ** 0.5
    settings["num_leaves"] = int(settings["num_leaves"] * growth)
    for name in "min_data_in_leaf", "min_data_per_group":
        settings[name] = int(settings[name] * multiplicity)
    n_rounds = _tuned.TEACHER_ROUNDS if targets.kind == VALUES else _tuned.TEACHER_ROUNDS_OF_CLASSES
    return fit_trees(inputs, targets, is_used, settings, n_rounds, start=start)


def _weigh_terms(terms: Array, baseline: Array, truth: Targets) -> Array:
    """Weigh the line and the trees' change, from 0 to 1, by the rows that they have not seen.

    Both stay whole unless they clearly do harm, as they do where y is mostly noise or is a line.
    """

    def objective(weights: Array) -> tuple[float, Array]:
        scores = baseline + np.tensordot(weights, terms, 1)
        loss, gradient = truth.negative_log_likelihood(scores, truth.weight.sum())
        pull = _tuned.TERM_PULL * (weights - 1)
        return loss + pull @ (weights - 1), np.tensordot(terms, gradient, 2) + 2 * pull

    best = optimize.minimize(objective, [1, 1], jac=True, method="L-BFGS-B", bounds=[(0, 1)] * 2)
    return np.minimum(_tuned.TERM_LENIENCE * best.x, 1)


def _importance(
    model: _LineAndTrees, X: Any, owners: Array, targets: Targets, n_inputs: int
) -> Array:
    """Return about what each input takes off the loss. ``owners`` has one for each column of X."""
    result = np.zeros(n_inputs)
    is_dense = owners < n_inputs  # the others are n-grams
    X = X[:, : is_dense.sum()].toarray() if sparse.issparse(X) else X
    curvature = np.mean(np.var(targets.ideal_outputs(), axis=0))
    for owner in np.unique(owners[is_dense]):
        own = np.flatnonzero(owners == owner)
        result[owner] = curvature * np.var(X[:, own] @ model.weights[own], axis=0).sum()
    if model.trees:
        rate = _tuned.TEACHER_TREES["learning_rate"]
        result += rate * model.trees.importance / targets.weight.sum()
    return result


def _nearby_errors(
    X: Any, owners: Array, importance: Array, truth: Targets, held_out: Array, multiplicity: float
) -> _NearbyErrors | None:
    """Index the rows of a small, dense regression, by the inputs that matter."""
    is_small = _tuned.MANY_ROWS <= X.shape[0] / multiplicity <= _tuned.ROWS_FOR_NEIGHBOURS
    if truth.kind != VALUES or sparse.issparse(X) or not (is_small and importance.any()):
        return None
    factors = importance_factors(importance, len(importance))[owners].astype(np.float32)
    n_neighbours = int(_tuned.NEAREST_ROWS * multiplicity)
    search = NearestNeighbors(n_neighbors=n_neighbours, algorithm="brute").fit(X * factors)
    # One row's large error must not mark its place.
    residuals = truth.y - held_out
    bound = np.quantile(np.abs(residuals), 1 - _tuned.MANY_ROWS * multiplicity / 2 / len(X), axis=0)
    return _NearbyErrors(search, factors, np.clip(residuals, -bound, bound), truth.weight)
