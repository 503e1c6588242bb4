"""What the owner of a monthly model needs: a record, reasons, quantiles, and a file to serve."""

import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from budgets import brief_stand_ins
from lightgbm import LGBMClassifier, LGBMRegressor
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import expon
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_squared_error

from sklearn_cl import (
    ContinualClassifier,
    ContinualRegressor,
    ContinualRidge,
    TaskSequence,
    load,
    merge,
    save,
)
from sklearn_cl.plotting import ExplanationDisplay, HistoryDisplay

BOOSTING = {"n_estimators": 30, "learning_rate": 0.3, "n_jobs": 1, "verbose": -1}
QUICK = ContinualRegressor(LinearRegression(), random_state=0)


def rents(month, n_rows=300):
    rng = np.random.default_rng(month)
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=n_rows),
            "area": rng.uniform(0, 3, n_rows),
            "<b>$town$": rng.choice(["Ayr", "Rye"], n_rows),
            "day": pd.Timestamp(2025, month, 1) + pd.to_timedelta(rng.integers(0, 28, n_rows), "D"),
            "empty": None,
        }
    )
    return X, (2 * X["area"] + (X["<b>$town$"] == "Rye") + rng.exponential(0.3, n_rows)).to_numpy()


def learned(model, target=lambda y: y, months=(1, 2)):
    for month in months:
        X, y = rents(month)
        with brief_stand_ins():
            model.partial_fit(X, target(y), month)
    return model


@pytest.fixture(scope="module")
def default():
    return learned(ContinualRegressor(random_state=0))


@pytest.fixture
def axes():
    matplotlib.use("Agg")
    yield pyplot.subplots()[1]
    pyplot.close("all")


# The record


@pytest.mark.parametrize("model", [QUICK, ContinualClassifier(LogisticRegression(max_iter=500))])
def test_each_task_is_scored_before_it_is_learned(model):
    model, (X, y) = clone(model), rents(2)
    X, y = X[["area"]], y > 4 if is_classifier(model) else y + 1e9
    model.partial_fit(X[:100], y[:100], "may")
    score, rest = model.score(X[100:], y[100:]), (X[100:], y[100:])
    if is_classifier(model):
        loss = log_loss(rest[1], model.predict_proba(rest[0]))
    else:
        loss = mean_squared_error(rest[1], model.predict(rest[0]))
    sites = [clone(model).partial_fit(X[:100], y[:100], "may") for _ in "ab"]
    first, second = model.partial_fit(*rest, "june").history_
    assert (first["task"], first["n_rows"], np.isnan(first["score"])) == ("may", 100, True)
    assert (second["task"], second["n_rows"]) == ("june", 200)
    assert (second["score"], second["loss"]) == pytest.approx((score, loss), rel=0.005)
    assert second["loss"] != pytest.approx(
        loss, rel=1e-6
    )  # whose last digits could give a row away
    assert model.forget("may").history_ == [second]
    # A task's parts add up, and a few rows are only counted.
    for site, part in zip(sites, (slice(100, 150), slice(150, None)), strict=True):
        site.partial_fit(X[part], y[part], "june").forget("may")
    assert merge(sites).history_[0]["score"] == pytest.approx(score, abs=0.02)
    assert np.isnan(model.partial_fit(X[:5], y[:5], "july").history_[-1]["loss"])


def test_pictures_and_the_notebook_show_names_as_text(default, axes):
    display = HistoryDisplay.from_estimator(default, ax=axes, measure="n_rows")
    assert display.line_.get_ydata().tolist() == [300, 300]
    display = ExplanationDisplay.from_estimator(default, rents(3)[0], ax=axes, max_columns=2)
    labels = axes.get_yticklabels()
    assert [each.get_text() for each in labels] == ["area", "<b>$town$", "3 others"]
    assert not labels[1].get_parse_math()
    for page in default._repr_html_(), default._repr_mimebundle_()["text/html"]:
        assert "&lt;b&gt;$town$" in page
        assert "<b>$town$" not in page
        assert "Tasks, each scored before it was learned (2)" in page


