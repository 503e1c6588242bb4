"""Learning a stream while scoring every task along the way."""

import pickle
from collections.abc import Hashable, Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from tqdm.auto import tqdm

from .._compose import (
    Chain,
    TaskSequence,
    all_classes,
    fitted_jointly,
    freeze_transformers,
    transformed,
)
from .._core.tables import concatenate
from .._typing import Array, Table
from ..datasets import TaskStream
from ..metrics._scorer import ScoringError, check_one_scorer, score_task
from ._result import StreamResult

Stream = TaskStream | Iterable[tuple[Table, Any, Hashable]]


def evaluate_stream(
    estimator: Any,
    train: Stream,
    test: Stream | None = None,
    *,
    scoring: Any = None,
    task_aware: bool = False,
    reference: bool = False,
    curves: bool | int = False,
    verbose: int = 0,
) -> StreamResult:
    """Learn ``train`` task by task, and score every task of ``test`` after each.

    Parameters
    ----------
    estimator : estimator
        Anything with ``partial_fit``, or a Pipeline that ends in such. It is cloned, and
        run as in a ``TaskSequence``, with one call per task. scikit-learn's classifiers
        are told all of the stream's classes in advance.
    train : TaskStream or iterable of (X, y, task_id)
        The tasks to learn.
    test : TaskStream or iterable of (X, y, task_id), default=None
        Other rows of the same tasks. With None, each task of ``train`` is scored only
        once, before it is learned: see the result's ``scores_before_learning``.
    scoring : str or callable, default=None
        The score of one task, as for ``make_continual_scorer``.
    task_aware : bool, default=False
        Whether to score each task among its own classes, as if the model were told the task of
        each test row. The classifier needs ``decision_function`` or ``predict_proba``.
    reference : bool, default=False
        Whether to also fit a clone on all rows so far after each task, as an upper bound.
        That holds all training rows in memory.
    curves : bool or int, default=False
        For this library's nets, measure every task's loss during training: after each
        epoch, or every so many steps. The losses are on ``test`` if there is one, and
        otherwise on ``train``. Measuring them counts towards ``fit_times``.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    result : StreamResult
        The score matrix ``scores``, and time and memory per task.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_cl import ContinualRidgeClassifier
    >>> from sklearn_cl.datasets import make_split_tasks
    >>> from sklearn_cl.model_selection import evaluate_stream
    >>> train, test = make_split_tasks(*load_iris(return_X_y=True)).train_test_split()
    >>> evaluate_stream(ContinualRidgeClassifier(penalty="none"), train, test).scores
    array([[1., 0.],
           [0., 1.]])
    """
    train = _as_stream(train)
    test = None if test is None else _as_stream(test)
    if test is not None:
        _check_same_tasks(train, test)
    is_wrapped = isinstance(estimator, TaskSequence)
    model = clone(estimator if is_wrapped else TaskSequence(estimator))
    template, classes = Chain(model.estimator), None
    if template.must_be_told_classes:
        classes = all_classes(template.learner, np.concatenate([y for _, y, _ in train]))

    check_one_scorer(scoring)
    has_scores = hasattr(model, "decision_function") or hasattr(model, "predict_proba")
    if task_aware and not (is_classifier(model) and has_scores):
        raise ValueError(
            "task_aware=True chooses among a task's classes, so it needs a classifier with "
            "decision_function or predict_proba. Leave task_aware out."
        )
    own_classes = [np.unique(y) for _, y, _ in train] if task_aware else None

    def score_row(fitted: TaskSequence, after: int) -> Array:
        """Score every task of ``test``, or without one, the next task of ``train``."""
        row = np.full(len(train), np.nan)
        for j in range(len(train)) if test else range(len(train))[after + 1 : after + 2]:
            X, y, task = (test or train)[j]
            scored = fitted if own_classes is None else _among_classes(fitted, own_classes[j], y)
            try:
                row[j] = score_task(scored, scoring, X, y, task)
            except ScoringError:
                # Metrics of probabilities have no value until the model has met the classes.
                if j <= after or not is_classifier(fitted) or np.isin(y, fitted.classes_).all():
                    raise
        return row

    # For curves, the net gets a callback that measures its loss on each task while it trains.
    recorder = None
    if curves:
        from ..neural import LossRecorder, is_net  # only now, as it imports torch

        if not is_net(template.learner):
            name = type(template.learner).__name__
            raise ValueError(f"curves needs one of this library's nets, not {name}.")
        freeze_transformers(model, *train[0][:2])
        measured = [(transformed(model, X), y) for X, y, _ in test or train]
        recorder = LossRecorder(measured, every=None if curves is True else curves)
        net = Chain(model.estimator_).learner
        own_callbacks, net.callbacks = net.callbacks, [*(net.callbacks or ()), recorder]

    n_tasks, seen = len(train), []
    scores, joint_scores = np.full((2, n_tasks, n_tasks), np.nan)
    times, memory = np.empty(n_tasks), np.empty(n_tasks, dtype=np.int64)
    for i, (X, y, task) in enumerate(tqdm(train, unit="task", disable=not verbose)):
        start = perf_counter()
        model.partial_fit(X, y, task if model.task_column is None else None, classes=classes)
        times[i] = perf_counter() - start
        if hasattr(model, "memory_bytes_"):
            memory[i] = model.memory_bytes_
        else:
            memory[i] = len(pickle.dumps(Chain(model.estimator_).learner))
        scores[i] = score_row(model, i)
        if reference:
            seen.append((X, y))
            joint = fitted_jointly(model, *map(concatenate, zip(*seen, strict=True)))
            joint_scores[i] = score_row(joint, i)
    if curves:
        Chain(model.estimator_).learner.callbacks = own_callbacks

    return StreamResult(
        task_ids=train.task_ids,
        scores=scores,
        fit_times=times,
        memory_bytes=memory,
        estimator=model if is_wrapped or isinstance(estimator, Pipeline) else model.estimator_,
        reference_scores=joint_scores if reference else None,
        curve_steps=np.array(recorder.steps) if recorder else None,
        curve_losses=np.array(recorder.losses) if recorder else None,
    )


