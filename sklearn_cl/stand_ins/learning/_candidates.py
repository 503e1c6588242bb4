"""The candidates of the default learner: three kinds of trees, a linear model and a small net."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._core.rows import spaced, turns_within
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from ._boosting import Boosted, fit_trees
from ._inputs import CLASSES, VALUES, Inputs, Scaling, Targets
from ._smooth import Smooth, fit_linear, fit_net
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
            y, directions = data.outputs[y], -directions if data.outputs[0] else directions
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
