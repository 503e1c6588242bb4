"""Two diagonal baselines that score each weight's importance Ω without a curvature.

Their papers add λ·Σ Ω·(θ − θ*)² to a mean loss. The loss is summed here, so a call of total weight
W adds 2·W·Ω to H, and ``lam`` is the papers' factor between tasks of equal size. The weights of a
late class start with no importance.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..._storage import record
from ...curvature import Diagonal
from .._derivatives import Jacobian
from .._devices import to_numpy
from .._flat_module import FlatModule
from .._losses import RowLoss
from .._network import Network
from .._settings import NetSettings
from .._tuned import SI_DAMPING
from ._interface import Context, Forecast, NetMemory, NewRows, Rows, Step
from ._penalties import WholeMemory


@dataclass(frozen=True, eq=False)
class ImportanceMemory(WholeMemory[Diagonal]):
    estimates_forgetting = False
    suits_log_loss = True

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        return cls(Diagonal(np.zeros(len(network.theta), network.theta.dtype)))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        return forecast.theta_bytes


@record("net.mas")
@dataclass(frozen=True, eq=False)
class MASMemory(ImportanceMemory):
    """Memory aware synapses (Aljundi et al., 2018): Ω is the rows' mean |∂‖outputs‖²/∂θ|."""

    def with_rows(self, new: NewRows, context: Context) -> Self:
        importance = new.sweep().sensitivities(new.rng)
        return replace(self, curvature=self.curvature.plus(importance.scaled(2)))


@record("net.si")
@dataclass(frozen=True, eq=False)
class SIMemory(ImportanceMemory):
    """Synaptic intelligence (Zenke et al., 2017): Ω = ω / (Δ² + ξ).

    Δ is a weight's whole move in the call, and ω its share in the fall of the loss: the sum over
    the steps of −gradient × step. A negative ω counts as 0, or the penalty would have no minimum.
    """

    def previewed(self, jacobian: Jacobian, context: Context) -> NetMemory:
        weights = jacobian.module.weights
        zeros = torch.zeros_like(weights)
        return _Integrating(self.curvature, weights.clone(), weights.clone(), zeros, zeros.clone())


@dataclass(frozen=True, eq=False)
class _Integrating(SIMemory):
    """Sums ω during one call. Its tensors are in the order of the module's ``weights``."""

    first_weights: Tensor
    last_weights: Tensor
    last_gradient: Tensor
    shares: Tensor

    def gradient(self, module: FlatModule, loss: RowLoss, batch: Rows) -> Step:
        self._add_step_to(module.weights)
        step = super().gradient(module, loss, batch)
        self.last_gradient.copy_(module.gradient)  # which has none of the penalty yet
        return step

    def with_rows(self, new: NewRows, context: Context) -> NetMemory:
        module = new.jacobian.module
        self._add_step_to(module.weights)
        moved = (module.weights - self.first_weights).square()
        importance = module.to_theta(self.shares.clamp(min=0) / (moved + SI_DAMPING))
        added = Diagonal(to_numpy(importance * (2 * context.call.weight.sum())))
        return SIMemory(self.curvature.plus(added))

    def _add_step_to(self, weights: Tensor) -> None:
        self.shares.addcmul_(self.last_gradient, self.last_weights.sub_(weights))
        self.last_weights.copy_(weights)