def _as_stream(stream: Stream) -> TaskStream:
    if isinstance(stream, TaskStream):
        return stream
    tasks: Sequence[Any] = list(stream)
    if not all(isinstance(task, tuple | list) and len(task) == 3 for task in tasks):
        raise ValueError(
            "A stream must yield (X, y, task_id). For flat arrays, use "
            "TaskStream.from_arrays(X, y, task_id)."
        )
    return TaskStream([task[:2] for task in tasks], [task[2] for task in tasks])


def _check_same_tasks(train: TaskStream, test: TaskStream) -> None:
    fix = "Make the test stream with train.with_data(X_test, y_test), or use train_test_split."
    if train.task_ids != test.task_ids:
        raise ValueError(f"train has the tasks {train.task_ids}, but test {test.task_ids}. {fix}")
    if not train.definition or not test.definition:
        return
    for name in sorted(train.definition.keys() | test.definition.keys()):
        ours, theirs = train.definition.get(name), test.definition.get(name)
        is_array = isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray)
        if not (np.array_equal(ours, theirs) if is_array else ours == theirs):  # type: ignore[arg-type]
            raise ValueError(f"train and test are different tasks: their {name} differ. {fix}")


def _among_classes(model: Any, trained: Array, y: Any) -> Any:
    """Restrict a model to the classes that a task had in training or has in ``y``."""
    if np.ndim(y) > 1 and np.shape(y)[1] > 1:
        raise ValueError("task_aware=True needs one class a row, but y has several columns.")
    is_own = np.isin(model.classes_, np.union1d(trained, np.unique(y)))
    return _AmongClasses(model, is_own) if is_own.any() else model


class _AmongClasses(ClassifierMixin, BaseEstimator):
    """A classifier as it would be if it were told the task of each row."""

    def __init__(self, model: Any, is_own: Array) -> None:
        self.model, self.is_own = model, is_own
        self.classes_ = np.asarray(model.classes_)[is_own]

    def predict(self, X: Table) -> Array:
        return self.classes_[self._scores(X).argmax(axis=1)]

    def decision_function(self, X: Table) -> Array:
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Table) -> Array:
        chances = self.model.predict_proba(X)[:, self.is_own] + np.finfo(float).tiny
        return chances / chances.sum(axis=1, keepdims=True)

    def _scores(self, X: Table) -> Array:
        if not hasattr(self.model, "decision_function"):
            return self.predict_proba(X)
        scores = self.model.decision_function(X)
        return (np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores)[:, self.is_own]
