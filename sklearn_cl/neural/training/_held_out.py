"""``alpha="auto"``: rows that wait for the last epochs, and meanwhile show how noisy y is."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._base import Call
from ..._utils.rows import turns_within
from ..._utils.typing import Array
from .. import _tuned
from ..derivatives import Jacobian
from ..tensors import to_numpy, to_tensor
from ._batches import Batches
from ._penalty_gradient import Penalty

_MAX_ROWS = 1024
_MAX_MEASUREMENTS = 24
_COPIES_IN_A_PASS = 8


class Unseen(NamedTuple):
    """The net's outputs on some of the call's rows, before it was fitted to them."""

    positions: Array
    outputs: Array
    noise: float
    """Twice the mean loss of an output, which under the squared error is its mean square."""


def measured(jacobian: Jacobian, targets: Tensor, positions: Array) -> Unseen:
    """``targets`` are of all the call's rows. The module must be in eval mode."""
    positions, module = positions[:_MAX_ROWS], jacobian.module  # rows come in random order
    blocks = jacobian.inputs.subset(positions).blocks(_COPIES_IN_A_PASS * module.widest)
    cast, module.autocast = module.autocast, nullcontext  # as in predict
    with torch.no_grad():
        outputs = torch.cat([module.infer(x) for _, x in blocks])
    module.autocast = cast
    losses = to_numpy(jacobian.loss(outputs, targets[to_tensor(positions, targets.device)]))
    noise = 2 * np.average(losses, weights=jacobian.weight[positions]) / outputs.shape[1]
    return Unseen(positions, to_numpy(outputs).astype(np.float64), float(noise))


def rows_to_spare(call: Call) -> Array:
    """Take every so-manieth row of each class, and so none of a small one."""
    classes = call.targets if call.targets.ndim == 1 else np.zeros(len(call.rows), np.intp)
    stride = max(_tuned.WAITING_STRIDE, len(classes) // _MAX_ROWS)
    spare = np.flatnonzero(turns_within(classes) % stride == stride - 1)
    return spare if len(spare) >= _tuned.MIN_WAITING_ROWS else spare[:0]


class Ridge(NamedTuple):
    """α for a noise that is pooled over the stream."""

    by_noise: tuple[float, float] | None
    """A factor and a power, or None where α is fixed."""
    fixed: float
    old_noise: float | None
    new_share: float

    def noise(self, unseen: Unseen | None) -> float | None:
        if unseen is None or not math.isfinite(unseen.noise):
            return self.old_noise
        new = min(unseen.noise, _tuned.MAX_NOISE)
        return new if self.old_noise is None else self._pooled(new, self.old_noise)

    def alpha(self, unseen: Unseen | None) -> float:
        noise = self.noise(unseen)
        if self.by_noise is None or noise is None:
            return self.fixed
        return float(self.by_noise[0] * noise ** self.by_noise[1])

    def _pooled(self, new: float, old: float) -> float:
        return self.new_share * new + (1 - self.new_share) * old


@dataclass(eq=False)
class Waiting:
    """Gives some rows no weight in the first epochs, and measures the net on them."""

    jacobian: Jacobian
    batches: Batches
    positions: Array
    n_epochs: int
    ridge: Ridge
    penalty: Penalty
    unseen: Unseen | None = None
    """The latest outputs, with the least noise so far: any more comes from overfitting."""

    def __post_init__(self) -> None:
        self._last = int(_tuned.WAITING_SHARE_OF_EPOCHS * self.n_epochs)
        self._stride = -(-self._last // _MAX_MEASUREMENTS)
        if self._last:
            self.batches.withhold(self.positions)

    def after_epoch(self, epoch: int) -> None:
        if epoch > self._last or (self._last - epoch) % self._stride:
            return
        self.jacobian.module.set_mode(training=False)
        now = measured(self.jacobian, self.batches.targets, self.positions)
        self.unseen = now._replace(noise=min(now.noise, (self.unseen or now).noise))
        if epoch == self._last:
            self.batches.withhold(self.positions[:0])
        if epoch >= _tuned.UNRIDGED_SHARE_OF_EPOCHS * self.n_epochs:
            self.penalty.ridge = self.ridge.alpha(self.unseen) / self.jacobian.weight.sum()
