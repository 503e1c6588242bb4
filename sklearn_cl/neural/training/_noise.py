"""``alpha="auto"``: the errors on rows that the net has not been fitted to show how noisy y is."""

import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.backend import Call
from ..._core.rows import turns_within
from ..._typing import Array
from .. import _tuned
from .._derivatives import Jacobian
from .._devices import to_numpy, to_tensor
from ._objective import Batches, QuadraticPenalty

MAX_MEASURED_ROWS = 1024
_MAX_MEASUREMENTS = 24
_COPIES_IN_A_PASS = 8


class Unseen(NamedTuple):
    """The net's outputs on some of the call's rows, before it was fitted to them."""

    positions: Array
    outputs: Array
    """(len(positions), n_outputs)."""
    noise: float
    """Twice the mean loss of an output, which under the squared error is its mean square."""


def measure_unseen(jacobian: Jacobian, targets: Tensor, positions: Array) -> Unseen:
    """Run the module, in eval mode, on the rows at ``positions``. ``targets`` are of all rows."""
    module = jacobian.module
    positions = positions[:MAX_MEASURED_ROWS]  # rows come in random order
    blocks = jacobian.inputs.subset(positions).blocks(_COPIES_IN_A_PASS * module.widest)
    cast, module.autocast = module.autocast, nullcontext  # as in predict
    with torch.no_grad():
        outputs = torch.cat([module.infer(x) for _, x in blocks])
    module.autocast = cast
    losses = to_numpy(jacobian.loss(outputs, targets[to_tensor(positions, targets.device)]))
    noise = 2 * np.average(losses, weights=jacobian.weight[positions]) / outputs.shape[1]
    return Unseen(positions, to_numpy(outputs).astype(np.float64), float(noise))


def set_rows_aside(call: Call, least_stride: int, about_most: int) -> Array:
    """Return the positions of every k-th row of each class, and so of none of a small one.

    k is ``least_stride``, or more if that would give far over ``about_most`` rows.
    """
    classes = call.targets if call.targets.ndim == 1 else np.zeros(len(call.rows), np.intp)
    stride = max(least_stride, len(classes) // about_most)
    spare = np.flatnonzero(turns_within(classes) % stride == stride - 1)
    return spare if len(spare) >= _tuned.MIN_WAITING_ROWS else spare[:0]


class Ridge(NamedTuple):
    """The rule for α: a factor times a power of the noise, which is pooled over the stream."""

    by_noise: tuple[float, float] | None
    """The factor and the power, or None where α is ``fixed``, as it is until there is a noise."""
    fixed: float
    old_noise: float | None
    new_share: float
    """The share in the pooled noise of that which this call measures."""

    def noise(self, unseen: Unseen | None) -> float | None:
        if unseen is None or not math.isfinite(unseen.noise):
            return self.old_noise
        new = min(unseen.noise, _tuned.MAX_NOISE)
        if self.old_noise is None:
            return new
        return self.new_share * new + (1 - self.new_share) * self.old_noise

    def alpha(self, unseen: Unseen | None) -> float:
        noise = self.noise(unseen)
        if self.by_noise is None or noise is None:
            return self.fixed
        factor, power = self.by_noise
        return float(factor * noise**power)


class WaitingRows:
    """Rows that have no weight in the first epochs, while the net is measured on them."""

    def __init__(self, jacobian: Jacobian, positions: Array, n_epochs: int, ridge: Ridge) -> None:
        self._jacobian, self._n_epochs, self._ridge = jacobian, n_epochs, ridge
        self._last_epoch = int(_tuned.WAITING_SHARE_OF_EPOCHS * n_epochs)
        self.positions = positions if self._last_epoch else positions[:0]
        self.unseen: Unseen | None = None

    def after_epoch(self, epoch: int, batches: Batches, penalty: QuadraticPenalty) -> None:
        """Now and then, measure the noise and set the ridge. At last, let the rows join."""
        stride = math.ceil(self._last_epoch / _MAX_MEASUREMENTS)
        if epoch > self._last_epoch or (self._last_epoch - epoch) % stride:
            return
        self._jacobian.module.set_mode(training=False)
        now = measure_unseen(self._jacobian, batches.targets, self.positions)
        # Keep the least noise so far, as any more comes from overfitting.
        self.unseen = now._replace(noise=min(now.noise, (self.unseen or now).noise))
        if epoch >= _tuned.UNRIDGED_SHARE_OF_EPOCHS * self._n_epochs:
            penalty.ridge = self._ridge.alpha(self.unseen) / self._jacobian.weight.sum()
        if epoch == self._last_epoch:
            batches.set_weights()

    def epochs_owed(self, n_epochs_run: int) -> int:
        """Return how many more epochs give the rows their usual share of a run that ended early."""
        n_waited = min(n_epochs_run, self._last_epoch)
        n_wanted = min(math.ceil(n_waited / _tuned.WAITING_SHARE_OF_EPOCHS), self._n_epochs)
        return max(n_wanted - n_epochs_run, 0)
