"""Drawing fresh rows from groups, on the training device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...._utils.typing import Array
from ... import _tuned
from ...tensors import DeviceRows, send, to_tensor
from .._interface import Rows
from ._groups import Groups
from ._ranges import Ranges

# Rows are drawn for many steps at once, and up to this many from one reading of a group.
_MAX_POOL_VALUES = 2**22
_MAX_POOL_ROWS = 2**13
_MAX_ROWS_PER_READING = 8


class Sampler:
    """Draws from a Gaussian for each group, and makes the values ones that the columns can have."""

    def __init__(self, groups: Groups, ranges: Ranges, inputs: DeviceRows) -> None:
        self.groups, self._inputs = groups, inputs
        place, directions = inputs.alongside, groups.directions
        is_bare = ~directions[:, 0].any(axis=1)
        is_narrow = inputs.width <= _tuned.MAX_NARROW_WIDTH
        if not is_narrow and is_bare.any() and not is_bare.all():
            # A small class takes the shape of its nearest neighbour.
            donors, directions = groups[~is_bare], directions.copy()
            directions[is_bare] = donors.directions[donors.nearest(groups.means[is_bare], None)[0]]
        is_coin = ranges.is_two_valued & (ranges.low < ranges.high)
        # Independent noise in many columns, such as pixels, would give a drawn row away.
        self._noise, self._spread = None, _tuned.SPREAD_WITHOUT_NOISE
        if is_narrow or is_bare.all():
            left = groups.variances - np.einsum("gkj,gkj->gj", directions, directions)
            self._noise, self._spread = place(np.sqrt(np.maximum(left, 0)) * ~is_coin), 1.0
        self._means, self._directions = place(groups.means), place(directions)
        self._low, self._high = place(ranges.low), place(ranges.high)
        self._coins = to_tensor(np.flatnonzero(is_coin), inputs.device)
        # Light groups, such as a rare class's, come more often than their weight asks.
        shares = groups.weights / groups.weights.sum()
        self._odds = np.sqrt(shares) / np.sqrt(shares).sum()
        self._weights = shares / self._odds

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Array, Array]:
        """Return rows, their groups, and weights with a mean of about 1."""
        each = min(-(-count // len(self.groups)), _MAX_ROWS_PER_READING)
        n_readings = -(-count // each)
        marks = (np.arange(n_readings) + rng.random()) / n_readings
        read = np.searchsorted(np.cumsum(self._odds)[:-1], marks, side="right")
        index, rank = self._sent(read), self._directions.shape[1]
        scores = self._random(rng.standard_normal, n_readings, each, rank) * self._spread
        means, directions = (v.index_select(0, index) for v in (self._means, self._directions))
        rows = torch.baddbmm(means[:, None], scores, directions)
        if self._noise is not None:
            rows.addcmul_(
                self._noise.index_select(0, index)[:, None],
                self._random(rng.standard_normal, *rows.shape),
            )
        order = rng.permutation(n_readings * each)[:count]
        rows = rows.flatten(0, 1).index_select(0, self._sent(order))
        rows.clamp_(min=self._low).clamp_(max=self._high)
        if len(self._coins):
            low, high = self._low[self._coins], self._high[self._coins]
            thresholds = low + (high - low) * self._random(rng.random, count, len(self._coins))
            rows[:, self._coins] = torch.where(rows[:, self._coins] > thresholds, high, low)
        return rows, read[order // each], self._weights[read[order // each]]

    def _random(self, draw: Callable[..., Array], *shape: int) -> Tensor:
        """numpy draws, so that every device gets the same numbers."""
        return self._sent(draw(shape, dtype=np.float32)).to(self._means.dtype)

    def _sent(self, values: Array) -> Tensor:
        return send(torch.from_numpy(values), self._inputs.device)


Draw = Callable[[int, np.random.Generator], Rows]
"""Returns so many rows, whose mean weight is that of all the rows that they stand for."""


@dataclass(eq=False)
class _Pool:
    draw: Draw
    max_rows: int
    rows: Rows | None = None
    n_used: int = 0

    def take(self, count: int, rng: np.random.Generator) -> Rows:
        size = 0 if self.rows is None else len(self.rows.weight)
        if self.rows is None or self.n_used + count > size:  # a short run needs only a small pool
            size = max(min(4 * max(size, count), self.max_rows) // count, 1) * count
            self.rows, self.n_used = self.draw(size, rng), 0
        self.n_used += count
        inputs, targets, weight = (each[self.n_used - count : self.n_used] for each in self.rows)
        return Rows(inputs, targets, weight / count)


def dealers(draws: Sequence[tuple[Draw, float]], width: int) -> list[Callable[..., Iterator[Rows]]]:
    """Return a source of extra rows for each draw, with the size of its batches as a factor."""
    max_rows = min(_MAX_POOL_VALUES // width, _MAX_POOL_ROWS)
    return [partial(_dealt, _Pool(draw, max_rows), factor) for draw, factor in draws]


def _dealt(
    pool: _Pool, factor: float, n_batches: int, n_rows: int, rng: np.random.Generator
) -> Iterator[Rows]:
    count = round(factor * np.clip(n_rows / n_batches, *_tuned.DRAWN_ROWS_PER_STEP))
    return (pool.take(count, rng) for _ in range(n_batches))