def test_verbose_shows_the_steps_of_a_refit(capsys):
    model = learned(clone(QUICK), months=[1])
    assert not capsys.readouterr().err
    with brief_stand_ins():
        model.set_params(estimator=None, verbose=1).refit()
    shown = capsys.readouterr().err
    assert "choose: 100%" in shown
    assert "fit: 100%" in shown


# Reasons


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (ContinualRegressor(), lambda y: y - 3),
        (ContinualRegressor(), lambda y: np.c_[y - 3, -100 * y]),
        (ContinualRegressor(LGBMRegressor(**BOOSTING)), lambda y: y - 3),
        (ContinualRegressor(LGBMRegressor(objective="poisson", **BOOSTING)), lambda y: y),
        (ContinualClassifier(), lambda y: y < 4),
        (ContinualClassifier(), lambda y: np.array(list("cab"))[np.digitize(y, [2.5, 5])]),
        (ContinualClassifier(LGBMClassifier(**BOOSTING)), lambda y: y < 4),
        (
            ContinualClassifier(LogisticRegression(solver="newton-cholesky")),
            lambda y: np.c_[y > 2, y > 5],
        ),
    ],
    ids=lambda each: repr(each) if hasattr(each, "fit") else "",
)
def test_contributions_sum_to_the_output_and_find_the_truth(model, target):
    model, X = learned(clone(model).set_params(random_state=0), target), rents(3, 40)[0]
    X.loc[:19, "day"] = pd.Timestamp(2025, 1, 15)
    parts = np.asarray(model.explain(X))
    outputs = model.decision_function(X) if is_classifier(model) else model.predict(X)
    assert_allclose(parts.sum(axis=-1), outputs, atol=1e-6)
    assert np.ptp(parts[..., -1], axis=0).max() < 1e-6 * np.abs(parts).max()
    noise, area, town, day, empty = model.feature_importances_
    assert area > town > max(noise, day) >= empty == 0
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_contributions_are_the_true_effects_under_the_users_names(default):
    X = rents(2)[0].set_index(np.arange(300) + 7)
    parts = default.explain(X)
    assert (list(parts), list(parts.index)) == ([*X, "baseline"], list(X.index))
    assert np.std(parts["area"] - 2 * X["area"]) < 0.15
    assert np.std(parts["<b>$town$"] - (X["<b>$town$"] == "Rye")) < 0.1


@pytest.mark.parametrize("estimator", [None, LinearRegression()])
def test_a_text_column_has_one_contribution(estimator, rng):
    notes = rng.choice(
        ["a quiet street with a small garden", "next to the very loud motorway"], 200
    )
    X = pd.DataFrame({"note": notes, "x": rng.normal(size=200)})
    model = ContinualRegressor(estimator, random_state=0).fit(X, X["note"].str.len() - 32.0)
    assert_allclose(model.explain(X)["note"].std(), 2, rtol=0.1)
    assert model.feature_importances_[0] > 0.95


def test_a_wide_sparse_matrix_says_why_it_has_no_reasons(rng):
    X = sparse.csr_array(1.0 * (rng.random((60, 300)) < 0.1))
    model = clone(QUICK).fit(X, X[:, [0]].toarray()[:, 0])
    assert not hasattr(model, "feature_importances_")
    with pytest.raises(ValueError, match="read as one whole"):
        model.explain(X)


@pytest.mark.parametrize("estimator", [None, LGBMClassifier(**BOOSTING)])
def test_a_constraint_holds_on_a_grid_for_every_row(estimator):
    model = ContinualClassifier(estimator, monotonic_cst={"area": -1}, random_state=0)
    X = rents(3, 50)[0]
    learned(model, lambda y: np.sin(y) > 0.3)
    chances = [model.predict_proba(X.assign(area=v))[:, 1] for v in np.linspace(-1, 4, 30)]
    assert np.diff(chances, axis=0).max() <= 1e-12
    assert np.ptp(chances, axis=0).min() > 0.05


# Quantiles


