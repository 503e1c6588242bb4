"""The default learner: a blend of boosted trees, a linear model and a small net.

``choose_candidates`` weighs them on a fifth of the stand-ins, ``fit_blend`` fits those that won on
all, and ``calibrate`` makes up for the teachers' confidence.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from ..._core.rows import block_slices, turns_within
from ..._storage import record
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from ._boosting import Trees
from ._candidates import (
    DEEP_TREES,
    LINEAR,
    NET,
    RANDOM_TREES,
    SHALLOW_TREES,
    Design,
    Problem,
    Smooth,
    activations,
    candidate_names,
    fit_linear,
    fit_smooth_candidate,
    fit_tree_candidate,
)
from ._inputs import CLASSES, LABELS, VALUES, Inputs, Targets
from ._training_set import Teachers
from ._trend import Clock, fit_clocks, scores_ahead, trending_dates

Progress = Callable[[Sequence[Any], str], Iterable[Any]]


@record("candidate")
class Candidate(NamedTuple):
    name: str
    weight: float
    setting: Any
    """The rounds of each booster, the linear model's α, or a limit on the net's steps."""


@record("choice")
@dataclass(frozen=True, eq=False)
class Choice:
    """Which candidates to fit, with which settings and weights. Later refits reuse it."""

    candidates: tuple[Candidate, ...]
    offsets: Array | float
    """What calibration adds to each output."""
    importance: dict[str, float]
    """The first trees' gain from each input, by ``Problem.input_names``."""
    trends: tuple[str, ...]
    """The dates whose trend went on when that was tried on the past."""
    total_weight: float
    """Of the stand-ins on which the candidates were trained."""


@record("blend")
@dataclass(frozen=True, eq=False)
class Blend:
    """The fitted default learner: the weighted sum of its members' scores, plus offsets."""

    names: tuple[str, ...]
    weights: tuple[float, ...]
    members: tuple[Trees | Smooth, ...]
    offsets: Array
    centre: Array | float
    spread: Array | float
    clocks: tuple[Clock, ...]

    def scores(self, table: TypedTable) -> Array:
        """Return logits or values, with a column for each output."""

        def summed(rows: Inputs) -> Array:
            total = np.tile(self.offsets, (len(rows.values), 1))
            for weight, member in zip(self.weights, self.members, strict=True):
                total += weight * member.scores(rows)
            return total

        inputs, scores = Inputs.of(table), np.empty((len(table), len(self.offsets)))
        for block in block_slices(len(table), 16 * len(self.offsets) + 8 * len(inputs.sources)):
            scores[block] = scores_ahead(summed, inputs.take(block), self.clocks)
        return self.centre + self.spread * scores

    def contributions(self, table: TypedTable) -> Array:
        """Return an array of (rows, outputs, the table's columns and then its bags)."""
        inputs, shape = Inputs.of(table), (len(self.offsets), len(table.names) + len(table.bags))
        owners = np.r_[inputs.sources, np.arange(len(table.names), shape[1])]
        to_columns = sparse.eye_array(shape[1], format="csr")[owners]

        def summed(rows: Inputs) -> Array:
            parts = np.zeros((len(rows.values), shape[0], len(owners)))
            for weight, member in zip(self.weights, self.members, strict=True):
                parts += weight * member.contributions(rows)
            return (parts.reshape(-1, len(owners)) @ to_columns).reshape(len(parts), -1)

        # A trend counts for its own date's column.
        places = np.arange(shape[1])
        clocks = tuple(
            clock._replace(slopes=np.outer(clock.slopes, places == clock.place).ravel())
            for clock in self.clocks
        )
        blocks = block_slices(len(table), 16 * shape[0] * max(len(owners), 128))
        parts = np.vstack([scores_ahead(summed, inputs.take(block), clocks) for block in blocks])
        return parts.reshape(len(table), *shape) * np.reshape(self.spread, (-1, 1))


