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
from ._interface import Context, NetMemory, NewRows, Step, WeightedRows


@record("net.lwf")
@dataclass(frozen=True, eq=False)
class LwFMemory(NetMemory):
    met: tuple[int, ...] = ()
    """The outputs whose classes have had rows. A class that was only declared is not held."""

    estimates_forgetting = False
    suits_log_loss = True

    def before_training(self, jacobian: Jacobian, context: Context) -> NetMemory:
        """Copy the net as the teacher, unless there is nothing to hold it to."""
        call, network, module = context.call, context.network, jacobian.module
        has_old_rows, device = context.moments.weight > 0, jacobian.inputs.device
        # Pretrained features stand for the classes that are yet to come.
        old_weight = network.is_pretrained if call.is_first else has_old_rows * call.decay
        if not (strength := context.settings.lam * old_weight):
            return self
        teacher = network.to_module(device)
        teacher.autocast, teacher.random_stream = module.autocast, module.random_stream

        # The old classes' outputs are held to the teacher's. The loss is among the call's own
        # classes, unless it has only one, or extra rows bring the old classes into the batches.
        old = np.arange(context.n_old_outputs if has_old_rows else 0)
        own = np.arange(network.n_outputs)
        if call.targets.ndim == 1 and network.n_outputs > 1:
            old, classes = np.intersect1d(old, self.met), np.unique(call.targets)
            if len(old) and len(classes) > 1 and not context.has_extra_rows:
                own = classes

        projection = None
        if network.grows_last_layer and len(network.layers) > 1:
            projection = _Projection(module, context.settings.needs_fixed_objective)
        return _LwFInTraining(
            self.met,
            teacher=teacher,
            strength=float(strength),
            old_outputs=to_tensor(old, device, torch.int64),
            own_outputs=to_tensor(own, device, torch.int64),
            projection=projection,
            holds_statistics=network.is_pretrained or len(call.rows) < _tuned.ROWS_FOR_STATISTICS,
        )

    def with_rows(self, new: NewRows, context: Context) -> NetMemory:
        targets = context.call.targets
        classes = np.unique(targets).tolist() if targets.ndim == 1 else []
        return LwFMemory(tuple(sorted({*self.met, *classes})))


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
        """Take a step, and return the error before it as a share of the old features' variance."""
        wanted = old_features[:, self._taken]
        wanted, features = wanted - shares @ wanted, features - shares @ features
        errors = features @ self._matrix.clone().T - wanted
        variance = shares @ wanted.square().sum(dim=1)
        scale = torch.where(variance > 0, 1 / variance, 0)
        self._matrix.grad = (2 * scale * (errors.T * shares) @ features).detach()
        self._optimizer.step()
        return scale * shares @ errors.square().sum(dim=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class _LwFInTraining(LwFMemory):
    """The memory during one call."""

    teacher: FlatModule
    strength: float
    old_outputs: Tensor
    own_outputs: Tensor
    """The outputs that are held to the teacher's, and those that the loss is among."""
    projection: _Projection | None
    holds_statistics: bool

    def gradient(self, module: FlatModule, loss: RowLoss, batch: WeightedRows) -> Step:
        """Fill the gradient of the loss plus the distillation of the outputs and the features."""
        x, targets, weight = batch
        with torch.no_grad():
            taught, old_features = self._run(self.teacher, x.clone())
        outputs, features = self._run(module, x)
        own, old = self.own_outputs, self.old_outputs
        mean_loss = loss(outputs[:, own], targets[:, own]) @ weight

        shares = weight / weight.sum().clamp(min=torch.finfo(weight.dtype).tiny)
        distillation = _divergence(loss, outputs[:, old], taught[:, old]) @ shares
        if self.projection is not None:
            error = self.projection.error(features, old_features, shares)
            distillation = distillation + _tuned.WEIGHT_OF_FEATURES * error
        distillation = self.strength * distillation
        module.backward(mean_loss + distillation)
        return Step(outputs.detach(), mean_loss.detach(), distillation.detach())

    def _run(self, module: FlatModule, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and the features. Without a projection, x fills the latter's place."""
        return (module(x), x) if self.projection is None else module.with_features(x)


def _divergence(loss: RowLoss, outputs: Tensor, old_outputs: Tensor) -> Tensor:
    """Return each row's cross-entropy to the teacher's softened probabilities.

    A loss that gives none takes half the squared distance between the outputs.
    """
    if not loss.gives_probabilities:
        return SquaredError()(outputs, old_outputs)
    softened = loss.implied_targets(old_outputs / _tuned.DISTILLATION_TEMPERATURE)
    return _tuned.WEIGHT_OF_OUTPUTS * loss(outputs / _tuned.DISTILLATION_TEMPERATURE, softened)
