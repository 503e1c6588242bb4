"""``penalty="layerwise"``."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._storage import record
from ...curvature import Diagonal, Layerwise
from .._settings import NetSettings
from ..networks import Network
from ._interface import Context, NewRows, Term
from ._whole import WholeMemory


@record("net.layerwise")
@dataclass(frozen=True, eq=False)
class LayerwiseMemory(WholeMemory[Layerwise]):
    """Keeps the mean of the diagonal of H over each layer's weights, and over its biases."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings) -> Self:
        shapes = tuple(layer[:3] for layer in network.layers)
        return cls(Layerwise(shapes, np.zeros((len(shapes), 2), network.theta.dtype)))

    def terms(self, context: Context) -> list[Term]:
        spelled_out = Diagonal(self.curvature.diagonal())  # once, and not at each step
        return [term._replace(curvature=spelled_out) for term in super().terms(context)]

    def absorbed(self, new: NewRows, context: Context) -> Self:
        return replace(self, curvature=self.curvature.absorb(new.sweep().diagonal(new.rng)))
