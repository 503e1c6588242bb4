"""How much easier or harder the validation fold's stand-ins are than its real rows.

Mixing texts evens out their odd ones, and mixing few, scattered rows blurs them. Probabilities and
intervals that were fitted to the stand-ins would be off by as much. So while a task's real rows are
at hand, a small model of its other stand-ins is scored on both. Only the summed losses are kept.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from .._utils.typing import Array
from . import _tuned
from ._inputs import Inputs
from ._losses import VALUES, Targets
from ._rows import Rows
from ._task_model import noise_model, small_model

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
    train = targets.take(np.flatnonzero(~is_validation))
    predict, baseline = small_model(inputs.take(~is_validation), train), train.baseline()
    sides = (
        (
            Inputs.of(real.table.aligned(stand_ins.table)),
            targets.take(len(y) + np.arange(len(real))),
        ),
        (inputs.take(is_validation), targets.take(np.flatnonzero(is_validation))),
    )
    losses, noise = [], None
    if train.kind == VALUES:
        learned = inputs.take(~is_validation)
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
