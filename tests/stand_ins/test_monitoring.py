"""Intervals, novelty and drift, from stand-ins alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from budgets import brief_stand_ins
from sklearn.linear_model import LinearRegression

from sklearn_cl import ContinualClassifier, ContinualRegressor


def sales(seed, n_rows=600, noise=0.5):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "town": rng.choice(["Ayr", "Rye", "Ely"], n_rows),
            "amount": rng.uniform(0, 3, n_rows),
            "age": rng.normal(40, 10, n_rows).round(),
        }
    )
    return X, (X["amount"] + (X["town"] == "Rye") + noise * rng.normal(size=n_rows)).to_numpy()


@pytest.fixture(scope="module", params=[None, LinearRegression()], ids=["default", "linear"])
def model(request):
    model = ContinualRegressor(request.param, random_state=0)
    for month in range(3):
        model.partial_fit(*sales(month), month)
    return model


@pytest.fixture
def briefly():
    with brief_stand_ins():
        yield


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_new_rows(model, coverage):
    (X, y), before = sales(9, 4000), pickle.dumps(model)
    low, high = model.predict_interval(X, coverage).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(coverage, abs=0.04)
    assert pickle.dumps(model) == before


def test_the_noise_is_found_and_grows_far_from_the_rows(model):
    X = sales(9, 50)[0]
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.2)
    near, far = (model.predict(each, return_std=True)[1] for each in (X, X.assign(amount=30)))
    assert np.median(near) == pytest.approx(model.noise_variance_**0.5)
    assert (far > 2 * near).all()
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)


def test_intervals_follow_decay():
    model = ContinualRegressor(LinearRegression(), decay=0.01, random_state=0)
    model.partial_fit(*sales(0, noise=1), 0).partial_fit(*sales(1, noise=0.2), 1)
    assert model.noise_variance_ < 0.08


@pytest.mark.usefixtures("briefly")
def test_a_forecast_gets_the_width_that_earlier_ones_needed():
    """Each month has a level of its own, which only its own rows show."""
    model = ContinualRegressor(random_state=0)
    for month, level in enumerate([0, 3, -2, 2], 1):
        X, y = sales(month, 300, noise=0.2)
        X["day"] = pd.Timestamp(2025, month, 1) + pd.to_timedelta(np.arange(300) % 28, "D")
        model.partial_fit(X, y + level, month)
    past, ahead = (
        np.ptp(model.predict_interval(each), axis=1) for each in (X, X.assign(day="2025-05-15"))
    )
    assert np.median(ahead) > 3 * np.median(past)


def test_strange_rows_score_higher(model):
    X = sales(9, 200)[0]
    usual = np.quantile(model.novelty_score(X), 0.95)
    assert (model.novelty_score(X.assign(age=120)) > usual).all()
    assert (model.novelty_score(X.assign(town="Hull")) > usual).all()


@pytest.mark.usefixtures("briefly")
def test_a_text_of_unknown_words_is_strange():
    model = ContinualClassifier(random_state=0).fit(["a red car", "the blue bus"] * 20, [0, 1] * 20)
    known, mixed, unknown = model.novelty_score(["a red car", "a red zeppelin", "zeppelin quay"])
    assert known < mixed < unknown


def test_drift_is_rare_on_unchanged_rows_and_named_otherwise(model):
    assert sum(model.drift_report(*sales(100 + seed, 200)).drifted for seed in range(20)) <= 1
    X, y = sales(9, 200)
    for name, values in ("amount", X["amount"] * 1.6), ("town", "Ely"), ("age", None):
        report = model.drift_report(X.assign(**{name: values}))
        assert (report.drifted, report.columns) == (True, [name])
    report = model.drift_report(X, y + (X["age"] - 40) / 5)
    assert (report.drifted, report.columns[0]) == (True, "age")
    assert report.error_ratio > 5 > 2 > report.input_shift


@pytest.mark.parametrize("n_tasks", [1, 2])
def test_a_target_on_a_small_scale_is_checked_too(rng, n_tasks):
    X, noise = rng.normal(size=(2, 900, 3))
    y = (X + 0.1 * noise) * [1000, 1, 0]
    model = ContinualRegressor(LinearRegression(), random_state=0)
    model.fit(X[:700], y[:700], task_id=np.arange(700) % n_tasks)
    same, flipped = (model.drift_report(X[700:], y[700:] * [1, sign, 1]) for sign in (1, -1))
    assert (same.drifted, flipped.drifted) == (False, True)
    assert flipped.error_ratio > 20 > 1.5 > same.error_ratio > 0.4


@pytest.mark.usefixtures("briefly")
def test_a_classifier_notices_changed_and_unknown_labels():
    (X, y), (later, truth) = sales(0, 1500), sales(1, 300)
    model = ContinualClassifier(random_state=0).fit(X, (y > 2).astype(int))
    assert not model.drift_report(later, (truth > 2).astype(int)).drifted
    assert model.drift_report(later, (truth < 2).astype(int)).error_ratio > 3
    assert model.drift_report(later, np.full(300, 7)).drifted
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.usefixtures("briefly")
def test_rows_of_all_tasks_and_columns_of_few_values_are_in_no_wrong_unit():
    def rows(size, n_rows):
        X = pd.DataFrame({"amount": size * rng.lognormal(0, 0.3, n_rows)})
        X["fee"] = rng.lognormal(0, 2, n_rows) * (rng.random(n_rows) < 0.03)
        return X, rng.normal(size=n_rows)

    rng, sizes = np.random.default_rng(0), [1, 4, 16, 64]
    model = ContinualRegressor(LinearRegression(), random_state=0)
    for size in sizes:
        model.partial_fit(*rows(size, 1000), size)
    batches = [rows(rng.choice(sizes, 50), 50)[0] for _ in range(30)]
    assert not any(model.drift_report(X).drifted for X in batches)
    assert model.drift_report(rows(64_000, 50)[0]).columns[0] == "amount"
