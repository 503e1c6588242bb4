"""Wild values, rare events, what only marks a task, and calls that come twice or late."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

import sklearn_cl as cl
from sklearn_cl._core.calibration import MarginCounts

ridge = partial(cl.ContinualRidge, features=cl.TableFeatures(300), alpha="auto", random_state=0)
net = partial(cl.ContinualMLPRegressor, hidden_layer_sizes=32, device="cpu", random_state=0)
stand_ins = partial(cl.ContinualRegressor, LinearRegression(), random_state=0)
ridge_classifier = partial(cl.ContinualRidgeClassifier, **ridge.keywords)
net_classifier = partial(cl.ContinualMLPClassifier, **net.keywords, max_epochs=20)
KINDS = {"ridge": ridge, "net": net, "stand-ins": stand_ins}


def each_of(*names, **others):
    kinds = {name: KINDS[name] for name in names} | others
    return pytest.mark.parametrize("make", kinds.values(), ids=kinds)


def sales(month, n_rows=300):
    rng = np.random.default_rng(month)
    day = 30 * month + rng.integers(0, 30, n_rows)
    X = pd.DataFrame(
        {"town": rng.choice(["Ayr", "Rye"], n_rows), "age": rng.integers(18, 80, n_rows)}
    )
    X["date"] = pd.Timestamp("2024") + pd.to_timedelta(day, "D")
    return X, (
        X["age"] / 20 + (X["town"] == "Ayr") + day / 30 + rng.normal(0, 0.2, n_rows)
    ).to_numpy()


def learned(model, make=sales, months=(1, 2, 3)):
    for month in months:
        model.partial_fit(*make(month), month)
    return model


@each_of("ridge", "net", default=partial(cl.ContinualRegressor, random_state=0))
def test_wild_values_move_nothing_else(make):
    def spoiled(month):
        X, y = sales(month)
        slip = {1: "1900-01-01", 2: "2204-03-05"}.get(month)
        X["date"] = X["date"].mask((X.index == 0) & bool(slip), slip and pd.Timestamp(slip))
        return X.assign(age=X["age"].mask(X.index < 4 * (month != 2), 9999)), y

    X, y = sales(4)
    clean, wild = (np.abs(learned(make(), rows).predict(X) - y).mean() for rows in (sales, spoiled))
    assert wild < (1.7 if make is net else 1.2) * clean  # a net's error varies that much by chance


@each_of("net")
def test_a_sentinel_in_a_later_call_of_plain_numbers(make, rng):
    X = rng.normal(size=(600, 3))
    y, spoiled = X[:, 0] + X[:, 1], np.where(np.arange(600)[:, None] == 400, 9999, X)
    assert make().fit(spoiled, y, task_id=np.arange(600) // 300).score(X, y) > 0.97


@each_of("ridge", "net", "stand-ins")
def test_unknown_categories_all_act_alike(make):
    model, X = learned(make(), months=[1]), sales(1, 20)[0]
    hull, bath, ayr = (model.predict(X.assign(town=town)) for town in ("Hull", "Bath", "Ayr"))
    assert_array_equal(hull, bath)
    assert not np.allclose(hull, ayr)


@each_of("net")
def test_a_net_keeps_no_lone_name_and_learns_a_category_that_trickles_in(make):
    X, y = sales(1)
    X["name"] = [f"shop {min(row, 290)}" if row > 280 else f"id {row}" for row in range(300)]
    model = make().fit(X, y)
    assert_array_equal(model.predict(X[:280]), model.predict(X[:280].assign(name="stranger")))
    row = X[:1].assign(town="Ely")
    for count in range(1, 4):
        model.partial_fit(row, y[:1] + count)
        is_known = model.predict(row) != model.predict(row.assign(town="Hull"))
        assert is_known == (count == 3)


def test_a_nets_groups_and_ranges_do_not_show_an_outlier(rng):
    X = rng.normal(size=(400, 4))
    X[20, 3] = 9
    memory = net_classifier().fit(X, X[:, 0] > 0)._state.memories[-1]
    assert memory.ranges.high.max() < 4.5
    assert memory.groups.variances.max() < 2
    assert np.abs(memory.groups.directions).max() < 1.5


def test_unlearning_takes_a_value_out_of_its_columns_range_and_words():
    (X, y), row = (
        sales(1),
        pd.DataFrame({"town": ["Ely"], "age": 200, "date": pd.Timestamp(2024, 2, 9)}),
    )
    never = ridge(alpha=1.0).partial_fit(X, y, 1)
    model = copy.deepcopy(never).partial_fit(row, [3.0], 2).unlearn(row, [3.0], 2)
    columns = [
        {c.name: c for c in m._state.features._state.encoder.columns} for m in (model, never)
    ]
    assert columns[0]["age"].high[0] <= 2.2
    assert_array_equal(*(each["town"].known_words.hashes for each in columns))
    assert_allclose(model.predict(X), never.predict(X), atol=1e-6)


def loans(month, n_rows=3000):
    rng = np.random.default_rng(month)
    X = rng.normal(size=(n_rows, 4))
    return X, rng.random(n_rows) < expit(X[:, 0] - 0.7 * X[:, 1] - 4)


@each_of(table=ridge_classifier, plain=cl.ContinualRidgeClassifier, net=net_classifier)
def test_a_rare_event_gets_its_own_rate(make):
    model, (X, y) = learned(make(), loans), loans(4, 20_000)
    chances = model.predict_proba(X)
    assert chances[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)
    assert log_loss(y, chances) < 0.92 * log_loss(y, np.full(len(y), y.mean()))
    assert_array_equal(chances.argmax(axis=1), model.predict(X))


def test_the_slope_and_the_offset_are_those_of_a_logistic_regression(rng):
    scores = np.outer(rng.normal(-1, 0.3, 20_000), [-0.5, 0.5])
    y = rng.random(20_000) < expit(6 * (scores[:, 1] - scores[:, 0]) + 3)
    is_own = np.column_stack([~y, y])
    counts = MarginCounts.of(scores, is_own, np.ones(len(y)), is_own.sum(axis=0), len(y), 0.4)
    slope, offsets = counts.calibration(0.4, is_own.mean(axis=0))
    reference = LogisticRegression(C=1e6).fit(np.diff(scores), y)
    assert_allclose([slope, offsets[1]], [reference.coef_.item(), *reference.intercept_], rtol=0.03)


@each_of("ridge", "stand-ins")
def test_intervals_follow_the_noise(make):
    def uneven(month):
        X, rng = sales(month, 1000)[0].drop(columns="date"), np.random.default_rng(9 + month)
        return X, X["age"] / 20 + rng.normal(size=1000) * np.where(X["town"] == "Ayr", 3, 0.3)

    X, y = uneven(4)
    low, high = learned(make(), uneven).predict_interval(X).T
    assert_allclose(y.between(low, high).groupby(X["town"]).mean(), 0.9, atol=0.08)


def grades(month, shift=0):
    X = sales(month)[0]
    return X.assign(age=X["age"] + shift), np.where(
        shift, "vip", np.where(X["age"] > 50, "old", "young")
    )


@each_of(ridge=ridge_classifier, net=net_classifier)
def test_old_classes_survive_a_column_and_dates_that_come_with_a_new_one(make):
    model, (new, labels), (X, y) = learned(make(), grades, [1, 2]), grades(3, 70), grades(4)
    X["channel"] = new["channel"] = ["web", "shop"] * 150
    with pytest.warns(UserWarning, match="'channel'.*left out until"):
        model.partial_fit(new, labels, 3)
    assert min(model.score(X, y), model.score(new, labels)) > 0.85
    model.partial_fit(pd.concat([X, new[:50]]), np.r_[y, labels[:50]], 4)
    assert getattr(model, "features_", model).column_kinds_["channel"] == "category"
    assert model.score(X, y) > 0.85
    if make is ridge_classifier:
        with pytest.raises(ValueError, match=r"tasks \[1, 2, 3\] cannot be unlearned"):
            model.unlearn(new, labels, 3)


@each_of("ridge", "net", "stand-ins")
@pytest.mark.filterwarnings("ignore:.*learned before with other targets")
def test_a_call_that_comes_again_is_skipped(make):
    model, (X, y) = learned(make(), months=[1, 2]), sales(1)
    model, before = pickle.loads(pickle.dumps(model)), model.predict(X)
    with pytest.warns(UserWarning, match="300 rows of the task 1 have been learned already"):
        model.partial_fit(X[::-1].astype({"age": float})[["date", "age", "town"]], y[::-1], 1)
    assert_array_equal(model.predict(X), before)
    assert not np.allclose(model.partial_fit(X, y + 1, 1).predict(X), before)


@each_of("stand-ins", ridge=cl.ContinualRidge)
def test_models_that_share_rows_do_not_merge_until_one_has_dropped_them(make):
    def rows(month):
        return sales(month)[0][["age"]], sales(month)[1]

    north, south = learned(make(), rows, [1, 2]), learned(make(), rows, [2, 3])
    with pytest.raises(ValueError, match=r"same rows of the tasks \[2\]"):
        cl.merge([north, south])
    south.forget(2) if make is stand_ins else south.unlearn(*rows(2), 2)
    assert cl.merge([north, south]).tasks_ == [1, 2, 3]
    assert south.partial_fit(*rows(2), 2).tasks_ == ([2, 3] if make is stand_ins else [3, 2])


@pytest.mark.filterwarnings("ignore:.*learned before with other targets")
@each_of("net", "stand-ins", ridge=cl.ContinualRidge)
def test_late_rows_get_their_own_tasks_weight(make, rng):
    model, X = make(decay=0.1), rng.normal(size=(100, 1))
    for month in range(4):
        model.partial_fit(X + month / 100, X[:, 0] + month / 100, month)
    assert model.partial_fit(X, X[:, 0] + 1, 0).predict([[0]]) < 0.05


def test_unlearning_goes_on_after_a_whole_task_and_refuses_the_wrong_one():
    model, (X, y) = learned(ridge()), sales(2)
    with pytest.raises(ValueError, match="came with the task 1, and not 2"):
        model.unlearn(*sales(1), 2)
    assert model.unlearn(*sales(1), 1).unlearn(X[:1], y[:1], 2).tasks_ == [2, 3]


def test_limits_are_named_before_any_work():
    with pytest.raises(ValueError, match=r"722,400 bytes, over max_memory_bytes=1,000"):
        ridge(max_memory_bytes=1000).fit(*sales(1))
    for make in cl.ContinualClassifier, cl.ContinualRidgeClassifier, net_classifier:
        with pytest.raises(ValueError, match="30,000, and there may be at most 10,000"):
            make().fit(np.ones((30_000, 1)), np.arange(30_000))


def test_a_sequence_says_that_it_starts_from_a_clone():
    sequence = cl.TaskSequence(cl.ContinualRidge().fit([[0], [1]], [0, 1]))
    with pytest.warns(UserWarning, match="starts from a clone"):
        sequence.partial_fit([[0]], [0])


@pytest.mark.parametrize(("size", "factor"), [(20, 1), (200, 3000)], ids=["drift", "units"])
@pytest.mark.parametrize("kind", [cl.SketchedJacobianRegressor, cl.ContinualMLPRegressor])
def test_a_net_follows_inputs_that_drift_and_targets_that_grow(kind, size, factor):
    rng, task = np.random.default_rng(3), np.arange(600) // size
    X = np.c_[rng.normal(task * size / 133, 0.3), rng.normal(size=600)]
    y = (np.sin(2 * X[:, 0]) + 0.5 * X[:, 1]) * np.where(task, factor, 1)
    assert kind(device="cpu", random_state=0).fit(X, y, task_id=task).score(X, y) > 0.88
