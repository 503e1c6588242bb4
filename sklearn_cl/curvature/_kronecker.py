"""The curvature of one layer as a Kronecker product."""

from dataclasses import dataclass

import numpy as np

from .._utils.typing import Array
from ._base import Curvature, Vectors


@dataclass(frozen=True, eq=False)
class Kronecker(Curvature):
    """H = (outputs + damping·I) ⊗ inputs, on a weight matrix flattened output by output."""

    shape: tuple[int, int]
    outputs: Curvature | None
    """None stands for zero."""
    inputs: Curvature
    damping: float = 0.0

    def dot(self, vectors: Vectors) -> Vectors:
        moved = self.inputs.dot(vectors.reshape(*vectors.shape[:-1], *self.shape))
        product = moved * self.damping
        if self.outputs is not None:
            product += self.outputs.dot(moved.mT).mT
        return product.reshape(vectors.shape)

    def diagonal(self) -> Array:
        outputs = np.zeros(self.shape[0]) if self.outputs is None else self.outputs.diagonal()
        return np.kron(outputs + self.damping, self.inputs.diagonal())
