"""The default learner on each kind of input, and its arithmetic against plain references."""

import numpy as np
import pandas as pd
import pytest
from frames import learned, pooled, year
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from sklearn_cl import ContinualClassifier, ContinualRegressor
from sklearn_cl.reading import TypedTable
from sklearn_cl.stand_ins import _tuned
from sklearn_cl.stand_ins.learning import Inputs, Targets, _model
from sklearn_cl.stand_ins.learning._blend import choose_candidates
from sklearn_cl.stand_ins.learning._candidates import Problem, _gradients, activations, fit_linear
from sklearn_cl.stand_ins.learning._trend import fit_clocks

X = np.random.default_rng(0).normal(size=(200, 4)) + 2
WEIGHT = np.random.default_rng(1).uniform(0.5, 2, 200)
TARGETS = {"values": X[:, :2] ** 2, "labels": X[:, 0] * X[:, 1] > 4, "classes": X[:, :3].argmax(1)}
YEAR, (X_TEST, Y_TEST) = year(300), pooled(year(100, seed=1))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", TARGETS)
def test_the_linear_candidate_is_scikit_learns(kind, container):
    y = TARGETS[kind].astype(int) if kind == "labels" else TARGETS[kind]
    weights, biases = fit_linear(container(X), Targets.of(y, WEIGHT), alpha=5)
    if kind == "values":
        expected = Ridge(5).fit(X, y, WEIGHT).predict(X)
    else:
        expected = LogisticRegression(C=1 / 5, tol=1e-9).fit(X, y, WEIGHT).decision_function(X)
    scores = X @ weights + biases
    scores -= scores.mean(axis=1, keepdims=True) * (kind == "classes")
    assert_allclose(scores.reshape(expected.shape), expected, atol=0.05)


@pytest.mark.parametrize("kind", TARGETS)
def test_the_nets_gradients_are_those_of_its_loss(kind, rng):
    targets = Targets.of(TARGETS[kind], WEIGHT)
    shapes = [(4, 5), (5,), (5, targets.n_outputs), (targets.n_outputs,)]
    ends = np.cumsum(list(map(np.prod, shapes)))

    def layers(flat):
        parts = [
            each.reshape(shape) for each, shape in zip(np.split(flat, ends), shapes, strict=False)
        ]
        return tuple(zip(parts[::2], parts[1::2], strict=True))

    flat = rng.normal(size=ends[-1]) / 3
    expected = optimize.approx_fprime(
        flat, lambda f: targets.loss(activations(layers(f), X)[-1])[0]
    )
    found = np.concatenate([each.ravel() for each in _gradients(layers(flat), X, targets)])
    assert_allclose(found, expected, rtol=1e-4, atol=1e-2)


@pytest.fixture(scope="module")
def model():
    return learned(ContinualRegressor(random_state=0), YEAR)


def test_raw_frames_with_late_categories_gaps_and_columns(model):
    assert model.score(X_TEST, Y_TEST) > 0.92
    assert model.column_kinds_ == {
        "area": "number",
        "floor": "number",
        "town": "category",
        "lift": "boolean",
        "sold": "date",
        "note": "text",
        "id": "id",
        "rating": "number",
        "agent": "category",
    }
    assert sum(model.estimator_.weights_.values()) == pytest.approx(1, abs=0.2)
    assert_array_equal(model.estimator_.predict(X_TEST), model.predict(X_TEST))


def test_retyped_and_reordered_frames_predict_alike(model):
    retyped = X_TEST.iloc[:, ::-1].astype(
        {"floor": str, "lift": str, "sold": str, "town": "category"}
    )
    assert_array_equal(model.predict(retyped), model.predict(X_TEST))


