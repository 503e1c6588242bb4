"""What a net has learned, with the running moments of its targets."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._core.backend import Call
from .._core.state import LearnerState
from .._storage import record
from .._typing import Array
from ._network import Network
from ._rows import Scaling, weighted_moments
from ._settings import Method
from ._solved_head import SolvedHead
from ._tuned import MAX_DRIFT_OF_UNITS, MIN_ROWS_FOR_UNITS, NEGLIGIBLE_OLD_SHARE
from .memory import InputMoments

# The units of a regressor's targets, which follow y when its level or spread moves far.
#
# A net learns well only while its targets are of about size 1. Its last layer is linear, so a
# change of units can be undone there, and the net goes on predicting what it did.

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


_HISTORY_PER_TASK = 1000
# skorch's own bookkeeping. "dur" is left out too, as it differs between equal runs.
_NOT_KEPT = ("_best", "_batch_count")


@record("net_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class NetState(LearnerState):
    estimated_forgetting: Any = 0.0
    """Until the state is settled, it may be a function that works it out."""
    row_shape: tuple[int, ...] | None = None
    method: Method | None = None
    folder_names: dict[int, str] = field(default_factory=dict)
    """The folder that each label stands for, if labels were taken from an ``ImageFolder``."""
    solved_head: SolvedHead | None = None
    moments: InputMoments | None = None
    target_moments: TargetMoments | None = None
    """A regressor's, over the rows that still count."""
    calibration_losses: Array | None = None
    """The old rows' summed log loss at each temperature."""
    noise: float | None = None
    """The mean squared error of an output on rows that the net had not been fitted to."""
    alpha: float | None = None
    history: tuple[dict[str, Any], ...] = ()
    """A record per epoch, whose "task" is a place in ``tasks``."""
    last_digest: int | None = None
    """Of the last call's rows, to notice when they come again."""
    has_warned_of_repeat: bool = False
    is_of_format_1: bool = False
    """If so, ``max_epochs="auto"`` goes on meaning what it did there."""

    @property
    def memory_bytes(self) -> int:
        others = (each.nbytes for each in (self.moments, self.solved_head) if each)
        return super().memory_bytes + sum(others)

    def settled(self) -> Self:
        rise = self.estimated_forgetting
        return replace(self, estimated_forgetting=rise()) if callable(rise) else self

    def for_predicting(self) -> Self:
        light = super().for_predicting()
        return replace(light, moments=None, solved_head=None, estimated_forgetting=np.nan)

    def history_with_ids(self) -> list[dict[str, Any]]:
        return [row | {"task": self.tasks[row["task"]]} for row in self.history]

    def with_epochs(self, position: int, epochs: Any) -> Self:
        """Append a call's epochs, and trim the task's earlier ones so that size stays bounded."""
        earlier = [i for i, row in enumerate(self.history) if row["task"] == position]
        dropped = set(earlier[:-_HISTORY_PER_TASK])
        kept = (row for i, row in enumerate(self.history) if i not in dropped)
        return replace(
            self, history=(*kept, *(_scalars(row) | {"task": position} for row in epochs))
        )


def _scalars(epoch: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {"task": None}
    for name, value in epoch.items():
        if isinstance(value, Tensor | np.generic | np.ndarray) and not value.ndim:
            value = value.item()
        if isinstance(value, Real | str) and name != "dur" and not name.endswith(_NOT_KEPT):
            row[name] = value
    return row
