"""A fixed number of old rows, shared evenly between groups: classes, or a regressor's tasks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._base import Call
from ..._storage import record
from ..._utils.rows import turns_within
from ..._utils.typing import Array
from ..tensors import DeviceRows, to_numpy
from ._herding import herd_keys


@record("replay")
@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """Each group keeps its rows of smallest key, so that its calls share the places by weight."""

    rows: Array
    targets: Array
    groups: Array
    keys: Array
    """Logarithms of exponential variates over the rows' weights, dealt out by herding."""
    totals: Array
    """The weight of all rows that each group has had."""

    @classmethod
    def drawn(cls, call: Call, inputs: DeviceRows, groups: Array, size: int) -> Self:
        """Return a buffer of the call's rows alone."""
        keys = draw_keys(call.weight, call.rng("replay"))
        if not inputs.are_tokens:  # the distance between two tokens' numbers means nothing
            places = np.bincount(groups[choose(groups, keys, size)])
            keys = herd_keys(inputs, call.weight, keys, groups, places)
        kept = choose(groups, keys, size)
        rows, totals = to_numpy(inputs.take(kept)), np.bincount(groups, call.weight)
        return cls(rows, call.targets[kept], groups[kept], keys[kept], totals)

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
        if new.targets.ndim == 2:  # a late label is false on the rows kept
            missing = new.targets.shape[1] - self.targets.shape[1]
            self = replace(self, targets=np.pad(self.targets, [(0, 0), (0, missing)]))
        names = ("rows", "targets", "groups", "keys")
        both = {name: np.concatenate([getattr(self, name), getattr(new, name)]) for name in names}
        kept = choose(both["groups"], both["keys"], size)
        return type(self)(**{name: values[kept] for name, values in both.items()}, totals=totals)


def draw_keys(weight: Array, rng: np.random.Generator) -> Array:
    return -rng.gumbel(size=len(weight)) - np.log(weight)


def choose(groups: Array, keys: Array, size: int) -> Array:
    """Deal ``size`` places to the groups in turn, so that a small one leaves the rest to others."""
    order = np.lexsort((keys, groups))
    return order[np.lexsort((keys[order], turns_within(groups[order])))[:size]]
