"""Learning a stream while scoring every task along the way."""

import pickle
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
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
from ._task_aware import among_classes, check_ranks_classes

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
    classes = None
    if Chain(model.estimator).must_be_told_classes:
        classes = all_classes(
            Chain(model.estimator).learner, np.concatenate([y for _, y, _ in train])
        )

    check_one_scorer(scoring)
    if task_aware:
        check_ranks_classes(model)
    own_classes = [np.unique(y) for _, y, _ in train] if task_aware else None
    score_row = partial(_score_row, scoring, own_classes, train, test)

    n_tasks = len(train)
    scores, joint_scores = np.full((2, n_tasks, n_tasks), np.nan)
    times, memory = np.empty(n_tasks), np.empty(n_tasks, dtype=np.int64)
    seen, every = [], None if curves is True else curves
    recording = recording_losses(model, train, test or train, every) if curves else nullcontext()
    with recording as recorder:
        for i, (X, y, task) in enumerate(tqdm(train, unit="task", disable=not verbose)):
            start = perf_counter()
            model.partial_fit(X, y, task if model.task_column is None else None, classes=classes)
            times[i] = perf_counter() - start
            memory[i] = _memory_bytes(model)
            scores[i] = score_row(model, i)
            if reference:
                seen.append((X, y))
                joint = fitted_jointly(model, *map(concatenate, zip(*seen, strict=True)))
                joint_scores[i] = score_row(joint, i)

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


def _score_row(
    scoring: Any,
    own_classes: list[Array] | None,
    train: TaskStream,
    test: TaskStream | None,
    model: TaskSequence,
    after: int,
) -> Array:
    row = np.full(len(train), np.nan)
    for j in range(len(train)) if test else range(len(train))[after + 1 : after + 2]:
        X, y, task = (test or train)[j]
        try:
            scored = model if own_classes is None else among_classes(model, own_classes[j], y)
            row[j] = score_task(scored, scoring, X, y, task)
        except ScoringError:
            # Metrics of probabilities have no value until the model has met the classes.
            if j <= after or not is_classifier(model) or np.isin(y, model.classes_).all():
                raise
    return row


def _memory_bytes(model: TaskSequence) -> int:
    if hasattr(model, "memory_bytes_"):
        return model.memory_bytes_
    return len(pickle.dumps(Chain(model.estimator_).learner))


# Each task's loss, measured while a net trains.


@contextmanager
def recording_losses(
    model: TaskSequence, train: TaskStream, measured: TaskStream, every: int | None
) -> Iterator[Any]:
    """Have the net in a new ``model`` measure its loss on each task while it learns ``train``."""
    from ..neural import LossRecorder, is_net  # only now, as it imports torch

    template = Chain(model.estimator).learner
    if not is_net(template):
        raise ValueError(f"curves needs one of this library's nets, not {type(template).__name__}.")
    freeze_transformers(model, *train[0][:2])
    net = Chain(model.estimator_).learner
    recorder = LossRecorder([(transformed(model, X), y) for X, y, _ in measured], every)
    own_callbacks, net.callbacks = net.callbacks, [*(net.callbacks or ()), recorder]
    yield recorder
    Chain(model.estimator_).learner.callbacks = own_callbacks
