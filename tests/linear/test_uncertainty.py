"""Probabilities, standard deviations, intervals, novelty and drift."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
import stored_models as stored
from frames import learned, pooled, quarter, year
from learners import table_classifier, table_regressor
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    SketchedJacobianRegressor,
    TableFeatures,
    TaskSequence,
    load,
    merge,
    save,
)
from sklearn_cl.plotting import DriftDisplay

matplotlib.use("Agg")


def linear(rng, n_rows, width=4, noise=0.5):
    X = rng.normal(1, size=(n_rows, width))
    return X, X[:, 0] - X[:, 1] + noise * rng.standard_t(4, n_rows)


def overlapping(rng, n_rows):
    y = np.arange(n_rows) % 4
    return 2 * np.eye(4)[y] + rng.normal(size=(n_rows, 4)), y


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("width", [4, 30, 200])
def test_std_is_that_of_a_dense_bayesian_model(width, fit_intercept, rng):
    X, y = linear(rng, 50, width)
    model = ContinualRidge(alpha=2, fit_intercept=fit_intercept)
    model.fit(X[:40], y[:40], task_id=np.arange(40) // 15)
    design = np.c_[X, np.ones((50, int(fit_intercept)))]
    prior = np.diag([2.0] * width + [0.0] * fit_intercept)
    covariance = np.linalg.inv(design[:40].T @ design[:40] + prior)
    weights = covariance @ design[:40].T @ y[:40]
    noise = y[:40] @ (y[:40] - design[:40] @ weights) / (40 - fit_intercept)
    variance = noise * (1 + np.sum(design @ covariance * design, axis=1))
    assert_allclose(model.predict(X, return_std=True), [design @ weights, variance**0.5])
    assert model.noise_variance_ == pytest.approx(noise)


@pytest.mark.parametrize("width", [4, 100])
def test_the_temperature_is_that_of_refits_without_each_row(width, rng):
    X, y = overlapping(rng, 80)
    X = np.c_[X, rng.normal(0, 0.3, (80, width - 4))]
    targets, rows = 2 * np.eye(4)[y] - 1, np.arange(80)
    scores = [Ridge().fit(X[rows != i], targets[rows != i]).predict(X[[i]])[0] for i in rows]

    def cost(log):
        chances = softmax(np.divide(scores, np.exp(log)), axis=1)[rows, y]
        return 2 * np.hypot(1, log - np.log(0.4)) - np.log(chances + 1e-3 / 4).sum()

    model, temperature = (
        ContinualRidgeClassifier().fit(X, y),
        np.exp(minimize_scalar(cost, bounds=(-3, 3)).x),
    )
    assert model._state.model.temperature == pytest.approx(temperature, rel=0.01)


@pytest.mark.parametrize("cut", ["one class each", "five rows each"])
@pytest.mark.parametrize(
    "model", [ContinualRidgeClassifier(), table_classifier(features=TableFeatures(100))]
)
def test_probabilities_are_calibrated(model, cut, rng):
    (X, y), (test, truth) = overlapping(rng, 1000), overlapping(rng, 5000)
    model.set_params(random_state=0, keep_snapshots=False)
    model.fit(X, y, task_id=y if cut == "one class each" else np.arange(1000) // 5)
    assert model.predict_proba(test).max(axis=1).mean() == pytest.approx(
        model.score(test, truth), abs=0.04
    )


def test_staged_probabilities_are_those_of_the_time(rng):
    X, y = overlapping(rng, 200)
    model, then = ContinualRidgeClassifier(keep_snapshots=True), []
    for task in range(4):
        model.partial_fit(X[y == task], y[y == task], task)
        then.append(np.pad(model.predict_proba(X), [(0, 0), (0, 3 - task)]))
    assert_allclose(list(model.staged_predict_proba(X)), then)


@pytest.mark.parametrize("rows_per_call", [1, 600])
def test_intervals_cover_heavy_tailed_noise_of_each_target(rows_per_call, rng):
    (X, y), (test, truth) = linear(rng, 600), linear(rng, 5000)
    model = ContinualRidge(keep_snapshots=False)
    model.fit(X, np.outer(y, [1, 1e-6]), task_id=np.arange(600) // rows_per_call)
    truth = np.outer(truth, [1, 1e-6])
    for coverage in 0.5, 0.9, 0.97:
        low, high = np.moveaxis(model.predict_interval(test, coverage), 2, 0)
        assert_allclose(np.mean((low < truth) & (truth < high), axis=0), coverage, atol=0.04)


def test_intervals_follow_the_noise_of_each_row(rng):
    X = rng.uniform(size=(4000, 2))
    y = X[:, 1] + (0.1 + X[:, 0]) * rng.normal(size=4000)
    low, high = ContinualRidge(random_state=0).fit(X[:1000], y[:1000]).predict_interval(X).T
    for is_chosen in X[:, 0] < 0.2, X[:, 0] > 0.8:
        assert np.mean(((low < y) & (y < high))[is_chosen]) == pytest.approx(0.9, abs=0.05)


def test_intervals_follow_decay_and_widen_away_from_the_rows(rng):
    model = table_regressor(features=TableFeatures(200), decay=0.01, random_state=0)
    widths = []
    for task, noise in enumerate([3, 0.3, 0.3]):
        model.partial_fit(*linear(rng, 300, noise=noise), task)
        widths.append(np.diff(model.predict_interval([[1] * 4, [30] * 4]))[:, 0])
    assert widths[0][0] > 5 * widths[2][0]
    assert widths[2][1] > 1.5 * widths[2][0]


def test_intervals_for_days_to_come_allow_for_their_luck(rng):
    frame = pd.DataFrame({"day": pd.date_range("2025", periods=300).repeat(10)})
    y = rng.normal(size=300).repeat(10) + rng.normal(0, 0.3, 3000)
    model = table_regressor(features=TableFeatures(1200), random_state=0)
    model.fit(frame[:2000], y[:2000], task_id=np.arange(2000) // 1000)
    low, high = model.predict_interval(frame).T
    assert np.mean((low < y)[2000:] & (y < high)[2000:]) == pytest.approx(0.9, abs=0.08)
    assert np.mean((high - low)[:2000]) < np.mean((high - low)[2000:]) / 2


@pytest.mark.parametrize("coverage", [0, 1, 90, "high"])
def test_a_coverage_is_a_share(coverage, rng):
    with pytest.raises(ValueError, match=r"such as 0\.9"):
        ContinualRidge().fit(*linear(rng, 9)).predict_interval(np.ones((1, 4)), coverage)


@pytest.mark.parametrize("estimator", [table_classifier, table_regressor])
def test_an_unknown_class_and_far_rows_are_novel(estimator, rng):
    y = np.arange(800) % 4
    X = 5 * np.eye(4)[y] + rng.normal(size=(800, 4))
    model = estimator(features=TableFeatures(300), random_state=0)
    model.fit(X[:400][y[:400] < 3], y[:400][y[:400] < 3])
    assert roc_auc_score(y[400:] == 3, model.novelty_score(X[400:])) > 0.9
    assert model.novelty_score(X[:50] * 100).min() > np.median(model.novelty_score(X[y < 3]))


@pytest.fixture(scope="module")
def on_flats():
    quarters = [quarter(3, 500, seed) for seed in range(3)]
    return learned(table_regressor(features=TableFeatures(400), random_state=0), quarters)


@pytest.mark.parametrize("size", [10, 100])
def test_unchanged_frames_raise_no_alarm(on_flats, size):
    reports = [on_flats.drift_report(*quarter(3, size, seed)) for seed in range(10, 60)]
    assert sum(report.drifted for report in reports) <= 1
    assert np.mean([[r.input_shift, r.error_ratio] for r in reports], 0) == pytest.approx(
        1, abs=0.3
    )


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("area", lambda values: values + 2000),
        ("area", lambda values: values.mask(values.index % 2 == 0)),
        ("rating", lambda values: values * 3),
        ("town", lambda values: values.mask(values.index % 3 > 0, "Ware")),
        ("note", lambda values: "sold with the tenant still living in it"),
    ],
)
def test_a_moved_column_is_named(on_flats, column, change):
    frame = quarter(3, 200, seed=9)[0]
    report = on_flats.drift_report(frame.assign(**{column: change(frame[column])}))
    assert (report.drifted, report.columns) == (True, [column])
    assert np.isnan(report.error_ratio)


def test_a_changed_relation_is_named(on_flats):
    frame, y = quarter(3, 200, seed=9)
    report = on_flats.drift_report(frame, y - 2 * frame["rating"])
    assert report.drifted
    assert report.columns[0] == "rating"
    assert report.error_ratio > 5 > 2 > report.input_shift


def test_late_columns_and_the_clock_are_no_drift_but_a_constant_that_moves_is():
    def later(number):
        frame, y = quarter(3, 200, number)
        frame = frame.assign(sold=frame["sold"] + pd.Timedelta(days=91 * number), tax=7)
        return frame.drop(columns=["rating"] * (number < 2)), y

    model = table_regressor(features=TableFeatures(50), random_state=0)
    learned(model, map(later, range(3)))
    assert not model.drift_report(later(3)[0]).drifted
    assert model.drift_report(later(3)[0].assign(tax=9)).columns == ["tax"]


@pytest.mark.parametrize("features", [None, RandomReLUFeatures(50)])
def test_drift_of_a_classifier_on_arrays(features, rng):
    X, y = overlapping(rng, 2000)
    model = ContinualRidgeClassifier(features=features, random_state=0).fit(X, y, task_id=y)
    assert sum(model.drift_report(*overlapping(rng, 100)).drifted for _ in range(100)) <= 2
    X, y = overlapping(rng, 200)
    moved = model.drift_report(X + np.eye(4)[2])
    assert (moved.drifted, moved.columns) == (True, [] if features else [2])
    assert model.drift_report(X, y[::-1]).drifted
    assert model.drift_report(X, y + 10).drifted
    with pytest.raises(ValueError, match="at least 10 rows"):
        model.drift_report(X[:9])


def test_a_target_in_small_units_is_checked_too(rng):
    X, noise = rng.normal(size=(2, 900, 3))
    Y = (X + 0.1 * noise) * [1000, 1, 0]
    model = ContinualRidge().fit(X[:700], Y[:700])
    assert not model.drift_report(X[700:], Y[700:]).drifted
    report = model.drift_report(X[700:], Y[700:] * [1, -1, 1])
    assert report.drifted
    assert report.error_ratio > 50


def test_the_display_keeps_names_as_text(rng):
    X, y = linear(rng, 300)
    frame = pd.DataFrame(X, columns=["a", r"$\oops$", "c", "d"])
    report = ContinualRidge().fit(frame, y).drift_report(frame + np.eye(4)[1], y)
    display = DriftDisplay(report).plot(max_columns=2)
    display.figure_.canvas.draw()
    assert display.ax_.get_yticklabels()[1].get_text() == r"$\oops$"
    widths = [bar.get_width() for bar in display.bars_]
    assert widths[:2] == [report.input_shift, report.column_shifts[r"$\oops$"]]
    matplotlib.pyplot.close("all")


def answers(model, X, y):
    report = model.drift_report(X, y)
    return np.r_[
        np.ravel(model.predict(X, return_std=True)),
        model.predict_interval(X).ravel(),
        model.novelty_score(X),
        report.input_shift,
        report.error_ratio,
    ]


def test_answers_survive_saving_and_add_nothing_to_the_file(tmp_path):
    model = learned(table_regressor(features=TableFeatures(100)), year(40))
    size, rows = len(pickle.dumps(model)), pooled(year(10, seed=1))
    expected = answers(model, *rows)
    save(model, tmp_path / "model")
    assert_allclose(answers(load(tmp_path / "model"), *rows), expected)
    assert len(pickle.dumps(model)) == size


def test_a_task_sequence_passes_them_on(rng):
    X, y = linear(rng, 50)
    model = TaskSequence(make_pipeline(StandardScaler(), ContinualRidge())).fit(X, y)
    scaler, ridge = model.estimator_
    assert_allclose(answers(model, X, y), answers(ridge, scaler.transform(X), y))


def test_what_cannot_answer_says_why(rng):
    X, y = linear(rng, 20)
    sketch = ContinualRidge(penalty="sketch").fit(X, y)
    for ask in sketch.predict_interval, sketch.novelty_score, sketch.drift_report:
        with pytest.raises(ValueError, match=r"exact sums.*penalty='exact'"):
            ask(X)
    for model, method, message in [
        (ContinualRidgeClassifier(penalty="sketch"), "predict_proba", "exact sums"),
        (TaskSequence(ContinualRidgeClassifier(sketch_size=3)), "predict_proba", "exact sums"),
        (ContinualMLPClassifier(), "unlearn", "exact sums"),
        (TaskSequence(SketchedJacobianRegressor()), "predict_interval", "exact sums"),
    ]:
        with pytest.raises(AttributeError, match=message):
            getattr(model, method)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_of_format_1_gains_what_it_lacks():
    X, y, is_late = stored.TABLE, stored.Y, stored.TASK == 2
    old, new = load(stored.FOLDER / "format-1" / "exact.skcl"), stored.after_two_tasks("exact")
    assert_allclose(*(m.predict(X, return_std=True) for m in (old, new)), atol=1e-3)
    with pytest.raises(ValueError, match="after its next partial_fit"):
        old.predict_interval(X)
    with pytest.raises(ValueError, match="before ages were kept"):
        old.unlearn(X[:1], y[:1], 0)
    assert old.partial_fit(X[is_late], y[is_late], 2).predict_interval(X).shape == (24, 2)

    old = load(stored.FOLDER / "format-1" / "sequence.skcl")
    new = stored.after_two_tasks("sequence")
    with pytest.raises(AttributeError, match="after its next partial_fit"):
        old.predict_proba(X)
    more = (clone(m).partial_fit(X[stored.TASK == 0], y[stored.TASK == 0], 9) for m in (old, new))
    edited = (merge([m, next(more)]).unlearn(X[:2], y[:2]).relabel({0: 1}) for m in (old, new))
    assert_allclose(*(model.decision_function(X) for model in edited))
    assert old.partial_fit(X[is_late], y[is_late], 2).predict_proba(X).shape == (24, 4)


def test_a_few_rows_of_a_rare_class_leave_the_others_sure(rng):
    y = np.r_[np.arange(2000) % 2, [2] * 4]
    X = np.c_[10 * (y % 2), y == 2] + rng.normal(size=(2004, 2))
    model = table_classifier(features=TableFeatures(100), random_state=0).fit(X, y, task_id=y)
    assert model.predict_proba(X).max(axis=1).mean() > 0.95
