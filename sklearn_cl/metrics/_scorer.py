"""Scorers for searches, and the score of one task on which they build."""

import warnings
from collections.abc import Callable, Hashable
from functools import cache, partial
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import (
    average_precision_score,
    check_scoring,
    make_scorer,
    matthews_corrcoef,
    roc_auc_score,
)
from sklearn.utils.metadata_routing import MetadataRequest

from .._compose import Chain
from .._core.rows import take_rows, together
from .._core.tables import get_column, read_pair, take_pair
from .._core.task_estimator import stages_of
from .._core.task_ids import HOW_TO_ROUTE_IDS, find_task, split_by_task
from .._sklearn_compat import scorer_parts
from .._typing import Array, Table
from ._matrix import (
    LazyScores,
    average_incremental_score,
    average_score,
    backward_transfer,
    forgetting,
    forward_transfer,
)

# Each measure, its sign, and the options that a scorer may pass to it.
_MEASURES: dict[str, tuple[Callable[..., float], int, set[str]]] = {
    "average_score": (average_score, 1, set()),
    "average_incremental_score": (average_incremental_score, 1, set()),
    "neg_forgetting": (forgetting, -1, {"reference"}),
    "backward_transfer": (backward_transfer, 1, set()),
    "forward_transfer": (forward_transfer, 1, {"baseline"}),
}
_WARNING_OF_NAN = (
    "If a search has only warned of this, its scores are NaN and its best_params_ mean nothing. "
    'Give it error_score="raise" to stop at once.'
)


def make_continual_scorer(name: str, scoring: Any = None, **options: Any) -> "ContinualScorer":
    """Make a scorer for ``GridSearchCV`` and its kin from a measure of the score matrix.

    The scorer needs each test row's task. It takes that from ``task_id`` under metadata
    routing, or from the ``task_column`` of a ``TaskSequence``. If ids are missing, a fold
    lacks a task or the metric is undefined on one, it raises an error that says so. Give
    the search ``error_score="raise"``: by default it only warns, and scores such folds NaN.

    Refit on "average_score": a model that learns nothing also forgets nothing. If the data
    drifts, refit on "forward_transfer", each task's score just before it is learned.

    Parameters
    ----------
    name : {"average_score", "average_incremental_score", "neg_forgetting", \
"backward_transfer", "forward_transfer"}
        The measure. Greater is better for all. All but the first need the model's
        snapshots, which ``fit`` keeps by default.
    scoring : str or callable, default=None
        The score of one task, as for ``GridSearchCV``. None takes the estimator's own.
        Macro and one-vs-rest averages run over the task's own classes.
    **options : dict
        ``reference`` for "neg_forgetting", or ``baseline`` for "forward_transfer".

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y, task_id=None, sample_weight=None)``. It has
        ``set_score_request``, as scikit-learn's scorers do.

    Examples
    --------
    >>> from sklearn_cl import ContinualRidgeClassifier
    >>> from sklearn_cl.metrics import make_continual_scorer
    >>> X, y, task = [[4, 0], [0, 4], [4, 4]], [0, 1, 2], [0, 0, 1]
    >>> model = ContinualRidgeClassifier(penalty="none").fit(X, y, task_id=task)
    >>> make_continual_scorer("neg_forgetting")(model, X, y, task_id=task)
    -1.0
    """
    if name not in _MEASURES:
        raise ValueError(
            f"name must be one of {sorted(_MEASURES)}, for which greater is better. Got {name!r}."
        )
    measure, _, allowed = _MEASURES[name]
    if options.keys() - allowed:
        raise ValueError(f"{name!r} takes the options {sorted(allowed)}. Got {sorted(options)}.")
    if "reference" in options:
        measure([[0.0]], **options)  # fail here, not in the middle of a search
    check_one_scorer(scoring)
    return ContinualScorer(name, scoring, options)


def check_one_scorer(scoring: Any) -> None:
    if scoring is None:
        return
    if not isinstance(scoring, str) and not callable(scoring):
        raise ValueError(
            f"scoring must be one name or one scorer, as a task has one score. Got {scoring!r}. "
            "Make a call for each."
        )
    check_scoring(scoring=scoring)


