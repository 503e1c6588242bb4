"""The curvature of rows that are too many and too wide to sum up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.typing import Array
from ._base import Curvature, Vectors


@dataclass(frozen=True, eq=False)
class Streamed(Curvature):
    """H = Σ w·(x − mean)(x − mean)ᵀ, multiplied by reading the rows again.

    ``blocks()`` yields (rows, weights). Sparse rows stay sparse: the mean is taken off
    the products, not off the rows.
    """

    blocks: Callable[[], Iterable[tuple[Any, Array]]]
    mean: Array

    def dot(self, vectors: Vectors) -> Any:
        columns = np.ascontiguousarray(np.atleast_2d(vectors).T)
        offsets = self.mean @ columns
        product = np.zeros_like(columns)
        totals = np.zeros_like(offsets)
        for rows, weights in self.blocks():
            along = (rows @ columns - offsets) * weights[:, None]
            product += rows.T @ along
            totals += along.sum(axis=0)
        product -= np.outer(self.mean, totals)
        return product.T.reshape(vectors.shape)

    def diagonal(self) -> Array:
        squares = np.zeros_like(self.mean)
        for rows, weights in self.blocks():
            if sparse.issparse(rows):
                squares += weights @ rows.power(2)
                squares += self.mean * (weights.sum() * self.mean - 2 * (weights @ rows))
            else:
                squares += weights @ (rows - self.mean) ** 2
        return np.maximum(squares, 0)
