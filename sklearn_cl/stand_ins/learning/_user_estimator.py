"""Fitting the user's own estimator on stand-ins, and asking it."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from threadpoolctl import threadpool_limits

from ..._storage import record
from ..._typing import Array
from ...reading import Schema, TypedTable
from .._rows import RETIRED, Rows
from ._contract import (
    ShownColumns,
    adapt_class_settings,
    library_of,
    move_column_settings,
    needs_numbered_classes,
    presentation_for,
    takes_all_outputs,
    weight_keyword,
)
from ._presentation import Presentation
from ._training_set import Settings

_TINY = np.finfo(float).tiny


@record("user_fit")
@dataclass(frozen=True, eq=False)
class UserFit:
    """The user's estimator once it is fitted, with the form in which it gets X."""

    presentation: Presentation
    estimators: tuple[Any, ...]
    is_whole: bool
    """Whether one estimator has all of y. Otherwise each target or label has its own."""
    labels: Array | None = None
    """What the estimator's classes 0 to k − 1 stand for, if it has been given those."""

    @property
    def classes(self) -> Array:
        """The labels that the columns of ``class_scores`` are for."""
        return self._decoded(np.asarray(self.estimators[0].classes_))

    def predictions(self, table: TypedTable) -> Array:
        X = self.presentation(table)
        return self._decoded(np.column_stack([each.predict(X) for each in self.estimators]))

    def contributions(self, table: TypedTable) -> Array | None:
        """Return LightGBM's own, if they add up to the output. Otherwise there are none."""
        estimator, shown = self.estimators[0], self.presentation
        objective = getattr(estimator, "objective_", None)
        is_plain = library_of(estimator) == "lightgbm" and objective in ("regression", "binary")
        if not (is_plain and self.is_whole) or table.bags:
            return None
        params, X = estimator.get_params(), shown(table)
        if params.get("linear_tree") or params.get("linear_trees"):
            return None
        own = estimator.predict(X, pred_contrib=True)
        if objective == "binary":
            outputs = np.diff(self.class_scores(table, as_logs=False))[:, 0]
        else:
            outputs = estimator.predict(X)
        # They are summed over the trees, where a forest may take their mean.
        candidates = own, own / estimator.booster_.current_iteration()
        own = next((c for c in candidates if np.allclose(c.sum(axis=1), outputs, 1e-5, 1e-5)), None)
        if own is None:
            return None
        owners = [each.place for each in shown.columns(table.aligned(shown.header)).values()]
        return (own[:, :-1] @ (np.array(owners)[:, None] == np.arange(len(table.names))))[:, None]

    def class_scores(self, table: TypedTable, *, as_logs: bool) -> Array:
        """Return its decisions or its log probabilities, in the order of its classes."""
        X, (estimator,) = self.presentation(table), self.estimators
        return _scores(estimator, X, as_logs)

    def label_scores(self, table: TypedTable, *, as_logs: bool) -> Array:
        """Return a score for each label, which is positive where it applies."""
        X, first = self.presentation(table), self.estimators[0]
        if not self.is_whole:
            pairs = [(each.classes_, _scores(each, X, as_logs)) for each in self.estimators]
        elif hasattr(first, "decision_function") and not as_logs:
            return first.decision_function(X)
        elif isinstance(chances := first.predict_proba(X), list):
            pairs = list(zip(first.classes_, map(_logs, chances), strict=True))
        else:
            return _logs(chances) - _logs(1 - chances)
        margins = []
        for classes, scores in pairs:
            if len(classes) == 2:
                margins.append(scores[:, 1] - scores[:, 0])
            else:  # the label always applied, or never
                margins.append(np.full(len(scores), np.log(_TINY) * (-1 if classes[0] else 1)))
        return np.column_stack(margins)

    def _decoded(self, codes: Array) -> Array:
        return codes if self.labels is None else self.labels[codes.astype(int)]


