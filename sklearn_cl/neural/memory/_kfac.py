"""``penalty="kfac"``."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._storage import record
from ...curvature import Curvature, Diagonal, Exact, Kronecker, StoredCurvature
from .. import _tuned
from .._settings import NetSettings
from ..derivatives import FactorSum, empty_factor, max_factor_bytes, output_gradients
from ..networks import Network
from ..tensors import Layer
from ._input_moments import Extent, InputMoments
from ._interface import Context, Forecast, NetMemory, NewRows, Term


@record("net.kfac")
@dataclass(frozen=True, eq=False)
class KFACMemory(NetMemory):
    """Takes each layer's part of H for a Kronecker product of two small factors.

    One factor is the layer's input moments. The other is kept here.
    """

    outputs: tuple[StoredCurvature, ...]
    """Each layer's Σ w·g·gᵀ over the gradients g by its outputs, or without factors its diag(H)."""

    needs_moments = Extent.ALL
    is_damped_by_default = True
    relaxes_beside_extra_rows = True

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        rank, dtype = cls.rank_of_moments(settings), network.theta.dtype

        def factor(layer: Layer) -> StoredCurvature:
            if layer.is_factored:
                return empty_factor(layer.n_outputs, rank, dtype)
            return Diagonal(np.zeros(layer.size, dtype))

        return cls(tuple(map(factor, network.layers)))

    @classmethod
    def rank_of_moments(cls, settings: NetSettings) -> int | None:
        return settings.sketch_size

    @property
    def nbytes(self) -> int:
        return sum(factor.nbytes for factor in self.outputs)

    def decayed(self, factor: float) -> Self:
        return replace(self, outputs=tuple(each.scaled(factor) for each in self.outputs))

    def grown(self, last: Layer, count: int, moments: InputMoments) -> Self:
        """A new output's gradient by itself was 1 on every old row."""
        rows = np.eye(last.n_outputs + count, dtype=np.float32)[last.n_outputs :]
        factor = self.outputs[-1].padded(count).absorb(Exact(rows * moments.weight**0.5))
        return replace(self, outputs=(*self.outputs[:-1], factor))

    def rescaled(self, gain: float, last: Layer) -> Self:
        *hidden, output = self.outputs
        return replace(self, outputs=(*(factor.scaled(gain**2) for factor in hidden), output))

    def terms(self, context: Context) -> list[Term]:
        moments, network, starts = context.moments, context.network, context.starts
        if not moments.weight:
            return []
        gain = last_gain = 1.0
        if context.with_margins and context.has_extra_rows and context.settings.damping == "auto":
            covered = context.covered_share
            gain += _tuned.KFAC_GAIN_BESIDE_EXTRA_ROWS * context.call.label_shift**2
            gain += covered * (_tuned.KFAC_BESIDE_DRAWN_ROWS - gain)
            last_gain += covered * (_tuned.KFAC_BESIDE_DRAWN_ROWS - 1)
        terms = []
        for depth, (layer, inputs) in enumerate(zip(network.layers, moments.inputs, strict=True)):
            assert inputs is not None
            outputs = self.outputs[depth].scaled(gain if network.is_hidden[depth] else last_gain)
            block: Curvature = outputs
            if layer.is_factored:
                block = Kronecker(layer.shape, outputs.scaled(1 / moments.weight), inputs)
            terms.append(Term(starts[depth], starts[depth + 1], block))
        return terms

    def absorbed(self, new: NewRows, context: Context) -> Self:
        """Where a layer acts at several positions, their gradients count as independent."""
        sums = list(map(FactorSum, self.outputs))
        for forward in new.sweep().sampled(new.rng).passes(new.rng):
            factored = {i: each for i, each in forward.traces.items() if each.layer.is_factored}
            root = forward.weight.sqrt()[:, None]
            for cotangent in forward.cotangents():
                gradients = output_gradients(forward.outputs, cotangent * root, factored)
                for depth, gradient in gradients.items():
                    sums[depth].add_rows(gradient.flatten(0, 1))
            others = {i: each for i, each in forward.traces.items() if i not in factored}
            for depth, squares in new.jacobian.squares(forward, others):
                sums[depth].add_diagonal(squares.flatten())
        return replace(self, outputs=tuple(each.result() for each in sums))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        pairs = zip(self.outputs, forecast.layers, strict=True)
        return sum(max_factor_bytes(f, layer.n_outputs, forecast.dtype) for f, layer in pairs)
