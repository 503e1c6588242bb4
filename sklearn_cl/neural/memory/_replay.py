"""``replay_size``."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ..._storage import record
from ..._utils.typing import Array
from .._settings import NetSettings
from ..derivatives import Jacobian
from ..tensors import Layer, to_tensor
from ._interface import Context, ExtraRows, Forecast, NetMemory, NewRows, Rows
from ._replay_buffer import ReplayBuffer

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

    def absorbed(self, new: NewRows, context: Context) -> Self:
        size = context.settings.replay_size
        drawn = ReplayBuffer.drawn(context.call, new.jacobian.inputs, new.groups, size)
        return type(self)(self.buffer.merged(drawn, size) if self.buffer else drawn)

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        outlook = forecast.outlook
        n_rows = outlook.n_rows + (len(self.buffer.rows) if self.buffer else 0)
        of_rows = min(settings.replay_size, n_rows) * (forecast.row_bytes + 2 * _BOOKKEEPING_BYTES)
        return of_rows + (outlook.n_classes or outlook.n_tasks) * _BOOKKEEPING_BYTES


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
