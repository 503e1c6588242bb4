"""The candidates of the default learner: three kinds of trees, a linear model and a small net."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize, sparse
from sklearn.linear_model import ridge_regression

from ..._core.rows import spaced, turns_within
from ..._storage import record
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from ._boosting import Boosted, fit_trees
from ._inputs import CLASSES, VALUES, Inputs, Scaling, Targets
from ._training_set import TrainingSet

DEEP_TREES, RANDOM_TREES, SHALLOW_TREES = "deep trees", "random trees", "shallow trees"
LINEAR, NET = "linear model", "neural net"


class Problem(NamedTuple):
    """Stand-ins as the candidates learn them."""

    table: TypedTable
    """All of them, also where ``inputs`` and ``targets`` are a sample."""
    inputs: Inputs
    targets: Targets
    """Values are standardised, and a weight is about a third for each real row."""
    centre: Array | float
    spread: Array | float
    is_used: Array
    directions: Array
    """The monotonic constraint on each input."""
    seed: int

    @classmethod
    def of(cls, data: TrainingSet, directions: Array, seed: int) -> Self:
        """``directions`` has the monotonic constraint on each of the table's columns."""
        table, y, expected = data.rows.table, data.rows.y, data.rows.expected
        if data.outputs is not None:  # classes go in the order of the learner's outputs
            y = data.outputs[y]
            # A constraint holds for the second class, which may have become the first output.
            directions = -directions if data.outputs[0] else directions
            if expected is not None:  # whose last column is left out if no row is retired
                expected = expected[:, np.argsort(data.outputs)[np.sum(data.outputs < 0) :]]
                totals = np.maximum(expected.sum(axis=1, keepdims=True), 1e-30)
                expected = np.asfortranarray(expected / totals) if expected.shape[1] > 1 else None
        weight = _in_real_rows(data.expected_weight / data.expected_weight.max())

        # The learner fits what is expected of each stand-in, and not the y that chance has dealt.
        inputs, targets = Inputs.of(table), Targets.of(y, weight)
        if expected is not None and targets.kind == CLASSES:
            targets = targets._replace(chances=expected)
        elif expected is not None:
            targets = targets._replace(y=expected[:, -targets.n_outputs :].astype(float))
        targets, centre, spread = targets.standardised(weight)
        directions = np.pad(directions, (0, len(inputs.sources) - len(directions)))
        return cls(table, inputs, targets, centre, spread, inputs.varying(), directions, seed)

    @property
    def is_unconstrained(self) -> Array:
        """Only trees can keep to a constraint, so the others use just these inputs."""
        return self.is_used & (self.directions == 0)

    @property
    def input_names(self) -> list[str]:
        """Each input's turn among those of its column, and that column's name."""
        sources, names = self.inputs.sources, self.table.names
        return [
            f"{turn}:{names[s]}" for s, turn in zip(sources, turns_within(sources), strict=True)
        ]

    @property
    def most_rounds(self) -> int:
        return max(min(_tuned.MOST_ROUNDS, _tuned.MOST_TREES // self.targets.n_outputs), 1)

    def take(self, rows: Array, weight: Array | None = None) -> Self:
        """Keep these rows, with their own weights or else the given ones."""
        targets = self.targets.take(rows)
        targets = targets if weight is None else targets._replace(weight=weight)
        return self._replace(inputs=self.inputs.take(rows), targets=targets)

    def sample(self, limit: int) -> tuple[Self, Array]:
        """Keep about so many rows, which get the others' weight, and say which they are.

        Rare classes and heavy rows stay.
        """
        kind, y, weight, n_outputs, _ = self.targets
        if len(y) <= limit:
            return self, np.arange(len(y))
        claims = weight / weight.sum()
        if kind == CLASSES:
            claims = claims * (1 + 0.1 / n_outputs / np.bincount(y, claims)[y])
        chances = np.minimum(limit * claims / claims.sum(), 1)
        kept = np.flatnonzero(np.random.default_rng(self.seed).random(len(y)) < chances)
        return self.take(kept, weight[kept] / chances[kept]), kept


def _in_real_rows(weight: Array) -> Array:
    """The regularisers go by the effective number of real rows, whatever the weights' unit."""
    return weight * (weight.sum() / np.sum(weight**2) / _tuned.STAND_INS_PER_ROW)


def candidate_names(problem: Problem) -> list[str]:
    """List those that suit the problem. Trees come first, as they tell which columns matter."""
    n_outputs, width, names = problem.targets.n_outputs, problem.is_used.sum(), []
    is_affordable = problem.most_rounds >= _tuned.LEAST_ROUNDS and (
        n_outputs == 1 or width * n_outputs <= _tuned.TREES_BUDGET
    )
    if width and (is_affordable or problem.directions.any()):
        names += [name for name in _tuned.TREES if n_outputs == 1 or name != SHALLOW_TREES]
    if problem.is_unconstrained.any() or any(bag.nnz for bag in problem.inputs.bags):
        names += [LINEAR, NET]
    return names


def fit_tree_candidate(
    problem: Problem,
    name: str,
    n_rounds: int | tuple[int, ...],
    n_threads: int,
    is_validation: Array | None = None,
    stride: float = 1.0,
) -> Boosted:
    """Fit one of ``_tuned.TREES``, with its learning rate times ``stride``."""
    settings = _tuned.TREES[name] | {"seed": problem.seed % 2**31, "num_threads": n_threads}
    settings["learning_rate"] *= stride
    n_rows, least = len(problem.targets.y), settings.get("min_data_in_leaf", 20)
    settings["min_data_in_leaf"] = max(min(least, n_rows // 20), 1)
    settings["min_data_per_group"] = max(min(100, n_rows // 20), 1)
    if (share := _tuned.ROWS_OF_TREE / problem.targets.n_outputs / n_rows) <= 0.5:
        settings |= {"bagging_fraction": share, "bagging_freq": 5}
    if problem.directions.any():
        settings["monotone_constraints"] = problem.directions[problem.is_used].tolist()
    return fit_trees(
        problem.inputs, problem.targets, problem.is_used, settings, n_rounds, is_validation
    )


# The two smooth candidates, a linear model and a small neural net, which both run on numpy

Layer = tuple[Array, Array]


@record("smooth_member")
@dataclass(frozen=True, eq=False)
class Smooth:
    """A fitted linear model or net."""

    scaling: Scaling
    layers: tuple[Layer, ...]
    """Weights and biases, with a ReLU between two layers. A linear model has one."""
    mean: Array | float = 0.0
    """Of the scaled rows that it has learned."""

    def scores(self, inputs: Inputs) -> Array:
        """Beyond the range that a column has covered, only a straight line goes on."""
        X = self.scaling(inputs, np.float64, stays_in_range=len(self.layers) > 1)
        return activations(self.layers, X)[-1]

    def contributions(self, inputs: Inputs) -> Array:
        """Share out the change from the mean row, by DeepLIFT's rule for a ReLU (Shrikumar et al.).

        Return an array of (rows, outputs, the inputs and then the bags).
        """
        X = self.scaling(inputs, np.float64, stays_in_range=len(self.layers) > 1)
        (first, biases), mean = self.layers[0], self.mean + np.zeros(X.shape[1])
        now, usual = X @ first + biases, mean @ first + biases
        secants = []
        for weights, biases in self.layers[1:]:
            rise, run = np.maximum(now, 0) - np.maximum(usual, 0), now - usual
            secants.append(np.divide(rise, run, out=np.zeros_like(run), where=run != 0))
            now, usual = (np.maximum(each, 0) @ weights + biases for each in (now, usual))
        gains = np.eye(now.shape[1])[None]
        for (weights, _), secant in zip(self.layers[:0:-1], secants[::-1], strict=True):
            gains = gains @ weights.T * secant[:, None]
        parts = np.zeros((X.shape[0], now.shape[1], len(inputs.sources) + len(inputs.bags)))
        owners = self.scaling.owners
        for owner in np.unique(owners).tolist():
            own = np.flatnonzero(owners == owner)
            change = X[:, own] @ first[own] - mean[own] @ first[own]
            parts[:, :, owner] = (gains @ change[:, :, None])[:, :, 0]
        return parts


class Design(NamedTuple):
    """What the linear model and the net both learn from."""

    scaling: Scaling
    X: Any
    """The scaled inputs, in float32."""
    targets: Targets

    @classmethod
    def of(cls, problem: Problem, importance: dict[str, float]) -> Self:
        """``importance`` has the trees' gains, by ``Problem.input_names``."""
        most = min(_tuned.SMOOTH_ROWS, _tuned.SMOOTH_SCORES // problem.targets.n_outputs)
        if (n_rows := len(problem.targets.y)) > most:
            rows = np.random.default_rng(problem.seed).permutation(n_rows)[:most]
            problem = problem.take(np.sort(rows))
        gains = np.array([importance.get(name, 0.0) for name in problem.input_names])
        scaling = Scaling.of(problem.inputs, problem.is_unconstrained, gains)
        return cls(scaling, scaling(problem.inputs, np.float32), problem.targets)


def fit_smooth_candidate(design: Design, name: str, setting: Any, seed: int) -> Smooth:
    """Fit the linear model, whose ``setting`` is α, or the net, for which it limits the steps."""
    scaling, X, targets = design
    mean = (targets.weight @ X / targets.weight.sum()).astype(np.float32)
    if name == LINEAR:
        return Smooth(scaling, (fit_linear(X, targets, setting),), mean)
    dropout = None
    if sparse.issparse(X) and targets.kind != VALUES:
        # A text's many n-grams overlap, and stand-ins lack its rare ones, so none is relied on.
        is_text = np.r_[np.zeros(len(scaling.factors), bool), scaling.are_texts]
        per_row = np.bincount(scaling.owners[X.indices], minlength=len(is_text)) / X.shape[0]
        is_long_text = is_text & (per_row >= _tuned.NGRAMS_FOR_DROPOUT)
        dropout = _tuned.DROPOUT * is_long_text[scaling.owners]
    return Smooth(scaling, fit_net(X, targets, np.random.default_rng(seed), setting, dropout), mean)


def activations(layers: tuple[Layer, ...], X: Any) -> list[Any]:
    """Return X, and then the outputs of each layer."""
    values = [X]
    for place, (weights, biases) in enumerate(layers, 1):
        outputs = values[-1] @ weights
        outputs += biases
        values.append(np.maximum(outputs, 0, out=outputs) if place < len(layers) else outputs)
    return values


def fit_linear(X: Any, targets: Targets, alpha: float, start: Layer | None = None) -> Layer:
    """Minimise the summed loss plus α/2 times the squared weights, which are (columns, outputs)."""
    if not X.shape[1]:
        return np.zeros((0, targets.n_outputs)), targets.baseline()
    shape, baseline = (X.shape[1] + 1, targets.n_outputs), targets.baseline()
    if targets.kind == VALUES and not sparse.issparse(X):
        mean = np.average(X, axis=0, weights=targets.weight)
        weights = ridge_regression(
            X - mean, targets.y - baseline, alpha, sample_weight=targets.weight, check_input=False
        )
        weights = weights.reshape(targets.n_outputs, -1).T
        return weights, baseline - mean @ weights

    # All others are fitted by L-BFGS, on the weights of centred columns and then the biases.
    mean = (targets.weight @ X / targets.weight.sum()).astype(X.dtype)
    # In these units, the biases are about as stiff as a typical weight.
    unit = float(np.linalg.norm(X.data if sparse.issparse(X) else X)) / np.prod(X.shape) ** 0.5
    transposed, total = X.T.tocsr() if sparse.issparse(X) else X.T, targets.weight.sum()

    def layer_of(flat: Array) -> Layer:
        values = flat.reshape(shape).astype(X.dtype)
        return values[:-1], (baseline + unit * values[-1] - mean @ values[:-1]).astype(X.dtype)

    def objective(flat: Array) -> tuple[float, Array]:
        weights, biases = layer_of(flat)
        loss, pulls = targets.loss(X @ weights + biases)
        sums = pulls.sum(axis=0)
        of_weights = transposed @ pulls - np.outer(mean, sums) + alpha * weights
        gradient = np.vstack([of_weights, unit * sums])
        loss += alpha / 2 * float(np.sum(weights**2, dtype=float))
        return loss / total, gradient.ravel().astype(float) / total

    first = np.zeros(shape)
    if start is not None and unit:
        first[:-1], first[-1] = start[0], (start[1] + mean @ start[0] - baseline) / unit
    options = {"maxiter": _tuned.LINEAR_STEPS, "maxcor": 6, "ftol": 1e-5, "gtol": 1e-7}
    best = optimize.minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    return layer_of(best.x)


def fit_net(
    X: Any,
    targets: Targets,
    rng: np.random.Generator,
    most_steps: int | None = None,
    dropout: Array | None = None,
) -> tuple[Layer, ...]:
    """Train by AdamW for a bounded number of steps, at a rate that rises briefly and then falls.

    For a sparse X, ``dropout`` may give each column's chance to be left out of a step.
    """
    is_sparse = sparse.issparse(X)
    plan = _tuned.NET_OF_ONE_OUTPUT if targets.n_outputs == 1 else _tuned.TABLE_NET
    if is_sparse or X.shape[1] > _tuned.WIDE_INPUTS:
        plan = _tuned.TEXT_NET if is_sparse else _tuned.WIDE_NET
    size = min(_tuned.BATCH_SIZE, X.shape[0])
    n_steps = int(np.clip(plan.epochs * X.shape[0] / size, _tuned.LEAST_STEPS, plan.most_steps))
    n_steps = min(n_steps, most_steps or n_steps)
    growth = max(_tuned.ROWS_FOR_DECAY / X.shape[0], 1) ** 0.5
    weight_decay = float(min(plan.weight_decay * growth, _tuned.MOST_DECAY))
    mean = np.zeros(X.shape[1], np.float32) if is_sparse else X.mean(axis=0)
    X = X if is_sparse else np.ascontiguousarray(X - mean)
    length = float(np.linalg.norm(X.data if is_sparse else X)) / X.shape[0] ** 0.5 or 1.0

    # All parameters lie in one array, so that a step takes few operations. Layers are views of it.
    shapes = list(pairwise((X.shape[1], *plan.widths, targets.n_outputs)))
    ends = np.cumsum([(n_inputs + 1) * n_outputs for n_inputs, n_outputs in shapes])
    flat, first, second = (np.zeros(ends[-1], np.float32) for _ in range(3))
    parts = zip(np.split(flat, ends[:-1]), shapes, strict=True)
    blocks = [part.reshape(-1, n_outputs) for part, (_, n_outputs) in parts]
    layers = tuple((block[:-1], block[-1]) for block in blocks)
    spreads = 2**0.5 / np.array([length, *np.sqrt(plan.widths)])
    spreads[-1] *= 0.1
    for (weights, _), spread in zip(layers, spreads, strict=True):
        weights[:] = rng.standard_normal(weights.shape, np.float32) * np.float32(spread)
    layers[-1][1][:] = targets.baseline()

    # Rows are drawn by their weight, so each counts alike within a batch.
    batches = rng.choice(X.shape[0], (n_steps, size), p=targets.weight / targets.weight.sum())
    even = targets._replace(weight=np.full(X.shape[0], 1 / size))
    for step, rows in enumerate(batches, 1):
        rate = plan.rate * min(20 * step / n_steps, (1 - step / n_steps) / 0.95 + 1e-3)
        unbiased = np.float32(rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step))
        batch = X[rows]
        if dropout is not None:
            chances = dropout[batch.indices]
            batch.data *= (rng.random(batch.nnz) >= chances) / (1 - chances)
        gradient = np.concatenate(_gradients(layers, batch, even.take(rows)), axis=None)
        # The tiny term keeps a dead unit's moments from subnormal floats, which are slow.
        gradient += 1e-17
        first *= 0.9
        first += gradient
        second *= 0.99
        second += np.square(gradient, out=gradient)
        for weights, _ in layers:
            weights *= 1 - rate * weight_decay
        np.add(np.sqrt(second, out=gradient), 1e-7, out=gradient)
        flat -= np.multiply(np.divide(first, gradient, out=gradient), unbiased, out=gradient)
    (weights, biases), *others = layers
    return (weights, biases - mean @ weights), *others


def _gradients(layers: tuple[Layer, ...], X: Any, targets: Targets) -> list[Array]:
    *inputs, scores = activations(layers, X)
    pulls, gradients = targets.gradient(scores), list[Array]()
    for place in reversed(range(len(layers))):
        gradients[:0] = inputs[place].T @ pulls, pulls.sum(axis=0)
        if place:
            weights = layers[place][0].T
            pulls = pulls * weights if len(weights) == 1 else pulls @ weights
            pulls *= inputs[place] > 0
    return gradients


# Choosing the decay


def best_decay(problem: Problem, periods: Array, n_threads: int) -> float:
    """Return the decay under which the earlier tasks best predict each of the last few.

    ``periods`` has each stand-in's, and the problem's weights have no decay yet.
    """
    rows = spaced(len(periods), _tuned.ROWS_FOR_DECAY_TRIALS)
    problem, periods = problem.take(rows), periods[rows]
    # A trial has the rows to learn, and those of the next period to predict.
    trials, end = list[tuple[Array, Array]](), periods.max() + 1
    # A past of one period would weigh alike under any decay.
    starts = np.unique(periods)[2:]
    for start in starts[::-1]:
        is_next = (start <= periods) & (periods < end)
        # Small tasks are predicted together.
        if is_next.sum() >= _tuned.ROWS_OF_DECAY_TRIAL or (not trials and start == starts[0]):
            trials.append((np.flatnonzero(periods < start), np.flatnonzero(is_next)))
            end = start
        if len(trials) == _tuned.DECAY_TRIALS:
            break

    # Strengthen the decay until that no longer helps. One that would hardly touch the oldest task
    # is not worth a trial.
    decays = [each for each in _tuned.DECAYS if each ** np.ptp(periods) < 0.5 or each <= 0.9]
    best, least, names = 1.0, np.inf, candidate_names(problem)
    for decay in 1.0, *decays:
        loss = 0.0
        for past, future in trials:
            weight = problem.targets.weight[past] * decay ** (periods[past].max() - periods[past])
            train, test = problem.take(past, _in_real_rows(weight)), problem.take(future)
            # A few trees and a line, with nothing chosen, serve as the learner.
            models = list[Boosted | Smooth]()
            if DEEP_TREES in names:
                models.append(fit_tree_candidate(train, DEEP_TREES, _tuned.QUICK_ROUNDS, n_threads))
            if LINEAR in names:
                design = Design.of(train, {})
                models.append(fit_smooth_candidate(design, LINEAR, _tuned.FIRST_ALPHA, train.seed))
            constant = np.tile(train.targets.baseline(), (len(future), 1))
            scores = np.mean([model.scores(test.inputs) for model in models] or [constant], axis=0)
            loss += test.targets.loss(scores)[0]
        if loss >= least:
            break
        best, least = decay, loss
    return best
