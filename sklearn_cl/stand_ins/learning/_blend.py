"""The default learner: a blend of boosted trees, a linear model and a small net.

``choose`` weighs the candidates on a fifth of the stand-ins, ``fit_blend`` fits those that won on
all, and ``calibrated`` makes up for the teachers' confidence. All learn what is expected of each
stand-in, and not the y that chance has dealt it.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from ..._core.rows import block_slices, turns_within
from ..._storage import record
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from ._boosting import Boosted, Trees, boosted
from ._inputs import CLASSES, LABELS, VALUES, Inputs, Scaling, Targets
from ._smooth import Layer, Smooth, activations, linear_layer, net_layers
from ._training_set import Teachers
from ._trend import Clock, clocks_of, scores_ahead, trending

DEEP_TREES, RANDOM_TREES, SHALLOW_TREES = "deep trees", "random trees", "shallow trees"
LINEAR, NET = "linear model", "neural net"
Progress = Callable[[Sequence[Any], str], Iterable[Any]]
# What the linear model and the net both learn from: a scaling, the scaled rows, and their targets.
Design = tuple[Scaling, Any, Targets]


class Problem(NamedTuple):
    table: TypedTable
    inputs: Inputs
    targets: Targets
    """Values are standardised, and a weight is about a third for each real row."""
    centre: Array | float
    spread: Array | float
    is_used: Array
    directions: Array
    """The monotonic constraint on each input."""
    seed: int
    n_threads: int

    def take(self, rows: Array) -> "Problem":
        return self._replace(inputs=self.inputs.take(rows), targets=self.targets.take(rows))


def posed(
    table: TypedTable,
    y: Array,
    expected: Array | None,
    weight: Array,
    directions: Array,
    seed: int,
    n_threads: int,
) -> Problem:
    # The regularisers go by the effective number of rows, whatever the weights' unit.
    weight = weight / weight.max()
    weight *= weight.sum() / np.sum(weight**2) / _tuned.STAND_INS_PER_ROW
    inputs, targets = Inputs.of(table), Targets.of(y, weight)
    targets = targets if expected is None else targets.with_expected(expected)
    centre: Array | float = 0.0
    spread: Array | float = 1.0
    if targets.kind == VALUES:
        centre = targets.baseline()
        spread = np.sqrt(np.average((targets.y - centre) ** 2, axis=0, weights=weight))
        targets = targets._replace(y=(targets.y - centre) / np.where(spread > 0, spread, 1))
    directions = np.pad(directions, (0, len(inputs.sources) - len(directions)))
    return Problem(
        table, inputs, targets, centre, spread, inputs.varying(), directions, seed, n_threads
    )


@record("candidate")
class Candidate(NamedTuple):
    name: str
    weight: float
    setting: Any
    """The rounds of each booster, the linear model's α, or a limit on the net's steps."""


@record("choice")
@dataclass(frozen=True, eq=False)
class Choice:
    candidates: tuple[Candidate, ...]
    offsets: Array | float
    """What calibration adds to each output."""
    importance: dict[str, float]
    """Each column's share of the trees' gain."""
    trends: tuple[str, ...]
    """The dates whose trend went on when that was tried on the past."""
    total_weight: float
    """Of the stand-ins on which the candidates were trained."""


@record("blend")
@dataclass(frozen=True, eq=False)
class Blend:
    names: tuple[str, ...]
    weights: tuple[float, ...]
    members: tuple[Trees | Smooth, ...]
    offsets: Array
    centre: Array | float
    spread: Array | float
    clocks: tuple[Clock, ...]

    def scores(self, table: TypedTable) -> Array:
        """Return logits or values, with a column for each output."""
        inputs, scores = Inputs.of(table), np.empty((len(table), len(self.offsets)))
        for block in block_slices(len(table), 16 * len(self.offsets) + 8 * len(inputs.sources)):
            scores[block] = scores_ahead(self._weighted_sum, inputs.take(block), self.clocks)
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

        clocks = tuple(
            clock._replace(
                slopes=np.outer(clock.slopes, np.arange(shape[1]) == clock.place).ravel()
            )
            for clock in self.clocks
        )
        blocks = block_slices(len(table), 16 * shape[0] * max(len(owners), 128))
        parts = np.vstack([scores_ahead(summed, inputs.take(block), clocks) for block in blocks])
        return parts.reshape(len(table), *shape) * np.reshape(self.spread, (-1, 1))

    def _weighted_sum(self, inputs: Inputs) -> Array:
        scores = np.tile(self.offsets, (len(inputs.values), 1))
        for weight, member in zip(self.weights, self.members, strict=True):
            scores += weight * member.scores(inputs)
        return scores


def choose(problem: Problem, is_validation: Array, progress: Progress) -> Choice:
    kept, problem = _at_most(problem, _tuned.ROWS_FOR_CHOICE)
    is_validation = is_validation[kept]
    targets, names = problem.targets, _candidate_names(problem)
    if is_large := len(targets.y) > _tuned.MANY_STAND_INS:
        names = [name for name in names if name != RANDOM_TREES]
    try_trends = partial(trending, problem.table, problem.inputs, targets, _is_free(problem))
    is_validation = _usable(is_validation, targets)
    if not is_validation.any():
        total_weight = float(targets.weight.sum())
        return Choice(_unweighed(names, targets), 0.0, {}, try_trends(), total_weight)

    train, held_out = problem.take(~is_validation), problem.take(is_validation)
    baseline, truth = train.targets.baseline(), _reweighed(held_out.targets, targets)
    design = cache(lambda first: _design(train, first.result()[2] if first else {}))

    def tried(name: str, first: Future[Any] | None) -> tuple[Any, Array, dict[str, float]]:
        """Return a candidate's setting, its scores, and the columns' importances."""
        member: Boosted | Smooth
        if name in _tuned.TREES:
            member = _trees(problem, name, _most_rounds(targets), is_validation)
            return member.n_rounds, member.scores(held_out.inputs), _by_name(problem, member)
        n_rounds, _, importance = first.result() if first else (None, None, {})
        if name == LINEAR:
            setting, member = _best_linear(design(first), held_out, truth)
        else:
            # Where trees soon have nothing left to learn, a net needs few steps too.
            setting = None
            if n_rounds and targets.n_outputs == 1:
                setting = max(_tuned.STEPS_PER_ROUND * n_rounds[0], _tuned.SHORT_NET)
            member = _smooth(design(first), name, setting, problem.seed)
        return setting, member.scores(held_out.inputs), importance

    problem, pool = _sharing_threads(problem, len(names))
    with pool:
        first, jobs = None, {}
        for name in sorted(names, key=lambda name: (name == LINEAR, name == RANDOM_TREES)):
            jobs[name] = pool.submit(tried, name, first)
            first = first or (jobs[name] if name in _tuned.TREES else None)
        trends = pool.submit(try_trends)
        results = {name: jobs[name].result() for name in progress(names, "choose")}
    settings = {name: setting for name, (setting, _, _) in results.items()}
    scores = {name: each - baseline for name, (_, each, _) in results.items()}
    importance = first.result()[2] if first else {}

    # Logits are weighed on one scale, as a candidate that is too sure may still rank well.
    spreads = {name: 1.0 if targets.kind == VALUES else each.std() for name, each in scores.items()}
    usual = np.median([*spreads.values(), 0.0][: max(len(names), 1)])
    units = {name: usual / spread if spread > usual else 1.0 for name, spread in spreads.items()}
    scores = {name: units[name] * each for name, each in scores.items()}
    if is_large and NET in scores and len(scores) > 1:  # it costs more than all the others
        others = {name: each for name, each in scores.items() if name != NET}
        with_it, without = (_blend_loss(each, baseline, truth) for each in (scores, others))
        scores = scores if with_it < (1 - _tuned.GAIN_OF_NET) * without else others
    # Among classes of texts, a fold of shuffled ones undervalues the linear model too.
    draws_all = bool(problem.inputs.bags) and targets.kind != VALUES
    weighed = partial(_best_blend, baseline=baseline, truth=truth, draws_all=draws_all)
    names, (weights, offsets, _) = list(scores), weighed(scores)
    if not (is_kept := weights > _tuned.LEAST_SHARE * weights.sum()).all():
        names = list(compress(names, is_kept))
        weights, offsets, _ = weighed({name: scores[name] for name in names})
    candidates = (
        Candidate(name, float(units[name] * weight), settings[name])
        for name, weight in zip(names, weights, strict=True)
    )
    total_weight = float(train.targets.weight.sum())
    return Choice(tuple(candidates), offsets, importance, trends.result(), total_weight)


def fit_blend(problem: Problem, choice: Choice, progress: Progress) -> Blend:
    most = max(_tuned.SCORES_FOR_FIT // problem.targets.n_outputs, _tuned.SMOOTH_ROWS)
    targets = (problem := _at_most(problem, most)[1]).targets
    candidates = [c for c in choice.candidates if c.name in _candidate_names(problem)]
    growth = (targets.weight.sum() / choice.total_weight) ** _tuned.GROWTH_POWER
    design = cache(partial(_design, problem, choice.importance))

    def fitted(name: str, setting: Any) -> Trees | Smooth:
        if name not in _tuned.TREES:
            return _smooth(design(), name, setting, problem.seed)
        rounds = np.minimum(np.ceil(growth * np.array(setting)), _most_rounds(targets))
        is_hurried = name == SHALLOW_TREES and len(targets.y) > _tuned.MANY_STAND_INS
        stride = max(rounds.min() / _tuned.SHALLOW_ROUNDS, 1) if is_hurried else 1
        rounds = np.round(rounds / stride).astype(int)
        return _trees(problem, name, tuple(rounds), stride=float(stride)).stored()

    problem, pool = _sharing_threads(problem, sum(each.name != LINEAR for each in candidates))
    with pool:
        slowest_first = sorted(candidates, key=lambda each: each.name != NET)
        jobs = {name: pool.submit(fitted, name, setting) for name, _, setting in slowest_first}
        members = [jobs[each.name].result() for each in progress(candidates, "fit")]
    weights = tuple(each.weight for each in candidates)
    return Blend(
        tuple(each.name for each in candidates),
        weights,
        tuple(members),
        (1 - sum(weights)) * targets.baseline() + choice.offsets,
        problem.centre,
        problem.spread,
        clocks_of(problem.table, problem.inputs, targets, _is_free(problem), choice.trends),
    )


def _at_most(problem: Problem, limit: int) -> tuple[Array, Problem]:
    """Keep about so many rows, which get the others' weight. Rare classes and heavy rows stay."""
    targets = problem.targets
    if len(targets.y) <= limit:
        return np.arange(len(targets.y)), problem
    claims = targets.weight / targets.weight.sum()
    if targets.kind == CLASSES:
        claims = claims * (1 + 0.1 / targets.n_outputs / np.bincount(targets.y, claims)[targets.y])
    chances = np.minimum(limit * claims / claims.sum(), 1)
    kept = np.flatnonzero(np.random.default_rng(problem.seed).random(len(chances)) < chances)
    weight = targets.weight[kept] / chances[kept]
    return kept, problem.take(kept)._replace(targets=targets.take(kept)._replace(weight=weight))