def test_unknown_categories_are_all_alike_and_unknown_columns_ignored(model):
    assert_array_equal(*(model.predict(X_TEST.assign(town=town)) for town in ("Hull", "Bath")))
    with pytest.warns(UserWarning, match=r"\['extra'\]"):
        assert_array_equal(model.predict(X_TEST.assign(extra=1)), model.predict(X_TEST))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.drop(columns="floor"), "lacks the column 'floor'"),
        (lambda X: X.assign(area="large"), "'area'.*'large'"),
        (lambda X: X.assign(sold=3), "'sold'"),
        (lambda X: X["note"], "earlier calls had a table"),
    ],
)
def test_a_frame_that_no_longer_fits_is_refused_by_name(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict(change(X_TEST))


def test_the_learner_is_chosen_again_only_when_the_rows_have_doubled(monkeypatch, rng):
    def choose(problem, is_validation, *args):
        sizes.append(len(is_validation))
        return choose_candidates(problem, is_validation, *args)

    sizes = []
    monkeypatch.setattr(_model, "choose_candidates", choose)
    monkeypatch.setattr(_tuned, "MOST_ROUNDS", 5)
    model = ContinualRegressor(monotonic_cst=[1, 1], random_state=0)  # which leaves only the trees
    for task in range(5):
        model.partial_fit(rows := rng.normal(size=(100, 2)), rows[:, 0], task)
    assert sizes == [300, 600, 1200]


def test_the_number_of_threads_changes_no_tree(monkeypatch):
    monkeypatch.setattr("sklearn_cl.stand_ins.learning._boosting._CELLS_TO_TRAIN_IN_THREADS", 0)
    options = {"monotonic_cst": [1] * 4, "random_state": 0}  # which leaves only the trees
    one, two = (ContinualRegressor(n_jobs=n, **options).fit(X, X.sum(axis=1)) for n in (1, 2))
    assert_allclose(one.predict(X), two.predict(X))


def test_a_call_is_scored_alike_beside_the_drawing_of_its_rows(rng):
    first, second = rng.normal(size=(100, 3)), rng.normal(size=(_tuned.ROWS_FOR_REFIT, 3))
    model = ContinualRegressor(random_state=0, n_jobs=2).partial_fit(first, first[:, 0], 0)
    expected = model.score(second, second[:, 0])
    model.partial_fit(second, second[:, 0], 1)
    assert_allclose(model.history_[1]["score"], expected, atol=1e-4)  # as it is rounded
    assert len(model.stand_ins().y) == _tuned.STAND_INS_PER_ROW * (len(first) + len(second))


@pytest.mark.parametrize(("slope", "bound"), [(1, 0.4), (0, 0.3)])
def test_a_trend_goes_on_and_a_days_luck_does_not(slope, bound):
    def month(number):
        rng = np.random.default_rng(number)
        day, x = 30 * number + rng.integers(0, 30, 300), rng.normal(size=300)
        frame = pd.DataFrame({"date": pd.Timestamp("2024") + pd.to_timedelta(day, "D"), "x": x})
        return frame, x + slope * day / 30 + 3 * (day == 89) + 0.2 * rng.normal(size=300)

    model = learned(ContinualRegressor(random_state=0), map(month, range(3)))
    assert np.abs(model.predict(month(3)[0]) - month(3)[1]).mean() < bound


@pytest.mark.parametrize("marker", ["channel", "date"])
def test_what_only_marks_a_task_does_not_drown_the_old_classes(marker, rng):
    def month(number, labels):
        frame = pd.DataFrame({"x": 3 * labels + rng.normal(size=len(labels))})
        if marker == "date":
            days = pd.to_timedelta(rng.integers(0, 28, len(labels)), "D")
            return frame.assign(date=pd.Timestamp(2025, number, 1) + days)
        return frame.assign(channel=["web", "shop"] * (len(labels) // 2)) if number > 1 else frame

    old, new = np.arange(200) % 2, np.full(60, 2)
    model = ContinualClassifier(random_state=0).partial_fit(month(1, old), old, 1)
    assert model.partial_fit(month(2, new), new, 2).score(month(3, old), old) > 0.85


def test_a_late_column_is_used_where_it_marks_nothing(rng):
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["early", "late"])
    y = frame["late"] > 0
    model = ContinualClassifier(random_state=0).partial_fit(frame[["early"]][:300], y[:300], 0)
    assert model.partial_fit(frame[300:], y[300:], 1).score(frame, y) > 0.95
    assert model.stand_ins().X["late"][:900].isna().all()


def test_many_classes_of_wide_rows():
    rows, y = make_blobs(1000, 120, centers=40, cluster_std=8, random_state=0)
    model = ContinualClassifier(random_state=0).fit(rows[:800], y[:800], task_id=y[:800] // 20)
    assert model.score(rows[800:], y[800:]) > 0.95
    assert not [name for name in model.estimator_.weights_ if "trees" in name]


def test_texts_and_their_sparse_counts(rng):
    words = np.array([f"w{i:03d}x" for i in range(400)])
    y = np.arange(400) % 4
    picks = rng.integers(0, 400, (400, 6))
    picks[:, :2] = 5 * y[:, None] + rng.integers(0, 5, (400, 2))
    counts = sparse.csr_array((np.ones(2400), (np.arange(2400) // 6, picks.ravel())), (400, 400))
    for rows in np.array([" ".join(each) for each in words[picks]], object), counts:
        model = ContinualClassifier(random_state=0).fit(rows[:300], y[:300], task_id=y[:300] // 2)
        assert model.score(rows[300:], y[300:]) > 0.9


def test_a_rare_event_gets_its_own_rate(rng):
    rows = rng.normal(size=(24_000, 4))
    truth = 1 / (1 + np.exp(3.5 - rows[:, 0]))
    y = rng.random(24_000) < truth
    model = ContinualClassifier(random_state=0).fit(rows[:4000], y[:4000])
    chances = model.predict_proba(rows[4000:])[:, 1]
    assert chances.mean() == pytest.approx(y[:4000].mean(), rel=0.12)
    peer = (
        LGBMClassifier(n_jobs=1, verbose=-1).fit(rows[:4000], y[:4000]).predict_proba(rows[4000:])
    )
    best, ours, theirs = (log_loss(y[4000:], each) for each in (truth[4000:], chances, peer))
    assert ours - best < (theirs - best) / 3


@pytest.mark.parametrize(
    "rows", [X * 1e-8, X * 1e100, X + 1e9, np.ones_like(X), np.full_like(X, np.nan), X[:, :1]]
)
def test_extreme_input_gives_finite_answers(rows):
    model = ContinualRegressor(random_state=0).fit(rows, X[:, 0])
    assert np.isfinite(model.predict_interval(rows)).all()
    assert np.isfinite(model.novelty_score(rows)).all()
    varies = np.nan_to_num(rows).std() > 0
    assert model.score(rows, X[:, 0]) > (0.9 if varies else -0.01)
    assert_array_equal(clone(model).fit(rows, np.full(200, 7.0)).predict(rows).round(9), 7)


def test_a_column_that_spells_out_the_date_gives_it_no_trend(rng):
    """Stand-ins blur how the two go together, and y may follow their difference by chance."""
    days, blur = rng.uniform(0, 31, 2000), rng.normal(size=2000)
    values = np.c_[86_400 * days, days + blur]
    table = TypedTable(("at", "day"), values, (None, None), (None, None), ("at",))
    inputs, targets = Inputs.of(table), Targets.of(blur[:, None], np.ones(2000))
    problem = Problem(table, inputs, targets, 0, 1, inputs.varying(), np.zeros(6), seed=0)
    (clock,) = fit_clocks(problem, ("at",))
    assert abs(clock.slopes[0]) < 0.02


def test_longer_steps_save_shallow_trees_rounds_and_cost_little(monkeypatch, rng):
    monkeypatch.setattr(_tuned, "TREES", {"shallow trees": _tuned.TREES["shallow trees"]})
    monkeypatch.setattr(_tuned, "MANY_STAND_INS", 1000)
    rows, results = rng.uniform(size=(1500, 4)), []
    y = np.exp(3 * rows).sum(axis=1)
    model = ContinualRegressor(monotonic_cst=[1] * 4, random_state=0).fit(rows[:1000], y[:1000])
    for n_rounds in 60, 500:
        monkeypatch.setattr(_tuned, "SHALLOW_ROUNDS", n_rounds)
        (trees,) = model.refit()._state.model.learner.members
        results.append((trees.boosters[0].num_trees(), model.score(rows[1000:], y[1000:])))
    (few, hurried), (many, unhurried) = results
    assert few <= 60 < 0.75 * many
    assert hurried == pytest.approx(unhurried, abs=0.005)
