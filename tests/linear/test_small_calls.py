"""Small calls on large sums wait to be solved, and nobody can tell but by the clock."""

import gc
import pickle
import weakref
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from learners import table_classifier, table_regressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge

import sklearn_cl as cl
from sklearn_cl.linear import _tuned

RNG = np.random.default_rng(0)
X = RNG.normal(size=(900, 80))
VALUES = X[:, 0] * X[:, 1] + X[:, 2] + RNG.normal(size=900) / 3
CLASSES = np.digitize(VALUES, [-0.5, 1.5])
WEIGHT = RNG.uniform(0.5, 2, 900)
CALLS = [slice(0, 600), *(slice(start, start + 4) for start in range(600, 624, 4))]
TABLE = {"features": cl.TableFeatures(120), "random_state": 0}


@pytest.fixture(autouse=True)
def _narrow_sums_wait_too(monkeypatch):
    monkeypatch.setattr(_tuned, "MIN_ORDER_TO_WAIT", 50)
    monkeypatch.setattr("sklearn_cl.linear._solvers._BLOCK", 32)


def learned(model, *, in_turn=False, calls=CALLS, has_ids=False):
    model = clone(model)
    y = CLASSES if is_classifier(model) else VALUES
    for number, rows in enumerate(calls):
        task = number if has_ids else None
        model.partial_fit(X[rows], y[rows], task, sample_weight=WEIGHT[rows])
        if in_turn:
            model.predict(X[:1])
    return model


def outputs(model):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize("decay", [1.0, 0.99])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_is_ridge_on_all_rows(fit_intercept, decay, in_turn):
    model = learned(cl.ContinualRidge(fit_intercept=fit_intercept, decay=decay), in_turn=in_turn)
    ages = np.repeat(np.arange(6, -1, -1), [600] + [4] * 6)
    ridge = Ridge(fit_intercept=fit_intercept)
    ridge.fit(X[:624], VALUES[:624], WEIGHT[:624] * decay**ages)
    assert model._state.pending.calls
    assert_allclose(model.coef_, ridge.coef_, atol=1e-10)
    assert_allclose(model.intercept_, ridge.intercept_, atol=1e-10)


MODELS = {
    "plain": cl.ContinualRidge(),
    "decay": cl.ContinualRidge(decay=0.99),
    "balanced": cl.ContinualRidgeClassifier(class_weight="balanced"),
    "table classifier": table_classifier(**TABLE),
    "table regressor": table_regressor(**TABLE),
}


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize("template", MODELS.values(), ids=MODELS)
def test_it_equals_solving_at_every_call(template, in_turn, monkeypatch):
    template = clone(template).set_params(keep_snapshots=in_turn)
    model = learned(template, in_turn=in_turn, has_ids=True)
    monkeypatch.setattr(_tuned, "MIN_ORDER_TO_WAIT", np.inf)
    eager = learned(template, has_ids=True)
    assert model._state.pending.calls
    assert_allclose(outputs(model), outputs(eager), atol=1e-7)
    assert_allclose(model.estimated_forgetting_, eager.estimated_forgetting_, rtol=1e-5)
    assert_allclose(model.novelty_score(X), eager.novelty_score(X), rtol=1e-6)
    assert model.memory_bytes_ == eager.memory_bytes_
    if in_turn:
        assert_allclose(list(model.staged_predict(X)), list(eager.staged_predict(X)), atol=1e-7)
    for each in model, eager:
        y = CLASSES if is_classifier(model) else VALUES
        if each.decay == 1:
            each.unlearn(X[620:624], y[620:624], sample_weight=WEIGHT[620:624])
        each.partial_fit(X[660:], y[660:], 20)
    assert_allclose(outputs(model), outputs(eager), atol=1e-6)


@pytest.mark.parametrize("template", MODELS.values(), ids=MODELS)
def test_a_stored_model_predicts_alike_and_holds_no_row(template):
    model = learned(template, in_turn=True)
    method = "predict_proba" if is_classifier(model) else "predict_interval"
    before, stored = getattr(model, method)(X), pickle.dumps(model)
    assert_array_equal(getattr(pickle.loads(stored), method)(X), before)
    assert model._state.pending.calls[-1].X[0, :4].tobytes() not in stored


