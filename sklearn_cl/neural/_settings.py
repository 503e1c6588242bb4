"""The parameters that all nets have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch

from .._core.checks import describe
from .._core.memory import MemorySettings
from .._storage import record
from ._tuned import DEFAULT_MAX_GROUPS, DEFAULT_MIN_GROUP_SIZE


@record("net_method")
class Method(NamedTuple):
    """The parameters that may be "auto", as the first call has settled them."""

    penalty: str
    head: str
    loss: str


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
    # A stored subclass may lack these.
    rehearsal: bool | str = False
    max_groups: int = DEFAULT_MAX_GROUPS
    min_group_size: int = DEFAULT_MIN_GROUP_SIZE
    # Not every net has these.
    head: str = "trained"
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None
    n_jobs: int | None = None
    settled: tuple[str, ...] = ()
    """Those of the method's parameters that the estimator leaves to "auto"."""

    def under(self, method: Method) -> Self:
        settled = tuple(name for name in Method._fields if getattr(self, name) == "auto")
        return replace(self, **method._asdict(), settled=settled)

    @property
    def solves_head(self) -> bool:
        return self.head == "solved"

    @property
    def needs_fixed_objective(self) -> bool:
        """Whether the optimizer needs one and the same objective at every step."""
        cls = getattr(self.optimizer, "func", self.optimizer)
        return isinstance(cls, type) and issubclass(cls, torch.optim.LBFGS)

    def structure(self) -> dict[str, str]:
        return super().structure() | {"loss": describe(self.loss), "head": describe(self.head)}
