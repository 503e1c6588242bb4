"""Learners inside scikit-learn's wrappers, inside a ``TaskSequence``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import SGDClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier, TaskSequence, load, save

X = np.random.default_rng(0).normal(size=(60, 3))
LABELS = np.arange(60) % 3
TWO_COLUMNS = np.c_[LABELS, X[:, 0] > 0]


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(
    ("wrapper", "y", "classes"),
    [
        (MultiOutputRegressor(ContinualRidge()), TWO_COLUMNS, None),
        (MultiOutputClassifier(ContinualRidgeClassifier()), TWO_COLUMNS, None),
        (OneVsRestClassifier(ContinualRidgeClassifier()), LABELS, [0, 1, 2]),
        (OneVsOneClassifier(ContinualRidgeClassifier()), LABELS, [0, 1, 2]),
    ],
)
def test_ids_reach_the_inner_learners(wrapper, y, classes, is_routed, tmp_path):
    model = TaskSequence(wrapper)
    with config_context(enable_metadata_routing=is_routed):
        for rows, task in (slice(3), "may"), (slice(30), "may"), (slice(30, 60), "june"):
            model.partial_fit(X[rows], y[rows], task, classes=classes)
    assert [each.tasks_ for each in model.estimator_.estimators_][:2] == [["may", "june"]] * 2
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_a_wrapped_regressor_equals_the_bare_one_under_weights_and_new_parameters(rng):
    wrapped, bare = TaskSequence(MultiOutputRegressor(ContinualRidge())), ContinualRidge()
    for task, decay in enumerate([1.0, 0.2, 0.2]):
        weight = rng.random(60)
        wrapped.set_params(estimator__estimator__decay=decay)
        for model in wrapped, bare.set_params(decay=decay):
            model.partial_fit(X + task, TWO_COLUMNS, min(task, 1), sample_weight=weight)
    assert_allclose(wrapped.predict(X), bare.predict(X))


@pytest.mark.parametrize("learner", [ContinualRidgeClassifier(), SGDClassifier(random_state=0)])
def test_several_columns_of_labels(learner):
    model = TaskSequence(MultiOutputClassifier(learner)).fit(X, TWO_COLUMNS, task_id=LABELS // 2)
    assert [each.tolist() for each in model.classes_] == [[0, 1, 2], [0, 1]]
    assert np.mean(model.predict(X)[:, 1] == TWO_COLUMNS[:, 1]) > 0.8
    assert model.score(X, TWO_COLUMNS) == np.mean((model.predict(X) == TWO_COLUMNS).all(axis=1))


def test_a_transformed_target_gets_a_recipe():
    with pytest.raises(TypeError, match=r"transform y yourself.*log1p"):
        TaskSequence(TransformedTargetRegressor(ContinualRidge())).fit(X, LABELS)
