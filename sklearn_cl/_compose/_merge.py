"""Joining models that learned apart."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import Any

from sklearn.base import BaseEstimator, clone

from ..features import merged_features
from ..linear import ContinualRidge, ContinualRidgeClassifier, merged_learners
from ..stand_ins import StandInEstimator, merged_stand_ins
from ._task_sequence import TaskSequence


def merge(models: Iterable[Any]) -> Any:
    """Return a new model that has learned the rows of all these.

    They need equal settings and ``decay=1``, and may have met different classes, categories and
    columns. :class:`ContinualClassifier` and :class:`ContinualRegressor` pool their stand-ins and
    refit. The ridges add up their sums, which needs the exact penalty, ``lam=1`` and the same
    features: give them one ``random_state``, and for a table fit a :class:`TableFeatures` once on
    a shared sample, and pass it in a :class:`~sklearn.frozen.FrozenEstimator`. Their probabilities
    and intervals are pooled, and so differ a little from those of a model of all rows.

    Parameters
    ----------
    models : iterable of estimators
        Fitted learners, or a :class:`TaskSequence` of one at each site. They are left unchanged.

    Returns
    -------
    model : estimator
        It has no snapshots, and can go on learning.

    Examples
    --------
    >>> from sklearn_cl import ContinualRidgeClassifier, merge
    >>> north = ContinualRidgeClassifier().partial_fit([[4, 0], [0, 4]], ["cat", "owl"], "north")
    >>> south = ContinualRidgeClassifier().partial_fit([[4, 4]], ["dog"], "south")
    >>> model = merge([north, south])
    >>> model.tasks_, model.predict([[4, 0], [5, 4]]).tolist()
    (['north', 'south'], ['cat', 'dog'])
    """
    if isinstance(models, BaseEstimator) or not (models := list(models)):
        raise ValueError("merge takes a list of one or more fitted models.")
    if any(isinstance(model, str | PathLike) for model in models):
        raise TypeError("merge takes models, and not the names of files. Open each with load.")
    if not all(isinstance(model, TaskSequence) for model in models):
        return _merge_learners(models)

    # Sequences get columns and transformers that serve the rows of all, and a merged learner.
    first, *others = models = [model._as_of_now() for model in models]
    transformers, columns = first._state.chain.transformers, first._state.columns
    for other in others:
        if other.task_column != first.task_column:
            raise ValueError("The models differ in task_column. Give them the same.")
        if not first._takes_new_columns():
            columns.check_same(other._state.columns)
        columns = columns.joined(other._state.columns) if columns.is_frame else columns
        theirs = other._state.chain.transformers
        if len(transformers) != len(theirs):
            raise ValueError(f"The models' transformers differ: {transformers} and {theirs}.")
        transformers = list(map(merged_features, transformers, theirs))
    learner = _merge_learners([model._state.chain.learner for model in models])
    model, tasks = first._state.chain.with_steps(transformers, learner), tuple(learner.tasks_)
    state = replace(first._state, model=model.estimator, columns=columns, tasks=tasks, snapshots=())
    return clone(first)._with_state(state)


def _merge_learners(learners: list[Any]) -> Any:
    if not any(isinstance(learner, StandInEstimator) for learner in learners):
        return merged_learners(learners)
    if any(isinstance(learner, ContinualRidge | ContinualRidgeClassifier) for learner in learners):
        raise TypeError(
            "A ridge keeps sums, which cannot merge with stand-ins. A ContinualClassifier or "
            "ContinualRegressor that an earlier release stored opens as a ridge. To merge with it, "
            "learn the new rows with its sklearn.base.clone, which is ContinualRidge or "
            'ContinualRidgeClassifier with features="auto" and alpha="auto", or those it had.'
        )
    return merged_stand_ins(learners)
