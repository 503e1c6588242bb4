"""What a net has learned."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from torch import Tensor

from .._base import LearnerState
from .._storage import record
from .._utils.typing import Array
from ._target_units import TargetMoments
from .memory import InputMoments

_HISTORY_PER_TASK = 1000
# skorch's own bookkeeping. "dur" is left out too, as it differs between equal runs.
_NOT_KEPT = ("_best", "_batch_count")


@record("net_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class NetState(LearnerState):
    estimated_forgetting: Any = 0.0
    """Until the state is settled, it may be a function that works it out."""
    row_shape: tuple[int, ...] | None = None
    moments: InputMoments | None = None
    target_moments: TargetMoments | None = None
    """A regressor's, over the rows that still count."""
    calibration_losses: Array | None = None
    """The old rows' summed log loss at each temperature."""
    noise: float | None = None
    """The mean squared error of an output on rows that the net had not been fitted to."""
    alpha: float | None = None
    history: tuple[dict[str, Any], ...] = ()
    """A record per epoch, whose "task" is a place in ``tasks``."""
    last_digest: int | None = None
    """Of the last call's rows, to notice when they come again."""
    has_warned_of_repeat: bool = False
    is_of_format_1: bool = False
    """If so, ``max_epochs="auto"`` goes on meaning what it did there."""

    @property
    def memory_bytes(self) -> int:
        return super().memory_bytes + (self.moments.nbytes if self.moments else 0)

    def settled(self) -> Self:
        rise = self.estimated_forgetting
        return replace(self, estimated_forgetting=rise()) if callable(rise) else self

    def for_predicting(self) -> Self:
        return replace(super().for_predicting(), moments=None, estimated_forgetting=np.nan)

    def history_with_ids(self) -> list[dict[str, Any]]:
        return [row | {"task": self.tasks[row["task"]]} for row in self.history]

    def with_epochs(self, position: int, epochs: Any) -> Self:
        """Append a call's epochs, and trim the task's earlier ones so that size stays bounded."""
        earlier = [i for i, row in enumerate(self.history) if row["task"] == position]
        dropped = set(earlier[:-_HISTORY_PER_TASK])
        kept = (row for i, row in enumerate(self.history) if i not in dropped)
        return replace(
            self, history=(*kept, *(_scalars(row) | {"task": position} for row in epochs))
        )


def _scalars(epoch: dict[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {"task": None}
    for name, value in epoch.items():
        if isinstance(value, Tensor | np.generic | np.ndarray) and not value.ndim:
            value = value.item()
        if isinstance(value, Real | str) and name != "dur" and not name.endswith(_NOT_KEPT):
            row[name] = value
    return row
