"""Small models of one task's rows. They guide the making of stand-ins, and are then dropped."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from .._utils.typing import Array
from . import _tuned
from ._boosting import Boosted, boosted
from ._inputs import Inputs, Scaling
from ._losses import VALUES, Targets
from ._rows import Rows
from ._smooth import Smooth, linear_layer

Predict = Callable[[Inputs], Array]


class TaskModel(NamedTuple):
    importance: Array | None
    """Of each input, if trees have been fitted."""
    ease: Array
    """The probability of each row's own class as a column, or no column."""
    outputs: Array
    """The columns of y that vary within a group, and so are to be dealt out."""
    predict: Predict | None
    fitted: Array
    residuals: Array
    noise: Predict | None = None
    """It gives the log of the size that a row's residual is expected to have."""


def task_model(rows: Rows) -> TaskModel:
    inputs, weight, nothing = Inputs.of(rows.table), np.ones(len(rows)), np.empty((len(rows), 0))
    outputs = np.flatnonzero([] if rows.has_one_class_per_row else np.ptp(1.0 * rows.y, axis=0))
    if len(outputs):
        y = rows.y[:, outputs].astype(float)
        targets = Targets.of((y - y.mean(axis=0)) / y.std(axis=0), weight)
        predict, trees = (
            small_model(inputs, targets),
            small_trees(inputs, targets, _tuned.GAIN_ROUNDS),
        )
        fitted, importance = predict(inputs), trees.importance if trees else None
        residuals = targets.y - fitted
        noise = noise_model(inputs, residuals) if rows.classes is None else None
        return TaskModel(importance, nothing, outputs, predict, fitted, residuals, noise)

    classes = np.unique(rows.y, axis=0, return_inverse=True)[1].ravel()
    trees = (
        small_trees(inputs, Targets.of(classes, weight), _tuned.GAIN_ROUNDS)
        if classes.any()
        else None
    )
    if trees is None:
        return TaskModel(None, nothing, outputs, None, nothing, nothing)
    logits = trees.scores(inputs)
    chances = softmax(np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits, axis=1)
    ease = np.take_along_axis(chances, classes[:, None], axis=1)
    return TaskModel(trees.importance, ease, outputs, None, nothing, nothing)


def small_model(inputs: Inputs, targets: Targets) -> Predict:
    """Fit trees, or a line if they would cost too much. Values get trees on top of a line."""
    if targets.kind != VALUES and (trees := small_trees(inputs, targets, _tuned.TASK_ROUNDS // 2)):
        return trees.scores
    scaling = Scaling.of(inputs, inputs.varying())
    line = Smooth(scaling, (linear_layer(scaling(inputs, np.float32), targets, _tuned.TASK_ALPHA),))
    if targets.kind != VALUES:
        return line.scores
    # The trees take over a share of the line's part, as they may explain it better.
    rest = targets._replace(y=targets.y - _tuned.TASK_LINE_SHARE * line.scores(inputs))
    if (on_top := small_trees(inputs, rest, _tuned.TASK_ROUNDS)) is None:
        return line.scores
    return lambda asked: _tuned.TASK_LINE_SHARE * line.scores(asked) + on_top.scores(asked)


def noise_model(inputs: Inputs, residuals: Array) -> Predict | None:
    sizes = np.abs(residuals).mean(axis=1, keepdims=True)
    targets = Targets.of(
        np.clip(sizes / (sizes.mean() or 1), *_tuned.NOISE_SIZES), np.ones(len(sizes))
    )
    trees = small_trees(inputs, targets, _tuned.GAIN_ROUNDS, _tuned.TASK_NOISE_TREES)
    return trees.scores if trees else None


def small_trees(
    inputs: Inputs, targets: Targets, n_rounds: int, settings: dict[str, Any] = _tuned.TASK_TREES
) -> Boosted | None:
    """They read no n-grams, and so would miss too much where there are any."""
    is_used = inputs.varying()
    budget = max(_tuned.TASK_TREES_BUDGET, _tuned.TASK_CELLS_BUDGET / len(targets.y))
    is_cheap = 0 < is_used.sum() * targets.n_outputs <= budget
    if inputs.bags or not is_cheap or targets.n_outputs > _tuned.TASK_OUTPUTS:
        return None
    return boosted(inputs, targets, is_used, settings, n_rounds)
