"""Forgetting, windows, decay, merging, small calls and the limit on stand-ins."""

import pickle
from copy import copy

import numpy as np
import pandas as pd
import pytest
from frames import learned, pooled, quarter, year
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from sklearn_cl import (
    ContinualClassifier,
    ContinualRegressor,
    ContinualRidge,
    TaskSequence,
    load,
    merge,
    save,
)

pytestmark = pytest.mark.usefixtures("brief_training")

YEAR = year(150)
QUICK = ContinualRegressor(LinearRegression(), random_state=0)


def line(slope, n_rows=300, seed=0):
    X = np.random.default_rng([seed, n_rows]).normal(size=(n_rows, 2))
    return X, slope * X[:, 0]


def slope_of(model):
    return np.diff(model.predict([[0, 0], [1, 0]]))[0]


def by_task(model):
    stand_ins = model.set_params(estimator=None).refit().stand_ins()
    table = stand_ins.X.assign(**{key: stand_ins[key] for key in stand_ins if key != "X"})
    # pandas 2.2 retypes sparse columns when it sorts them.
    table = table.apply(lambda c: c.sparse.to_dense() if hasattr(c, "sparse") else c)
    return table.sort_values("task_id", kind="stable", ignore_index=True).sort_index(axis=1)


def test_another_order_or_merged_sites_give_the_same_stand_ins():
    backwards, sites = clone(QUICK), []
    for number, (X, y) in reversed(list(enumerate(YEAR))):
        order = np.random.default_rng(number).permutation(len(y))
        X = X.reindex(columns=YEAR[-1][0].columns[::-1]).iloc[order]
        backwards.partial_fit(X, y[order], number)
        sites.append(clone(QUICK).fit(*YEAR[number], task_id=number))
    expected = by_task(learned(clone(QUICK), YEAR))
    assert_frame_equal(by_task(backwards), expected)
    assert_frame_equal(by_task(merge(sites)), expected)
    reseeded = clone(QUICK).set_params(random_state=1).fit(*YEAR[0], task_id=0)
    assert not by_task(reseeded).equals(by_task(sites[0]))


@pytest.mark.parametrize("kind", [ContinualRegressor, ContinualClassifier])
def test_after_forget_the_model_is_one_that_never_had_the_task(kind):
    tasks = {name: quarter(number, 300) for name, number in (("a", 0), ("gone", 3), ("b", 1))}
    if kind is ContinualClassifier:
        tasks = {
            n: (X, np.where(y > 1, "high", "only" if n == "gone" else "low"))
            for n, (X, y) in tasks.items()
        }
    model = kind(decay=0.8, random_state=0).partial_fit(*tasks["a"], "a")
    never = copy(model).partial_fit(*tasks["b"], "b")
    model.partial_fit(*tasks["gone"], "gone").partial_fit(*tasks["b"], "b")
    assert model.forget("gone") is model
    assert (model.tasks_, model.column_kinds_) == (["a", "b"], never.column_kinds_)
    assert_array_equal(model.feature_names_in_, never.feature_names_in_)
    assert_array_equal(getattr(model, "classes_", []), getattr(never, "classes_", []))
    assert_frame_equal(model.stand_ins().X, never.stand_ins().X)
    method = "predict" if kind is ContinualRegressor else "predict_proba"
    assert_array_equal(*(getattr(each, method)(tasks["b"][0]) for each in (model, never)))
    data = pickle.dumps(model)
    words = "gone", "東京", "rating", "agent", "north", "only"
    assert [w for w in words if w.encode() in data or w.encode("utf-32-le") in data] == []


def test_forget_refuses_an_unknown_task_and_the_last_one():
    model = clone(QUICK).partial_fit(*line(1), "may").partial_fit(*line(2), "june")
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"no task 'july'.*\['may', 'june'\]"):
        model.forget("july")
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="no rows"):
        model.forget("may").forget("june")
    assert slope_of(model) == pytest.approx(2, abs=0.05)


def test_a_window_keeps_the_latest_tasks_and_their_classes():
    model = ContinualClassifier(LogisticRegression(), window=2, random_state=0)
    for task in range(4):
        model.partial_fit(line(1, 30, task)[0] + 9 * task, [task] * 30, f"month {task}")
    assert (model.tasks_, model.classes_.tolist()) == (["month 2", "month 3"], [2, 3])
    assert set(model.stand_ins().task_id) == {"month 2", "month 3"}


def test_decay_can_change_once_the_rows_are_gone():
    model = clone(QUICK).partial_fit(*line(0), 0).partial_fit(*line(3, seed=1), 1)
    for decay, slope in (0.5, 2), (0, 3), (1, 1.5):
        assert slope_of(model.set_params(decay=decay).refit()) == pytest.approx(slope, abs=0.15)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([None, None, None], [0.25, 0.5, 1]),
        (["a", "b", "c"], [0.25, 0.5, 1]),
        (["a", "b", "a"], [0.5, 1, 0.5]),
    ],
)
def test_each_task_and_each_call_without_an_id_decays_the_others(ids, expected):
    model = clone(QUICK).set_params(decay=0.5)
    for level, task in enumerate(ids):
        model.partial_fit(line(0, seed=level)[0], np.full(300, level), task)
    stand_ins = model.stand_ins()
    assert_allclose(np.bincount(stand_ins.y.astype(int), stand_ins.sample_weight) / 300, expected)


