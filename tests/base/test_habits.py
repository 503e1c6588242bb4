"""What a user of scikit-learn's incremental estimators writes without thinking."""

import pickle

import numpy as np
import pytest
from learners import EVERY_ESTIMATOR, TASK, X, Y, learn, name_of, outputs
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.naive_bayes import GaussianNB

from sklearn_cl import TaskSequence

pytestmark = pytest.mark.usefixtures("brief_training")

CLASSIFIERS = [model for model in EVERY_ESTIMATOR if is_classifier(model)]


def with_class_weight(model, class_weight):
    name = next(name for name in model.get_params() if name.endswith("class_weight"))
    return clone(model).set_params(**{name: class_weight})


@pytest.mark.parametrize("model", [*CLASSIFIERS, TaskSequence(GaussianNB())], ids=name_of)
def test_classes_as_the_third_argument(model):
    with pytest.raises(ValueError, match=r"partial_fit\(X, y, classes=classes\)"):
        clone(model).partial_fit(X, Y, np.unique(Y))
    with pytest.raises(UserWarning, match="looks like a list of classes"):
        clone(model).partial_fit(X[:4], Y[:4], [1, 5, 7, 9])


def test_ids_that_are_not_the_classes_give_no_warning():
    assert clone(CLASSIFIERS[0]).partial_fit(X[:2], Y[:2], [0, 1]).tasks_ == [0, 1]


@pytest.mark.parametrize("model", EVERY_ESTIMATOR, ids=name_of)
def test_rows_of_no_weight_change_nothing(model):
    model, nothing = clone(model), np.zeros(60)
    assert not hasattr(model.partial_fit(X, Y, 7, sample_weight=nothing), "tasks_")
    before = pickle.dumps(learn(model, 0))
    assert pickle.dumps(model.partial_fit(X, Y, 7, sample_weight=nothing)) == before
    with pytest.raises(ValueError, match="weight zero"):
        model.fit(X, Y, sample_weight=nothing)
    assert pickle.dumps(model) == before
    kept = TASK != 1
    expected = outputs(clone(model).fit(X[kept], Y[kept], task_id=TASK[kept], sample_weight=1))
    assert_array_equal(outputs(model.fit(X, Y, task_id=TASK, sample_weight=kept)), expected)
    assert model.tasks_ == [0, 2]


@pytest.mark.parametrize("model", CLASSIFIERS, ids=name_of)
def test_a_chunk_of_classes_that_have_no_weight_changes_nothing(model):
    model = learn(with_class_weight(model, {7: 0}), 0)
    before = pickle.dumps(model)
    assert pickle.dumps(learn(model, 1)) == before


@pytest.mark.parametrize("model", CLASSIFIERS, ids=name_of)
@pytest.mark.parametrize(
    ("key", "classes"), [(6, [1, 5, 7, 9]), (0.5, None), ("5", None), (None, None), ((5,), None)]
)
def test_a_class_weight_that_can_have_no_class(model, key, classes):
    with pytest.raises(ValueError, match="class_weight has the key"):
        with_class_weight(model, {key: 2}).partial_fit(X, Y, classes=classes)
