import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    TaskSequence,
    load,
    save,
)
from sklearn_cl.model_selection import evaluate_stream

X, Y = make_blobs(80, centers=4, random_state=0)


@pytest.mark.parametrize("learner", [ContinualRidge(), SGDRegressor()])
def test_transformers_are_frozen_after_the_first_task(learner):
    def scaled(model):
        return model.estimator_[0].transform([[2]]).item()

    model = TaskSequence(make_pipeline(StandardScaler(), learner))
    assert scaled(model.partial_fit([[0], [2]], [0, 1], 0)) == 1
    assert scaled(model.partial_fit([[100], [102]], [0, 1], 1)) == 1
    assert scaled(model.fit([[100], [0], [102], [2]], [0, 0, 1, 1], task_id=[1, 0, 1, 0])) == 1
    assert not hasattr(model.estimator[0], "mean_")


def test_it_equals_a_loop_over_a_foreign_learner():
    learner = SGDClassifier(loss="log_loss", random_state=0)
    nested = Pipeline([("skip", "passthrough"), ("rest", make_pipeline(StandardScaler(), learner))])
    model = TaskSequence(nested).fit(X, Y, task_id=Y // 2)
    rows = StandardScaler().fit(X[Y < 2]).transform(X)
    for task, stage in enumerate(model.staged_decision_function(X)):
        learner.partial_fit(rows[task == Y // 2], Y[task == Y // 2], classes=range(4))
        assert_array_equal(stage, learner.decision_function(rows))
    assert task == 1
    assert model.score(X, Y) == learner.score(rows, Y)


@pytest.mark.parametrize(
    "learner", [ContinualRidgeClassifier(), ContinualMLPClassifier(max_epochs=3, random_state=0)]
)
def test_stages_equal_those_of_the_bare_learner(learner):
    task = np.array([2, 0, 3, 1])[Y]
    model = TaskSequence(learner).fit(X, Y, task_id=task)
    bare = clone(learner).fit(X, Y, task_id=task)
    assert hasattr(model, "staged_predict_proba") == hasattr(bare, "predict_proba")
    assert model.memory_bytes_ == bare.memory_bytes_
    for method in ("staged_predict", "staged_predict_proba"):
        if hasattr(bare, method):
            assert_array_equal(list(getattr(model, method)(X)), list(getattr(bare, method)(X)))
    decided = [scores.argmax(axis=1) for scores in model.staged_decision_function(X)]
    assert_array_equal(decided, list(bare.staged_predict(X)))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_mixed_types_with_a_task_column(library):
    frame = library.DataFrame(
        {"x": X[:, 0], "site": np.array(list("abcd"))[Y], "year": 2020 + Y // 2}
    )
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["site"]), remainder=StandardScaler()
    )
    model = TaskSequence(make_pipeline(columns, ContinualRidgeClassifier()), task_column="year")
    assert model.fit(frame, Y).tasks_ == [2020, 2021]
    assert model.estimator_[-1].n_features_in_ == 3
    assert_array_equal(model.predict(frame[["x", "site"]]), model.predict(frame))
    assert_array_equal(model.predict(frame)[Y < 2], Y[Y < 2])
    with pytest.raises(ValueError, match="disagrees"):
        model.partial_fit(frame, Y, task_id=2020)


def test_a_task_column_in_an_array():
    model = TaskSequence(ContinualRidge(), task_column=-1).fit(np.c_[X, Y // 2], Y)
    assert_allclose(model.predict(np.c_[X, Y]), Ridge().fit(X, Y).predict(X))
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict(X)


def test_text():
    model = TaskSequence(
        make_pipeline(HashingVectorizer(n_features=64), ContinualRidgeClassifier())
    )
    model.fit(["cat purrs", "dog barks", "cow moos"], ["cat", "dog", "cow"], task_id=[0, 0, 1])
    assert_array_equal(model.predict(["dog barks", "cow moos"]), ["dog", "cow"])


@pytest.mark.parametrize(
    "model",
    [
        ContinualRidgeClassifier(features=HashingVectorizer(n_features=8)),
        TaskSequence(make_pipeline(HashingVectorizer(n_features=8), ContinualRidgeClassifier())),
    ],
)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_mistakes_with_text_are_named(model):
    texts = ["red apple", "green pear", "ripe plum"]
    with pytest.raises(ValueError, match=r"X holds text.*HashingVectorizer"):
        ContinualRidgeClassifier().fit(texts, [0, 1, 2])
    with pytest.raises(ValueError, match="turned 3 rows into 1"):
        model.fit(pd.DataFrame({"text": texts}), [0, 1, 2])
    model.fit(texts, [0, 1, 2])
    with pytest.raises(ValueError, match="turned 3 rows into 1"):
        model.predict(pd.DataFrame({"text": texts}))
    with pytest.raises(ValueError, match="Put it in a list"):
        model.predict("red apple")


def test_a_late_category_is_blamed_on_the_frozen_encoder_and_not_on_the_metric():
    stream = [([["a"], ["b"]], [0, 1], 0), ([["a"], ["c"]], [0, 1], 1)]
    with pytest.raises(ValueError, match=r"(?s)^Found unknown.*OneHotEncoder was fitted on"):
        evaluate_stream(make_pipeline(OneHotEncoder(), ContinualRidge()), stream)


def test_a_column_selector_is_saved(tmp_path):
    frame = pd.DataFrame({"size": [1.0, 2.0, 4.0], "kind": ["a", "b", "a"]})
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include=np.number)),
        (OneHotEncoder(), make_column_selector("^k", dtype_exclude="number")),
    )
    model = TaskSequence(make_pipeline(columns, ContinualRidge())).fit(frame, [0, 1, 3])
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    assert_array_equal(loaded.fit(frame, [0, 1, 3]).predict(frame), model.predict(frame))


def test_the_learners_parameters_may_change_between_calls():
    model = TaskSequence(make_pipeline(StandardScaler(), ContinualRidge())).partial_fit(X, Y, 0)
    model.set_params(estimator__continualridge__lam=0).partial_fit(X, 0 * Y, 1)
    assert_allclose(model.predict(X), 0, atol=1e-12)
    with pytest.raises(ValueError, match="cannot change between calls"):
        model.set_params(estimator__standardscaler__with_std=False).partial_fit(X, Y, 2)


@pytest.mark.parametrize("learner", [GaussianNB(), ContinualRidgeClassifier()])
def test_a_failure_in_a_later_task_changes_nothing(learner):
    model = TaskSequence(learner).partial_fit(X, Y, 0, classes=range(4))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="9"):
        model.partial_fit(X, np.where(Y == 3, 9, Y), task_id=Y)
    assert pickle.dumps(model) == before


def test_a_learner_without_partial_fit_is_refused():
    with pytest.raises(TypeError, match="Ridge has no partial_fit"):
        TaskSequence(make_pipeline(StandardScaler(), Ridge())).fit(X, Y)
