"""Random sketches K = S·J of the Jacobian, for which E[KᵀK] = H."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import fft, sparse

from .._storage import record
from .._typing import Array
from ._base import Parts, StoredCurvature, Vectors, column_squares, stretch_columns
from ._exact import eigh, principal_rows

# A block whose rows have decayed to this share of their weight is dropped.
_NEGLIGIBLE = 1e-6


@record("sketch")
@dataclass(frozen=True, eq=False)
class Sketch(StoredCurvature):
    """H = Σ KᵀK over one s × p block K per task."""

    blocks: tuple[Array, ...] = ()
    positions: tuple[int, ...] = ()
    """Each block's task."""
    factors: tuple[float, ...] = ()
    """By which it has decayed since its task's last rows. Format 1 has neither of these two."""
    missed: tuple[float | None, ...] = ()
    """Its part of ``missed_trace``, if that has been noted."""

    def __post_init__(self) -> None:
        count = len(self.blocks)
        defaults = {"positions": range(count), "factors": [1.0] * count, "missed": [None] * count}
        for name, values in defaults.items():
            object.__setattr__(self, name, getattr(self, name) or tuple(values))

    def dot(self, vectors: Vectors) -> Vectors:
        product = vectors * 0
        for block in self.blocks:
            product += (vectors @ block.T) @ block
        return product

    def diagonal(self) -> Array:
        return np.sum([column_squares(block) for block in self.blocks], axis=0)

    def parts(self) -> Parts:
        return Parts(factors=self.blocks)

    def measured(self) -> Self:
        """Note what ``missed_trace`` needs of each block, which is then never worked out again."""
        pairs = zip(self.blocks, self.missed, strict=True)
        return replace(self, missed=tuple(_missed(b) if m is None else m for b, m in pairs))

    def rotated(self, position: int) -> Self:
        """Return the same H, with one task's block mixed so that none of its rows stands alone."""
        sketch, place = self.measured(), self.positions.index(position)
        blocks = list(sketch.blocks)
        rows = principal_rows(blocks[place])
        rows = np.pad(rows, [(0, len(blocks[place]) - len(rows)), (0, 0)])
        # The cosine transform leaves the rows alike in size, as a sketch's are.
        blocks[place] = fft.idct(rows, axis=0, norm="ortho")
        return replace(sketch, blocks=tuple(blocks))

    def missed_trace(self) -> float:
        """Estimate the part of the true H's trace that lies outside the blocks' rows."""
        return sum(each or 0.0 for each in self.measured().missed)

    def most_blocks(self, n_tasks: int) -> int:
        """Allow for one old task to come back, of those whose blocks have been dropped."""
        n_dropped = max(self.positions, default=-1) + 1 - len(self.blocks)
        return n_tasks - max(n_dropped - 1, 0)

    def plus(self, new: tuple[int, Array]) -> Self:
        """Add ``(task position, sketch)``: independent sketches sum to one of all their rows."""
        position, block = new
        entries = {entry[1]: entry for entry in self._entries()}
        if position in entries:
            block = block + entries[position][0]
        return self._of((entries | {position: (block, position, 1.0, None)}).values())

    def scaled(self, factor: float) -> Self:
        return self._of(
            (block * factor**0.5, position, before * factor, missed and missed * factor)
            for block, position, before, missed in self._entries()
        )

    def decayed(self, factor: float) -> Self:
        kept = self._of(entry for entry in self._entries() if entry[2] * factor > _NEGLIGIBLE)
        return kept.scaled(factor)

    def _entries(self) -> Iterator[tuple[Array, int, float, float | None]]:
        return zip(self.blocks, self.positions, self.factors, self.missed, strict=True)

    def _of(self, entries: Iterable[tuple[Array, int, float, float | None]]) -> Self:
        fields: Any = zip(*entries, strict=True)
        return type(self)(*fields)

    def stretched(self, factor: float, n_kept: int) -> Self:
        blocks = tuple(stretch_columns(block, factor, n_kept) for block in self.blocks)
        return replace(self, blocks=blocks, missed=())


def _missed(block: Array) -> float:
    """Each row is a fresh random probe to the others, at a squared distance of 1/(KKᵀ)⁻¹ᵢᵢ."""
    values, vectors = eigh(block @ block.T)
    if values[-1] <= 0:
        return 0.0
    # With this floor, a row that is empty or lies in the others' span counts for nothing.
    values = np.maximum(values, np.finfo(values.dtype).eps * values[-1])
    return float(np.sum(1 / (vectors**2 @ (1 / values))))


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
