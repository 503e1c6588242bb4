"""From format 2 to format 3. This works on plain data alone, as the step from format 1 does."""

from typing import Any

import numpy as np
from scipy import fft

from .._utils.typing import Array

Plain = dict[str, Any]
_RECORD, _STATE = "__record__", "__state__"


def to_format_3(stored: Plain) -> Plain:
    if (state := stored["fitted"].get(_STATE)) is None:
        return stored
    state = _with_notations(state)
    if state[_RECORD] == "ridge_state":  # which could hold its rows' features one by one
        is_count_sketch = stored["params"]["sketch"] == "count"
        state = state | {"memories": tuple(_rotated(m, is_count_sketch) for m in state["memories"])}
    return stored | {"fitted": stored["fitted"] | {_STATE: state}}


def _with_notations(plain: Any) -> Any:
    """A column's categories were hashed as they were spelled, and must go on being so."""
    if type(plain) is tuple:
        return tuple(map(_with_notations, plain))
    if type(plain) is not dict or _RECORD not in plain:
        return plain
    if plain[_RECORD] != "table_column":
        return {field: _with_notations(value) for field, value in plain.items()}
    is_zoned = plain["is_zoned"] if plain["kind"] == "date" else None
    notation = {_RECORD: "notation", "is_zoned": is_zoned, "is_verbatim": plain["kind"] != "empty"}
    return plain | {"notation": notation | {"decimal_mark": "." if plain["low"] else None}}


def _rotated(memory: Plain, is_count_sketch: bool) -> Plain:
    curvature = memory.get("curvature", {})
    if memory[_RECORD] == "linear.exact" and curvature["is_factor"]:
        curvature = curvature | {"matrix": _principal_rows(curvature["matrix"])}
    elif memory[_RECORD] == "linear.sketch" and is_count_sketch:
        mixed = (fft.idct(_principal_rows(b), axis=0, norm="ortho") for b in curvature["blocks"])
        curvature = curvature | {"blocks": tuple(mixed)}
    else:
        return memory
    return memory | {"curvature": curvature}


def _principal_rows(rows: Array) -> Array:
    return np.linalg.eigh(rows @ rows.T).eigenvectors.T[::-1] @ rows


RIDGES = {"ContinualClassifier": "ContinualRidgeClassifier", "ContinualRegressor": "ContinualRidge"}
"""In format 2 these two were ridges under other defaults, and so that is what they open as."""


def ridge_in_place_of(cls: type, params: Plain) -> str | None:
    """Return the name of the ridge that a stored estimator of this class is, if it is one."""
    names = (RIDGES.get(each.__name__) for each in cls.__mro__ if "penalty" in params)
    return next(filter(None, names), None)
