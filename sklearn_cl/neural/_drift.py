"""How a regressor follows drift: it rescales y, and moves hidden ReLUs to where new rows lie."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from .._core.backend import Call
from .._core.rows import to_dense
from .._storage import record
from .._typing import Array
from ..curvature import Exact, Sketch
from . import _tuned
from ._network import Network
from ._perceptron import Perceptron
from ._rows import Scaling, weighted_moments
from ._settings import NetSettings
from .memory import Memories

# Rows come in random order. So many show how far off the old predictions are, and where rows lie.
_SCORED_ROWS = 256
_LOCATED_ROWS = 2048


@record("target_moments")
@dataclass(frozen=True, eq=False)
class TargetMoments:
    """The rows' total weight, and the mean and variance of each target."""

    weight: float
    mean: Array
    variance: Array

    @classmethod
    def of(cls, call: Call) -> Self:
        moments = weighted_moments(call.targets, np.arange(len(call.rows)), call.weight)
        return cls(float(call.weight.sum()), *moments)

    def scaling(self) -> Scaling:
        """Standardise each target. One that does not vary is measured by its size."""
        unit = np.where(self.variance > 0, np.sqrt(self.variance), np.abs(self.mean))
        return Scaling(self.mean, np.where(unit > 0, unit, 1))

    def pool(self, call: Call, kept: float) -> Self:
        """Add the call's rows. The old rows' weight is multiplied by ``kept``."""
        new = self.of(call)
        # A call of a few rows says too little of the spread to stand alone.
        least = call.weight.mean() * max(_tuned.MIN_ROWS_FOR_UNITS - len(call.rows), 0)
        old = max(kept * self.weight, min(least, self.weight))
        share, gap = old / (old + new.weight), self.mean - new.mean
        variance = share * self.variance + (1 - share) * new.variance + share * (1 - share) * gap**2
        return type(self)(old + new.weight, new.mean + share * gap, variance)


def rescale_targets(
    network: Network,
    memories: Memories,
    old: TargetMoments | None,
    call: Call,
    settings: NetSettings,
    device: torch.device,
) -> tuple[Network, Memories, TargetMoments, bool]:
    """Change the units of y if its level or spread has moved far, and keep what has been learned.

    A net learns well only while its targets are of about size 1. Its last layer is linear, so a
    change of units can be undone there, and the net goes on predicting what it did.

    Return also the moments with the call's rows, and whether the units grew several times over.
    """
    last, units = network.layers[-1], network.target_scaling
    if old is None:  # format 1 stored only the units
        zeros = np.zeros(network.n_outputs)
        old = TargetMoments(memories.moments.weight, zeros + units.shift, (zeros + units.unit) ** 2)
    has_rows = any(memory.has_extra_rows for memory in memories.members)
    protection = 1.0 if has_rows else min(settings.strength(call, memories.penalty), 1.0)
    pooled = old.pool(call, call.decay * protection)

    # The units that suit all rows which still count.
    shift = pooled.mean if last.has_bias else units.shift
    unit = np.sqrt(pooled.variance + (pooled.mean - shift) ** 2)
    unit = np.where(unit > 0, unit, units.unit)
    ratio, offset = units.unit / unit, (units.shift - shift) / unit
    if np.max([ratio, 1 / ratio, np.abs(offset)]) <= _tuned.MAX_DRIFT_OF_UNITS:
        return network, memories, pooled, False

    # A target that has not varied has been fitted to zero, which is zero in any unit.
    gains = np.where(old.variance > 0, ratio, np.minimum(ratio, 1))
    matrix = network.last_layer.copy()
    matrix *= gains[:, None]
    matrix[:, last.n_inputs :] += offset[:, None]
    restarted = replace(network, target_scaling=Scaling(shift, unit))
    converted = restarted.with_last_layer(matrix)

    if 1 - call.weight.sum() / pooled.weight < _tuned.NEGLIGIBLE_OLD_SHARE:
        outputs = converted.outputs(call.X, call.rows[:_SCORED_ROWS], device)
        errors = outputs - converted.target_scaling.apply(call.targets[:_SCORED_ROWS])
        if not np.abs(errors).mean() <= _tuned.MAX_DRIFT_OF_UNITS:
            return restarted, memories, pooled, False  # the old predictions are no good as a start
    gain = float(np.sqrt(np.mean(gains**2)))
    if gain != 1:
        members = tuple(memory.rescaled(gain, last) for memory in memories.members)
        memories = replace(memories, members=members)
    return converted, memories, pooled, gain < 1 / _tuned.MAX_DRIFT_OF_UNITS


