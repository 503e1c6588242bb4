"""The only place that relies on scikit-learn's private API."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.metrics._scorer import _Scorer
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import _check_feature_names as check_feature_names
from sklearn.utils.validation import _check_n_features as check_n_features
from sklearn.utils.validation import _get_feature_names as feature_names
from sklearn.utils.validation import _num_samples as num_samples

# These are handed on as they are.
__all__ = [
    "HasMethods",
    "Interval",
    "StrOptions",
    "check_feature_names",
    "check_n_features",
    "feature_names",
    "num_samples",
    "safe_indexing",
]

# Attributes that are no part of a model: SGD rebuilds this one at each call.
CACHES = frozenset({"_loss_function_"})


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


def validate_params(estimator: Any) -> None:
    estimator._validate_params()


def list_requests(requests: MetadataRequest) -> dict[str, dict[str, Any]]:
    """Return what ``set_fit_request`` and its kin have set, by method and then by name."""
    return requests._serialize()


def make_requests(by_method: dict[str, dict[str, Any]]) -> MetadataRequest:
    requests = MetadataRequest(owner="a loaded estimator")
    for method, aliases in by_method.items():
        for name, alias in aliases.items():
            getattr(requests, method).add_request(param=name, alias=alias)
    return requests


def renewed_requests(attributes: dict[str, Any]) -> dict[str, Any]:
    """Give unpickled requests the methods that have been added since, as imbalanced-learn does."""
    if not isinstance(old := attributes.get("_metadata_request"), MetadataRequest):
        return attributes
    if not vars(old):  # it refers back to its estimator, and is filled only after that
        return attributes
    new = MetadataRequest(owner=old.owner)
    vars(new).update(vars(old))
    return attributes | {"_metadata_request": new}