def quick_scores(problem: Problem, asked: Inputs) -> Array:
    """Return what a few trees and a line, with nothing chosen, make of other rows."""
    names, members = _candidate_names(problem), list[Boosted | Smooth]()
    if DEEP_TREES in names:
        members.append(_trees(problem, DEEP_TREES, _tuned.QUICK_ROUNDS))
    if LINEAR in names:
        members.append(_smooth(_design(problem, {}), LINEAR, _tuned.FIRST_ALPHA, problem.seed))
    constant = np.tile(problem.targets.baseline(), (len(asked.values), 1))
    return np.mean([member.scores(asked) for member in members] or [constant], axis=0)


def _sharing_threads(problem: Problem, n_candidates: int) -> tuple[Problem, ThreadPoolExecutor]:
    n_workers = max(min(problem.n_threads, n_candidates), 1)
    return problem._replace(n_threads=problem.n_threads // n_workers), ThreadPoolExecutor(n_workers)


def calibrated(blend: Blend, problem: Problem, teachers: Teachers, floors: Array | float) -> Blend:
    """Temper the blend by how much too sure its teachers were, and keep the stand-ins' totals.

    So each class's mean probability is its share, and a regression's mean prediction their mean.
    """
    targets = problem.targets
    (rows, sample), baseline = _sample_for_totals(targets), targets.baseline()
    spread = np.where(np.greater(blend.spread, 0), blend.spread, 1)
    scores = (blend.scores(problem.table.take(rows)) - blend.centre) / spread - baseline
    total = sample.weight.sum()
    errors = sample.weight @ (sample.outputs(baseline + scores) - sample.wanted()) ** 2 / total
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


# The candidates


def _candidate_names(problem: Problem) -> list[str]:
    """Trees come first, as their gains tell the others which columns matter."""
    n_outputs, width = problem.targets.n_outputs, problem.is_used.sum()
    is_affordable = _most_rounds(problem.targets) >= _tuned.LEAST_ROUNDS and (
        n_outputs == 1 or width * n_outputs <= _tuned.TREES_BUDGET
    )
    has_trees = width and (is_affordable or problem.directions.any())
    trees = [n for n in _tuned.TREES if has_trees and (n_outputs == 1 or n != SHALLOW_TREES)]
    is_blank = not (_is_free(problem).any() or any(bag.nnz for bag in problem.inputs.bags))
    return trees + ([] if is_blank else [LINEAR, NET])


def _is_free(problem: Problem) -> Array:
    """Only trees can keep to a constraint, so the others do without those inputs."""
    return problem.is_used & (problem.directions == 0)


def _most_rounds(targets: Targets) -> int:
    return max(min(_tuned.MOST_ROUNDS, _tuned.MOST_TREES // targets.n_outputs), 1)


def _trees(
    problem: Problem,
    name: str,
    n_rounds: int | tuple[int, ...],
    is_validation: Array | None = None,
    stride: float = 1.0,
) -> Boosted:
    settings = _tuned.TREES[name] | {"seed": problem.seed % 2**31, "num_threads": problem.n_threads}
    settings["learning_rate"] *= stride
    n_rows, least = len(problem.targets.y), settings.get("min_data_in_leaf", 20)
    settings["min_data_in_leaf"] = max(min(least, n_rows // 20), 1)
    settings["min_data_per_group"] = max(min(100, n_rows // 20), 1)
    if (share := _tuned.ROWS_OF_TREE / problem.targets.n_outputs / n_rows) <= 0.5:
        settings |= {"bagging_fraction": share, "bagging_freq": 5}
    if problem.directions.any():
        settings["monotone_constraints"] = problem.directions[problem.is_used].tolist()
    return boosted(
        problem.inputs, problem.targets, problem.is_used, settings, n_rounds, is_validation
    )


def _by_name(problem: Problem, trees: Boosted) -> dict[str, float]:
    return dict(zip(_input_names(problem), trees.importance.tolist(), strict=True))


def _input_names(problem: Problem) -> list[str]:
    sources = problem.inputs.sources
    turns = turns_within(sources)
    return [f"{turn}:{problem.table.names[s]}" for s, turn in zip(sources, turns, strict=True)]


def _design(problem: Problem, importance: dict[str, float]) -> Design:
    most = min(_tuned.SMOOTH_ROWS, _tuned.SMOOTH_SCORES // problem.targets.n_outputs)
    if (n_rows := len(problem.targets.y)) > most:
        rows = np.random.default_rng(problem.seed).permutation(n_rows)[:most]
        problem = problem.take(np.sort(rows))
    gains = np.array([importance.get(name, 0.0) for name in _input_names(problem)])
    scaling = Scaling.of(problem.inputs, _is_free(problem), gains)
    return scaling, scaling(problem.inputs, np.float32), problem.targets


def _smooth(design: Design, name: str, setting: Any, seed: int) -> Smooth:
    scaling, X, targets = design
    if name == LINEAR:
        layers: tuple[Layer, ...] = (linear_layer(X, targets, setting),)
    else:
        dropout = _dropout(scaling, X) if sparse.issparse(X) and targets.kind != VALUES else None
        layers = net_layers(X, targets, np.random.default_rng(seed), setting, dropout)
    return Smooth(scaling, layers, (targets.weight @ X / targets.weight.sum()).astype(np.float32))


def _dropout(scaling: Scaling, X: Any) -> Array:
    """A text's many n-grams overlap, and stand-ins lack its rare ones, so none is relied on."""
    owners, n_dense = scaling.owners, len(scaling.factors)
    per_row = (
        np.bincount(owners[X.indices], minlength=n_dense + len(scaling.are_texts)) / X.shape[0]
    )
    is_text = np.r_[np.zeros(n_dense, bool), scaling.are_texts] & (
        per_row >= _tuned.NGRAMS_FOR_DROPOUT
    )
    return _tuned.DROPOUT * is_text[owners]


def _best_linear(design: Design, held_out: Problem, truth: Targets) -> tuple[float, Smooth]:
    """Weaken the ridge step by step, until that no longer helps."""
    scaling, X, targets = design
    cost = (X.nnz if sparse.issparse(X) else X.size / 8) * targets.n_outputs
    alphas = _tuned.ALPHAS if cost <= _tuned.SEARCH_BUDGET else (_tuned.FIRST_ALPHA,)
    asked, baseline = scaling(held_out.inputs, np.float32), targets.baseline()
    least, best, layer = np.inf, None, None
    for alpha in alphas:
        layer = linear_layer(X, targets, alpha, layer)
        scores = activations((layer,), asked)[-1] - baseline
        loss = _best_blend({LINEAR: scores}, baseline, truth)[2]
        if best is not None and loss > least:
            break
        least, best = loss, (alpha, Smooth(scaling, (layer,)))
    assert best is not None
    return best


# Weighing them


def _usable(is_validation: Array, targets: Targets) -> Array:
    """Do without a fold that is small, or that leaves either side with one class."""
    y = targets.y.reshape(len(targets.y), -1)
    is_enough = is_validation.sum() >= _tuned.LEAST_VALIDATION and not is_validation.all()
    if not is_enough or not all(
        np.ptp(y[side], axis=0).any() for side in (is_validation, ~is_validation)
    ):
        return np.zeros_like(is_validation)
    if targets.kind != CLASSES:
        return is_validation
    # A class that is too small for the fold lends it some stand-ins. That flatters the class, but
    # otherwise nothing would speak for learning it.
    is_absent = np.bincount(targets.y, is_validation)[targets.y] == 0
    return is_validation | (is_absent & (turns_within(targets.y) % 5 == 1))


def _unweighed(names: list[str], targets: Targets) -> tuple[Candidate, ...]:
    names = [name for name in names if name in {DEEP_TREES, LINEAR, NET}]
    settings = {LINEAR: _tuned.FIRST_ALPHA, NET: None}
    return tuple(
        Candidate(name, 1 / len(names), settings.get(name, (_tuned.LEAST_ROUNDS // 2,)))
        for name in names
    )


def _reweighed(fold: Targets, everything: Targets) -> Targets:
    """Give each class the share that it has of all rows. Small tasks lend the fold none."""
    if fold.kind == VALUES or (fold.kind == LABELS and fold.n_outputs > 1):
        return fold
    if fold.chances is not None or (fold.y % 1).any():  # teachers' tasks all lend it their share
        return fold
    own, classes = fold.y.ravel().astype(int), everything.y.ravel().round().astype(int)
    weight = (
        fold.weight
        * np.bincount(classes, everything.weight)[own]
        / np.bincount(own, fold.weight)[own]
    )
    return fold._replace(weight=weight * fold.weight.sum() / weight.sum())


def _blend_loss(scores: dict[str, Array], baseline: Array, truth: Targets) -> float:
    weights, offsets, _ = _best_blend(scores, baseline, truth)
    return truth.loss(baseline + offsets + np.tensordot(weights, [*scores.values()], 1))[0]


def _best_blend(
    scores: dict[str, Array], baseline: Array, truth: Targets, draws_all: bool = False
) -> tuple[Array, Array, float]:
    """Return the weights and offsets under which the held-out targets are likeliest, and the loss.

    The weights need not sum to 1, so this also calibrates. A small fold is coarse, and misjudges
    the nonlinear candidates, so the smaller it is, the harder their weights are drawn together.
    """
    count, is_drawn = len(scores), np.array([draws_all or name != LINEAR for name in scores], float)
    stack = np.reshape([*scores.values()], (count, len(truth.y), truth.n_outputs))
    n_rows = min(truth.weight.sum() ** 2 / np.sum(truth.weight**2) / _tuned.STAND_INS_PER_ROW, 1e5)
    pull = _tuned.PULL + _tuned.PULL_OF_FEW_ROWS / n_rows
    truth = truth._replace(weight=truth.weight * n_rows / truth.weight.sum())
    if truth.kind == CLASSES:  # one without held-out rows must not be learned to be absent
        baseline = np.where(np.bincount(truth.y, minlength=truth.n_outputs), baseline, -1e4)

    def objective(values: Array) -> tuple[float, Array]:
        weights, offsets = values[:count], values[count:]
        loss, gradient = truth.loss(baseline + np.tensordot(weights, stack, 1) + offsets)
        if truth.kind == VALUES:  # with the variance of the noise at its best
            variance = 2 * loss / (n_rows * truth.n_outputs) + 1e-12
            loss, gradient = n_rows * truth.n_outputs / 2 * np.log(variance), gradient / variance
        uneven = is_drawn * (weights - weights @ is_drawn / max(is_drawn.sum(), 1))
        excess = weights.sum() - 1
        loss += pull * uneven @ uneven + excess**2 + _tuned.OFFSET_PULL * offsets @ offsets
        slopes = np.tensordot(stack, gradient, 2) + 2 * pull * uneven + 2 * excess
        return loss, np.r_[slopes, gradient.sum(axis=0) + 2 * _tuned.OFFSET_PULL * offsets]

    start = np.r_[np.full(count, 1 / max(count, 1)), np.zeros(truth.n_outputs)]
    bounds = [(0, None)] * count + [(None, None)] * truth.n_outputs
    best = optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}
    )
    return best.x[:count], best.x[count:], float(best.fun)
