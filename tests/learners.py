"""Small learners of every kind, and a stream of three tasks for them."""

from copy import copy
from functools import partial

import numpy as np
from modules import lazy_mlp
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from sklearn_cl import (
    ContinualClassifier,
    ContinualMLPClassifier,
    ContinualNetClassifier,
    ContinualNetRegressor,
    ContinualRegressor,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    SketchedJacobianRegressor,
    TaskSequence,
)

table_classifier = partial(ContinualRidgeClassifier, features="auto", alpha="auto")
table_regressor = partial(ContinualRidge, features="auto", alpha="auto")

NET = {"hidden_layer_sizes": 12, "max_epochs": 4, "batch_size": 8, "device": "cpu"}
CLASSIFIERS = [
    partial(ContinualRidgeClassifier, penalty="sketch", features=RandomReLUFeatures(20)),
    partial(ContinualMLPClassifier, **NET),
]
REGRESSORS = [ContinualRidge, partial(SketchedJacobianRegressor, sketch_size=10, **NET)]
ON_STAND_INS = [ContinualClassifier, ContinualRegressor]
MODULE = {"module": lazy_mlp, "max_epochs": 3, "random_state": 0, "device": "cpu"}
LEARNERS = [make(random_state=0) for make in CLASSIFIERS + REGRESSORS]
LEARNERS += [ContinualNetClassifier(**MODULE), ContinualNetRegressor(**MODULE)]
EVERY_ESTIMATOR = [
    *LEARNERS,
    TaskSequence(make_pipeline(MaxAbsScaler(), ContinualRidgeClassifier())),
    TaskSequence(make_pipeline(MaxAbsScaler(), ContinualRidge())),
    *(make(random_state=0) for make in ON_STAND_INS),
]

X = np.random.default_rng(0).integers(0, 6, (60, 5)).astype(float)
TASK = np.repeat([0, 1, 2], 20)
Y = np.array([5, 9] * 10 + [7] * 20 + [1, 5] * 10)


def outputs(model, rows=X):
    return model.decision_function(rows) if is_classifier(model) else model.predict(rows)


def learn(model, task, task_id="same", **options):
    rows = task == TASK
    return model.partial_fit(X[rows], Y[rows], task if task_id == "same" else task_id, **options)


_LEARNED = {}


def after(model, n_tasks):
    """Return a copy of the model as it is after a ``fit`` of the first tasks, which runs once.

    A shallow copy is enough, as a call replaces a model's state and never changes it. Use this
    only under ``brief_training``, or the result would depend on which test asked first.
    """
    key = repr(model), n_tasks
    if key not in _LEARNED:
        rows = n_tasks > TASK
        _LEARNED[key] = clone(model).fit(X[rows], Y[rows], task_id=TASK[rows])
    return copy(_LEARNED[key])


def name_of(model):
    return type(model).__name__


def objects_of(model):
    """Return what ``load`` needs to be given."""
    return {"module": model.module} if hasattr(model, "module") else {}


def with_stages(model):
    """Return a clone whose ``partial_fit`` leaves the ``staged_`` methods working."""
    has_snapshots = "keep_snapshots" in model.get_params(deep=False)
    return clone(model).set_params(**{"keep_snapshots": True} if has_snapshots else {})
