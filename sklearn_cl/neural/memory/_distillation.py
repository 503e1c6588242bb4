"""``penalty="lwf"``: learning without forgetting (Li and Hoiem, 2016), with features held too.

On the call's own rows, the net is to go on giving what it gave before the call, which is the
teacher. So nothing is stored but the net itself. The loss is among the call's classes alone, or it
would teach that no row is of an old class.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._storage import record
from .. import _tuned
from .._derivatives import Jacobian
from .._devices import to_tensor
from .._flat_module import FlatModule
from .._losses import RowLoss, SquaredError
from ._interface import Context, NetMemory, NewRows, Rows, Step


@record("net.lwf")
@dataclass(frozen=True, eq=False)
class LwFMemory(NetMemory):
    estimates_forgetting = False
    suits_log_loss = True

    def previewed(self, jacobian: Jacobian, context: Context) -> NetMemory:
        call, network, module = context.call, context.network, jacobian.module
        old_weight = context.moments.weight
        # Pretrained features stand for the classes that are yet to come.
        strength = float(old_weight > 0 or (call.is_first and network.is_pretrained))
        strength *= context.settings.lam * (1 if call.is_first else call.decay)
        if not strength:
            return self
        teacher = network.to_module(jacobian.inputs.device)
        teacher.autocast, teacher.random_stream = module.autocast, module.random_stream
        is_by_class = call.targets.ndim == 1 and network.n_outputs > 1 and old_weight > 0
        classes = (
            np.unique(call.targets) if is_by_class and not context.has_extra_rows else np.arange(0)
        )
        has_features = network.grows_last_layer and len(network.layers) > 1
        return _Distilling(
            teacher,
            strength,
            n_old_outputs=context.n_old_outputs if old_weight else 0,
            own_outputs=to_tensor(classes, module.weights.device) if len(classes) > 1 else None,
            projection=_Projection(module, context.settings.needs_fixed_objective)
            if has_features
            else None,
            is_small=len(call.rows) < _tuned.ROWS_FOR_STATISTICS or network.is_pretrained,
        )


class _Projection:
    """A linear map from the features to the teacher's, which is learned beside the net.

    The features may then move freely, as long as the old ones can be read off them. Of very many
    old features it takes an even sample, or it would cost more than the net.
    """

    def __init__(self, module: FlatModule, is_fixed: bool) -> None:
        width, like = module.layers[-1].n_inputs, module.weights
        self._taken = slice(None, None, -(-width // _tuned.MAX_SAMPLED_FEATURES))
        taken = torch.arange(width, device=like.device)[self._taken]
        self._matrix = torch.nn.functional.one_hot(taken, width).to(like.dtype)
        rate = 0.0 if is_fixed else _tuned.PROJECTION_MOVE / width
        self._optimizer = torch.optim.Adam([self._matrix], rate)

    def error(self, features: Tensor, old_features: Tensor, shares: Tensor) -> Tensor:
        """Return the mean squared error, as a share of the old features' variance."""
        wanted = old_features[:, self._taken]
        wanted, features = wanted - shares @ wanted, features - shares @ features
        errors = features @ self._matrix.clone().T - wanted
        variance = shares @ wanted.square().sum(dim=1)
        scale = torch.where(variance > 0, 1 / variance, 0)
        self._matrix.grad = (2 * scale * (errors.T * shares) @ features).detach()
        self._optimizer.step()
        return scale * shares @ errors.square().sum(dim=1)


@dataclass(frozen=True, eq=False)
class _Distilling(LwFMemory):
    """The memory during one call."""

    teacher: FlatModule
    strength: float
    n_old_outputs: int
    own_outputs: Tensor | None
    """The outputs that the loss is among, unless it is all."""
    projection: _Projection | None
    is_small: bool

    @property
    def holds_statistics(self) -> bool:
        return self.is_small

    def gradient(self, module: FlatModule, loss: RowLoss, batch: Rows) -> Step:
        x, targets, weight = batch
        # The rows come in random order, so the first of them are a fair sample.
        taught = slice(max(round(len(x) * _tuned.DISTILLED_SHARE), _tuned.MIN_DISTILLED_ROWS))
        with torch.no_grad():
            old_outputs, old_features = self._run(self.teacher, x[taught].clone())
        outputs, features = self._run(module, x)
        own = slice(None) if self.own_outputs is None else self.own_outputs
        mean_loss = loss(outputs[:, own], targets[:, own]) @ weight

        shares = weight[taught] / weight[taught].sum().clamp(min=torch.finfo(weight.dtype).tiny)
        old = slice(self.n_old_outputs)
        distillation = _divergence(loss, outputs[taught, old], old_outputs[:, old]) @ shares
        if self.projection is not None:
            error = self.projection.error(features[taught], old_features, shares)
            distillation = distillation + _tuned.WEIGHT_OF_FEATURES * error
        distillation = self.strength * distillation
        module.backward(mean_loss + distillation)
        return Step(outputs.detach(), mean_loss.detach(), distillation.detach())

    def with_rows(self, new: NewRows, context: Context) -> NetMemory:
        return LwFMemory()

    def _run(self, module: FlatModule, x: Tensor) -> tuple[Tensor, Tensor]:
        return (module(x), x) if self.projection is None else module.with_features(x)


def _divergence(loss: RowLoss, outputs: Tensor, old_outputs: Tensor) -> Tensor:
    """Return each row's cross-entropy to the teacher's softened probabilities.

    A loss that gives none takes half the squared distance between the outputs.
    """
    if not loss.gives_probabilities:
        return SquaredError()(outputs, old_outputs)
    softened = loss.implied_targets(old_outputs / _tuned.DISTILLATION_TEMPERATURE)
    return _tuned.WEIGHT_OF_OUTPUTS * loss(outputs / _tuned.DISTILLATION_TEMPERATURE, softened)
