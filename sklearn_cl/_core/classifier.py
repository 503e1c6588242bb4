"""The base of the ridges' and nets' classifiers, and the scoring that stand-ins share."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._sklearn_compat import StrOptions
from .._typing import Array, Table
from .backend import Call, ClassMix
from .calibration import keep_prediction_likeliest
from .docstrings import documented
from .labels import (
    Labels,
    in_one_type,
    is_multilabel,
    plain_label,
    read_indicators,
    read_labels,
    relabelled,
)
from .learner import ROWS_TO_LEARN, BaseContinualLearner
from .rows import gather_arguments
from .state import LearnerState, fitted

# A budget: a task's rows times the classes take 4 GB.
_MAX_TARGETS = 500_000_000


def score_of_unmet_class(scores: Array) -> Array:
    """Return a score that loses to every class met, and is finite, as metrics require."""
    return scores.min(axis=1, keepdims=True) - 1


def margins(scores: Array, is_multilabel: bool, scale: float = 1.0) -> Array:
    """Turn scores, with minus infinity for classes not met, into ``decision_function``'s form."""
    is_met = scores[0] > -np.inf
    is_relative = is_met.any() and not is_multilabel
    scores[:, ~is_met] = score_of_unmet_class(scores[:, is_met]) if is_relative else -1
    if scores.shape[1] != 2 or is_multilabel:
        return scores
    return (scores[:, 1] - scores[:, 0]) * scale


# The method ``score`` of every classifier.
@documented()
def accuracy_on(self: Any, X: Table, y: Any = None, sample_weight: Any = None) -> float:
    """Return the share of the rows whose labels are predicted right.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
        Their labels, in any spelling that ``partial_fit`` would take for the same. None takes
        them from a torch Dataset whose items are pairs (x, y).

    Returns
    -------
    score : float
        The accuracy.
    """
    X, y, sample_weight = gather_arguments(X, y, sample_weight)
    now = copy(self)
    predictions, labels = now.predict(X), replace(now._state.labels, is_declared=False)
    if is_multilabel(labels, y):
        labels, indicators = read_indicators(labels, y)
        y = indicators[:, labels.sorted_outputs]  # a label that is new is predicted for no row
        predictions = np.pad(predictions, [(0, 0), (0, y.shape[1] - predictions.shape[1])])
    else:
        predictions, y = in_one_type(predictions, labels.respelled(read_labels(y)))
    return accuracy_score(y, predictions, sample_weight=sample_weight)


def _is_calibrated(estimator: "BaseContinualClassifier") -> bool:
    return estimator._why_not("predict_proba") is None


