"""What a training step minimises: a mini-batch's loss, and two quadratic terms.

A penalty whose gradient costs as much as k steps is applied at every k-th step, k times as
strongly. So that the weights cannot stray far in between, k is bounded, and is smaller under a
raised learning rate, a large λ or many epochs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..._typing import Array
from ...curvature import Curvature, Diagonal, Exact, Identity, Kronecker
from .. import _tuned
from .._devices import aligned, send, suits_bfloat16, to_tensor
from .._flat_module import FlatModule, split_matrix
from .._rows import DeviceRows
from ..memory import ExtraRows, Term

# Mini-batches cut from tensors that already lie on the device.


class Batch(tuple[Tensor, Tensor]):
    """The (X, y) pair that skorch and its callbacks expect, with the rows' weights beside it."""

    weight: Tensor
    positions: Tensor
    """Which of the call's own rows it begins with. Any extra rows follow those."""

    @classmethod
    def of(cls, x: Tensor, y: Tensor, weight: Tensor, positions: Tensor) -> Self:
        batch = cls((x, y))
        batch.weight, batch.positions = weight, positions
        return batch


@dataclass(eq=False)
class Batches(Dataset[tuple[Tensor, Tensor]]):
    """The rows at ``positions``, in equal batches that are dealt anew for each epoch."""

    inputs: DeviceRows
    targets: Tensor
    weight: Array
    positions: Array
    batch_size: int | None
    rng: np.random.Generator
    extra_rows: Sequence[ExtraRows] = ()
    transform: Callable[[Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        self.n_batches = -(-len(self) // (self.batch_size or len(self)))
        self.set_weights()

    def set_weights(self, withheld: Array | slice = slice(0)) -> None:
        """Give each row its weight, except that those at the positions ``withheld`` get none."""
        weight = self.weight.copy()
        weight[withheld] = 0
        # With this scale, a batch's weighted sum estimates the weighted mean over all rows.
        scaled = weight * (self.n_batches / weight[self.positions].sum())
        self._weight = to_tensor(scaled, self.targets.device, self.targets.dtype)
        is_same_each_epoch = self.n_batches == 1 and not (self.inputs.is_dataset or self.transform)
        self._only_batch = self._batch_at(self.positions) if is_same_each_epoch else None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        x, y = self._batch_at(self.positions[[index]])
        return x[0], y[0]

    def __iter__(self) -> Iterator[Batch]:
        """Yield an epoch's batches, each with its extra rows, and then transformed."""
        own: Iterable[Batch]
        if self._only_batch is None:
            shuffled = self._to_index(self.rng.permutation(self.positions))
            parts = shuffled.tensor_split(self.n_batches)
            own = map(self._batch, parts, self.inputs.batches(parts, self.rng))
        else:
            own = [self._only_batch]
        extra = [deal(self.n_batches, len(self), self.rng) for deal in self.extra_rows]
        for batch, *old_rows in zip(own, *extra, strict=False):
            x, y, weight = batch[0], batch[1], batch.weight
            if old_rows:
                x, y, weight = map(torch.cat, zip((x, y, weight), *old_rows, strict=True))
            if self.transform is not None:
                x = _checked_transform(self.transform, x)
            yield Batch.of(x, y, weight, batch.positions)

    def _to_index(self, positions: Array) -> Tensor:
        return to_tensor(positions, self.inputs.index_device, torch.int64)

    def _batch_at(self, positions: Array) -> Batch:
        return self._batch(self._to_index(positions), self.inputs.take(positions))

    def _batch(self, positions: Tensor, x: Tensor) -> Batch:
        index = send(positions, self.targets.device)
        y, weight = self.targets.index_select(0, index), self._weight.index_select(0, index)
        return Batch.of(x, y, weight, positions)


def _checked_transform(transform: Callable[[Tensor], Any], plain: Tensor) -> Tensor:
    x = transform(plain)
    if not isinstance(x, Tensor) or x.shape[:1] != plain.shape[:1]:
        found = f"shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise ValueError(
            f"transform turned a batch of shape {tuple(plain.shape)} into {found}. It must "
            "return one tensor, with the same rows in the same order."
        )
    return x


# The two quadratic terms of the objective, on the training device.

_POWER_STEPS = 10
# Its factors have to be converted too, so a term must be this much larger than a step's product.
_PRODUCTS_PER_ROUNDED_TERM = 8


class QuadraticPenalty:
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
        self.ridge, self._ridge_centre = ridge, self._start * ridge_anchor
        # The ridge spares biases and gains.
        is_ridged = torch.zeros_like(self._start)
        for layer, matrix in zip(module.layers, module.matrices(is_ridged), strict=True):
            matrix[:, : layer.n_inputs] = layer.kind != "vector"
        self._is_ridged = module.from_theta(is_ridged)

        self._costs = [_estimate_cost(term.curvature) for term in terms]
        self._terms, moved = [], torch.empty_like(self._start)
        for term, cost in zip(terms, self._costs, strict=True):
            kind = _DiagonalTerm if isinstance(term.curvature, Diagonal | Identity) else _Term
            is_product = isinstance(term.curvature, Kronecker)
            if is_product and suits_bfloat16(self._start, cost / _PRODUCTS_PER_ROUNDED_TERM):
                kind = _RoundedTerm
            self._terms.append(kind(module, term, self._start, moved))
        # The steps from one application to the next, until ``space_out`` raises them.
        self._intervals, self._ridge_interval = [1] * len(terms), 1

    def space_out(self, batch_rows: int, n_batches: int, n_epochs: int, urgency: float) -> None:
        """Apply each term so seldom that it costs no more than the steps in between.

        Any rarer, and its scaled-up gradient unsettles Adam, which costs accuracy. A run of many
        epochs asks for accuracy over speed, so there a term may cost up to twice as much.
        ``urgency`` is how much sooner than usual the steps must be checked, because they are
        longer or the penalty is stiffer.
        """
        step_cost = 3 * batch_rows * len(self._start) + _tuned.STEP_OVERHEAD
        budget = step_cost * min(max(n_epochs / _tuned.MIN_EPOCHS, 1), 2)
        n_steps = n_batches * n_epochs
        by_rate = int(_tuned.MAX_PENALTY_INTERVAL / max(urgency, 1))
        longest = max(1, min(by_rate, n_steps // _tuned.MIN_PENALTY_APPLICATIONS))
        self._intervals = [min(max(round(cost / budget), 1), longest) for cost in self._costs]
        is_slight = self.ridge < _tuned.SLIGHT_RIDGE and len(self._start) > _tuned.MANY_WEIGHTS
        self._ridge_interval = longest if is_slight else 1

    def add_gradient(self, step: int) -> None:
        """Add to the module's gradient at this step. Costly terms come seldom, scaled up."""
        if self.ridge and not step % self._ridge_interval:
            moved, scale = self._module.weights - self._ridge_centre, self._ridge_interval
            self._module.gradient.addcmul_(self._is_ridged, moved, value=self.ridge * scale)
        for term, interval in zip(self._terms, self._intervals, strict=True):
            if not step % interval:
                term.add_gradient(self._strength * interval)

    def value(self) -> Tensor:
        weights = self._module.weights
        moved = self._module.to_theta(weights - self._start)
        value = moved @ self._multiply(moved)
        if self.ridge:
            value += self.ridge * self._is_ridged @ (weights - self._ridge_centre).square()
        return value / 2

    def in_last_layer(self) -> tuple[Tensor, Tensor]:
        """Return the gradient and the Hessian by the last layer's part of θ."""
        module, size = self._module, self._module.layers[-1].size
        ridges = self.ridge * module.to_theta(self._is_ridged)
        gradient = self._multiply(module.to_theta(module.weights - self._start))
        gradient += ridges * module.to_theta(module.weights - self._ridge_centre)
        hessian = torch.diag(ridges[-size:])
        for place, row in enumerate(hessian, len(gradient) - size):
            unit = torch.zeros_like(gradient)
            unit[place] = 1
            row += self._multiply(unit)[-size:]
        return gradient[-size:], hessian

    def largest_curvature(self) -> float:
        """Estimate the top eigenvalue of the penalty's Hessian by power iteration."""
        generator = torch.Generator().manual_seed(0)
        vector = torch.randn(len(self._start), generator=generator).to(self._start)
        for _ in range(_POWER_STEPS):
            vector = self._multiply(torch.nn.functional.normalize(vector, dim=0))
        return float(vector.norm()) + self.ridge

    def _multiply(self, theta: Tensor) -> Tensor:
        product = torch.zeros_like(theta)
        for term in self._terms:
            product[term.place] += term.curvature.dot(theta[term.place])
        return product * self._strength


class _Term:
    """A term of H on the device. It works on the whole of each layer that it touches.

    θ − θ* is written into the buffer ``moved`` in the order of θ, in which the curvature takes it.
    The product is added to the gradient, which is in the order of ``weights``.
    """

    def __init__(self, module: FlatModule, term: Term, start: Tensor, moved: Tensor) -> None:
        self.place = slice(term.start, term.stop)
        self.curvature: Any = term.curvature.map_arrays(lambda array: aligned(array, start))
        self._moved = moved[self.place]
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
        product = self._over_span(self._product())
        for gradient, part in zip(self._gradients, self._split(product), strict=True):
            gradient.add_(part, alpha=scale)

    def _product(self) -> Tensor:
        return self.curvature.dot(self._moved)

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


class _RoundedTerm(_Term):
    """A large Kronecker product, whose gradient is taken in bfloat16."""

    @cached_property
    def _rounded(self) -> Any:
        term = self.curvature
        if _is_square(term.inputs):
            term = replace(term, inputs=term.inputs.map_arrays(_lift_diagonal))
        if _is_square(term.outputs):  # which can take the damping in
            eye = torch.eye(term.shape[0]).to(self._moved)
            outputs = term.outputs.map_arrays(
                lambda gram: _lift_diagonal(gram + term.damping * eye)
            )
            term = replace(term, outputs=outputs, damping=0.0)
        return term.map_arrays(Tensor.bfloat16)

    def _product(self) -> Tensor:
        term, moved = self._rounded, self._moved.bfloat16()
        if _is_square(term.outputs):
            return (term.outputs.matrix @ term.inputs.dot(moved.view(term.shape))).flatten().float()
        return term.dot(moved).float()


def _is_square(factor: Curvature | None) -> bool:
    return isinstance(factor, Exact) and not factor.is_factor


def _lift_diagonal(gram: Any) -> Tensor:
    """Add to the diagonal about the norm of the rounding errors, or they make H indefinite."""
    scale = gram.diagonal().clamp(min=torch.finfo(gram.dtype).tiny).rsqrt()
    errors = (gram.bfloat16() - gram).mul_(scale).mul_(scale[:, None])
    lifted = gram.clone()
    lifted.diagonal().mul_(1 + 2 * errors.norm() / len(gram) ** 0.5 + 2**-8)
    return lifted


def _estimate_cost(curvature: Curvature) -> float:
    """Return about how many multiplications its product with a vector is worth."""
    if not isinstance(curvature, Kronecker):
        return curvature.nbytes * _tuned.COST_PER_BYTE_READ
    factors = zip((curvature.inputs, curvature.outputs), curvature.shape, strict=True)
    return sum(factor.nbytes / 4 * n_vectors for factor, n_vectors in factors if factor)
