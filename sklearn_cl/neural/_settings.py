"""The parameters that all nets have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._memory import MemorySettings
from .._utils.describe import describe


@dataclass(frozen=True, eq=False, kw_only=True)
class NetSettings(MemorySettings):
    loss: str
    optimizer: Any
    learning_rate: float | str
    learning_rate_schedule: str
    max_epochs: int | str
    batch_size: int | None
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    replay_size: int
    callbacks: Sequence[Any] | None
    device: str | torch.device

    def structure(self) -> dict[str, str]:
        return super().structure() | {"loss": describe(self.loss)}