def test_small_calls_put_off_the_refit_until_the_rows_have_grown_by_a_tenth(tmp_path):
    model = clone(QUICK).partial_fit(*line(0, 1000))
    first = slope_of(model)
    assert slope_of(model.partial_fit(*line(50, 60))) == first
    second = slope_of(model.partial_fit(*line(50, 61)))
    assert second > 3
    assert slope_of(model.partial_fit(*line(50, 62))) == second

    # A file gets the refit that is pending, and the model stays as it is.
    before = pickle.dumps(model)
    for name in "whole", "served":
        save(model, tmp_path / name, predict_only=name == "served")
        assert pickle.dumps(model) == before
    assert slope_of(model) == second
    for name in "whole", "served":
        assert slope_of(load(tmp_path / name)) == slope_of(model.refit()) > second + 1


def test_a_new_class_is_learned_at_once():
    model = ContinualClassifier(random_state=0).partial_fit(line(1, 600)[0], [0, 1] * 300)
    assert model.partial_fit(line(1, 8)[0] + 9, [2] * 8).predict([[9, 9]]).tolist() == [2]


def days(n_days, n_rows=32, **settings):
    model = clone(QUICK).set_params(**settings).partial_fit(*line(1, 200), "big")
    for day in range(n_days):
        model.partial_fit(*line(9, n_rows, day), day)
    return model


@pytest.fixture(scope="module")
def ten_days():
    return days(10)


def test_each_small_task_can_be_forgotten_while_its_copies_wait():
    model = days(3, 10)
    counts = pd.Series(model.stand_ins().task_id).value_counts()
    assert counts.to_dict() == {"big": 600, 0: 10, 1: 10, 2: 10}
    assert model.forget(1).tasks_ == ["big", 0, 2]
    assert slope_of(model.forget([0, 2])) == pytest.approx(1, abs=0.05)


def test_small_tasks_that_were_drawn_together_go_together(ten_days):
    model = copy(ten_days)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"\[1, 2\] had so few rows.* \[0, 3, 4, 5, 6, 7\]"):
        model.forget([1, 2])
    assert pickle.dumps(model) == before
    assert model.forget(range(8)).tasks_ == ["big", 8, 9]
    assert model.stand_ins().sample_weight.sum() == pytest.approx(264)


def test_a_task_of_many_small_calls_and_tasks_in_a_window_are_drawn_alone():
    model = clone(QUICK).partial_fit(*line(1, 200), "big")
    for seed in range(12):
        model.partial_fit(*line(9, 32, seed), "in parts" if seed % 3 else seed)
    assert model.forget("in parts").tasks_ == ["big", 0, 3, 6, 9]
    assert days(12, window=10).tasks_ == list(range(2, 12))


def test_few_copies_wait_however_long_the_history(monkeypatch):
    monkeypatch.setattr("sklearn_cl.stand_ins._tuned.COPIES_TO_DRAW", (60, 120))
    model, counts = clone(QUICK).partial_fit(*line(1, 1000)), []
    for seed in range(10):
        batches = model.partial_fit(*line(1, 30, seed))._state.store.batches
        counts.append(sum(len(batch) for batch in batches if batch.is_blurred))
    assert counts == [30, 60, 90, 120, 30, 60, 90, 120, 30, 60]


def test_a_stream_that_is_saved_after_each_small_call_keeps_the_same_stand_ins(ten_days, tmp_path):
    model = clone(QUICK).partial_fit(*line(1, 200), "big")
    for day in range(10):
        before = pickle.dumps(model)
        save(model, tmp_path / "model")
        assert pickle.dumps(model) == before
        model = load(tmp_path / "model").partial_fit(*line(9, 32, day), day)
    found, expected = model.stand_ins(), ten_days.stand_ins()
    for key in expected:
        assert_array_equal(found[key], expected[key])


