"""The classifier on stand-ins."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._core.classifier import accuracy_on, margins
from .._core.labels import Labels, is_multilabel, read_indicators, read_labels, relabelled
from .._core.state import fitted
from .._sklearn_compat import StrOptions
from .._storage import stored_estimator
from .._typing import Array, Seed, Table
from ..reading import ColumnList, TypedTable
from ._docs import documented, stand_in_docs
from ._editing import relabel_classes
from ._estimator import StandInEstimator
from ._partial_fit import refit
from ._queries import tables_by_stage
from ._rows import MOST_CHANCES, RETIRED, Rows
from ._state import StandInState, check_has_stand_ins
from .learning import Model


def _gives_probabilities(model: "ContinualClassifier") -> bool:
    estimator = model.estimator if model._state is None else model._state.template
    if estimator is not None and not hasattr(estimator, "predict_proba"):
        raise AttributeError(f"Its estimator, a {type(estimator).__name__}, has no predict_proba.")
    return True


@stored_estimator
@stand_in_docs
class ContinualClassifier(ClassifierMixin, StandInEstimator):
    """Classify raw tables or texts that arrive task after task, and keep stand-ins for the rows.

    Each task is replaced by made-up rows, which are drawn from a small model of it. An ordinary
    estimator is then refitted on the stand-ins of all tasks. X is a frame or an array of numbers,
    booleans, categories, dates, text and gaps, or a list of strings. New classes, categories and
    columns may come at any time.

    Parameters
    ----------
    %(estimator)s
    %(class_weight)s
    %(keeping)s

    Attributes
    ----------
    %(classes)s
    %(attributes)s

    Examples
    --------
    >>> from sklearn_cl import ContinualClassifier
    >>> model = ContinualClassifier(random_state=0)
    >>> may = ["my card is lost", "I want a refund"] * 20
    >>> model = model.partial_fit(may, ["card", "refund"] * 20, "may")
    >>> model = model.partial_fit(["change my address"] * 20, ["address"] * 20, "june")
    >>> model.predict(["Lost card!", "new address"]).tolist()
    ['card', 'address']
    >>> model.forget("june").classes_.tolist()
    ['card', 'refund']
    """

    _parameter_constraints = StandInEstimator._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None]
    }

    classes_ = fitted(lambda state: state.labels.classes)
    score = accuracy_on

    def __init__(
        self,
        estimator: Any = None,
        *,
        categorical_columns: ColumnList = None,
        text_columns: ColumnList = None,
        id_columns: ColumnList = None,
        ignore_columns: ColumnList = None,
        monotonic_cst: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        decay: float | str = 1.0,
        window: int | None = None,
        group_size: int | str = "auto",
        max_stand_ins: int = 1_000_000,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.categorical_columns = categorical_columns
        self.text_columns = text_columns
        self.id_columns = id_columns
        self.ignore_columns = ignore_columns
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.decay = decay
        self.window = window
        self.group_size = group_size
        self.max_stand_ins = max_stand_ins
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @documented("self")
    def partial_fit(
        self,
        X: Table,
        y: Any,
        task_id: Any = None,
        *,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Make stand-ins for these rows, and refit on the stand-ins of all calls.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The labels. They may be new, and may all be the same. A multilabel target has a
            column of 0 and 1 for each label. A frame's are matched by name, an array may append
            new ones, and a late label is false on all earlier rows.
        """
        return self._learn_call(X, y, task_id, sample_weight, classes=classes)

    @documented("labels")
    def predict(self, X: Table) -> Array:
        """Predict among all classes met so far, whichever task the rows come from."""
        state, table = self._read_query(X)
        return _predictions(state.model, table, state.labels)

    @available_if(_gives_probabilities)
    @documented("probabilities")
    def predict_proba(self, X: Table) -> Array:
        """Estimate the probability of each class.

        The default learner is calibrated on the validation fold. Another estimator's are its own.
        """
        state, table = self._read_query(X)
        return _probabilities(state.model, table, state.labels)

    @documented("scores")
    def decision_function(self, X: Table) -> Array:
        """Score each class, by the estimator's own decisions or else by its log probabilities."""
        state, table = self._read_query(X)
        return _decisions(state.model, table, state.labels)

    @documented("staged_predictions")
    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield for each task what ``predict`` gives after a refit on the tasks up to it."""
        state, table = self._read_query(X)
        return (_predictions(*stage, state.labels) for stage in tables_by_stage(state, table))

    @available_if(_gives_probabilities)
    @documented("staged_probabilities")
    def staged_predict_proba(self, X: Table) -> Iterator[Array]:
        """Yield for each task what ``predict_proba`` gives after a refit on the tasks up to it."""
        state, table = self._read_query(X)
        return (_probabilities(*stage, state.labels) for stage in tables_by_stage(state, table))

    @documented("staged_scores")
    def staged_decision_function(self, X: Table) -> Iterator[Array]:
        """Yield for each task what ``decision_function`` gives after a refit on those up to it."""
        state, table = self._read_query(X)
        return (_decisions(*stage, state.labels) for stage in tables_by_stage(state, table))

    @documented("self")
    def relabel(self, mapping: Mapping[Any, Any]) -> Self:
        """Rename, merge or retire classes in the stand-ins, and refit.

        Classes that get one name become one. A retired class is never predicted, and its rows
        still count as examples of no class. If its name comes again, that is a new class.
        """
        with self._writers_turn():
            now = self._as_of_now()
            check_has_stand_ins(now._state, "relabel")
            state = relabel_classes(now._state, relabelled(now._state.labels, mapping))
            self._state = refit(now._apply_parameters(state))
        return self

    def _read_targets(self, state: StandInState, y: Any) -> tuple[StandInState, Array]:
        if not is_multilabel(state.labels, y):
            return replace(state, labels=state.labels or Labels()), read_labels(y)
        labels, indicators = read_indicators(state.labels, y)
        return replace(state, labels=labels), indicators

    def _shown_targets(self, state: StandInState, rows: Rows) -> dict[str, Array | None]:
        assert state.labels is not None
        classes = state.labels.classes
        rows = rows.with_classes(np.sort(classes))
        columns = np.argsort(np.argsort(classes))
        is_large = len(rows) * len(classes) > MOST_CHANCES
        expected = None if is_large else rows.expected_outputs()[:, columns].astype(float)
        if state.labels.is_multilabel:
            return {"y": rows.y[:, columns].astype(int), "expected": expected}
        names = np.append(classes, [None]) if (rows.y == RETIRED).any() else classes
        return {"y": names[rows.y], "expected": expected}

    def _matches_labels_by_name(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _predictions(model: Model, table: TypedTable, labels: Any) -> Array:
    if (own := model.own_predictions(table)) is not None:
        return own.astype(labels.classes.dtype)
    return labels.predictions(model.scores(table, labels.classes))


def _probabilities(model: Model, table: TypedTable, labels: Any) -> Array:
    return labels.probabilities(model.scores(table, labels.classes, as_logs=True))


def _decisions(model: Model, table: TypedTable, labels: Any) -> Array:
    return margins(model.scores(table, labels.classes), labels.is_multilabel)
