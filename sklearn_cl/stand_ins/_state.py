"""All that a model of stand-ins has learned.

Time is counted in periods. One starts with each task, and with each call that has no task id.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar, TypeVar

import numpy as np

from .._core.labels import Labels
from .._core.state import TaskState
from .._storage import record
from ..reading import Schema
from .drawing import Recipe
from .keeping import Store
from .learning import LastChoice, Settings, Trainer, TrainingSet
from .monitoring import FoldBias, Served, TaskRecord

Result = TypeVar("Result")


@record("stand_in_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class StandInState(TaskState):
    """The model follows from the stand-ins, the parameters and the seed alone."""

    copied_from: ClassVar = {"model": "estimator", "template": "estimator"}

    schema: Schema
    settings: Settings
    seed: int
    template: Any = None
    """A seeded clone of the user's estimator, or None for the default learner."""
    labels: Labels | None = None
    n_targets: int | None = None
    periods: tuple[int, ...] = ()
    """For each period, from the oldest to the latest, the position of its task in ``tasks``."""
    arrivals: tuple[int, ...] = ()
    """The order in which tasks first came, up to the last time that one was forgotten."""
    chosen_decay: float = 1.0
    """Under ``decay="auto"``."""
    store: Store = field(default_factory=Store)
    records: tuple[TaskRecord, ...] = ()
    """One for each task."""
    served: Served | None = None
    """Only in a file for serving, which has no stand-ins."""
    last_choice: LastChoice | None = None
    n_rows: float = 0.0
    n_unfitted: float = 0.0
    """After decay, the rows so far, and those since a refit was last due."""
    is_refit_due: bool = False
    """True only in the middle of a call."""
    shuffled: FoldBias | None = None
    """Not None only in a model of format 3, until its shuffled stand-ins are drawn afresh."""

    @property
    def decay(self) -> float:
        return self.chosen_decay if isinstance(self.settings.decay, str) else self.settings.decay

    @property
    def recipe(self) -> Recipe:
        settings = self.settings
        return Recipe(settings.group_size, settings.max_stand_ins, self.seed, settings.n_threads)

    @property
    def trainer(self) -> Trainer:
        return Trainer(
            self.schema, self.settings, self.template, self.seed, self.decay, self.labels
        )

    def training_set(self) -> TrainingSet:
        """Put all stand-ins in one table, weighed by their age and their class."""
        return self.trainer.training_set(self.store.batches, np.ones(len(self.periods), bool))

    @classmethod
    def dispensable(cls, plain: dict[str, Any]) -> tuple[str, ...]:
        """Name the fields that are made anew from the stand-ins if a file cannot hold them."""
        return ("template",) if plain["served"] else ("model", "template")


def check_has_stand_ins(state: StandInState, needed_by: str) -> None:
    if state.served is not None:
        raise ValueError(
            f"This model was saved with predict_only=True, so it has no stand-ins, and "
            f"{needed_by} needs them. Load a file that was saved without that."
        )


def once_per_state(compute: Callable[[StandInState], Result]) -> Callable[[StandInState], Result]:
    """Cache a function's result on the state, as ``cached_property`` does. It is never stored."""

    @wraps(compute)
    def cached(state: StandInState) -> Result:
        if compute.__name__ not in vars(state):
            vars(state)[compute.__name__] = compute(state)
        return vars(state)[compute.__name__]

    return cached