def renew_hidden_units(
    network: Network, memories: Memories, call: Call, has_jumped: bool
) -> tuple[Network, Memories]:
    """Move spare units of the first hidden layer to where a call's rows lie beyond all old ones.

    Past its last kink, a layer of ReLUs is linear. Training could bring kinks there only by long
    moves, which would change the old outputs in ways that their Jacobian does not foresee. So the
    units that the others can best stand in for hand their work over, and start again with their
    kinks among the new rows, facing away from the old ones. Those then do not reach them, and leave
    them free. This needs a penalty that keeps the whole moments of both layers' inputs.

    Measured with three seeds on held-out training rows, in five tasks cut by an input: R² of
    ``SketchedJacobianRegressor`` is 0.95 with it and −0.02 without on a sine wave, and 0.96 against
    0.93 on Friedman's first function. ``ContinualMLPRegressor``, which rehearses, gets 0.98 against
    0.96 on the wave, and gains nothing on Friedman's.
    """
    is_relu = type(network) is Perceptron and network.activation == "relu"
    moments = memories.moments
    if not (is_relu and len(network.layers) > 1 and moments.weight):
        return network, memories
    (inputs, units, *others), (first, second, *_) = moments.inputs, network.layers
    if not (isinstance(inputs, Exact) and isinstance(units, Exact)):
        return network, memories
    rows = network.input_scaling.apply(to_dense(call.X[call.rows[:_LOCATED_ROWS]], np.float64))
    with np.errstate(all="ignore"):  # training will refuse rows that overflow
        of_old = inputs.gram() / moments.weight
        direction, kinks = _place_kinks(rows, of_old, first.n_outputs, has_jumped)
    if not (len(kinks) and direction.any() and np.isfinite(kinks).all()):
        return network, memories

    def matrices(values: Array) -> tuple[Array, Array]:
        rest = values[first.size :][: second.size]
        return values[: first.size].reshape(first.shape), rest.reshape(second.shape)

    theta = network.theta.copy()
    incoming, outgoing = matrices(theta)
    spare = _hand_over(outgoing, units.gram().astype(np.float64), len(kinks))
    incoming[spare, :-1], incoming[spare, -1] = direction, -kinks

    # The old rows no longer reach these units, so the moments and a sketch must forget them. The
    # other penalties follow the moments, or else hold the new units more than is needed.
    is_kept = np.ones_like(theta)
    incoming, outgoing = matrices(is_kept)
    incoming[spare], outgoing[:, spare] = 0, 0
    matrix = units.matrix * outgoing[0] * (1 if units.is_factor else outgoing[0][:, None])
    moments = replace(moments, inputs=(inputs, replace(units, matrix=matrix), *others))
    penalty: Any = memories.penalty
    if isinstance(sketch := getattr(penalty, "curvature", None), Sketch):
        penalty = replace(penalty, curvature=sketch.map_arrays(lambda block: block * is_kept))
    members = (penalty, *memories.members[1:])
    return replace(network, theta=theta), replace(memories, members=members, moments=moments)


def _place_kinks(
    rows: Array, old_moments: Array, n_units: int, has_jumped: bool
) -> tuple[Array, Array]:
    """Return the direction that best parts the rows from the old ones, and places along it.

    There are no places unless many of the rows lie beyond the old ones.
    """
    mean = old_moments[-1, :-1].astype(np.float64)
    covariance = old_moments[:-1, :-1] - np.outer(mean, mean)
    direction = np.linalg.solve(covariance + 1e-3 * np.eye(len(mean)), rows.mean(axis=0) - mean)
    along, spread = rows @ direction, max(float(direction @ covariance @ direction), 0) ** 0.5
    edge = mean @ direction + _tuned.EDGE_OF_OLD_ROWS * spread
    beyond = along[along > edge]
    if len(beyond) < _tuned.SHARE_BEYOND_EDGE * len(along) or len(along) < 5 or not along.std():
        return direction, beyond[:0]
    count = min(int(np.ceil(_tuned.RENEWED_PER_ROOT_OF_ROWS * len(beyond) ** 0.5)), n_units // 4)
    slope = _tuned.SLOPE_OF_RENEWED_UNIT / along.std()
    kinks = np.quantile(beyond, np.arange(count) / max(count, 1))
    if has_jumped and count > 1:
        # A step up to the new level must begin before the rows do, and end where they begin.
        kinks[-1] = (edge + along.min()) / 2 if along.min() > edge else kinks[-1]
    return slope * direction, slope * kinks


def _hand_over(weights: Array, moments: Array, count: int) -> list[int]:
    """Zero the ``weights`` of so many units in place, as Optimal Brain Surgeon does. List them."""
    ridge = 1e-5 * moments.diagonal() + 1e-9 * moments[-1, -1]
    inverse, spare = np.linalg.inv(moments + np.diag(ridge)), list[int]()
    for _ in range(count):
        costs = np.sum(weights**2, axis=0) / np.maximum(inverse.diagonal(), 1e-100)
        costs[[*spare, -1]] = np.inf  # the last is the bias
        spare.append(unit := int(costs.argmin()))
        shares = inverse[unit] / inverse[unit, unit]
        weights -= np.outer(weights[:, unit], shares)
        inverse = inverse - np.outer(inverse[unit], shares)
    weights[:, spare] = 0
    return spare