def test_only_a_prediction_factorises_and_only_once(monkeypatch):
    model, orders = learned(cl.ContinualRidge(alpha="auto"), calls=CALLS[:1]), []

    def counting(real, matrix, *args, **options):
        orders.append(len(matrix))
        return real(matrix, *args, **options)

    for name in "cholesky", "cho_factor", "eigh":
        monkeypatch.setattr(linalg, name, partial(counting, getattr(linalg, name)))
    for rows in CALLS[1:3]:
        model.partial_fit(X[rows], VALUES[rows])
    assert orders == []
    for rows in CALLS[3:6]:
        model.partial_fit(X[rows], VALUES[rows]).predict(X)
    assert orders == [80]


def test_alpha_and_intervals_keep_up_with_a_stream_of_small_calls():
    rows = np.random.default_rng(1).normal(size=(3500, 80))
    y = rows[:, :40].sum(axis=1) + 3 * np.random.default_rng(2).normal(size=3500)
    model = cl.ContinualRidge(alpha="auto")
    for start in range(0, 1500, 5):
        model.partial_fit(rows[start : start + 5], y[start : start + 5])
    assert 0.6 < model.alpha_ / clone(model).fit(rows[:1500], y[:1500]).alpha_ < 1.7
    low, high = model.predict_interval(rows[1500:]).T
    assert 0.87 < np.mean((low <= y[1500:]) & (y[1500:] <= high)) < 0.93


def test_fewer_rows_than_features():
    wide = np.hstack([X, X**2, X**3])
    model = cl.ContinualRidge().fit(wide[:100], VALUES[:100])
    assert model.partial_fit(wide[100:110], VALUES[100:110])._state.pending.calls
    assert_allclose(model.coef_, Ridge().fit(wide[:110], VALUES[:110]).coef_, atol=1e-9)


def test_copies_go_their_own_ways():
    first = learned(cl.ContinualRidge(), in_turn=True, calls=CALLS[:3])
    second = copy(first)
    for model, rows in (first, CALLS[3]), (second, CALLS[4]):
        model.partial_fit(X[rows], VALUES[rows], sample_weight=WEIGHT[rows])
        assert_allclose(model.coef_, learned(model, calls=[*CALLS[:3], rows]).coef_, atol=1e-12)


def test_a_row_far_from_all_others_is_solved_afresh():
    rows = np.vstack([X[:600], 1e7 * X[600:602]])
    model = cl.ContinualRidge().fit(rows[:600], VALUES[:600])
    model.partial_fit(rows[600:], VALUES[600:602])
    assert model._state.pending.model is model._state.pending.solved.model


def test_bad_rows_are_refused_by_their_own_call():
    model = learned(cl.ContinualRidge(), calls=CALLS[:3])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="overflow"):
        model.partial_fit(1e200 * X[:2], VALUES[:2])
    assert pickle.dumps(model) == before


def test_a_call_that_outweighs_all_others_does_not_wait():
    model = learned(cl.ContinualRidge(), calls=CALLS[:3])
    model.partial_fit(X[-2:], VALUES[-2:], sample_weight=[1e6, 1e6])
    assert not hasattr(model._state, "pending")


def test_the_users_frame_is_let_go_and_may_be_changed():
    frame = pd.DataFrame(X[600:604].copy())
    model = cl.ContinualRidge().fit(pd.DataFrame(X[:600]), VALUES[:600])
    model.partial_fit(frame, VALUES[600:604])
    frame.iloc[:], reference = 0.0, weakref.ref(frame)
    del frame
    gc.collect()
    assert reference() is None
    assert_allclose(model.coef_, Ridge().fit(X[:604], VALUES[:604]).coef_, atol=1e-10)


def test_a_sketch_looks_into_each_block_once_and_drops_those_that_have_decayed(monkeypatch):
    orders = []

    def counting(matrix):
        orders.append(len(matrix))
        return linalg.eigh(matrix)

    monkeypatch.setattr("sklearn_cl.curvature._sketch.eigh", counting)
    template = cl.ContinualRidge(penalty="sketch", sketch_size=5, decay=0.1, random_state=0)
    calls = [slice(start, start + 30) for start in range(0, 900, 30)]
    model = learned(template, calls=calls, has_ids=True)
    assert len(orders) == 30
    assert model.memory_bytes_ <= 8 * 80 * (7 * 5 + 1)
    monkeypatch.setattr("sklearn_cl.curvature._sketch._NEGLIGIBLE", 0)
    assert_allclose(model.coef_, learned(template, calls=calls, has_ids=True).coef_, atol=1e-4)
