"""A linear model's Jacobian, which is its centred features, read a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._utils.typing import Array
from ...curvature import Streamed, count_buckets, sketch_matrix
from ._design import Design
from ._draws import RankedDraws


@dataclass(frozen=True, eq=False)
class LinearJacobian:
    """The rows √w·(x − mean), so that H = JᵀJ is their scatter."""

    design: Design
    weight: Array
    mean: Array
    ranks: Array | None = None
    """Each row's turn to draw random numbers, if that is not the order of reading."""

    @classmethod
    def centred(cls, design: Design, weight: Array) -> Self:
        share = weight / weight.sum()
        parts = (share[block] @ rows for block, rows in design.blocks(keep_sparse=True))
        return cls(design, weight, sum(parts, np.zeros(design.width)))

    @property
    def curvature(self) -> Streamed:
        silent = replace(self.design, progress_label=None)

        def blocks() -> Iterator[tuple[Any, Array]]:
            return ((rows, self.weight[block]) for block, rows in silent.blocks(keep_sparse=True))

        return Streamed(blocks, self.mean)

    def dot(self, vector: Array) -> Array:
        return self.curvature.dot(vector)

    def sketch(
        self, size: int, kind: str, rng: np.random.Generator, extra_row: Array | None = None
    ) -> Array:
        """Return S·J, with ``extra_row`` as one more row of J."""
        buckets = count_buckets(len(self.weight) + 1, size, rng) if kind == "count" else None
        sketch = np.zeros((size, self.design.width))
        if extra_row is not None:
            last = None if buckets is None else buckets[-1:]
            sketch += sketch_matrix(np.ones(1), size, rng, last) @ extra_row
        draws: Any = rng if self.ranks is None else RankedDraws(rng, self.ranks)
        if buckets is not None and self.ranks is not None:
            buckets = buckets[self.ranks]
        for block, rows in self.design.blocks(keep_sparse=True):
            places = None if buckets is None else buckets[block]
            S = sketch_matrix(self.weight[block], size, draws, places)
            if sparse.issparse(rows):
                sketch += S @ rows - np.outer(S.sum(axis=1), self.mean)
            else:
                sketch += S @ (rows - self.mean)
        return sketch
