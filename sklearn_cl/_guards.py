"""Guards that keep a fitted estimator whole."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np

from ._typing import Array


@contextmanager
def all_or_nothing(estimator: object) -> Iterator[None]:
    """Restore the estimator's attributes if the block raises or is interrupted.

    The copy is shallow: code under this guard rebinds attributes and never changes
    their values in place.
    """
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def describe(value: Any) -> str:
    """Describe a parameter's value by its content, the same way in every process."""
    if value is None or isinstance(value, str | Number | np.generic):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, np.ndarray):
        return describe(value.tolist())
    if isinstance(value, list | tuple):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, Mapping):
        return describe(list(value.items()))
    if hasattr(value, "get_params") and not isinstance(value, type):
        params = value.get_params(deep=False).items()
        return f"{type(value).__name__}({', '.join(f'{k}={describe(v)}' for k, v in params)})"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(describe, value)))}}}"
    text = getattr(value, "__name__", repr(value))
    return type(value).__name__ if " at 0x" in text else text


def check_structure_kept(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Refuse a change to a parameter that shaped what has been learned."""
    for name, value in before.items():
        if now[name] != value:
            raise ValueError(
                f"{name} was {value} when learning began and is now {now[name]}, but it cannot "
                "change between calls. Set it back, or start anew with fit."
            )


def check_y_given(estimator: object, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )


def check_task_weight(task: Hashable, weight: Array) -> Array:
    if not weight.any():
        raise ValueError(
            f"Every row of task {task!r} has weight zero. Give some row a positive "
            "sample_weight and class_weight, or leave the task out."
        )
    return weight


def check_no_overflow(squares: Array | float) -> None:
    if not np.isfinite(squares).all():
        raise ValueError("The squares of X or y overflow float64. Scale them down.")


def check_memory(n_bytes: int, limit: float, what: str, remedy: str) -> None:
    """Refuse a curvature that would outgrow ``max_memory_bytes``, before it is allocated."""
    if n_bytes > limit:
        raise ValueError(
            f"{what} would take {n_bytes:,} bytes, over max_memory_bytes={int(limit):,}. "
            f"Use {remedy}, or raise max_memory_bytes."
        )