class BaseContinualClassifier(ClassifierMixin, BaseContinualLearner):
    """Classes that may arrive at any time."""

    _parameter_constraints = BaseContinualLearner._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None]
    }

    classes_ = fitted(lambda state: state.labels.classes)
    score = accuracy_on

    @documented("self", arguments=ROWS_TO_LEARN)
    def partial_fit(
        self,
        X: Table,
        y: Any = None,
        task_id: Any = None,
        *,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn these rows, and protect all earlier calls without needing their rows again.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_labels), default=None
            The labels. They may be new, and may all be the same. A multilabel target has a
            column of 0 and 1 for each label. A frame's are matched by name, an array may append
            new ones, and a late label is false on all earlier rows. None takes the labels from a
            Dataset whose items are pairs (x, y).
        """
        return self._learn_call(X, y, task_id, sample_weight, classes=classes)

    @documented("scores")
    def decision_function(self, X: Table) -> Array:
        """Score each class, whichever task the rows come from."""
        now, X = self._read_query(X, only_predicts=True)
        return now._decide(now._state.model, X)

    @documented("labels")
    def predict(self, X: Table) -> Array:
        """Predict among all classes met so far, whichever task the rows come from."""
        now, X = self._read_query(X, only_predicts=True)
        return now._predict(now._state.model, X)

    @documented("staged_scores")
    def staged_decision_function(self, X: Table) -> Iterator[Array]:
        """Yield what ``decision_function`` gave after each task. See ``keep_snapshots``."""
        now, X = self._read_query(X, only_predicts=True)
        return (now._decide(model, X) for model in now._state.stages)

    @documented("staged_predictions")
    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict`` gave after each task. See ``keep_snapshots``."""
        now, X = self._read_query(X, only_predicts=True)
        return (now._predict(model, X) for model in now._state.stages)

    @available_if(_is_calibrated)
    @documented("probabilities")
    def predict_proba(self, X: Table) -> Array:
        """Estimate the probability of each class.

        It is a softmax of the scores, with a temperature and offsets that were fitted to the labels
        of all calls. A ridge scores each row for that as if it had been left out, which needs the
        exact penalty. Each label of a multilabel target has its own sigmoid.
        """
        now, X = self._read_query(X, only_predicts=True)
        return now._probabilities(now._state.model, X)

    @available_if(_is_calibrated)
    @documented("staged_probabilities")
    def staged_predict_proba(self, X: Table) -> Iterator[Array]:
        """Yield what ``predict_proba`` gave after each task. See ``keep_snapshots``."""
        now, X = self._read_query(X, only_predicts=True)
        if not all(model.temperature for model in now._state.stages):
            raise ValueError("The first snapshots are from a release that gave no probabilities.")
        return (now._probabilities(model, X) for model in now._state.stages)

    @documented("self")
    def relabel(self, mapping: Mapping[Any, Any]) -> Self:
        """Rename, merge or retire classes, in the snapshots too.

        Classes that get one name become one. The closed form is then the model that those labels
        would have given from the start, and a net adds up their probabilities. A retired class is
        never predicted, and its rows still count as examples of no class. If its name comes
        again, that is a new class.
        """
        with self._writers_turn():
            now = self._as_of_now()
            before = now._state.labels
            labels = relabelled(before, mapping)
            retired = before.by_output[(labels.output_roles < 0) & (before.output_roles >= 0)]
            state = replace(
                now._state, labels=labels, retired=(*now._state.retired, *retired.tolist())
            )
            self._state = now._backend().relabelled(state)
        return self

    def _score_blocks(self, model: Any, X: Table) -> Iterator[Array]:
        """Yield the scores of one block of rows after another, with columns as in ``classes_``."""
        for outputs in self._backend().output_blocks(self._state, model, X):
            yield self._state.labels.by_class(outputs, model.temperature)

    def _decide(self, model: Any, X: Table) -> Array:
        scores = np.vstack(list(self._score_blocks(model, X)))
        return margins(scores, self._state.labels.is_multilabel, self._backend().margin_scale)

    def _predict(self, model: Any, X: Table) -> Array:
        predictions = map(self._state.labels.predictions, self._score_blocks(model, X))
        return np.concatenate(list(predictions))

    def _probabilities(self, model: Any, X: Table) -> Array:
        labels, parts = self._state.labels, []
        for outputs in self._backend().output_blocks(self._state, model, X):
            logits = labels.by_class(outputs, model.temperature) / model.temperature
            if model.calibration is not None:
                slope, offsets = model.calibration
                shifted = labels.by_class(slope * outputs + offsets, 1.0)
                logits = keep_prediction_likeliest(shifted, logits, labels.is_multilabel)
            parts.append(labels.probabilities(logits))
        return np.vstack(parts)

    def _matches_labels_by_name(self) -> bool:
        return True

    def _read(self, state: LearnerState, X: Table, y: Any) -> tuple[LearnerState, Table, Array]:
        if is_multilabel(state.labels, y):
            labels, indicators = read_indicators(state.labels, y)
            return *self._read_rows(replace(state, labels=labels), X), indicators
        state, X = self._read_rows(state, X)
        return replace(state, labels=state.labels or Labels()), X, read_labels(y)

    def _encode(self, state: LearnerState, call: Call) -> tuple[LearnerState, Call]:
        """Return the state with the call's classes counted, and the call with output numbers."""
        # Give each new class an output, and turn the labels into the numbers of their outputs.
        labels, outputs, weight = state.labels, call.targets, call.weight
        assert labels is not None
        if not labels.is_multilabel:
            labels = labels.admit(outputs)
            outputs = labels.encode(outputs)
        n_outputs = len(labels.by_output)
        if len(weight) * n_outputs > _MAX_TARGETS:
            raise ValueError(
                f"A task of {len(weight):,} rows and {n_outputs:,} classes has too many targets to "
                f"hold. Pass it in calls of at most {_MAX_TARGETS // n_outputs:,} rows."
            )

        # Apply class_weight. "balanced" goes by the classes' shares of the whole stream.
        old_totals, unbalanced = call.decay * padded(state.class_totals, n_outputs), None
        if isinstance(self.class_weight, dict) and self.class_weight:
            weight = weight * labels.weights(self.class_weight)[outputs]
        elif self.class_weight == "balanced" and self._backend().balances_by_weight:
            before = state.unbalanced_totals
            unbalanced = old_totals if before is None else call.decay * padded(before, n_outputs)
            unbalanced = unbalanced + class_sums(outputs, weight, n_outputs)
            if not labels.is_multilabel:
                totals = labels.pooled(unbalanced)
                n_classes = np.count_nonzero(totals[labels.first_outputs])
                weight = weight * unbalanced.sum() / n_classes / totals[outputs]

        # Compare the call's mix of classes with the old rows', and add it to the totals.
        new_totals = class_sums(outputs, weight, n_outputs)
        counts = class_sums(outputs, 1.0 * (weight > 0), n_outputs)
        mix = ClassMix.of(labels.totals_by_class(old_totals), labels.totals_by_class(counts))
        shift = 0.0
        if old_totals.any() and new_totals.any():
            gaps = old_totals / old_totals.sum() - new_totals / new_totals.sum()
            shift = float(np.abs(gaps).sum() / 2)
        state = replace(
            state,
            labels=labels,
            class_totals=old_totals + new_totals,
            unbalanced_totals=unbalanced,
            total_weight=call.decay * state.total_weight + weight.sum(),
        )
        call = replace(call, targets=outputs, weight=weight, n_outputs=n_outputs, labels=labels)
        return state, replace(call, mix=mix, label_shift=shift)

    def _encode_known(self, state: LearnerState, y: Any) -> Array | None:
        assert state.labels is not None
        if is_multilabel(state.labels, y):
            labels, indicators = read_indicators(state.labels, y)
            return indicators if len(labels.by_output) == len(state.labels.by_output) else None
        y = state.labels.respelled(read_labels(y))
        return state.labels.encode(y) if state.labels.holds(y) else None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def relabel_stage(
    stage: BaseContinualClassifier, final: BaseContinualClassifier, mapping: Mapping[Any, Any]
) -> BaseContinualClassifier:
    """Relabel an earlier stage of ``final``. If it would have no class left, it gets the first."""
    mapping = {plain_label(old): new for old, new in mapping.items()}
    own = {old: mapping.get(old, old) for old in stage.classes_.tolist()}
    if all(new is None for new in own.values()):
        own[next(iter(own))] = final._state.labels.by_output[final._state.labels.first_outputs[0]]
    return copy(stage).relabel(own)


def class_sums(targets: Array, weight: Array, n_outputs: int) -> Array:
    """Return the weight of each output's rows."""
    return weight @ targets if targets.ndim == 2 else np.bincount(targets, weight, n_outputs)


def padded(totals: Array | None, count: int) -> Array:
    """Append zeros for the outputs that have come since."""
    return np.zeros(count) if totals is None else np.pad(totals, (0, count - len(totals)))
