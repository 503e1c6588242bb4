"""The two quadratic terms of the objective, on the training device."""

from typing import Any

import torch
from torch import Tensor

from ..curvature import Curvature, Diagonal, Kronecker
from ._device import to_tensor
from ._memory import Term
from ._module import FlatModule

# Costs are in multiply-adds of a matrix product. They are fixed, not timed, so that results
# do not depend on the machine.
_STEP_OVERHEAD = 3e7
_COST_PER_BYTE_READ = 5
_MAX_INTERVAL = 8
_MIN_APPLICATIONS = 100
_SHORT_RUN_EPOCHS = 4


class Penalty:
    """(ridge/2)·‖θ − c·θ*‖² over the weights, plus (strength/2)·(θ − θ*)ᵀ·H·(θ − θ*).

    θ* is where the module stands when this is made.
    """

    def __init__(
        self,
        module: FlatModule,
        terms: list[Term],
        strength: float,
        ridge: float,
        ridge_anchor: float,
    ) -> None:
        self._theta = module.theta
        self._start = module.theta.clone()
        self._moved = torch.empty_like(self._start)
        self._strength = strength
        device = module.theta.device
        self._terms: list[tuple[slice, Any]] = [
            (
                slice(start, stop),
                curvature.map_arrays(lambda array: _aligned(to_tensor(array, device))),
            )
            for start, stop, curvature in terms
        ]
        self._ridge_centre = self._start * ridge_anchor
        self._ridge: Tensor | None = None
        if ridge:
            self._ridge = torch.zeros_like(self._start)
            for layer, matrix in zip(module.layers, module.matrices(self._ridge), strict=True):
                matrix[:, : layer.n_inputs] = 0 if layer.kind == "vector" else ridge
        self._costs = [_cost(term.curvature) for term in terms]
        self._intervals = [1] * len(terms)

    def space_out(self, batch_rows: int, n_batches: int, n_epochs: int) -> None:
        """Apply each term so seldom that it costs no more than the steps in between.

        Any rarer, and its scaled-up gradient unsettles Adam, which costs accuracy. A run of many
        epochs asks for accuracy over speed, so there a term may cost up to twice as much.
        """
        step_cost = 3 * batch_rows * len(self._theta) + _STEP_OVERHEAD
        budget = step_cost * min(max(n_epochs / _SHORT_RUN_EPOCHS, 1), 2)
        longest = max(1, min(_MAX_INTERVAL, n_batches * n_epochs // _MIN_APPLICATIONS))
        self._intervals = [min(max(round(cost / budget), 1), longest) for cost in self._costs]

    def add_gradient(self, gradient: Tensor, step: int) -> None:
        """Add the gradient for the ``step``-th update. Costly terms come seldom, scaled up."""
        if self._ridge is not None:
            gradient.addcmul_(self._ridge, self._theta - self._ridge_centre)
        for (place, curvature), interval in zip(self._terms, self._intervals, strict=True):
            if step % interval:
                continue
            moved = torch.sub(self._theta[place], self._start[place], out=self._moved[place])
            if type(curvature) is Diagonal:  # one pass over memory instead of two
                values: Any = curvature.values
                gradient[place].addcmul_(moved, values, value=self._strength * interval)
            else:
                gradient[place].add_(curvature.dot(moved), alpha=self._strength * interval)

    def value(self) -> Tensor:
        moved = self._theta - self._start
        value = moved @ self._multiply(moved)
        if self._ridge is not None:
            value += self._ridge @ (self._theta - self._ridge_centre).square()
        return value / 2

    def largest_curvature(self) -> float:
        """Estimate the top eigenvalue of the penalty's Hessian by power iteration."""
        generator = torch.Generator().manual_seed(0)
        vector = torch.randn(len(self._theta), generator=generator).to(self._theta)
        for _ in range(10):
            vector = self._multiply(torch.nn.functional.normalize(vector, dim=0))
        return float(vector.norm()) + (0.0 if self._ridge is None else float(self._ridge.max()))

    def _multiply(self, vector: Tensor) -> Tensor:
        product = torch.zeros_like(vector)
        for place, curvature in self._terms:
            product[place] += curvature.dot(vector[place])
        return product * self._strength


def _aligned(tensor: Tensor) -> Tensor:
    """How BLAS rounds can depend on where an array starts, which changes when it is stored."""
    return tensor.clone() if tensor.data_ptr() % 64 else tensor


def _cost(curvature: Curvature) -> float:
    if not isinstance(curvature, Kronecker):
        return curvature.nbytes * _COST_PER_BYTE_READ
    sides = zip((curvature.inputs, curvature.outputs), curvature.shape, strict=True)
    return sum(side.nbytes / 4 * n_vectors for side, n_vectors in sides if side is not None)
