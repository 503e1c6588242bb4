"""The only place that relies on scikit-learn's private API."""

import inspect
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.metrics._scorer import _Scorer
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "SETTINGS_AND_CACHES",
    "HasMethods",
    "Interval",
    "ScorerParts",
    "StrOptions",
    "check_sample_weight",
    "num_samples",
    "safe_indexing",
    "scorer_parts",
    "stop_search",
]

# Attributes that are no part of a model: routing requests, and what SGD rebuilds at each call.
SETTINGS_AND_CACHES = frozenset({"_metadata_request", "_loss_function_"})


class ScorerParts(NamedTuple):
    """The arguments that ``make_scorer`` was given."""

    metric: Callable[..., float]
    response_method: Any
    greater_is_better: bool
    options: dict[str, Any]


def scorer_parts(scorer: Any) -> ScorerParts | None:
    """Take one of scikit-learn's scorers apart. Other callables give None."""
    if not isinstance(scorer, _Scorer):
        return None
    return ScorerParts(
        scorer._score_func, scorer._response_method, scorer._sign > 0, scorer._kwargs
    )


def stop_search(error: Exception) -> Any:
    """Raise ``error`` from a scorer in a way that a search cannot swallow.

    A search turns a scorer's exception into NaN, and then picks its first candidate. It
    does stop at a score that is not a number, and prints that. So there, return the error.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "_score" and frame.f_globals["__name__"].startswith(
            "sklearn.model_selection"
        ):
            if frame.f_locals.get("error_score") != "raise":
                return error
            break
    raise error