def choose_candidates(
    problem: Problem, is_validation: Array, n_threads: int, progress: Progress
) -> Choice:
    """Fit each candidate without the validation rows, and weigh them by how they do on those."""
    problem, kept = problem.sample(_tuned.ROWS_FOR_CHOICE)
    targets, names = problem.targets, candidate_names(problem)
    if is_large := len(targets.y) > _tuned.MANY_STAND_INS:
        names = [name for name in names if name != RANDOM_TREES]

    # With no fold to choose on, deep trees, the linear model and the net count alike.
    is_validation = _usable_fold(is_validation[kept], targets)
    if not is_validation.any():
        usual = {DEEP_TREES: (_tuned.LEAST_ROUNDS // 2,), LINEAR: _tuned.FIRST_ALPHA, NET: None}
        names = [name for name in names if name in usual]
        candidates = tuple(Candidate(name, 1 / len(names), usual[name]) for name in names)
        return Choice(candidates, 0.0, {}, trending_dates(problem), float(targets.weight.sum()))
    train, fold = problem.take(~is_validation), problem.take(is_validation)
    baseline, truth = train.targets.baseline(), _with_class_shares(fold.targets, targets)

    def try_candidate(name: str, design: Design | None, limit: Any) -> tuple[Any, Array, Any]:
        """Return its best setting, its scores on the fold, and for trees each input's gain."""
        if design is None:
            trees = fit_tree_candidate(problem, name, limit, n_threads // n_workers, is_validation)
            return trees.n_rounds, trees.scores(fold.inputs), trees.importance
        if name == LINEAR:
            alpha, line = _search_alpha(design, fold.inputs, truth)
            return alpha, line.scores(fold.inputs), None
        net = fit_smooth_candidate(design, name, limit, problem.seed)
        return limit, net.scores(fold.inputs), None

    # The candidates run side by side. The smooth ones wait for the first trees, which tell them
    # which columns matter. And where trees soon have nothing left to learn, a net needs few steps.
    importance, most_steps = dict[str, float](), None
    n_workers, steps = max(min(n_threads, len(names)), 1), progress(names, "choose")
    with ThreadPoolExecutor(n_workers) as pool:
        jobs = {
            name: pool.submit(try_candidate, name, None, problem.most_rounds)
            for name in names
            if name in _tuned.TREES
        }
        if jobs:
            n_rounds, _, gains = jobs[names[0]].result()
            importance = dict(zip(problem.input_names, gains.tolist(), strict=True))
            if targets.n_outputs == 1:
                most_steps = max(_tuned.STEPS_PER_ROUND * n_rounds[0], _tuned.SHORT_NET)
        if NET in names:
            design = pool.submit(Design.of, train, importance).result()
            for name in NET, LINEAR:
                jobs[name] = pool.submit(try_candidate, name, design, most_steps)
        trends = pool.submit(trending_dates, problem)
        results = {name: jobs[name].result() for name in steps}
    scores = {name: own - baseline for name, (_, own, _) in results.items()}

    # Logits are weighed on one scale, as a candidate that is too sure may still rank well.
    spreads = {name: 1.0 if targets.kind == VALUES else own.std() for name, own in scores.items()}
    median = np.median([*spreads.values()] or [0.0])
    units = {name: median / spread if spread > median else 1.0 for name, spread in spreads.items()}
    scores = {name: units[name] * own for name, own in scores.items()}

    # On many stand-ins the net costs more than all the others, so it must be worth that.
    if is_large and NET in scores and len(scores) > 1:
        without_net, losses = {name: own for name, own in scores.items() if name != NET}, []
        for each in scores, without_net:
            weights, offsets, _ = _weigh(each, baseline, truth)
            blended = baseline + offsets + np.tensordot(weights, [*each.values()], 1)
            losses.append(truth.loss(blended)[0])
        scores = scores if losses[0] < (1 - _tuned.GAIN_OF_NET) * losses[1] else without_net

    # Weigh them, and again without those of little weight. Among classes of texts, a fold of
    # shuffled ones undervalues the linear model too.
    pulls_all = bool(problem.inputs.bags) and targets.kind != VALUES
    weights, offsets, _ = _weigh(scores, baseline, truth, pulls_all)
    if not (is_kept := weights > _tuned.LEAST_SHARE * weights.sum()).all():
        scores = dict(compress(scores.items(), is_kept))
        weights, offsets, _ = _weigh(scores, baseline, truth, pulls_all)
    candidates = tuple(
        Candidate(name, float(units[name] * weight), results[name][0])
        for name, weight in zip(scores, weights, strict=True)
    )
    total_weight = float(train.targets.weight.sum())
    return Choice(candidates, offsets, importance, trends.result(), total_weight)


def fit_blend(problem: Problem, choice: Choice, n_threads: int, progress: Progress) -> Blend:
    """Fit the chosen candidates on all stand-ins, or on as many as the budget allows."""
    most = max(_tuned.SCORES_FOR_FIT // problem.targets.n_outputs, _tuned.SMOOTH_ROWS)
    problem, _ = problem.sample(most)
    candidates = [each for each in choice.candidates if each.name in candidate_names(problem)]
    targets, names = problem.targets, tuple(each.name for each in candidates)
    design = Design.of(problem, choice.importance) if {LINEAR, NET} & set(names) else None
    growth = (targets.weight.sum() / choice.total_weight) ** _tuned.GROWTH_POWER
    n_workers = max(min(n_threads, sum(name != LINEAR for name in names)), 1)

    def fit_candidate(name: str, setting: Any) -> Trees | Smooth:
        if design is not None and name not in _tuned.TREES:
            return fit_smooth_candidate(design, name, setting, problem.seed)
        # Trees get more rounds as the rows grow. Shallow ones may take longer steps instead.
        rounds, stride = np.minimum(np.ceil(growth * np.array(setting)), problem.most_rounds), 1.0
        if name == SHALLOW_TREES and len(targets.y) > _tuned.MANY_STAND_INS:
            stride = float(max(rounds.min() / _tuned.SHALLOW_ROUNDS, 1))
        counts = tuple(np.round(rounds / stride).astype(int))
        trees = fit_tree_candidate(problem, name, counts, n_threads // n_workers, stride=stride)
        return trees.stored()

    with ThreadPoolExecutor(n_workers) as pool:
        slowest_first = sorted(candidates, key=lambda each: each.name != NET)
        jobs = {name: pool.submit(fit_candidate, name, own) for name, _, own in slowest_first}
        members = tuple(jobs[name].result() for name in progress(names, "fit"))
    weights = tuple(each.weight for each in candidates)
    offsets = (1 - sum(weights)) * targets.baseline() + choice.offsets
    clocks = fit_clocks(problem, choice.trends)
    return Blend(names, weights, members, offsets, problem.centre, problem.spread, clocks)


def calibrate(blend: Blend, problem: Problem, teachers: Teachers, floors: Array | float) -> Blend:
    """Temper the blend by how much too sure its teachers were, and keep the stand-ins' totals.

    So each class's mean probability is its share, and a regression's mean prediction their mean.
    """
    targets = problem.targets
    (rows, sample), baseline = _sample_for_totals(targets), targets.baseline()
    spread = np.where(np.greater(blend.spread, 0), blend.spread, 1)
    scores = (blend.scores(problem.table.take(rows)) - blend.centre) / spread - baseline
    # The blend is too sure only as far as it has learned the teachers' chance errors.
    total = sample.weight.sum()
    errors = (
        sample.weight @ (sample.outputs(baseline + scores) - sample.ideal_outputs()) ** 2 / total
    )
    kept = teachers.share_kept(errors * spread**2 if targets.kind == VALUES else errors.sum())
    optimism = max(teachers.optimism, 0) * _tuned.OPTIMISM_SHARE * kept.mean() / np.mean(spread**2)

    def objective(values: Array) -> tuple[float, Array]:
        sharpness, shift = values[0], values[1:]
        loss, gradient = sample.loss(baseline + sharpness * scores + shift)
        loss += total * optimism * sharpness + 1e-4 * shift @ shift
        slope = np.sum(gradient * scores) + total * optimism
        return loss / total, np.r_[slope, gradient.sum(axis=0) + 2e-4 * shift] / total

    bounds = [(0 if optimism else 1, 1)] + [(None, None)] * len(baseline)
    start = np.r_[1, 0 * baseline]
    best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-9)
    sharpness, shift = best.x[0], best.x[1:]
    if targets.kind == VALUES:  # whose predictions are then cut at the floors
        lows = (floors - blend.centre) / spread
        for _ in range(10):
            predictions = np.maximum(baseline + sharpness * scores + shift, lows)
            shift = shift + sample.weight @ (sample.y - predictions) / total
    return replace(
        blend,
        weights=tuple(float(sharpness * weight) for weight in blend.weights),
        offsets=baseline + sharpness * (blend.offsets - baseline) + shift,
        clocks=tuple(clock._replace(slopes=sharpness * clock.slopes) for clock in blend.clocks),
    )


def _sample_for_totals(targets: Targets) -> tuple[Array, Targets]:
    """Return some rows, weighed to stand for all. Rare classes and far tails are taken most."""
    n_rows, count = len(targets.y), _tuned.ROWS_FOR_RATES
    if n_rows <= count:
        return np.arange(n_rows), targets
    if targets.kind == CLASSES:
        along = targets.y
        rarity = (targets.weight.sum() / np.bincount(along, targets.weight)[along]) ** 0.5
    else:
        offsets = targets.y - np.average(targets.y, axis=0, weights=targets.weight)
        spreads = np.average(offsets**2, axis=0, weights=targets.weight) ** 0.5
        along, rarity = targets.y[:, 0], np.abs(offsets / (spreads + 1e-300)).max(axis=1)
    order, factors = np.argsort(along, kind="stable"), 1 + rarity
    ends = np.cumsum((targets.weight * factors)[order])
    step = ends[-1] / count
    hits = order[np.searchsorted(ends, (np.arange(count) + 0.5) * step)]
    rows, counts = np.unique(hits, return_counts=True)
    return rows, targets.take(rows)._replace(weight=counts * step / factors[rows])


# Weighing the candidates


def _usable_fold(is_validation: Array, targets: Targets) -> Array:
    """Do without a fold that is small, or that leaves either side with one class."""
    y = targets.y.reshape(len(targets.y), -1)
    is_small = is_validation.sum() < _tuned.LEAST_VALIDATION or is_validation.all()
    sides = is_validation, ~is_validation
    if is_small or not all(np.ptp(y[side], axis=0).any() for side in sides):
        return np.zeros_like(is_validation)
    if targets.kind != CLASSES:
        return is_validation
    # A class that is too small for the fold lends it some stand-ins. That flatters the class, but
    # otherwise nothing would speak for learning it.
    is_absent = np.bincount(targets.y, is_validation)[targets.y] == 0
    return is_validation | (is_absent & (turns_within(targets.y) % 5 == 1))


def _with_class_shares(fold: Targets, everything: Targets) -> Targets:
    """Give each class the share that it has of all rows. Small tasks lend the fold none."""
    if fold.kind == VALUES or (fold.kind == LABELS and fold.n_outputs > 1):
        return fold
    if fold.chances is not None or (fold.y % 1).any():  # teachers' tasks all lend it their share
        return fold
    own, classes = fold.y.ravel().astype(int), everything.y.ravel().round().astype(int)
    wanted, present = np.bincount(classes, everything.weight), np.bincount(own, fold.weight)
    weight = fold.weight * wanted[own] / present[own]
    return fold._replace(weight=weight * fold.weight.sum() / weight.sum())


def _search_alpha(design: Design, fold: Inputs, truth: Targets) -> tuple[float, Smooth]:
    """Weaken the linear model's ridge step by step, until that no longer helps on the fold."""
    scaling, X, targets = design
    cost = (X.nnz if sparse.issparse(X) else X.size / 8) * targets.n_outputs
    alphas = _tuned.ALPHAS if cost <= _tuned.SEARCH_BUDGET else (_tuned.FIRST_ALPHA,)
    asked, baseline = scaling(fold, np.float32), targets.baseline()
    least, best, layer = np.inf, None, None
    for alpha in alphas:
        layer = fit_linear(X, targets, alpha, layer)
        scores = activations((layer,), asked)[-1] - baseline
        loss = _weigh({LINEAR: scores}, baseline, truth)[2]
        if best is not None and loss > least:
            break
        least, best = loss, (alpha, Smooth(scaling, (layer,)))
    assert best is not None
    return best


def _weigh(
    scores: dict[str, Array], baseline: Array, truth: Targets, pulls_all: bool = False
) -> tuple[Array, Array, float]:
    """Return the weights and offsets under which the held-out targets are likeliest, and the loss.

    ``scores`` has each candidate's on the fold, less the baseline, as (rows, outputs).
    The weights need not sum to 1, so this also calibrates. A small fold is coarse, and misjudges
    the nonlinear candidates, so the smaller it is, the harder their weights are pulled together.
    ``pulls_all`` includes the linear model in that.
    """
    count = len(scores)
    is_pulled = np.array([pulls_all or name != LINEAR for name in scores], float)
    stack = np.reshape([*scores.values()], (count, len(truth.y), truth.n_outputs))
    n_rows = min(truth.weight.sum() ** 2 / np.sum(truth.weight**2) / _tuned.STAND_INS_PER_ROW, 1e5)
    pull = _tuned.PULL + _tuned.PULL_OF_FEW_ROWS / n_rows
    truth = truth._replace(weight=truth.weight * n_rows / truth.weight.sum())
    if truth.kind == CLASSES:  # one without held-out rows must not be learned to be absent
        baseline = np.where(np.bincount(truth.y, minlength=truth.n_outputs), baseline, -1e4)

    def objective(values: Array) -> tuple[float, Array]:
        weights, offsets = values[:count], values[count:]
        blended = baseline + np.tensordot(weights, stack, 1) + offsets
        loss, gradient = truth.negative_log_likelihood(blended, n_rows)
        uneven = is_pulled * (weights - weights @ is_pulled / max(is_pulled.sum(), 1))
        excess = weights.sum() - 1
        loss += pull * uneven @ uneven + excess**2 + _tuned.OFFSET_PULL * offsets @ offsets
        slopes = np.tensordot(stack, gradient, 2) + 2 * pull * uneven + 2 * excess
        return loss, np.append(slopes, gradient.sum(axis=0) + 2 * _tuned.OFFSET_PULL * offsets)

    start = np.r_[np.full(count, 1 / max(count, 1)), np.zeros(truth.n_outputs)]
    bounds = [(0, None)] * count + [(None, None)] * truth.n_outputs
    best = optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}
    )
    return best.x[:count], best.x[count:], float(best.fun)
