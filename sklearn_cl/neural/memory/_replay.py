"""``replay_size``: keeping some real rows, and training on them again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..._core.rows import turns_within
from ..._storage import record
from ..._typing import Array
from .._derivatives import Jacobian
from .._devices import to_numpy, to_tensor
from .._flat_module import Layer
from .._rows import DeviceRows
from .._settings import NetSettings
from .._tuned import HERDING_CANDIDATES_PER_PLACE
from ._interface import Code, Context, ExtraRows, Forecast, NetMemory, NewRows, WeightedRows

# Herding forms a square matrix of the candidates.
_MAX_CANDIDATES = 2048
_MAX_CANDIDATE_VALUES = 2**25
# Each kept row also has a group and a key, and each group a total.
_BOOKKEEPING_BYTES = 8


@record("replay")
@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """A fixed number of old rows, shared evenly between groups: classes, or a regressor's tasks.

    Each group keeps its rows of smallest key, so that its calls share the places by weight.
    """

    rows: Array
    targets: Array
    groups: Array
    keys: Array
    """Logarithms of exponential variates over the rows' weights, dealt out by herding."""
    totals: Array
    """The weight of all rows that each group has had."""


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
        return sum(values.nbytes for values in vars(self.buffer).values()) if self.buffer else 0

    @property
    def has_extra_rows(self) -> bool:
        return self.buffer is not None

    def decayed(self, factor: float) -> Self:
        if self.buffer is None or not factor:
            return type(self)()
        keys, totals = self.buffer.keys - np.log(factor), self.buffer.totals * factor
        return type(self)(replace(self.buffer, keys=keys, totals=totals))

    def widened(self, first: Layer, count: int, *, is_last: bool) -> Self:
        if self.buffer is None:
            return self
        return type(self)(replace(self.buffer, rows=np.pad(self.buffer.rows, [(0, 0), (0, count)])))

    def extra_rows(self, context: Context, jacobian: Jacobian, code: Code) -> list[ExtraRows]:
        """Give each batch half as many old rows as it has new ones, or all to the only batch."""
        kept, inputs = self.buffer, jacobian.inputs
        assert kept is not None
        x, y = to_tensor(kept.rows, inputs.device), inputs.as_tensor(code(kept.targets))
        # With these weights, the kept rows stand for all rows of their groups.
        of_groups = kept.totals[kept.groups] / np.bincount(kept.groups)[kept.groups]
        weight = inputs.as_tensor(of_groups / context.call.weight.sum())

        def deal(n_batches: int, n_rows: int, rng: np.random.Generator) -> Iterator[WeightedRows]:
            if n_batches == 1:
                return iter([WeightedRows(x, y, weight)])
            per_batch = min(-(-n_rows // (2 * n_batches)), len(x))
            picks = np.resize(rng.permutation(len(x)), (n_batches, per_batch))
            return (
                WeightedRows(x[each], y[each], weight[each] * (len(x) / per_batch))
                for each in to_tensor(picks, weight.device)
            )

        return [deal]

    def with_rows(self, new: NewRows, context: Context) -> Self:
        # Choose among the call's own rows.
        call, inputs, size = context.call, new.jacobian.inputs, context.settings.replay_size
        keys = draw_keys(call.weight, call.rng("replay"))
        if not inputs.are_tokens:  # the distance between two tokens' numbers means nothing
            keys = _herd_keys(inputs, call.weight, keys, new.groups, size)
        kept = choose_rows(new.groups, keys, size)
        rows, targets = to_numpy(inputs.take(kept)), call.targets[kept]
        groups, keys, totals = new.groups[kept], keys[kept], np.bincount(new.groups, call.weight)
        if (old := self.buffer) is None:
            return type(self)(ReplayBuffer(rows, targets, groups, keys, totals))

        # Choose again among those and the old ones.
        old_targets = old.targets
        if targets.ndim == 2:  # a late label is false on the old rows
            old_targets = np.pad(
                old_targets, [(0, 0), (0, targets.shape[1] - old_targets.shape[1])]
            )
        rows, targets = np.concatenate([old.rows, rows]), np.concatenate([old_targets, targets])
        groups, keys = np.concatenate([old.groups, groups]), np.concatenate([old.keys, keys])
        totals = np.pad(totals, (0, max(len(old.totals) - len(totals), 0)))
        totals[: len(old.totals)] += old.totals
        kept = choose_rows(groups, keys, size)
        return type(self)(ReplayBuffer(rows[kept], targets[kept], groups[kept], keys[kept], totals))

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        call_size = forecast.call_size
        n_rows = call_size.n_rows + (len(self.buffer.rows) if self.buffer else 0)
        of_rows = min(settings.replay_size, n_rows) * (forecast.row_bytes + 2 * _BOOKKEEPING_BYTES)
        return of_rows + (call_size.n_classes or call_size.n_tasks) * _BOOKKEEPING_BYTES


def draw_keys(weight: Array, rng: np.random.Generator) -> Array:
    return -rng.gumbel(size=len(weight)) - np.log(weight)


def choose_rows(groups: Array, keys: Array, size: int) -> Array:
    """Deal ``size`` places to the groups in turn, so that a small one leaves the rest to others."""
    order = np.lexsort((keys, groups))
    return order[np.lexsort((keys[order], turns_within(groups[order])))[:size]]


# Choosing rows to replay that cover their group better than a random sample does.


def _herd_keys(inputs: DeviceRows, weight: Array, keys: Array, groups: Array, size: int) -> Array:
    """Deal each group's smallest keys out again, in the order of kernel herding.

    A group keeps the same keys, and so the same share against its rows from other calls. Any
    number of its first rows covers it well, so the buffer can shrink later.
    """
    places = np.bincount(groups[choose_rows(groups, keys, size)])
    keys, order = keys.copy(), np.lexsort((keys, groups))
    starts = np.searchsorted(groups[order], np.arange(len(places) + 1))
    most = min(_MAX_CANDIDATES, max(_MAX_CANDIDATE_VALUES // inputs.width, 1))
    for group in np.flatnonzero(places):
        members = order[starts[group] : starts[group + 1]]
        candidates = members[: min(HERDING_CANDIDATES_PER_PLACE * places[group], most)]
        mass = weight[candidates]
        if len(candidates) < len(members):  # undo the favour that heavy rows had in the draw
            mass = mass / -np.expm1(-np.exp(np.log(mass) + keys[members[len(candidates)]]))
        herded = herding_order(_gaussian_kernel(inputs.take(candidates)), mass, places[group])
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


def _gaussian_kernel(rows: Tensor) -> Array:
    """Return a Gaussian kernel whose width is the rows' own spread."""
    tiny = torch.finfo(rows.dtype).tiny
    centred = (rows - rows.mean(dim=0)).flatten(1)
    centred = centred / centred.abs().max().clamp(min=tiny)  # so that the squares stay in range
    products = centred @ centred.T
    squares = products.diagonal()
    distances = squares[:, None] + squares - 2 * products
    return to_numpy((distances / -squares.mean().clamp(min=tiny)).exp())
