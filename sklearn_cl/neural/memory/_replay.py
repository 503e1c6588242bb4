"""``replay_size``: keeping some real rows, and training on them again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..._core.backend import Call
from ..._core.rows import turns_within
from ..._storage import record
from ..._typing import Array
from .._derivatives import Jacobian
from .._devices import to_numpy, to_tensor
from .._flat_module import Layer
from .._rows import DeviceRows
from .._settings import NetSettings
from .._tuned import HERDING_CANDIDATES_PER_PLACE
from ._interface import Context, ExtraRows, Forecast, NetMemory, NewRows, Rows

# A fixed number of old rows, shared evenly between groups: classes, or a regressor's tasks.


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


# Choosing rows to replay that cover their group better than a random sample does.

# Herding forms a square matrix of the candidates.
_MAX_CANDIDATES = 2048
_MAX_CANDIDATE_VALUES = 2**25


def herd_keys(
    inputs: DeviceRows, weight: Array, keys: Array, groups: Array, places: Array
) -> Array:
    """Deal each group's smallest keys out again, in the order of kernel herding.

    A group keeps the same keys, and so the same share against its rows from other calls. Any
    number of its first rows covers it well, so the buffer can shrink later.
    """
    keys, order = keys.copy(), np.lexsort((keys, groups))
    starts = np.searchsorted(groups[order], np.arange(len(places) + 1))
    most = min(_MAX_CANDIDATES, max(_MAX_CANDIDATE_VALUES // inputs.width, 1))
    for group in np.flatnonzero(places):
        members = order[starts[group] : starts[group + 1]]
        candidates = members[: min(HERDING_CANDIDATES_PER_PLACE * places[group], most)]
        mass = weight[candidates]
        if len(candidates) < len(members):  # undo the favour that heavy rows had in the draw
            mass = mass / -np.expm1(-np.exp(np.log(mass) + keys[members[len(candidates)]]))
        herded = herding_order(_similarities(inputs.take(candidates)), mass, places[group])
        keys[candidates[herded]] = keys[candidates]
    return keys


def herding_order(kernel: Array, mass: Array, count: int) -> Array:
    """Order the rows so that each of the first ``count`` brings their mean nearest that of all.

    The means are in the kernel's feature space, where every row has length 1.
    """
    attraction, crowding = kernel @ (mass / mass.sum()), np.zeros(len(mass))
    ranks = np.full(len(mass), count)
    for rank in range(min(count, len(mass))):
        row = np.argmax(attraction - crowding / (rank + 1))
        ranks[row], attraction[row] = rank, -np.inf
        crowding += kernel[row]
    return np.argsort(ranks, kind="stable")


def _similarities(rows: Tensor) -> Array:
    """Return a Gaussian kernel whose width is the rows' own spread."""
    tiny = torch.finfo(rows.dtype).tiny
    centred = (rows - rows.mean(dim=0)).flatten(1)
    centred = centred / centred.abs().max().clamp(min=tiny)  # so that the squares stay in range
    products = centred @ centred.T
    squares = products.diagonal()
    distances = squares[:, None] + squares - 2 * products
    return to_numpy((distances / -squares.mean().clamp(min=tiny)).exp())


# The memory

# Each kept row also has a group and a key, and each group a total.
_BOOKKEEPING_BYTES = 8


@record("net.replay")
@dataclass(frozen=True, eq=False)
class Replay(NetMemory):
    """Keeps some old rows, and trains on them again."""

    buffer: ReplayBuffer | None = None

    @classmethod
    def is_wanted(cls, settings: NetSettings, penalty: Any) -> bool:
        return settings.replay_size > 0

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes if self.buffer else 0

    @property
    def has_extra_rows(self) -> bool:
        return self.buffer is not None

    def decayed(self, factor: float) -> Self:
        return type(self)(self.buffer and self.buffer.scaled(factor))

    def widened(self, first: Layer, count: int, *, is_last: bool) -> Self:
        if self.buffer is None:
            return self
        return type(self)(replace(self.buffer, rows=np.pad(self.buffer.rows, [(0, 0), (0, count)])))

    def extra_rows(
        self, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> list[ExtraRows]:
        assert self.buffer is not None
        inputs = jacobian.inputs
        kept = Rows(
            to_tensor(self.buffer.rows, inputs.device),
            inputs.alongside(code(self.buffer.targets)),
            inputs.alongside(self.buffer.weight / context.call.weight.sum()),
        )
        return [partial(_dealt, kept)]

    def with_rows(self, new: NewRows, context: Context) -> Self:
        size = context.settings.replay_size
        drawn = ReplayBuffer.drawn(context.call, new.jacobian.inputs, new.groups, size)
        return type(self)(self.buffer.merged(drawn, size) if self.buffer else drawn)

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        call_size = forecast.call_size
        n_rows = call_size.n_rows + (len(self.buffer.rows) if self.buffer else 0)
        of_rows = min(settings.replay_size, n_rows) * (forecast.row_bytes + 2 * _BOOKKEEPING_BYTES)
        return of_rows + (call_size.n_classes or call_size.n_tasks) * _BOOKKEEPING_BYTES


def _dealt(kept: Rows, n_batches: int, n_rows: int, rng: np.random.Generator) -> Iterator[Rows]:
    """Give each batch half as many old rows as it has new ones, or all if it is the only one."""
    if n_batches == 1:
        return iter([kept])
    n_kept = len(kept.weight)
    per_batch = min(-(-n_rows // (2 * n_batches)), n_kept)
    picks = np.resize(rng.permutation(n_kept), (n_batches, per_batch))
    return (
        Rows(kept.inputs[each], kept.targets[each], kept.weight[each] * (n_kept / per_batch))
        for each in to_tensor(picks, kept.weight.device)
    )
