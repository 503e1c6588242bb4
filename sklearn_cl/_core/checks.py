"""Checking weights, targets and parameters, and drawing seeds."""

from collections.abc import Mapping
from numbers import Number, Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted, check_non_negative

from .._typing import Array, Seed
from .tables import as_frame, as_series, is_missing


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return a weight for each row. Unlike in scikit-learn's own check, all may be zero."""
    if sample_weight is None or isinstance(sample_weight, Number):
        sample_weight = np.full(n_rows, 1.0 if sample_weight is None else sample_weight)
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weight.shape}, but X has {n_rows} rows. "
            "Pass one weight per row."
        )
    check_non_negative(weight, "`sample_weight`")
    return weight


def check_targets_present(y: Any) -> None:
    """Name the column of a missing target, as scikit-learn's errors do not."""
    frame, series = as_frame(y), as_series(y)
    parts = [series] if frame is None else frame.iter_columns()
    columns: list[tuple[Any, Array]] = [(s.name, s.to_numpy()) for s in parts if s is not None]
    if not columns and isinstance(y, np.ndarray | list | tuple):
        columns = [(None, np.asarray(y, getattr(y, "dtype", object)).ravel())]
    for name, values in columns:
        if values.dtype == object:
            count = sum(type(v) is not str and np.ndim(v) == 0 and is_missing(v) for v in values)
        else:
            count = np.sum(values != values)
        if count:
            where = "y" if name in {None, ""} else f"y (column {name!r})"
            raise ValueError(
                f"{where} holds {count} missing values (None or NaN), from which nothing can be "
                "learned. Drop those rows."
            )


def has_learned(estimator: Any) -> bool:
    if not hasattr(estimator, "__sklearn_tags__") or not get_tags(estimator).requires_fit:
        return False
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def check_no_overflow(squares: Array | float) -> None:
    if not np.isfinite(squares).all():
        raise ValueError("The squares of X or y overflow. Scale them down.")


def describe(value: Any) -> str:
    """Describe a parameter's value, alike in every process, so that a change can be noticed."""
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
        if now.get(name, value) != value:
            raise ValueError(
                f"{name} was {value} when learning began and is now {now[name]}, but it cannot "
                "change between calls. Set it back, or start anew with fit."
            )


def draw_seed(random_state: Seed) -> int:
    """Turn ``random_state`` into one integer. None takes fresh entropy, not global state."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return int(random_state)


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not float(value) > 0:
            raise ValueError(f"{name} must be a positive number. Got {value!r}.")
