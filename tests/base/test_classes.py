"""What every classifier does: ``relabel``, ``class_weight="balanced"`` and multilabel targets."""

import pickle
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from learners import name_of, objects_of, table_classifier, with_stages
from modules import lazy_mlp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from skorch.callbacks import EpochScoring

from sklearn_cl import (
    ContinualClassifier,
    ContinualMLPClassifier,
    ContinualNetClassifier,
    ContinualRidgeClassifier,
    TableFeatures,
    TaskSequence,
    load,
    save,
)
from sklearn_cl.metrics import make_continual_scorer

pytestmark = pytest.mark.usefixtures("brief_training")

NET = {
    "max_epochs": 30,
    "learning_rate": 0.01,
    "batch_size": 64,
    "device": "cpu",
    "random_state": 0,
}
MLP = ContinualMLPClassifier(hidden_layer_sizes=32, **NET)
LEARNERS = [
    ContinualRidgeClassifier(),
    table_classifier(features=TableFeatures(100), random_state=0),
    MLP,
    clone(MLP).set_params(loss="log_loss", replay_size=100),
    ContinualNetClassifier(lazy_mlp, replay_size=100, **NET),
    ContinualClassifier(random_state=0),
    ContinualClassifier(LogisticRegression(), random_state=0),
]
every_classifier = pytest.mark.parametrize(
    "model",
    [
        *LEARNERS,
        *(
            TaskSequence(make_pipeline(MaxAbsScaler(), each))
            for each in [*LEARNERS[:3:2], LEARNERS[-1]]
        ),
    ],
    ids=name_of,
)

NUMBERS = np.r_[np.arange(120) % 2, 2 + np.arange(120) % 2]
NAMES, TASK = np.array(list("abcd"))[NUMBERS], NUMBERS // 2
X = 4 * np.eye(4)[NUMBERS] + np.random.default_rng(0).normal(0, 0.5, (240, 4))
POINTS = np.random.default_rng(0).normal(size=(400, 3))
TAGS = pd.DataFrame(POINTS > [0, 0.5, -0.5], columns=["rock", "calm", "live"])


@cache
def fitted(model):
    """Tests relabel a shallow copy of this, which leaves it as it is."""
    return clone(model).fit(X, NAMES, task_id=TASK)


def reloaded(model, folder):
    save(model, folder / "model")
    return load(folder / "model", **objects_of(model))


@every_classifier
def test_renaming_changes_only_the_names(model, tmp_path):
    model = copy(fitted(model))
    before = list(model.staged_predict_proba(X))
    model = reloaded(model.relabel({"a": 40, "b": 30, "c": 20, "d": 10}), tmp_path)
    assert model.classes_.tolist() == [10, 20, 30, 40]
    assert_allclose(list(model.staged_predict_proba(X)), np.flip(before, axis=2))
    assert model.partial_fit(X, 40 - 10 * NUMBERS, 2).score(X, 40 - 10 * NUMBERS) > 0.95


@every_classifier
def test_merging_and_retiring(model, tmp_path):
    model = copy(fitted(model)).relabel({"a": "x", "c": "x", "b": None})
    model, names = reloaded(model, tmp_path), np.array(list("xbxd"))[NUMBERS]
    assert model.classes_.tolist() == ["d", "x"]
    assert model.score(X[NAMES != "b"], names[NAMES != "b"]) > 0.95
    first, last = model.staged_predict_proba(X)
    assert_allclose(first, np.tile([0, 1], (240, 1)))
    assert_allclose(last.sum(axis=1), 1)
    assert np.isfinite(list(model.staged_decision_function(X))).all()
    # The name is free for a class that lies elsewhere.
    model.partial_fit(np.r_[X[NAMES == "d"], X[:60] - 4], ["d"] * 60 + ["b"] * 60, 2)
    assert model.classes_.tolist() == ["b", "d", "x"]
    assert set(model.predict(X[:60] - 4)) == {"b"}
    assert np.mean(model.predict(X[names == "x"]) == "x") > 0.9


def test_a_nets_merged_class_pools_the_probabilities():
    model = copy(fitted(MLP))
    before = model.predict_proba(X)
    after = model.relabel({"a": "d"}).predict_proba(X)
    assert_allclose(after, before[:, 1:] + np.outer(before[:, 0], [0, 0, 1]))


