"""Random sketches K = S·J of the Jacobian, for which E[KᵀK] = H."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._storage import record
from .._utils.typing import Array
from ._base import Parts, StoredCurvature, Vectors, column_squares, pad_columns, stretch_columns
from ._eigh import eigh


@record("sketch")
@dataclass(frozen=True, eq=False)
class Sketch(StoredCurvature):
    """H = Σ KᵀK over one s × p block K per task."""

    blocks: tuple[Array, ...] = ()

    def dot(self, vectors: Vectors) -> Vectors:
        product = vectors * 0
        for block in self.blocks:
            product += (vectors @ block.T) @ block
        return product

    def diagonal(self) -> Array:
        return np.sum([column_squares(block) for block in self.blocks], axis=0)

    def parts(self) -> Parts:
        return Parts(factors=self.blocks)

    def missed_trace(self) -> float:
        """Estimate the part of the true H's trace that lies outside the blocks' rows.

        Each row of a block is a fresh random probe to the others, and 1/(KKᵀ)⁻¹ᵢᵢ is its
        squared distance from their span.
        """
        missed = 0.0
        for block in self.blocks:
            values, vectors = eigh(block @ block.T)
            if values[-1] > 0:
                # With this floor, a row that is empty or lies in that span counts for nothing.
                values = np.maximum(values, np.finfo(values.dtype).eps * values[-1])
                missed += np.sum(1 / (vectors**2 @ (1 / values)))
        return missed

    def absorb(self, new: tuple[int, Array]) -> Self:
        """Add ``(task position, sketch)``: independent sketches sum to one of all their rows."""
        position, block = new
        if position < len(self.blocks):
            block = block + self.blocks[position]
        return replace(self, blocks=(*self.blocks[:position], block, *self.blocks[position + 1 :]))

    def scaled(self, factor: float) -> Self:
        return replace(self, blocks=tuple(block * factor**0.5 for block in self.blocks))

    def padded(self, count: int) -> Self:
        return replace(self, blocks=tuple(pad_columns(block, count) for block in self.blocks))

    def stretched(self, factor: float, n_kept: int) -> Self:
        blocks = tuple(stretch_columns(block, factor, n_kept) for block in self.blocks)
        return replace(self, blocks=blocks)


def random_signs(shape: int | tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw independent, fair ±1."""
    return np.where(rng.random(shape) < 0.5, -1.0, 1.0)


def count_buckets(n_rows: int, size: int, rng: np.random.Generator) -> Array:
    """Deal rows to random buckets evenly, so that no two share one before they must."""
    return rng.permutation(size)[rng.permutation(n_rows) % size]


def sketch_matrix(
    weight: Array, size: int, rng: np.random.Generator, buckets: Array | None = None
) -> Any:
    """Return S·diag(√weight): a count sketch if ``buckets`` places the rows, else a Gaussian one.

    Random numbers are drawn row by row, so the sum over blocks of rows does not depend
    on where the blocks were cut.
    """
    n_rows = len(weight)
    if buckets is None:
        return rng.standard_normal((n_rows, size)).T * np.sqrt(weight / size)
    entries = (random_signs(n_rows, rng) * np.sqrt(weight), (buckets, np.arange(n_rows)))
    return sparse.csr_array(entries, shape=(size, n_rows))
