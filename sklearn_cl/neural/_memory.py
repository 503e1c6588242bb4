"""What a net keeps of old rows, and the terms of H that follow from it."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from .._typing import Array
from ..curvature import (
    Curvature,
    Diagonal,
    Exact,
    Identity,
    Kronecker,
    Layerwise,
    Sketch,
    StoredCurvature,
)
from ._jacobian import Jacobian
from ._layer import Layer
from ._moments import MomentSums, Sides, empty_side, max_bytes

DIAGONAL_PENALTIES = ("l2", "layerwise", "ewc")


class Term(NamedTuple):
    """A part of H that acts on the parameters from ``start`` to ``stop``."""

    start: int
    stop: int
    curvature: Curvature


class Damping(NamedTuple):
    nu: Array
    """Each layer's ν."""
    firmness: Array | float = 1.0
    """A factor on each layer's part of "kfac"."""


@dataclass(frozen=True, eq=False)
class NetMemory:
    """Sums over old rows. A part that the penalty has no use for is None."""

    layers: tuple[Layer, ...]
    whole: StoredCurvature | None
    """H over all parameters, under every penalty but "kfac"."""
    inputs: Sides
    """Each layer's Σ w·a·aᵀ: for "kfac", for damping and for late classes.

    A layer without factors keeps how much each row of its matrix was used.
    """
    outputs: Sides
    """Each layer's Σ w·g·gᵀ for "kfac", or its diag(H) if it has no factors."""
    activity: Array
    """Each layer's Σ w·‖z‖², the scale of its pre-activations."""
    inherited: tuple[tuple[int, int, StoredCurvature], ...] = ()
    """(first output, number of outputs, the input moments when they arrived)."""
    weight: float = 0.0

    @classmethod
    def empty(
        cls,
        penalty: str,
        layers: tuple[Layer, ...],
        dtype: Any,
        *,
        rank: int | None,
        is_damped: bool,
        may_grow: bool,
    ) -> Self:
        size = sum(layer.size for layer in layers)
        whole: StoredCurvature | None = None
        match penalty:
            case "l2":
                whole = Identity(size)
            case "layerwise":
                whole = Layerwise(
                    tuple(layer[:3] for layer in layers), np.zeros((len(layers), 2), dtype)
                )
            case "ewc":
                whole = Diagonal(np.zeros(size, dtype))
            case "sketch":
                whole = Sketch()
            case "exact":
                whole = Exact.empty(size, dtype)
        is_kfac = penalty == "kfac"
        rank = rank if is_kfac else None

        def side(layer: Layer, width: int, length: int) -> StoredCurvature:
            if layer.is_factored:
                return empty_side(width, rank, dtype)
            return Diagonal(np.zeros(length, dtype))

        inputs = [
            side(layer, layer.shape[1], layer.n_outputs) if is_kfac or is_damped else None
            for layer in layers
        ]
        if may_grow and inputs[-1] is None:
            width = layers[-1].shape[1]
            if penalty == "ewc":
                inputs[-1] = Diagonal(np.zeros(width, dtype))
            elif penalty not in DIAGONAL_PENALTIES:
                inputs[-1] = empty_side(width, rank, dtype)
        outputs = [
            side(layer, layer.n_outputs, layer.size) if is_kfac else None for layer in layers
        ]
        return cls(layers, whole, tuple(inputs), tuple(outputs), np.zeros(len(layers)))

    @property
    def nbytes(self) -> int:
        stored = [self.whole, *self.inputs, *self.outputs, *(part for *_, part in self.inherited)]
        return sum(part.nbytes for part in stored if part is not None)

    @property
    def max_layer_bytes(self) -> int:
        """The size to which the layers' moments can grow."""
        sides = [side for side in (*self.inputs, *self.outputs) if side is not None]
        return sum(map(max_bytes, sides)) + sum(part.nbytes for *_, part in self.inherited)

    def scaled(self, factor: float) -> Self:
        if factor == 1:
            return self
        return replace(
            self,
            whole=self.whole and self.whole.scaled(factor),
            inputs=tuple(side and side.scaled(factor) for side in self.inputs),
            outputs=tuple(side and side.scaled(factor) for side in self.outputs),
            activity=self.activity * factor,
            inherited=tuple((i, n, part.scaled(factor)) for i, n, part in self.inherited),
            weight=self.weight * factor,
        )

    def grown(self, layers: tuple[Layer, ...]) -> Self:
        """Give new outputs the last layer's input moments as their curvature."""
        first, width = self.layers[-1].shape
        count = layers[-1].n_outputs - first
        if not count:
            return self
        inputs, outputs = self.inputs[-1], self.outputs[-1]
        if self.whole is None:
            assert outputs is not None
            rows = np.eye(first + count, dtype=np.float32)[first:] * self.weight**0.5
            outputs = outputs.padded(count).absorb(Exact(rows))
            return replace(self, layers=layers, outputs=(*self.outputs[:-1], outputs))
        whole, inherited = self.whole.padded(count * width), self.inherited
        if isinstance(whole, Diagonal):
            assert inputs is not None
            rows = np.tile(inputs.diagonal(), count)
            whole = whole.absorb(Diagonal(np.pad(rows, (len(whole.values) - len(rows), 0))))
        elif isinstance(whole, Sketch | Exact):
            assert inputs is not None
            inherited = (*inherited, (first, count, inputs))
        return replace(self, layers=layers, whole=whole, inherited=inherited)

    def terms(self, damping: Damping) -> list[Term]:
        """Return H as a sum."""
        if not self.weight and not isinstance(self.whole, Identity):
            return []
        starts = [0, *accumulate(layer.size for layer in self.layers)]
        terms, firmness = [], np.broadcast_to(damping.firmness, len(self.layers))
        if self.whole is not None:
            is_layerwise = isinstance(self.whole, Layerwise)
            whole = Diagonal(self.whole.diagonal()) if is_layerwise else self.whole
            terms.append(Term(0, starts[-1], whole))
        for depth, layer in enumerate(self.layers):
            inputs, outputs, nu = self.inputs[depth], self.outputs[depth], float(damping.nu[depth])
            if inputs is None or (outputs is None and not nu):
                continue
            outputs = outputs and outputs.scaled(float(firmness[depth]))
            block: Curvature
            if layer.is_factored:
                mean = outputs and outputs.scaled(1 / self.weight)
                block = Kronecker(layer.shape, mean, inputs, nu)
            else:
                block = Diagonal(np.repeat(nu * inputs.diagonal(), layer.n_inputs))
                block = block if outputs is None else block.absorb(outputs)
            terms.append(Term(starts[depth], starts[depth + 1], block))
        width = self.layers[-1].shape[1]
        for first, count, inputs in self.inherited:
            start = starts[-2] + first * width
            block = Kronecker((count, width), None, inputs, 1.0)
            terms.append(Term(start, start + count * width, block))
        return terms

    def predicted_rise(self, step: Array, damping: Damping) -> float:
        """Return ½·stepᵀ·H·step.

        Damping counts only beside a sketch, where it stands for the directions that were
        missed. Elsewhere it is a safety margin.
        """
        terms = self.terms(Damping(damping.nu * isinstance(self.whole, Sketch)))
        return sum(float(step[i:j] @ curvature.dot(step[i:j])) for i, j, curvature in terms) / 2

    def absorb(
        self, jacobian: Jacobian, *, position: int, size: int, kind: str, rng: np.random.Generator
    ) -> Self:
        """Fold a call's rows in. The keywords place and shape a sketch."""
        moments = MomentSums(jacobian, self.inputs, self.outputs)
        shared = replace(jacobian, on_pass=moments.add) if any(self.inputs) else jacobian
        new: Any = None
        if isinstance(self.whole, Sketch):
            new = (position, shared.sketch(size, kind, rng))
        elif isinstance(self.whole, Diagonal | Layerwise):
            new = shared.diagonal(rng)
        else:
            if isinstance(self.whole, Exact):
                new = jacobian.exact()
            if any(self.inputs):
                for forward in jacobian.passes(rng):
                    moments.add(forward)
        memory = replace(
            self,
            whole=self.whole and self.whole.absorb(new),
            weight=self.weight + float(jacobian.weight.sum()),
        )
        if not any(self.inputs):
            return memory
        inputs, outputs, activity = moments.result()
        return replace(memory, inputs=inputs, outputs=outputs, activity=self.activity + activity)
