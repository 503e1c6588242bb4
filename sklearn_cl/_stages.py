"""Rules for looking back at a model as it was after earlier tasks."""

from collections.abc import Sized
from typing import Any

from ._typing import Array


def keeps_snapshots(setting: bool | str, is_fit: bool) -> bool:
    """Resolve ``keep_snapshots``: "auto" keeps them in ``fit`` only."""
    return is_fit if setting == "auto" else bool(setting)


def all_stages(snapshots: tuple[Any, ...], current: Any, tasks: Sized) -> tuple[Any, ...]:
    """Return the model as it was when each task gave way to the next, and as it is now."""
    if len(snapshots) + 1 != len(tasks):
        raise ValueError(
            "The weights after earlier tasks were not kept. Set keep_snapshots=True before "
            "the first call, or learn all tasks in one fit(X, y, task_id=...)."
        )
    return (*snapshots, current)


def score_of_unmet_class(scores: Array) -> Array:
    """Return a score that loses to every class met, and is finite, as metrics require."""
    return scores.min(axis=1, keepdims=True) - 1
