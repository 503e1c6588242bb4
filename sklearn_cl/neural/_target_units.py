"""The units of a regressor's targets, which follow y when its level or spread moves far.

A net learns well only while its targets are of about size 1. Its last layer is linear, so a
change of units can be undone there, and the net goes on predicting what it did.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from .._base import Call
from .._storage import record
from .._utils.typing import Array
from ._tuned import MAX_DRIFT_OF_UNITS, MIN_ROWS_FOR_UNITS, NEGLIGIBLE_OLD_SHARE
from .networks import Network
from .tensors import Scaling, weighted_moments

_SAMPLE_ROWS = 256


@record("target_moments")
@dataclass(frozen=True, eq=False)
class TargetMoments:
    weight: float
    mean: Array
    variance: Array

    @classmethod
    def of(cls, call: Call) -> Self:
        moments = weighted_moments(call.targets, np.arange(len(call.rows)), call.weight)
        return cls(float(call.weight.sum()), *moments)

    @classmethod
    def implied(cls, network: Network, weight: float) -> Self:
        """Stand in for those that a model of format 1 lacks."""
        zeros, units = np.zeros(network.n_outputs), network.target_scaling
        return cls(weight, zeros + units.shift, (zeros + units.unit) ** 2)

    def followed_by(self, call: Call, kept: float) -> Self:
        """Pool with the call's. The old rows' weight is multiplied by ``kept``."""
        new = self.of(call)
        # A call of a few rows says too little of the spread to stand alone.
        least = call.weight.mean() * max(MIN_ROWS_FOR_UNITS - len(call.rows), 0)
        old = max(kept * self.weight, min(least, self.weight))
        share, gap = old / (old + new.weight), self.mean - new.mean
        within = share * self.variance + (1 - share) * new.variance
        return type(self)(
            old + new.weight, new.mean + share * gap, within + share * (1 - share) * gap**2
        )


def in_fitting_units(
    network: Network, old: TargetMoments, pooled: TargetMoments, call: Call, device: torch.device
) -> tuple[Network, float]:
    """Return the net in units that suit ``pooled``, and the factor on its last layer's weights."""
    last, units = network.layers[-1], network.target_scaling
    shift = pooled.mean if last.has_bias else units.shift
    unit = np.sqrt(pooled.variance + (pooled.mean - shift) ** 2)
    unit = np.where(unit > 0, unit, units.unit)
    ratio, offset = units.unit / unit, (units.shift - shift) / unit
    if np.max([ratio, 1 / ratio, np.abs(offset)]) <= MAX_DRIFT_OF_UNITS:
        return network, 1.0
    restarted = replace(network, target_scaling=Scaling(shift, unit))
    # A target that has not varied has been fitted to zero, which is zero in any unit.
    gain = np.where(old.variance > 0, ratio, np.minimum(ratio, 1))
    theta = network.theta.copy()
    matrix = theta[-last.size :].reshape(last.shape)
    matrix *= gain[:, None]
    matrix[:, last.n_inputs :] += offset[:, None]
    same = replace(restarted, theta=theta)
    is_forgotten = 1 - call.weight.sum() / pooled.weight < NEGLIGIBLE_OLD_SHARE
    if is_forgotten and not _error(same, call, device) <= MAX_DRIFT_OF_UNITS:
        return restarted, 1.0  # the old predictions are too far off to be a start
    return same, float(np.sqrt(np.mean(gain**2)))


def _error(network: Network, call: Call, device: torch.device) -> float:
    sample = slice(_SAMPLE_ROWS)
    outputs = network.outputs(call.X, call.rows[sample], device)
    return float(np.abs(outputs - network.target_scaling.apply(call.targets[sample])).mean())