@every_classifier
def test_bad_mappings_change_nothing(model):
    model = copy(fitted(model))
    before = pickle.dumps(model)
    for mapping, message in [
        ({"z": "a"}, r"\['z'\] are not among"),
        ({"a": 1}, "one type"),
        (dict.fromkeys("abcd"), "every class"),
        (["a"], "dict"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.relabel(mapping)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("model", LEARNERS, ids=name_of)
def test_balanced_counts_classes_over_the_whole_stream(model, rng, tmp_path):
    def rows(counts):
        labels = np.repeat([0, 1], counts)
        return rng.normal(size=(len(labels), 2)) + np.outer(labels, [2, 0]), labels

    # The last call is balanced by itself, and the stream is not.
    calls, (test, truth), scores = [rows([950, 30]), rows([20, 20])], rows([1000, 1000]), []
    for weight in None, "balanced":
        learner = clone(model).set_params(class_weight=weight)
        for task, call in enumerate(calls):
            learner = reloaded(learner.partial_fit(*call, task), tmp_path)
        scores.append(balanced_accuracy_score(truth, learner.predict(test)))
    assert scores[1] > max(0.76, scores[0] + 0.04)  # the best possible is 0.84
    assert_array_equal(learner.predict_proba(test).argmax(axis=1), learner.predict(test))


@every_classifier
def test_multilabel_with_a_late_label(model, tmp_path):
    model, late = with_stages(model), POINTS[:, 1] > 0
    model.partial_fit(POINTS[~late], TAGS[~late].drop(columns="calm"), 0)
    model = reloaded(model, tmp_path).partial_fit(POINTS[late], TAGS[late].iloc[:, ::-1], 1)
    assert model.classes_.tolist() == ["rock", "live", "calm"]
    truth, predictions = TAGS[model.classes_], model.predict(POINTS)
    assert np.mean(predictions == truth) > 0.88
    assert_array_equal(model.predict_proba(POINTS) > 0.5, predictions)
    assert_array_equal(model.decision_function(POINTS) > 0, predictions)
    for stages in model.staged_predict(POINTS), model.staged_predict_proba(POINTS):
        assert not next(stages)[:, 2].any()
    scorer = make_continual_scorer("average_score", "f1_micro")
    assert scorer(model, POINTS, truth.to_numpy(int), late.astype(int)) > 0.8
    model.relabel({"rock": None, "calm": "quiet"})
    assert model.classes_.tolist() == ["live", "quiet"]
    # The default learner is refitted, and its net had shared its layers with the retired label.
    is_blend = isinstance(model, ContinualClassifier) and model.estimator is None
    assert np.mean(model.predict(POINTS) != predictions[:, 1:]) <= 0.01 * is_blend


@pytest.mark.parametrize(
    "container",
    [np.asarray, sparse.csr_array, np.ndarray.tolist, pl.DataFrame, lambda y: y.astype(str)],
)
def test_multilabel_equals_scikit_learns_ridge(container):
    y = TAGS.to_numpy(int) * np.c_[np.ones((400, 2), int), np.arange(400) >= 200]
    model = ContinualRidgeClassifier().partial_fit(POINTS[:200], container(y[:200, :2]))
    model.partial_fit(POINTS[200:], container(y[200:]))
    expected = RidgeClassifier().fit(POINTS, y)
    assert_allclose(model.coef_, expected.coef_)
    assert_array_equal(model.predict(POINTS), expected.predict(POINTS))


@pytest.mark.parametrize("model", LEARNERS, ids=name_of)
def test_a_balanced_rare_label_is_found(model):
    y = np.column_stack([POINTS[:, 0] + np.sin(99 * POINTS[:, 2]) > 2, TAGS["live"]])
    found = clone(model).set_params(class_weight="balanced").fit(POINTS, y).predict(POINTS)
    assert balanced_accuracy_score(y[:, 0], found[:, 0]) > 0.75


def test_callbacks_score_multilabel_targets():
    scoring = EpochScoring("f1_micro", lower_is_better=False, on_train=True)
    model = clone(MLP).set_params(callbacks=[scoring]).fit(POINTS, TAGS)
    assert model.history_[-1]["f1_micro"] > 0.9


@pytest.mark.parametrize("model", [LEARNERS[0], MLP, LEARNERS[-2]], ids=name_of)
def test_bad_multilabel_targets_change_nothing(model):
    model, rows = clone(model).fit(POINTS[:9], TAGS[:9]), POINTS[:9]
    before = pickle.dumps(model)
    for y, message in [
        (TAGS[:9].drop(columns="calm"), r"lacks the labels \['calm'\]"),
        (TAGS[:9].assign(calm=2), "'calm'.*other than 0 and 1"),
        (np.ones((9, 4)), "a frame that names it"),
        (np.ones(9), "earlier calls had a column of 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, y)
    with pytest.raises(ValueError, match="cannot be merged"):
        model.relabel({"rock": "calm"})
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="one class per row"):
        model.fit(rows, NAMES[:9]).partial_fit(rows, TAGS[:9])
