"""The ridges, with automatic features and α, on raw frames and texts."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from frames import learned, pooled, quarter, year
from learners import table_classifier, table_regressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_cl import ContinualRidge, TableFeatures, TaskSequence, TextFeatures, load, save
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold

YEAR = year()
X, Y = pooled(YEAR)
TASK = np.repeat(range(4), 150)
BANDS = [(frame, np.digitize(y, [0, 1.5, 3.5])) for frame, y in YEAR]
TICKETS = [
    (["my card is lost", "card was stolen", "I want a refund", "refund me"], list("ccrr")),
    (["change my address", "new address", "lost my card again"], list("aac")),
]


def small(estimator=table_regressor, width=300, **options):
    return estimator(features=TableFeatures(width), random_state=0, **options)


@pytest.mark.parametrize("alpha", [0.5, "auto"])
@pytest.mark.parametrize("width", [200, 1200], ids=["many rows", "many features"])
def test_late_categories_columns_and_gaps_equal_ridge_on_all_rows(alpha, width):
    model = learned(small(width=width, alpha=alpha), YEAR)
    features = model.features_.transform(X)
    ridge = Ridge(model.alpha_).fit(features, Y)
    assert_allclose(model.predict(X), ridge.predict(features), atol=1e-6)
    assert_allclose(features @ model.coef_ + model.intercept_, model.predict(X), atol=1e-9)


def test_so_do_late_classes():
    model = learned(small(table_classifier, alpha=0.5), BANDS)
    features = model.features_.transform(X)
    ridge = RidgeClassifier(0.5).fit(features, pooled(BANDS)[1])
    assert_allclose(model.decision_function(X), ridge.decision_function(features), atol=1e-6)


def test_small_calls_keep_the_ridge_weights_and_stay_exact():
    model = learned(small(), YEAR)
    alphas = [model.alpha_]
    more = [quarter(3, 20, seed) for seed in range(1, 9)]
    alphas += [model.partial_fit(*rows).alpha_ for rows in more]
    assert alphas[0] == alphas[3] != alphas[-1]
    frame, y = pooled(YEAR + more + [quarter(3, 5, 9)])
    features = model.partial_fit(frame[-5:], y[-5:]).features_.transform(frame)
    expected = Ridge(model.alpha_).fit(features, y).predict(features)
    assert_allclose(model.predict(frame), expected, atol=1e-6)


def test_the_read_out_is_a_linear_discriminant_of_the_ridge_outputs():
    model, labels = learned(small(table_classifier), BANDS), pooled(BANDS)[1]
    features = model.features_.transform(X)
    centred, one_hot = features - features.mean(axis=0), np.eye(4)[labels]
    means = one_hot.T @ centred / one_hot.sum(axis=0)[:, None]
    within = centred - means[labels]
    covariance = (within.T @ within + model.alpha_ * np.eye(300)) / len(labels)
    turn = np.linalg.solve(covariance, means.T)
    odds = centred @ turn - np.sum(means.T * turn, axis=0) / 2 + np.log(one_hot.mean(axis=0))
    scores = model.decision_function(X)
    scores, odds = scores - scores[:, :1], odds - odds[:, :1]
    assert_allclose(scores / scores.std(), odds / odds.std(), atol=1e-6)


def test_a_class_between_two_others_is_not_hidden(rng):
    labels = np.arange(600) % 3
    values = 4 * labels[:, None] + rng.normal(size=(600, 1))
    best = LinearDiscriminantAnalysis().fit(values, labels).score(values, labels)
    assert small(table_classifier).fit(values, labels).score(values, labels) > best - 0.01


def test_the_defaults_learn_all_that_came_late():
    first, *later = year(200)
    model = learned(table_regressor(random_state=0), [first, pooled(later)])
    assert model.features_.column_kinds_["agent"] == "category"
    for frame, y in year(seed=1):
        assert model.score(frame, y) > 0.8


def test_irrelevant_columns_are_pruned():
    values, y = make_regression(500, 200, n_informative=5, noise=20, random_state=0)
    plain = Ridge().fit(values[:250], y[:250]).score(values[250:], y[250:])
    model = small(width=1000).fit(values[:250], y[:250])
    assert model.score(values[250:], y[250:]) > plain + 0.02


def test_strings_are_text():
    model = learned(table_classifier(random_state=0), TICKETS)
    assert isinstance(model.features_, TextFeatures)
    assert model.predict(pd.Series(["Stolen card!", "refunds?", "address"])).tolist() == list("cra")
    with pytest.raises(ValueError, match="one text for each row"):
        model.predict(np.ones((2, 3)))


def test_automatic_features_of_a_frame_are_the_default_table_features():
    models = table_regressor(random_state=0), small(width=TableFeatures().n_components)
    frame, y = quarter(3, 20)
    assert_array_equal(*(model.fit(frame, y).predict(frame) for model in models))


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
@pytest.mark.parametrize("estimator", [table_classifier, table_regressor])
def test_a_missing_target_is_named(estimator, gap):
    with pytest.raises(ValueError, match=r"'price'.*[Dd]rop"):
        small(estimator).fit(X[:3], pd.Series([1, gap, 2], name="price"))


def test_a_failed_call_leaves_the_features_as_they_were():
    model = learned(small(), YEAR[:2])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="'agent'"):
        model.partial_fit(YEAR[2][0].assign(agent=[[]] * 150), YEAR[2][1], 2)
    assert pickle.dumps(model) == before


def test_predict_warns_once_of_a_column_that_it_has_not_learned():
    model = learned(small(), YEAR[:2])
    with pytest.warns(UserWarning, match=r"\['rating', 'agent'\]") as caught:
        predictions = model.predict(X)
    assert len(caught) == 1
    assert_array_equal(predictions, model.predict(X.drop(columns=["rating", "agent"])))


def test_snapshots_predict_as_they_did():
    model, expected = small(keep_snapshots=True), []
    for number, (frame, y) in enumerate(YEAR):
        expected.append(model.partial_fit(frame, y, number).predict(X[frame.columns]))
    assert_allclose(list(model.staged_predict(X)), expected, atol=1e-9)


def test_one_fit_equals_its_calls():
    model = small().fit(X, Y, task_id=TASK)
    assert_allclose(model.predict(X), learned(small(), YEAR).predict(X), atol=1e-6)


def test_the_size_is_bounded_however_many_rows_and_ids_come(rng):
    model = small(width=40)
    for task in range(8):
        frame = pd.DataFrame({"x": rng.random(10_000), "id": range(10_000)})
        model.partial_fit(frame.assign(id=f"{task}-" + frame["id"].astype(str)), frame["x"], task)
    # The sums, and the 2¹⁷ buckets in which distinct rows are counted.
    assert len(pickle.dumps(model)) < 8 * 40**2 + 8 * 2**17 + 10_000


def test_frozen_features_still_take_new_categories(tmp_path):
    features = FrozenEstimator(TableFeatures(600, random_state=0).fit(quarter(2)[0]))
    model = table_regressor(features=features).partial_fit(*YEAR[2])
    save(model, tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(*YEAR[3])
    frame, y = quarter(3, seed=1)
    is_new = frame["town"] == "東京"
    assert abs(np.mean(model.predict(frame[is_new]) - y[is_new])) < 0.3


def test_table_features_grow_in_a_task_sequence():
    pipeline = make_pipeline(TableFeatures(300, random_state=0), ContinualRidge())
    model = learned(TaskSequence(pipeline), YEAR)
    features = model.estimator_[0].transform(X)
    assert model.estimator_[0].column_kinds_["rating"] == "number"
    assert_allclose(model.predict(X), Ridge().fit(features, Y).predict(features), atol=1e-6)


def test_a_search_with_a_continual_scorer():
    search = GridSearchCV(
        small(),
        {"features__ignore_columns": [["town"], ["id"]]},
        cv=TaskKFold(2),
        scoring=make_continual_scorer("average_incremental_score"),
        error_score="raise",
        refit=False,
    )
    with config_context(enable_metadata_routing=True):
        search.fit(X, Y, task_id=TASK)
    assert search.best_params_ == {"features__ignore_columns": ["id"]}


def test_permutation_importance():
    model = learned(small(width=600), YEAR)
    result = permutation_importance(model, *pooled(year(seed=1)), n_repeats=1, random_state=0)
    importance = dict(zip(X.columns, result.importances_mean, strict=True))
    assert min(importance[name] for name in ("town", "note", "rating")) > 0.1 > importance["id"]


@pytest.mark.parametrize(
    ("estimator", "stream"), [(small(), YEAR), (small(table_classifier), BANDS)]
)
def test_dask_frames(estimator, stream):
    remote = clone(estimator)
    for number, (frame, y) in enumerate(stream):
        parts = dd.from_pandas(frame.assign(y=y), npartitions=3)
        remote.partial_fit(parts.drop(columns="y"), parts["y"], number)
    expected = learned(clone(estimator), stream).predict(X)
    assert_allclose(remote.predict(dd.from_pandas(X, npartitions=4)), expected, atol=1e-5)


def test_dask_arrays_with_gaps_and_dask_texts():
    values = X[["area", "floor"]].to_numpy()
    remote = small().fit(da.from_array(values, chunks=(170, 2)), Y)
    assert_allclose(remote.predict(values), small().fit(values, Y).predict(values), atol=1e-5)
    texts, labels = TICKETS[0]
    series = dd.from_pandas(pd.Series(texts), npartitions=2)
    assert table_classifier().fit(series, labels).predict(series).tolist() == labels


def daily(rng, days, effect):
    """Ten rows a day, beside columns that repeat the date. Each day has its luck."""
    dates = pd.Series(pd.date_range("2023-01-01", periods=days).repeat(10))
    frame = pd.DataFrame({"date": dates, "month": dates.dt.month, "day": dates.dt.day})
    frame["x"] = rng.normal(size=len(frame))
    signal = frame["x"].abs() + effect(np.arange(days).repeat(10))
    luck = rng.normal(0, 0.5, days).repeat(10)
    return frame, signal, signal + luck + rng.normal(0, 0.5, len(frame))


@pytest.mark.parametrize(
    ("days", "effect"),
    [
        (150, lambda day: 0 * day),
        (150, lambda day: 2.0 * (day % 7 == 0)),
        (150, lambda day: 4.0 * (day > 75)),
        (330, lambda day: day / 40),
        (840, lambda day: 3.0 * (day % 365 // 30 == 3)),
    ],
    ids=["luck alone", "weekday", "a new level", "trend", "a season seen twice"],
)
def test_the_next_month_is_foreseen(days, effect, rng):
    frame, signal, y = daily(rng, days, effect)
    model, rows = small(width=1700), frame.index.to_numpy()
    first, later, last = np.split(rows, [10 * 30, 10 * (days - 30)])
    for number, rows in enumerate([first, later]):
        model.partial_fit(frame.iloc[rows], y[rows], number)
    assert np.abs(model.predict(frame.iloc[last]) - signal[last]).mean() < 0.75


def test_a_straight_line_goes_on_beyond_the_rows(rng):
    values = rng.uniform(size=(300, 2))
    model = small().fit(values, 3 * values[:, 0] + rng.normal(0, 0.05, 300))
    assert_allclose(model.predict([[2, 0.5], [-1, 0.5]]), [6, -3], atol=0.3)


@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_the_ridge_of_text_is_near_the_best(noise, rng):
    worth = rng.normal(size=60)
    words = rng.integers(60, size=(1600, 4))
    texts = pd.Series([" ".join(f"{word * 7919:x}" for word in row) for row in words])
    y = worth[words].mean(axis=1) + rng.normal(0, noise, 1600)
    model = table_regressor(features=TextFeatures(600), random_state=0)
    model.fit(texts[:800], y[:800], task_id=np.arange(800) // 200)
    train, test = np.split(model.features_.transform(texts), 2)
    assert_allclose(model.coef_, Ridge(model.alpha_).fit(train, y[:800]).coef_, atol=1e-9)
    ridges = Ridge(np.logspace(0, 4, 9), solver="svd").fit(train, np.tile(y[:800, None], 9))
    best = max(r2_score(y[800:], each) for each in ridges.predict(test).T)
    assert model.score(texts[800:], y[800:]) > best - 0.02
