"""Random numbers that follow one order of the rows, for a reader that takes them in another."""

import numpy as np

from ..._utils.typing import Array


class RankedDraws:
    """Stands in for a generator. The i-th row to ask gets what the ``ranks[i]``-th would have.

    Remote rows must be read as they lie, and yet get the same sketch as rows in memory.
    """

    def __init__(self, rng: np.random.Generator, ranks: Array) -> None:
        self._rng, self._ranks, self._n_served = rng, ranks, 0
        self._by_rank: Array | None = None

    def random(self, n_rows: int) -> Array:
        if self._by_rank is None:
            self._by_rank = self._rng.random(len(self._ranks))
        return self._by_rank[self._next(n_rows)]

    def standard_normal(self, shape: tuple[int, int]) -> Array:
        """All rows' numbers would not fit in memory, so note where each row's begin."""
        bits, values = self._rng.bit_generator, np.empty(shape)
        if self._by_rank is None:
            self._by_rank = np.empty(len(self._ranks), object)
            for rank in range(len(self._ranks)):
                self._by_rank[rank] = bits.state["state"]["state"]
                self._rng.standard_normal(out=values[0])
        state = dict(bits.state)
        for row, start in zip(values, self._by_rank[self._next(len(values))], strict=True):
            state["state"]["state"] = start
            bits.state = state
            self._rng.standard_normal(out=row)
        return values

    def _next(self, n_rows: int) -> Array:
        self._n_served += n_rows
        return self._ranks[self._n_served - n_rows : self._n_served]
