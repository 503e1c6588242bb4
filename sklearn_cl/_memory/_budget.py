"""Refusing a call that would outgrow ``max_memory_bytes``, with remedies that are known to fit."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ._settings import MemorySettings


def check_budget(
    settings: MemorySettings,
    project: Callable[[Any], int],
    subject: str,
    remedies: Iterable[Mapping[str, Any]],
) -> None:
    """Raise if ``project(settings)`` bytes are too many.

    Each of the ``remedies`` holds other values of some parameters, and the first that fits is
    advised. A value may be a ``range``, of which the largest that fits is taken.
    """
    n_bytes, limit = project(settings), settings.max_memory_bytes
    if n_bytes <= limit:
        return

    def size(changes: Mapping[str, Any]) -> int:
        return project(replace(settings, **changes))

    fitting = filter(None, (_largest_fitting(dict(each), size, limit) for each in remedies))
    changes = next(fitting, {})
    advice = ", ".join(f"{name}={value!r}" for name, value in changes.items())
    if changes and all(isinstance(value, int) for value in changes.values()):
        advice = f"a smaller {next(iter(changes))}, such as {advice}"
    raise ValueError(
        f"{subject} would take {n_bytes:,} bytes, over max_memory_bytes={int(limit):,}. "
        + (f"Use {advice}, or raise" if advice else "Raise")
        + f" max_memory_bytes to {n_bytes}."
    )


def _largest_fitting(
    changes: dict[str, Any], size: Callable[[Mapping[str, Any]], int], limit: float
) -> dict[str, Any] | None:
    for name, values in changes.items():
        if isinstance(values, range):
            count = bisect_right(values, limit, key=lambda value: size(changes | {name: value}))
            return changes | {name: values[count - 1]} if count else None
    return changes if size(changes) <= limit else None
