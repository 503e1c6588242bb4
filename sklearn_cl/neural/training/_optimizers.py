"""The ``optimizer`` parameter, and what "auto" means for its learning rate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np
from torch import Tensor, optim

from .._losses import SquaredError
from .._tuned import USUAL_BATCH_ROWS, TrainingDefaults
from ..derivatives import Jacobian
from ..tensors import FlatModule
from ._penalty_gradient import Penalty

OPTIMIZERS = {"adam": optim.Adam, "sgd": optim.SGD}

_ADAM = (optim.Adam, optim.AdamW)
# These move every weight by about their rate, whatever the size of its gradient.
_LIKE_ADAM = (*_ADAM, optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop)
_LIKE_SGD = (optim.SGD, optim.ASGD)
# A small sketch is enough for the largest curvature, which it overestimates.
_SKETCH_ROWS = 16


@dataclass(frozen=True, eq=False)
class OptimizerChoice:
    make: Callable[..., optim.Optimizer]
    """A class, or a ``functools.partial`` of one."""

    @classmethod
    def of(cls, setting: Any) -> Self:
        return cls(OPTIMIZERS[setting] if isinstance(setting, str) else setting)

    @property
    def is_adam(self) -> bool:
        return self._is_one_of(_ADAM)

    @property
    def is_like_sgd(self) -> bool:
        return self._is_one_of(_LIKE_SGD)

    @property
    def own_rate(self) -> float | None:
        """The rate that the user has bound to it, or its default if "auto" has no rule for it."""
        is_bound = "lr" in getattr(self.make, "keywords", ())
        if self._is_one_of((*_LIKE_ADAM, *_LIKE_SGD)) and not is_bound:
            return None
        parameter = signature(self.make).parameters.get("lr")
        return (
            None if parameter is None or parameter.default is Parameter.empty else parameter.default
        )

    def build(self, module: FlatModule, layer_rates: Sequence[float]) -> optim.Optimizer:
        pairs = zip(module.layers, layer_rates, strict=True)
        rates = [rate for layer, rate in pairs for _ in layer.parameter_names]
        by_rate: dict[float, list[Tensor]] = {}
        for parameter, rate in zip(module.trained, rates, strict=True):
            by_rate.setdefault(rate, []).append(parameter)
        groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
        can_fuse = self.make in (*_ADAM, optim.SGD) and module.weights.device.type in {
            "cpu",
            "cuda",
        }
        optimizer = self.make(groups, **{"fused": True} if can_fuse else {})
        if not isinstance(optimizer, optim.Optimizer):
            raise TypeError(
                "optimizer must be 'adam', 'sgd' or a class of torch.optim, but it made a "
                f"{type(optimizer).__name__}."
            )
        return optimizer

    def _is_one_of(self, classes: tuple[type, ...]) -> bool:
        cls = getattr(self.make, "func", self.make)
        return isinstance(cls, type) and issubclass(cls, classes)


def adam_move(batch_rows: float, defaults: TrainingDefaults) -> float:
    """Larger batches make fewer steps, with less noise in each, and so take longer ones."""
    factor = min(max(batch_rows / USUAL_BATCH_ROWS, 1), defaults.max_batch_factor)
    return defaults.adam_move * factor


def sgd_rate(jacobian: Jacobian, penalty: Penalty, rng: np.random.Generator) -> float:
    """Gradient descent is stable up to 2 / (largest curvature)."""
    # The log loss may be flat now and steep later, but never steeper than the squared error.
    rows = replace(jacobian, loss=SquaredError()).sketch(_SKETCH_ROWS, "count", rng)
    of_loss = np.linalg.norm(rows @ rows.T, 2) / jacobian.weight.sum()
    return 1 / (float(of_loss) + penalty.largest_curvature() or 1.0)
