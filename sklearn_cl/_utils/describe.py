"""Descriptions of parameters, by which a change between calls is noticed."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np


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
