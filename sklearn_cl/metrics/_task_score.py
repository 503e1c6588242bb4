"""One entry of the score matrix: a scikit-learn scorer on the rows of a single task."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import (
    average_precision_score,
    check_scoring,
    make_scorer,
    matthews_corrcoef,
    roc_auc_score,
)

from .._sklearn_compat import scorer_parts
from .._typing import Array, Table

_NEED_TWO_CLASSES = (average_precision_score, matthews_corrcoef, roc_auc_score)


class ScoringError(ValueError):
    """The rows, ids or metric cannot give a score, however good the model is."""


def score_task(
    estimator: Any, scoring: Any, X: Table, y: Any, task: Hashable, sample_weight: Any = None
) -> float:
    """Score one task, which may hold only some of the estimator's classes."""
    scorer = check_scoring(estimator, scoring)
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UndefinedMetricWarning)
            # Predicting a class of another task is an ordinary mistake here.
            warnings.filterwarnings("ignore", "y_pred contains classes not in y_true")
            warnings.filterwarnings("ignore", "A single label was found")
            if scoring is None:
                score = estimator.score(X, y, **weights)
            elif is_classifier(estimator):
                score = _for_task(scorer, estimator.classes_, np.unique(y))(
                    estimator, X, y, **weights
                )
            else:
                score = scorer(estimator, X, y, **weights)
        if not np.isfinite(score):
            raise ValueError(f"it is {score}")
    except (ValueError, UndefinedMetricWarning) as error:
        if hasattr(estimator, "predict"):
            estimator.predict(X)  # if the model cannot take these rows, its own error says why
        raise ScoringError(
            f"scoring={scoring!r} cannot be computed on task {task!r}: {error}\n"
            "Choose a metric that is defined on every task, or give the task more rows."
        ) from error
    return float(score)


def _for_task(scorer: Any, classes: Array, own_classes: Array) -> Any:
    """Tell the metric which classes the columns are, or which classes to average over."""
    parts = scorer_parts(scorer)
    if parts is None or "labels" in parts.options:
        return scorer
    metric, options = parts.metric, dict(parts.options)
    parameters = signature(metric).parameters
    if metric in _NEED_TWO_CLASSES and len(own_classes) < 2:
        raise ValueError("it needs two classes, and the task has one")
    if parts.response_method != "predict" and not np.isin(own_classes, classes).all():
        raise ValueError("the task holds classes that the model has not met")
    if parts.response_method == "predict":
        if "average" in parameters:
            average = options.get("average", parameters["average"].default)
            if average == "binary":
                _check_binary(classes, own_classes, options.get("pos_label", 1))
            elif average in {"macro", "weighted"} and "labels" in parameters:
                options["labels"] = own_classes
        if "zero_division" in parameters:
            # A task that is wholly forgotten has precision 0, not an undefined one.
            options.setdefault("zero_division", 0.0)
    elif len(classes) > 2 and (
        metric is average_precision_score
        or (metric is roc_auc_score and options.get("multi_class") == "ovr")
    ):
        metric, options = partial(_one_vs_rest, metric, classes, options.get("average")), {}
    elif "labels" in parameters:
        options["labels"] = classes
    return make_scorer(
        metric,
        response_method=parts.response_method,
        greater_is_better=parts.greater_is_better,
        **options,
    )


def _check_binary(classes: Array, own_classes: Array, positive: Any) -> None:
    if len(classes) > 2:
        raise ValueError(
            f"it is for two classes, and there are {len(classes)}. Try its _macro form"
        )
    if positive not in own_classes.tolist():
        raise ValueError(f"the task has no row of the positive class, {positive!r}")


def _one_vs_rest(
    metric: Callable[..., float],
    classes: Array,
    average: str | None,
    y_true: Any,
    y_score: Array,
    sample_weight: Any = None,
) -> float:
    """Average over the task's own classes: the others have no positive rows in it."""
    truth = np.asarray(y_true).reshape(-1, 1) == classes
    own = truth.any(axis=0)
    return metric(
        truth[:, own], y_score[:, own], average=average or "macro", sample_weight=sample_weight
    )
