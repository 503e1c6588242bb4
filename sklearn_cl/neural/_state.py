"""What a net has learned."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from torch import Tensor

from .._core.state import LearnerState
from .._storage import record
from .._typing import Array
from ._drift import TargetMoments
from ._settings import Method
from ._solved_head import SolvedHead
from .memory import InputMoments

_HISTORY_PER_TASK = 1000
# skorch's own bookkeeping. "dur" is left out too, as it differs between equal runs.
_NOT_KEPT = ("_best", "_batch_count")

Epoch = dict[str, Any]


@record("net_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class NetState(LearnerState):
    """Its ``model`` is a ``Network``."""

    estimated_forgetting: Any = 0.0
    """Until the state is settled, it may be a function that works it out."""
    row_shape: tuple[int, ...] | None = None
    method: Method | None = None
    folder_names: dict[int, str] = field(default_factory=dict)
    """The folder that each label stands for, if labels were taken from an ``ImageFolder``."""
    solved_head: SolvedHead | None = None
    moments: InputMoments | None = None
    target_moments: TargetMoments | None = None
    """A regressor's, over the rows that still count."""
    calibration_losses: Array | None = None
    """The old rows' summed log loss at each temperature."""
    noise: float | None = None
    """The mean squared error of an output on rows that the net had not been fitted to."""
    alpha: float | None = None
    history: tuple[Epoch, ...] = ()
    """A record per epoch, whose "task" is a place in ``tasks``."""

    @property
    def memory_bytes(self) -> int:
        others = (each.nbytes for each in (self.moments, self.solved_head) if each)
        return super().memory_bytes + sum(others)

    def settled(self) -> Self:
        rise = self.estimated_forgetting
        return replace(self, estimated_forgetting=rise()) if callable(rise) else self

    def for_predicting(self) -> Self:
        light = super().for_predicting()
        return replace(light, moments=None, solved_head=None, estimated_forgetting=np.nan)

    def history_with_ids(self) -> list[Epoch]:
        return [row | {"task": self.tasks[row["task"]]} for row in self.history]


def extend_history(
    old: tuple[Epoch, ...], position: int, new: Iterable[Epoch]
) -> tuple[Epoch, ...]:
    """Append a call's epochs, and trim the task's earlier ones so that size stays bounded."""
    of_task = [i for i, row in enumerate(old) if row["task"] == position]
    dropped = set(of_task[:-_HISTORY_PER_TASK])
    history = [row for i, row in enumerate(old) if i not in dropped]
    for epoch in new:
        row: Epoch = {"task": position}
        for name, value in epoch.items():
            if isinstance(value, Tensor | np.generic | np.ndarray) and not value.ndim:
                value = value.item()
            if isinstance(value, Real | str) and name != "dur" and not name.endswith(_NOT_KEPT):
                row[name] = value
        history.append(row | {"task": position})
    return tuple(history)
