"""The perceptrons on frames as users bring them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frames import learned, pooled, year
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import sklearn_cl as cl

YEAR = [(X.drop(columns="note"), y) for X, y in year(60)]
QUICK = {"hidden_layer_sizes": 8, "max_epochs": 2, "random_state": 0, "device": "cpu"}


def test_a_year_of_new_categories_columns_and_gaps():
    model = learned(cl.ContinualMLPRegressor(random_state=0, max_epochs=15), year(400))
    assert model.score(*pooled(year(100, seed=1))) > 0.8
    assert model.feature_names_in_[-2:].tolist() == ["rating", "agent"]
    assert [model.column_kinds_[name] for name in ("sold", "note")] == ["date", "text"]


@pytest.mark.parametrize(
    "options",
    [{"penalty": name} for name in ["kfac", "sketch", "exact", "ewc", "layerwise", "l2"]]
    + [{"sketch_size": 3}, {"replay_size": 20}, {"penalty": "sketch", "hidden_layer_sizes": ()}],
    ids=str,
)
def test_new_inputs_change_nothing_for_old_rows(options):
    model = cl.ContinualMLPClassifier(**QUICK | options, keep_snapshots=True)
    (first, y), *later = ((X, (y > 1).astype(int)) for X, y in YEAR)
    before = model.partial_fit(first, y, 0).decision_function(first)
    width = model._state.model.layers[0].n_inputs
    for task, (X, y) in enumerate(later, 1):
        model.set_params(learning_rate=1e-12).partial_fit(X, y, task)
    assert model._state.model.layers[0].n_inputs > width + 5
    assert_allclose(list(model.staged_decision_function(first)), [before] * 4, atol=1e-6)


def test_the_curvature_of_old_rows_survives_a_new_column(rng):
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
    X.loc[:99, "c"] = np.nan
    y = X.sum(axis=1) + rng.normal(size=200)
    for penalty in "exact", "kfac":
        model = cl.ContinualMLPRegressor(hidden_layer_sizes=(), penalty=penalty, rehearsal=False)
        model.set_params(alpha=0, optimizer="sgd", learning_rate_schedule="constant")
        model.set_params(batch_size=None, max_epochs=400).partial_fit(X[:100][["a", "b"]], y[:100])
        z = model.partial_fit(X[100:], y[100:])._state.model.net_inputs.encode(X)
        assert z.shape[1] == 4  # c, and whether it is there
        assert_allclose(model.predict(X), LinearRegression().fit(z, y).predict(z), atol=0.01)


def test_reordered_retyped_and_polars_frames_give_the_same_model(tmp_path):
    def through_a_file(X):
        X[X.columns[::-1]].to_csv(tmp_path / "X.csv", index=False)
        return tmp_path / "X.csv"

    template, test = cl.ContinualMLPRegressor(**QUICK), YEAR[-1][0]
    expected = learned(clone(template), YEAR).predict(test)
    for read in pd.read_csv, pl.read_csv:
        model = learned(clone(template), [(read(through_a_file(X)), y) for X, y in YEAR])
        assert_allclose(model.predict(read(through_a_file(test))), expected, atol=1e-4)


def test_each_column_of_a_table_has_its_own_unit(rng):
    X = rng.normal(size=(400, 2))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    X = X * [1e-4, 1e6] + [0, 1e9]
    assert cl.ContinualMLPClassifier(max_epochs=30, random_state=0).fit(X, y).score(X, y) > 0.93


def test_pixels_share_one_unit_until_a_gap_comes(digits):
    X, _, y, _ = digits
    model = cl.ContinualMLPClassifier(**QUICK).fit(X, y)
    before, with_gap = model.decision_function(X), np.where(np.eye(*X.shape), np.nan, X)
    assert model._state.model.net_inputs is None
    assert_allclose(model.decision_function(with_gap)[64:], before[64:], atol=1e-4)
    model.set_params(learning_rate=1e-12).partial_fit(with_gap, y, 1)
    assert_allclose(model.decision_function(X), before, atol=1e-4)


def test_automatic_layers_suit_the_rows(digits):
    def hidden(X, y):
        model = cl.ContinualMLPClassifier(max_epochs=1).fit(X, y)
        return [layer.n_outputs for layer in model._state.model.layers[:-1]]

    assert hidden(digits[0], digits[2]) == [500]
    assert hidden(YEAR[0][0], YEAR[0][1] > 1) == [128, 128]


def test_a_column_of_ids_gets_no_inputs():
    model, widths = cl.ContinualMLPRegressor(**QUICK), []
    for X, y in year(400):
        model.partial_fit(X[["lift", "id"]], y)
        widths.append(model._state.model.layers[0].n_inputs)
    assert set(widths) == {1}


def test_columns_that_are_missing_or_unknown():
    model, (X, y) = learned(cl.ContinualMLPRegressor(**QUICK), YEAR), YEAR[-1]
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="nearest name is 'Area'"):
        model.partial_fit(X.rename(columns={"area": "Area"}), y)
    with pytest.raises(ValueError, match="infinit"):
        model.partial_fit(X.assign(area=np.inf, new=1), y)
    with pytest.warns(UserWarning, match="'extra'"):
        assert_array_equal(model.predict(X.assign(extra=1)), model.predict(X))
    assert pickle.dumps(model) == before
