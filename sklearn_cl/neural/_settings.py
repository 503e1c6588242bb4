"""The values of a net's parameters during one call. _parameters.py checks and documents them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import optim

from .._core.checks import describe
from .._core.memory import MemorySettings
from .._storage import record
from ._tuned import DEFAULT_MAX_GROUPS, DEFAULT_MIN_GROUP_SIZE

OPTIMIZERS = {"adam": optim.Adam, "sgd": optim.SGD}
ADAM = (optim.Adam, optim.AdamW)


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
    left_to_auto: tuple[str, ...] = ()
    """The names of the parameters whose "auto" ``with_method`` has replaced."""

    def with_method(self, method: Method) -> Self:
        """Return settings in which the penalty, the head and the loss are no longer "auto"."""
        left_to_auto = tuple(name for name in Method._fields if getattr(self, name) == "auto")
        return replace(self, **method._asdict(), left_to_auto=left_to_auto)

    @property
    def solves_head(self) -> bool:
        return self.head == "solved"

    @property
    def make_optimizer(self) -> Any:
        """The optimizer's class, or the user's function that makes it, such as a ``partial``."""
        is_name = isinstance(self.optimizer, str)
        return OPTIMIZERS.get(self.optimizer) if is_name else self.optimizer

    def uses_optimizer(self, *classes: type) -> bool:
        cls = getattr(self.make_optimizer, "func", self.make_optimizer)
        return isinstance(cls, type) and issubclass(cls, classes)

    @property
    def needs_fixed_objective(self) -> bool:
        """Whether the optimizer needs one and the same objective at every step."""
        return self.uses_optimizer(optim.LBFGS)

    def structure(self) -> dict[str, str]:
        return super().structure() | {"loss": describe(self.loss), "head": describe(self.head)}
