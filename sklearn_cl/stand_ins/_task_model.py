"""Small models of one task's rows. They guide the making of stand-ins, and are then dropped."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from .._core.rows import spaced, turns_within
from .._typing import Array
from . import _tuned
from ._boosting import Boosted, boosted
from ._inputs import VALUES, Inputs, Scaling, Targets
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
        learned = inputs.take(sample := sample_of(targets))
        predict = small_model(learned, targets.take(sample))
        trees = small_trees(learned, targets.take(sample), _tuned.GAIN_ROUNDS)
        fitted, importance = predict(inputs), trees.importance if trees else None
        residuals = targets.y - fitted
        noise = noise_model(learned, residuals[sample]) if rows.classes is None else None
        return TaskModel(importance, nothing, outputs, predict, fitted, residuals, noise)

    classes = np.unique(rows.y, axis=0, return_inverse=True)[1].ravel()
    targets, trees = Targets.of(classes, weight), None
    if classes.any():
        sample = sample_of(targets)
        trees = small_trees(inputs.take(sample), targets.take(sample), _tuned.GAIN_ROUNDS)
    if trees is None:
        return TaskModel(None, nothing, outputs, None, nothing, nothing)
    logits = trees.scores(inputs)
    chances = softmax(np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits, axis=1)
    ease = np.take_along_axis(chances, classes[:, None], axis=1)
    return TaskModel(trees.importance, ease, outputs, None, nothing, nothing)


def sample_of(targets: Targets) -> Array:
    """Return the rows from which a small model learns. No class or label is left out."""
    sample = spaced(len(targets.y), _tuned.TASK_ROWS)
    if targets.kind == VALUES or len(sample) == len(targets.y):
        return sample
    columns = targets.y.reshape(len(targets.y), -1).T
    firsts = (np.flatnonzero(turns_within(each) < _tuned.TASK_ROWS_OF_CLASS) for each in columns)
    return np.unique(np.concatenate([sample, *firsts]))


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


# How much easier or harder the validation fold's stand-ins are than its real rows.
#
# Mixing texts evens out their odd ones, and mixing few, scattered rows blurs them. Probabilities
# and intervals that were fitted to the stand-ins would be off by as much. So while a task's real
# rows are at hand, a small model of its other stand-ins is scored on both. Only the summed losses
# are kept.

# Stored models hold a loss for each of these factors on the logits, so they are part of the format.
_SHARPNESSES = np.geomspace(1 / 8, 8, 25)
_FINE = np.geomspace(1 / 8, 8, 481)


class FoldBias(NamedTuple):
    sharpness: float = 1.0
    """The factor on logits that were calibrated on the stand-ins."""
    residual_size: Array | float = 1.0
    """The factor on their residuals, for each target."""
    contrast: float = 1.0
    """The power on how much noisier one row is than another, which mixing evens out."""


def fold_losses(real: Rows, stand_ins: Rows, is_validation: Array) -> Array | None:
    """Return the losses of the real validation rows, and below those their stand-ins'.

    They are the log loss at each sharpness. For values they are each target's squared errors, and
    two sums for the slope of the log of an error's size on the log of that expected.
    """
    y, truth, spread = stand_ins.y, real.y, 1
    if not is_validation.any() or not np.ptp(1.0 * y, axis=0).any():
        return None
    if stand_ins.classes is None:
        spread = y.std(axis=0) + 1e-300
        y, truth = ((each - y.mean(axis=0)) / spread for each in (y, truth))
    elif stand_ins.has_one_class_per_row:
        y, truth = (np.searchsorted(np.unique(y), each) for each in (y, truth))
    # Both sides of the fold weigh as much as it has real rows.
    weight = np.r_[np.full(len(y), len(real) / is_validation.sum()), np.ones(len(real))]
    targets, inputs = Targets.of(np.concatenate([y, truth]), weight), Inputs.of(stand_ins.table)
    sample = np.flatnonzero(~is_validation)
    sample = sample[sample_of(targets.take(sample))]
    learned, train = inputs.take(sample), targets.take(sample)
    predict, baseline = small_model(learned, train), train.baseline()
    sides = (
        (
            Inputs.of(real.table.aligned(stand_ins.table)),
            targets.take(len(y) + np.arange(len(real))),
        ),
        (inputs.take(is_validation), targets.take(np.flatnonzero(is_validation))),
    )
    losses, noise = [], None
    if train.kind == VALUES:
        noise = noise_model(learned, train.y - predict(learned))
    for asked, side in sides:
        scores = predict(asked)
        if side.kind == VALUES:
            sizes = np.abs(scores - side.y).mean(axis=1)
            expected = noise(asked)[:, 0] if noise else 0 * sizes
            expected, logs = expected - expected.mean(), np.log(sizes + 0.1 * sizes.mean() + 1e-300)
            by_row = np.c_[(spread * (scores - side.y)) ** 2, expected * logs, expected**2]
            losses.append(side.weight @ by_row)
        else:
            losses.append([side.loss(baseline + k * (scores - baseline))[0] for k in _SHARPNESSES])
    return np.array(losses)


def fold_bias(losses: Iterable[Array], n_rows: float, is_values: bool) -> FoldBias:
    """Sum the tasks' losses. Few rows are taken to show little bias."""
    total = sum(losses, np.zeros((2, 1)))
    if is_values and total.shape[1] > 1:
        errors, (products, squares) = total[:, :-2], total[:, -2:].T
        ratio = np.divide(
            errors[0], errors[1], out=np.ones(errors.shape[1]), where=errors.min(axis=0) > 0
        )
        real, mixed = (products + _tuned.CONTRAST_PULL) / (squares + _tuned.CONTRAST_PULL)
        return FoldBias(
            residual_size=ratio ** (n_rows / (n_rows + _tuned.ROWS_FOR_BIAS) / 2),
            contrast=float(np.clip(real / max(mixed, 0.1), 1, _tuned.MOST_CONTRAST)),
        )
    if total.shape[1] == 1:
        return FoldBias()
    logs = np.log(_FINE)
    real, stand_ins = CubicSpline(np.log(_SHARPNESSES), total, axis=1)(logs)
    fitted = logs[np.argmin(stand_ins + logs**2)]
    best = logs[np.argmin(real + logs**2 + _tuned.BIAS_PULL * (logs - fitted) ** 2)]
    return FoldBias(sharpness=float(np.exp(best - fitted)))