@pytest.mark.parametrize("n_rows", [1, 8, 32])
def test_small_calls_alone_learn_a_line(n_rows):
    model = clone(QUICK)
    for seed in range(96 // n_rows):
        model.partial_fit(*line(2, n_rows, seed))
    assert slope_of(model.refit()) == pytest.approx(2, abs=0.25)


def test_a_copy_loses_a_name_that_only_a_forgotten_task_shared():
    def rows(town, n_rows):
        X = pd.DataFrame(line(1, n_rows)[0]).add_prefix("x")
        return X.assign(town=town), X["x0"]

    model = ContinualRegressor(random_state=0).partial_fit(*rows("Ayr", 300), "kept")
    model.partial_fit(*rows("Ely", 300), "gone").partial_fit(*rows("Ely", 2), "few")
    assert model.stand_ins().X["town"][-2:].tolist() == ["Ely", "Ely"]
    assert model.forget("gone").tasks_ == ["kept", "few"]
    assert b"Ely" not in pickle.dumps(model)


def test_refit_says_that_a_new_group_size_cannot_reach_the_old_stand_ins():
    model = clone(QUICK).fit(*line(1))
    before = model.stand_ins().X
    with pytest.warns(UserWarning, match="holds for the tasks to come"):
        assert_array_equal(model.set_params(group_size=40).refit().stand_ins().X, before)


def test_stand_ins_are_bounded_and_rare_classes_thinned_last():
    model, y = ContinualClassifier(LogisticRegression(), max_stand_ins=900), np.arange(300) < 10
    for task in range(8):
        stand_ins = model.partial_fit(line(1, seed=task)[0], y, task).stand_ins()
        assert len(stand_ins.y) <= 900
    assert stand_ins.y.sum() == 8 * 30
    assert_allclose(np.bincount(stand_ins.task_id, stand_ins.sample_weight), 300, rtol=0.1)


def test_a_task_beyond_the_limit_is_thinned_before_it_is_grouped():
    model = clone(QUICK).set_params(max_stand_ins=500).fit(*line(2, 5000))
    assert len(model.stand_ins().y) == 500
    assert model.stand_ins().sample_weight.sum() == pytest.approx(5000, rel=0.01)
    assert slope_of(model) == pytest.approx(2, abs=0.1)


def test_a_merge_equals_one_model_of_all_tasks_and_leaves_the_sites_alone():
    model = ContinualRegressor(random_state=0)
    sites = [clone(model).fit(*rows, task_id=number) for number, rows in enumerate(YEAR[:3])]
    before, X = pickle.dumps(sites), pooled(YEAR)[0]
    assert_array_equal(merge(sites).predict(X), learned(model, YEAR[:3]).predict(X))
    assert pickle.dumps(sites) == before


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda X, y: ContinualRidge().fit(X[["area"]], y), 'features="auto"'),
        (lambda X, y: clone(QUICK).set_params(estimator=None).fit(X, y), "differ in estimator"),
        (lambda X, y: clone(QUICK).fit(X.assign(floor="low"), y), "'floor' as number.*category"),
        (lambda X, y: clone(QUICK).fit(X, np.c_[y, y]), "their targets"),
        (lambda X, y: ContinualClassifier().fit(X, y > 0), "cannot merge"),
    ],
)
def test_what_cannot_merge_is_named(other, message):
    with pytest.raises((TypeError, ValueError), match=message):
        merge([clone(QUICK).fit(*YEAR[0]), other(*YEAR[0])])


def test_a_task_sequence_follows_its_learners_window_forget_and_refit():
    model = TaskSequence(make_pipeline(MaxAbsScaler(), clone(QUICK).set_params(window=3)))
    for task in range(4):
        model.partial_fit(*line(task, seed=task), task)
    assert model.tasks_ == [1, 2, 3]
    assert len(list(model.staged_predict([[0, 0]]))) == 3
    assert slope_of(model.forget(3)) == pytest.approx(1.5, abs=0.1)
    model.set_params(estimator__continualregressor__decay=0)
    assert slope_of(model.refit()) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("n_tasks", [1, 4])
def test_thinning_prefers_hard_rows_and_keeps_weighted_sums(rng, n_tasks):
    X = rng.uniform(size=(8000, 3))
    is_noisy = X[:, 0] > 0.8
    y = X[:, 1] + rng.normal(size=8000) * np.where(is_noisy, 3, 0.1)
    model = ContinualRegressor(LinearRegression(), max_stand_ins=3000, random_state=0)
    kept = model.fit(X, y, task_id=np.arange(8000) % n_tasks).stand_ins()
    looks_noisy = kept.X[:, 0] > 0.8
    assert len(kept.y) <= 3000
    assert looks_noisy.mean() > 0.3 or n_tasks == 1  # which is only given its share
    assert np.average(looks_noisy, weights=kept.sample_weight) == pytest.approx(0.2, abs=0.02)
    assert kept.sample_weight.sum() == pytest.approx(8000, rel=0.02)
    assert np.average(kept.y**2, weights=kept.sample_weight) == pytest.approx(
        np.mean(y**2), rel=0.1
    )
    noisy, quiet = model.predict([[0.9, 0.5, 0.5], [0.4, 0.5, 0.5]], return_std=True)[1]
    assert noisy == pytest.approx(3, rel=0.35)
    assert quiet < 0.5


def test_constraints_that_differ_as_arrays_are_named_in_a_merge(rng):
    X = rng.normal(size=(40, 2))
    models = [ContinualRegressor(monotonic_cst=np.array([1, last])) for last in (0, 1)]
    with pytest.raises(ValueError, match="differ in monotonic_cst"):
        merge([model.fit(X, X[:, 0], task_id=task) for task, model in enumerate(models)])