def test_quantiles_follow_skewed_noise_and_do_not_cross():
    model, (X, y) = clone(QUICK).fit(*rents(3, 5000)), rents(3, 3001)
    shares = [0.9, 0.1, 0.5]
    values = model.predict_quantiles(X, shares)
    assert_allclose(np.mean(y[:, None] < values, axis=0), shares, atol=0.04)
    high, low, middle = values.T
    assert (low <= middle).all()
    assert_allclose(np.mean(high - middle), 0.3 * np.ptp(expon.ppf([0.5, 0.9])), rtol=0.2)
    assert_allclose(model.predict_interval(X, 0.8), values[:, [1, 0]])
    for wrong in 0, 1.5, "half", np.nan:
        with pytest.raises(ValueError, match=f"quantiles must lie between 0 and 1.*{wrong}"):
            model.predict_quantiles(X, [0.5, wrong])


def test_a_target_that_was_never_negative_is_not_predicted_so():
    model, X = learned(clone(QUICK), lambda y: np.c_[y, y - 1]), rents(2, 5)[0].assign(area=-5)
    assert_array_equal(np.sign(model.predict(X)), [[0, -1]] * 5)
    assert_array_equal(np.sign(model.predict_quantiles(X, [0.01])[..., 0]), [[0, -1]] * 5)


# Drift


def test_drift_is_judged_by_how_the_earlier_tasks_differed():
    def season(month):
        X, y = rents(month)
        return X.assign(noise=X["noise"] + 15 + 5 * np.sin(month / 2)), pd.Series(y, name="rent")

    model, alarms = clone(QUICK), []
    for month in range(1, 9):
        alarms.append(month > 2 and model.drift_report(*season(month)).drifted)
        model.partial_fit(*season(month), month)
    assert not any(alarms)
    X, y = season(9)
    for name in "noise", "area":
        assert model.drift_report(X.assign(**{name: X[name] * 10})).columns == [name]
    report = model.drift_report(X, y / 100)
    assert (report.drifted, report.columns[0]) == (True, "rent")


# Serving


def test_a_file_for_serving_predicts_alike_and_needs_no_torch(default, tmp_path):
    save(default, path := tmp_path / "served.skcl", predict_only=True)
    served, (X, y) = load(path), rents(3)
    for ask in "predict", "predict_interval", "explain":
        assert_array_equal(getattr(served, ask)(X), getattr(default, ask)(X))
    assert_array_equal(served.feature_importances_, default.feature_importances_)
    assert (served.memory_bytes_, served.tasks_) == (0, [1, 2])
    for refused in (
        lambda: served.partial_fit(X, y, 3),
        lambda: served.forget(1),
        lambda: served.drift_report(X),
        lambda: served.novelty_score(X),
        lambda: served.staged_predict(X),
        lambda: merge([served, default]),
        served.refit,
        served.stand_ins,
    ):
        with pytest.raises(ValueError, match="predict_only=True, so it has no stand-ins"):
            refused()
    assert_array_equal(pickle.loads(pickle.dumps(served)).predict(X), default.predict(X))
    other = ContinualClassifier(LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)).fit(X, y > 4)
    save(other, other_path := tmp_path / "other.skcl", predict_only=True)
    script = """
import sys, sklearn_cl
for path in sys.argv[1:]:
    sklearn_cl.load(path).predict([{"area": 1}])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, path, other_path], check=True)


def test_a_sequence_is_served_too(tmp_path):
    model, X = learned(TaskSequence(QUICK)), rents(3)[0]
    save(model, tmp_path / "served", predict_only=True)
    served = load(tmp_path / "served")
    assert_array_equal(served.predict_quantiles(X, [0.2]), model.predict_quantiles(X, [0.2]))
    assert served.history_[1] == model.history_[1]
    with pytest.raises(ValueError, match="explain, with any estimator but"):
        served.explain(X)


def test_what_cannot_be_served_is_refused_before_anything_is_written(tmp_path):
    forest = learned(ContinualRegressor(RandomForestRegressor(3)), months=[1])
    with pytest.raises(TypeError, match="not plain data"):
        save(forest, tmp_path / "served", predict_only=True)
    with pytest.raises(ValueError, match="a ContinualRidge has none"):
        save(ContinualRidge().fit([[0]], [0]), tmp_path / "served", predict_only=True)
    assert list(tmp_path.iterdir()) == []
