"""The two quadratic terms of the objective, on the training device."""

from itertools import accumulate, compress
from typing import Any

import torch
from torch import Tensor

from ..._utils.typing import Array
from ...curvature import Curvature, Diagonal, Identity, Kronecker
from .. import _tuned
from ..memory import Term
from ..tensors import FlatModule, split_matrix, to_tensor

_POWER_STEPS = 10
_ALIGNMENT_BYTES = 64


class Penalty:
    """(ridge/2)·‖θ − c·θ*‖² over the weights, plus (strength/2)·(θ − θ*)ᵀ·H·(θ − θ*).

    θ* is where the module stands when this is made. Vectors are in the order of its ``weights``.
    """

    def __init__(
        self,
        module: FlatModule,
        terms: list[Term],
        strength: float,
        ridge: float,
        ridge_anchor: float,
    ) -> None:
        self._module, self._strength = module, strength
        self._start = module.weights.clone()
        moved = torch.empty_like(self._start)
        self._terms = [_on_device(module, term, self._start, moved) for term in terms]
        self._ridge: Tensor | None = None
        if ridge:
            self._ridge_centre = self._start * ridge_anchor
            on_theta = torch.zeros_like(self._start)
            for layer, matrix in zip(module.layers, module.matrices(on_theta), strict=True):
                matrix[:, : layer.n_inputs] = 0 if layer.kind == "vector" else ridge
            self._ridge = module.from_theta(on_theta)
        self._costs = [_cost(term.curvature) for term in terms]
        self._intervals = [1] * len(terms)

    def space_out(self, batch_rows: int, n_batches: int, n_epochs: int) -> None:
        """Apply each term so seldom that it costs no more than the steps in between.

        Any rarer, and its scaled-up gradient unsettles Adam, which costs accuracy. A run of many
        epochs asks for accuracy over speed, so there a term may cost up to twice as much.
        """
        step_cost = 3 * batch_rows * len(self._start) + _tuned.STEP_OVERHEAD
        budget = step_cost * min(max(n_epochs / _tuned.MIN_EPOCHS, 1), 2)
        n_steps = n_batches * n_epochs
        longest = max(
            1, min(_tuned.MAX_PENALTY_INTERVAL, n_steps // _tuned.MIN_PENALTY_APPLICATIONS)
        )
        self._intervals = [min(max(round(cost / budget), 1), longest) for cost in self._costs]

    def add_gradient(self, step: int) -> None:
        """Add to the module's for the ``step``-th update. Costly terms come seldom, scaled up."""
        if self._ridge is not None:
            self._module.gradient.addcmul_(self._ridge, self._module.weights - self._ridge_centre)
        for term, interval in zip(self._terms, self._intervals, strict=True):
            if not step % interval:
                term.add_gradient(self._strength * interval)

    def value(self) -> Tensor:
        weights = self._module.weights
        moved = self._module.to_theta(weights - self._start)
        value = moved @ self._multiply(moved)
        if self._ridge is not None:
            value += self._ridge @ (weights - self._ridge_centre).square()
        return value / 2

    def largest_curvature(self) -> float:
        """Estimate the top eigenvalue of the penalty's Hessian by power iteration."""
        generator = torch.Generator().manual_seed(0)
        vector = torch.randn(len(self._start), generator=generator).to(self._start)
        for _ in range(_POWER_STEPS):
            vector = self._multiply(torch.nn.functional.normalize(vector, dim=0))
        return float(vector.norm()) + (0.0 if self._ridge is None else float(self._ridge.max()))

    def _multiply(self, theta: Tensor) -> Tensor:
        product = torch.zeros_like(theta)
        for term in self._terms:
            product[term.place] += term.curvature.dot(theta[term.place])
        return product * self._strength


class _Term:
    """A term of H. The step is written in the order of θ, and the product read back from it."""

    def __init__(self, module: FlatModule, term: Term, start: Tensor, moved: Tensor) -> None:
        def convert(array: Array) -> Tensor:
            tensor = to_tensor(array, start.device, start.dtype)
            # How BLAS rounds can depend on where an array starts, which changes when it is stored.
            return tensor.clone() if tensor.data_ptr() % _ALIGNMENT_BYTES else tensor

        self.place = slice(term.start, term.stop)
        self.curvature: Any = term.curvature.map_arrays(convert)
        self._moved = moved[self.place]
        # It works on all of each layer that it touches.
        ends = list(accumulate(layer.size for layer in module.layers))
        spans = [(end - layer.size, end) for layer, end in zip(module.layers, ends, strict=True)]
        is_touched = [first < term.stop and term.start < end for first, end in spans]
        self._layers = list(compress(module.layers, is_touched))
        spans = list(compress(spans, is_touched))
        self._span = slice(spans[0][0], spans[-1][1])
        pairs = zip(module.layers, is_touched, strict=True)
        by_parameter = [flag for layer, flag in pairs for _ in layer.parameter_names]
        now, before, self._gradients = (
            list(compress(module.parameter_views(vector), by_parameter))
            for vector in (module.weights, start, module.gradient)
        )
        self._differences = list(zip(now, before, self._split(moved[self._span]), strict=True))

    def add_gradient(self, scale: float) -> None:
        for now, before, moved in self._differences:
            torch.sub(now, before, out=moved)
        product = self._over_span(self.curvature.dot(self._moved))
        for gradient, part in zip(self._gradients, self._split(product), strict=True):
            gradient.add_(part, alpha=scale)

    def _over_span(self, values: Tensor) -> Tensor:
        margins = self.place.start - self._span.start, self._span.stop - self.place.stop
        return torch.nn.functional.pad(values, margins) if any(margins) else values

    def _split(self, theta: Tensor) -> list[Tensor]:
        pairs = zip(self._layers, theta.split([each.size for each in self._layers]), strict=True)
        return [v for layer, run in pairs for v in split_matrix(layer, run.view(layer.shape))]


class _DiagonalTerm(_Term):
    """A diagonal is reordered once, and then needs fewer passes over memory."""

    def __init__(self, module: FlatModule, term: Term, start: Tensor, moved: Tensor) -> None:
        super().__init__(module, term, start, moved)
        diagonal = self._over_span(self.curvature.dot(torch.ones_like(self._moved)))
        self._values = torch.cat([part.flatten() for part in self._split(diagonal)])
        self._runs = [each[self._span] for each in (module.weights, start, moved, module.gradient)]

    def add_gradient(self, scale: float) -> None:
        now, before, moved, gradient = self._runs
        gradient.addcmul_(torch.sub(now, before, out=moved), self._values, value=scale)


def _on_device(module: FlatModule, term: Term, start: Tensor, moved: Tensor) -> _Term:
    cls = _DiagonalTerm if isinstance(term.curvature, Diagonal | Identity) else _Term
    return cls(module, term, start, moved)


def _cost(curvature: Curvature) -> float:
    if not isinstance(curvature, Kronecker):
        return curvature.nbytes * _tuned.COST_PER_BYTE_READ
    factors = zip((curvature.inputs, curvature.outputs), curvature.shape, strict=True)
    return sum(factor.nbytes / 4 * n_vectors for factor, n_vectors in factors if factor)
