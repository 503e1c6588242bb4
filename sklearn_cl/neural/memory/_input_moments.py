"""The second moments of each layer's inputs on the old rows, which several memories share."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import torch

from ..._storage import record
from ..._utils.typing import Array
from ...curvature import Diagonal, StoredCurvature
from ..derivatives import FactorSum, Jacobian, Pass, empty_factor, max_factor_bytes
from ..tensors import Layer, to_numpy


class Extent(IntEnum):
    """How much of the moments a memory needs. The last layer's serve only for late classes."""

    NONE = 0
    LAST_DIAGONAL = 1
    LAST = 2
    ALL = 3


@record("input_moments")
@dataclass(frozen=True, eq=False)
class InputMoments:
    inputs: tuple[StoredCurvature | None, ...]
    """Each layer's Σ w·a·aᵀ over its inputs a, if it is needed.

    A layer without factors, such as an embedding, has how much each row of its matrix was used.
    """
    activity: Array
    """Each layer's Σ w·‖z‖², the scale of its pre-activations z."""
    weight: float = 0.0
    """The old rows' Σ w."""

    @classmethod
    def empty(cls, layers: tuple[Layer, ...], dtype: Any, extent: Extent, rank: int | None) -> Self:
        def factor(layer: Layer) -> StoredCurvature:
            if layer.is_factored and extent > Extent.LAST_DIAGONAL:
                return empty_factor(layer.shape[1], rank, dtype)
            return Diagonal(np.zeros(layer.shape[layer.is_factored], dtype))

        n_kept = len(layers) if extent == Extent.ALL else min(extent, 1)
        inputs = [None] * (len(layers) - n_kept) + [*map(factor, layers[len(layers) - n_kept :])]
        return cls(tuple(inputs), np.zeros(len(layers)))

    @property
    def nbytes(self) -> int:
        return sum(factor.nbytes for factor in self.inputs if factor)

    def max_bytes(self, layers: tuple[Layer, ...], dtype: Any) -> list[int]:
        """Return the size to which each layer's moments can grow."""
        pairs = zip(self.inputs, layers, strict=True)
        return [max_factor_bytes(f, layer.shape[1], dtype) if f else 0 for f, layer in pairs]

    def widened(self, first: Layer, count: int) -> Self:
        own = self.inputs[0] and self.inputs[0].with_zeros(np.full(count, first.n_inputs))
        return replace(self, inputs=(own, *self.inputs[1:]))

    def decayed(self, factor: float) -> Self:
        inputs = tuple(each and each.scaled(factor) for each in self.inputs)
        return type(self)(inputs, self.activity * factor, self.weight * factor)


class InputSums:
    """Adds a call's rows to the moments, one forward pass at a time.

    Where a layer acts at several positions, its inputs and z are averaged over them, as if the
    positions were independent (Grosse and Martens).
    """

    def __init__(self, moments: InputMoments, jacobian: Jacobian) -> None:
        self._moments, self._jacobian = moments, jacobian
        self._sums = list(map(FactorSum, moments.inputs))
        self._activity = jacobian.module.weights.new_zeros(len(moments.inputs))
        self.needs_rows = any(moments.inputs)

    def add(self, forward: Pass) -> None:
        self.needs_rows = False
        for depth, trace in forward.traces.items():
            z = trace.like_outputs(trace.returned)
            share = (forward.weight / z.shape[1])[:, None].expand(z.shape[:2]).flatten()
            self._activity[depth] += torch.linalg.vector_norm(z, dim=2).flatten().square() @ share
            if self._moments.inputs[depth] is None:
                continue
            values = trace.inputs().flatten(0, 1)
            if trace.layer.is_factored:
                self._sums[depth].add_rows(values * share.sqrt()[:, None])
            else:
                uses = share.new_zeros(trace.layer.n_outputs).index_add_(0, values, share)
                self._sums[depth].add_diagonal(uses)

    def result(self) -> InputMoments:
        old, module, total = (
            self._moments,
            self._jacobian.module,
            float(self._jacobian.weight.sum()),
        )
        if not any(old.inputs):
            return replace(old, weight=old.weight + total)
        runs = module.weights.split([layer.size for layer in module.layers])
        for depth, (layer, values) in enumerate(zip(module.layers, runs, strict=True)):
            if not layer.is_hooked:
                # With no z to measure, a lone parameter's own size stands in. Gains and biases
                # may be near zero, but act on values of about 1.
                least = layer.size if layer.kind == "vector" else 0
                self._activity[depth] = total * values.square().sum().clamp(min=least)
                self._sums[depth].add_diagonal(values.new_full((layer.n_outputs,), total))
        inputs = tuple(sums.result() for sums in self._sums)
        return InputMoments(inputs, old.activity + to_numpy(self._activity), old.weight + total)
