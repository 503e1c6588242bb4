"""A fixed number of old rows, shared evenly between groups: classes, or a regressor's tasks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._typing import Array


@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """Each group keeps its rows of smallest key, which is a random sample by weight."""

    rows: Array
    targets: Array
    groups: Array
    keys: Array
    """The logarithm of an exponential variate over the row's weight."""
    totals: Array
    """The weight of all rows that each group has had."""

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in vars(self).values())

    @property
    def weight(self) -> Array:
        """The weights with which the kept rows stand for all rows of their groups."""
        return self.totals[self.groups] / np.bincount(self.groups)[self.groups]

    def scaled(self, factor: float) -> Self | None:
        if not factor:
            return None
        return replace(self, keys=self.keys - np.log(factor), totals=self.totals * factor)

    def merged(self, new: Self, size: int) -> Self:
        totals = np.zeros(max(len(self.totals), len(new.totals)))
        for part in (self.totals, new.totals):
            totals[: len(part)] += part
        names = ("rows", "targets", "groups", "keys")
        both = {name: np.concatenate([getattr(self, name), getattr(new, name)]) for name in names}
        kept = choose(both["groups"], both["keys"], size)
        return type(self)(**{name: values[kept] for name, values in both.items()}, totals=totals)


def draw_keys(weight: Array, rng: np.random.Generator) -> Array:
    return -rng.gumbel(size=len(weight)) - np.log(weight)


def choose(groups: Array, keys: Array, size: int) -> Array:
    """Deal ``size`` places to the groups in turn, so that a small one leaves the rest to others."""
    order = np.lexsort((keys, groups))
    turn = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[np.lexsort((keys[order], turn))[:size]]