def fit_user_estimator(
    template: Any, schema: Schema, rows: Rows, directions: Array, settings: Settings, seed: int
) -> UserFit:
    """``directions`` has the monotonic constraint on each column of ``rows``."""
    # Find the form of X that it reads, and move its settings that name columns along with those.
    template, table, y = deepcopy(template), rows.table, _in_users_labels(rows)
    presentation = presentation_for(template, schema, table)
    move_column_settings(template, ShownColumns.of(presentation, table, directions))
    if settings.n_jobs is not None and template.get_params(deep=False).get("n_jobs", 0) is None:
        template.set_params(n_jobs=settings.n_jobs)

    # One that takes no weights gets a resample.
    if (keyword := weight_keyword(template)) is None:
        strata = rows.y if rows.has_one_class_per_row else np.zeros(len(rows))
        taken = _resample(rows.weight, strata, np.random.default_rng(seed))
        table, y = table.take(taken), y[taken]
    labels = None
    if rows.has_one_class_per_row:
        if needs_numbered_classes(template):
            labels, y = np.unique(y, return_inverse=True)
        adapt_class_settings(template, np.unique(y))

    # Fit one copy on all of y if it takes that, and otherwise one for each target or label.
    is_whole = y.ndim == 1 or (y.shape[1] > 1 and takes_all_outputs(template))
    X, estimators = presentation(table), []
    threads = threadpool_limits(settings.n_threads) if settings.n_threads else nullcontext()
    # A Pipeline takes its last step's weights by that step's name only while routing is off.
    with threads, config_context(enable_metadata_routing=False):
        for column in [y.copy()] if is_whole else y.T.copy():
            # Most classifiers refuse a single class, for which there is only one answer.
            if rows.classes is not None and column.ndim == 1 and len(np.unique(column)) == 1:
                estimators.append(DummyClassifier().fit(X, column))
                continue
            estimators.append(deepcopy(template))
            try:
                estimators[-1].fit(X, column, **{keyword: rows.weight} if keyword else {})
            except Exception as error:
                error.add_note(
                    f"estimator={type(template).__name__} raised this while it was fitted on the "
                    f"stand-ins, which it got as a {type(X).__name__} of shape {X.shape}. Change "
                    "its settings, or try it on stand_ins().X and stand_ins().y of a model without "
                    "it. The model is as it was before the call."
                )
                raise
    return UserFit(presentation, tuple(estimators), is_whole, labels)


def _in_users_labels(rows: Rows) -> Array:
    """Return y in the user's own labels, and with one column as a vector."""
    if rows.classes is None:
        return rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y
    if not rows.has_one_class_per_row:
        return rows.y.astype(int)
    if not (rows.y == RETIRED).any():
        return rows.classes[rows.y]
    # Retired rows get a spare label, which sorts last.
    known = rows.classes.tolist()
    last: Any = max(known, default=0)
    spare = last + ("~" if isinstance(last, str) else 1)
    return np.array([*known, spare])[rows.y]


def _scores(estimator: Any, X: Any, as_logs: bool) -> Array:
    if hasattr(estimator, "decision_function") and not as_logs:
        scores = estimator.decision_function(X)
        return np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
    if hasattr(estimator, "predict_proba"):
        return _logs(estimator.predict_proba(X))
    return 1.0 * (np.reshape(estimator.predict(X), (-1, 1)) == estimator.classes_)


def _logs(chances: Array) -> Array:
    return np.log(np.maximum(np.asarray(chances, float), _TINY))


def _resample(weight: Array, strata: Array, rng: np.random.Generator) -> Array:
    """Draw as many rows, by even steps along the summed weights. Equal ones give each row once.

    The steps run class by class, and so within each task by task, so all get their share to a row.
    """
    order = np.argsort(strata, kind="stable")
    steps = (np.arange(len(weight)) + rng.uniform(0.01, 0.99)) * weight.mean()
    places = np.minimum(np.searchsorted(np.cumsum(weight[order]), steps), len(weight) - 1)
    return np.sort(order[places])