class ContinualScorer:
    """A scorer for searches. It fills in as much of the score matrix as its measure reads."""

    def __init__(self, name: str, scoring: Any, options: dict[str, Any]) -> None:
        self._name, self._scoring, self._options = name, scoring, options
        self._requests: dict[str, bool | str | None] = {"task_id": True, "sample_weight": None}

    def __call__(
        self,
        estimator: Any,
        X: Table,
        y: Any = None,
        task_id: Any = None,
        sample_weight: Any = None,
    ) -> float:
        measure, sign, _ = _MEASURES[self._name]
        estimator = getattr(estimator, "best_estimator_", estimator)  # a nested search
        try:
            X, y, task_id, sample_weight = together(X, y, task_id, sample_weight)
            scores = self._score_matrix(estimator, *read_pair(X, y), task_id, sample_weight)
            return 0.0 + sign * measure(scores, **self._options)  # 0.0 + turns -0.0 into 0.0
        except Exception as error:
            error.add_note(_WARNING_OF_NAN)
            raise

    def _score_matrix(
        self, estimator: Any, X: Table, y: Any, task_id: Any, sample_weight: Any
    ) -> LazyScores:
        chain = Chain(estimator)
        tasks = _rows_by_task(chain.learner, X, task_id)
        if len(tasks) < 2 and "average" not in self._name:
            raise ScoringError(f"{self._name!r} needs two tasks or more, and there is one.")

        @cache
        def stages() -> list[Any]:
            """Return the estimator as it was after each task."""
            return [chain.with_learner(stage).estimator for stage in stages_of(chain.learner)]

        def entry(after: int, position: int) -> float:
            task, rows = tasks[position]
            stage = estimator if after == len(tasks) - 1 else stages()[after]
            weight = None if sample_weight is None else take_rows(np.asarray(sample_weight), rows)
            return score_task(stage, self._scoring, *take_pair(X, y, rows), task, weight)

        return LazyScores(len(tasks), entry)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Say whether, or under which name, ``sample_weight`` and ``task_id`` are routed here."""
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("First call sklearn.set_config(enable_metadata_routing=True).")
        if requests.keys() - self._requests.keys():
            raise TypeError(f"A scorer can request {list(self._requests)}. Got {list(requests)}.")
        self._requests |= requests
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        for name, alias in self._requests.items():
            request.score.add_request(param=name, alias=alias)
        return request

    def _accept_sample_weight(self) -> bool:
        """Searches ask this when routing is off."""
        return True

    def __repr__(self) -> str:
        options = {"scoring": self._scoring, **self._options}
        given = "".join(f", {key}={value!r}" for key, value in options.items() if value is not None)
        return f"make_continual_scorer({self._name!r}{given})"


def _rows_by_task(learner: Any, X: Table, task_id: Any) -> list[tuple[Hashable, Array]]:
    """Return the test rows of each task, in the order in which the tasks were learned."""
    column = getattr(learner, "task_column", None)
    if task_id is None and column is not None:
        task_id = get_column(X, column)
    if task_id is None:
        raise ScoringError(f"The scorer got no task ids. {HOW_TO_ROUTE_IDS}")
    groups = split_by_task(task_id, X.shape[0], sort_strings=True)
    learned = getattr(learner, "tasks_", None)
    if learned is None:
        raise ScoringError(
            f"{type(learner).__name__} was fitted on all tasks at once, as it knows nothing of "
            "them. Wrap it: TaskSequence(estimator)."
        )
    if learned == [None]:
        raise ScoringError(f"The estimator was fitted without task ids. {HOW_TO_ROUTE_IDS}")
    by_position = {find_task(learned, task): (task, rows) for task, rows in groups}
    fix = "Use cv=TaskKFold(), in which every fold holds rows of every task."
    if len(learned) in by_position:
        task = by_position[len(learned)][0]
        raise ScoringError(f"Task {task!r} has test rows, but had no training rows. {fix}")
    for position, task in enumerate(learned):
        if position not in by_position:
            raise ScoringError(f"Task {task!r} was learned, but has no test rows. {fix}")
    return [by_position[position] for position in range(len(learned))]


# One entry of the score matrix: a scikit-learn scorer on the rows of a single task.


_NEED_TWO_CLASSES = (average_precision_score, matthews_corrcoef, roc_auc_score)


class ScoringError(ValueError):
    """The rows, ids or metric cannot give a score, however good the model is."""


def score_task(
    estimator: Any, scoring: Any, X: Table, y: Any, task: Hashable, sample_weight: Any = None
) -> float:
    """Score one task, which may hold only some of the estimator's classes."""
    scorer: Any = None if scoring is None else check_scoring(scoring=scoring)
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UndefinedMetricWarning)
            # Predicting a class of another task is an ordinary mistake here.
            warnings.filterwarnings("ignore", "y_pred contains classes not in y_true")
            warnings.filterwarnings("ignore", "A single label was found")
            if scorer is not None and is_classifier(estimator):
                scorer = _for_task(scorer, estimator.classes_, np.unique(y))
            if scorer is None:
                score = estimator.score(X, y, **weights)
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
