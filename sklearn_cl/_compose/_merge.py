"""Joining models that learned apart."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

from sklearn.base import BaseEstimator

from ..linear import merged_learners
from ._task_sequence import TaskSequence, merged_sequences


def merge(models: Iterable[Any]) -> Any:
    """Return a new model that equals one that has learned the rows of all these.

    The models are of the closed form, with the exact penalty, ``lam=1``, ``decay=1`` and equal
    settings. They may have met different classes and categories. Their features must be the
    same: give them one ``random_state``, and for a table fit a :class:`TableFeatures` once on a
    shared sample, and pass it in a :class:`~sklearn.frozen.FrozenEstimator`.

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
    if all(isinstance(model, TaskSequence) for model in models):
        return merged_sequences(models, merged_learners)
    return merged_learners(models)
