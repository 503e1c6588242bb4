"""The order of tasks in time, by which they decay and leave a window."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_cl import ContinualClassifier, ContinualRegressor, merge

pytestmark = pytest.mark.usefixtures("brief_training")

SPELLINGS = {
    "period": lambda month: pd.Period(year=2025, month=month, freq="M"),
    "date": lambda month: dt.date(2025, month, 1),
    "zoned": lambda month: pd.Timestamp(2025, month, 1, tz="Asia/Tokyo"),
    "numpy": lambda month: np.datetime64(f"2025-{month:02}-01T00", "ns"),
    "month": "2025-{:02}".format,
    "day": "2025-{:02}-15".format,
}


def rows(seed, slope=1.0, n_rows=100):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    return X, slope * X["a"] + X["b"] + 0.3 * rng.normal(size=n_rows)


def linear(**settings):
    return ContinualRegressor(LinearRegression(), random_state=0, **settings)


def learned(model, months, spell=int):
    for month in months:
        model.partial_fit(*rows(month, slope=month), spell(month))
    return model


def weights(model):
    kept = model.stand_ins()
    return pd.Series(kept.sample_weight).groupby(kept.task_id).sum()[model.tasks_].to_numpy()


@pytest.fixture(scope="module")
def in_turn():
    return learned(linear(decay=0.5, window=3), [2, 3, 4])


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_dated_tasks_go_by_their_dates(spell, in_turn):
    late = learned(linear(decay=0.5, window=3), [2, 4, 1, 3], spell)
    assert late.tasks_ == [each["task"] for each in late.history_]
    assert [pd.Timestamp(str(task)).month for task in late.tasks_] == [2, 3, 4]
    assert_allclose(late.predict(rows(0)[0]), in_turn.predict(rows(0)[0]))


def test_one_call_learns_iso_strings_by_their_dates():
    ids = np.repeat(["2025-03", "2025-02", "2025-01"], 100)
    model = linear(window=2).fit(*rows(0, n_rows=300), task_id=ids)
    assert model.tasks_ == ["2025-02", "2025-03"]


@pytest.mark.parametrize("spell", [int, str, "20250{}01".format])
def test_other_ids_go_by_their_arrival(spell):
    model = learned(linear(decay=0.5), [3, 1, 2], spell)
    assert model.tasks_ == list(map(spell, [3, 1, 2]))
    assert_allclose(weights(model), [25, 50, 100])


@pytest.mark.parametrize("spell", [int, "month {}".format, SPELLINGS["period"]])
def test_corrected_tasks_take_their_old_places(spell):
    model = learned(linear(decay=0.5), [1, 2, 3, 4], spell).forget([spell(1), spell(3)])
    model = pickle.loads(pickle.dumps(learned(model, [5], spell)))
    assert learned(model, [3, 1], spell).tasks_ == list(map(spell, [1, 2, 3, 4, 5]))
    assert_allclose(weights(model), 100 * 0.5 ** np.arange(5)[::-1])


def test_a_call_without_an_id_is_always_the_latest():
    model = linear(decay=0.5)
    for seed, task in enumerate([None, "a", "b"]):
        model.partial_fit(*rows(seed), task)
    kept = model.forget("a").partial_fit(*rows(3)).partial_fit(*rows(1), "a").stand_ins()
    assert model.tasks_ == [None, "a", "b"]
    totals = [kept.sample_weight[kept.task_id == task].sum() for task in model.tasks_]
    assert_allclose(totals, [100 + 12.5, 25, 50])


def test_an_expired_month_is_refused_and_its_repeat_skipped():
    model = learned(linear(window=2), [1, 2, 3], SPELLINGS["month"])
    state = model._state
    with pytest.warns(UserWarning, match="learned already") as caught:
        learned(model, [1], SPELLINGS["month"])
    assert caught[0].filename == __file__
    with pytest.raises(
        ValueError, match=r"'2025-01' lies before the window.*starts with '2025-02'"
    ):
        model.partial_fit(*rows(9), "2025-01")
    assert model._state is state


def test_another_id_that_has_left_the_window_starts_a_new_task():
    model = learned(linear(window=2), [1, 2, 3])
    with pytest.warns(UserWarning, match="learned already"):
        assert learned(model, [1]).tasks_ == [2, 3]
    assert model.partial_fit(*rows(9), 1).tasks_ == [3, 1]


def test_so_does_a_forgotten_one_whose_place_has_left_it():
    model = learned(learned(linear(window=3), [1, 2, 3]).forget(1), [4])
    assert learned(model, [1]).tasks_ == [3, 4, 1]


@pytest.mark.parametrize("settings", [{"decay": 0.9}, {"decay": "auto"}, {"window": 5}])
@pytest.mark.parametrize("other", ["extra", 7, None])
def test_dates_do_not_mix_with_other_ids_where_order_matters(settings, other):
    model = learned(linear(**settings), [1], SPELLINGS["date"])
    state = model._state
    with pytest.raises(ValueError, match=f"is a date and {other!r} is none"):
        model.partial_fit(*rows(2), other)
    assert model._state is state
    model = learned(linear(), [1], SPELLINGS["date"]).partial_fit(*rows(2), other)
    with pytest.raises(ValueError, match="is a date and"):
        model.set_params(**settings).refit()


def test_dated_sites_merge_in_order_of_time():
    spell, settings = SPELLINGS["period"], {"decay": 0.5, "window": 3}
    model = merge([learned(linear(**settings), each, spell) for each in ([2, 4], [1, 3])])
    assert model.tasks_ == list(map(spell, [2, 3, 4]))
    assert_allclose(weights(model), [25, 50, 100])


def test_rows_that_come_again_with_other_labels_are_pointed_out():
    X, y = rows(0)
    model = ContinualClassifier(LogisticRegression()).partial_fit(X, y > 0, "may")
    model.partial_fit(X, y > 1, "june")
    with pytest.warns(UserWarning, match=r"with other targets.*forget\('may'\)"):
        model.partial_fit(X, y > 0.2, "may")


def test_a_narrower_window_names_the_tasks_that_it_drops():
    model = learned(linear(), [1, 2, 3]).set_params(window=1)
    with pytest.warns(UserWarning, match=r"drops the tasks \[1, 2\] for good"):
        model.refit()


@pytest.mark.parametrize(
    ("estimator", "drift", "least", "most"),
    [(LinearRegression(), 0, 0.9, 1), (LinearRegression(), 0.5, 0, 0.5), (None, 0.5, 0, 0.5)],
)
def test_auto_decay_follows_the_drift(estimator, drift, least, most):
    months = [rows(month, 1 + drift * month, 200) for month in range(8)]
    X, y = (pd.concat(each) for each in zip(*months, strict=True))
    model = ContinualRegressor(estimator, decay="auto", random_state=0)
    model.fit(X, y, task_id=np.arange(8).repeat(200))
    assert least <= model.decay_ <= most
    assert_allclose(weights(model), 200 * model.decay_ ** np.arange(8)[::-1], rtol=1e-6)
    assert pickle.loads(pickle.dumps(model)).decay_ == model.decay_


def test_auto_decay_starts_at_one():
    assert learned(linear(decay="auto"), [1, 2]).decay_ == 1
    assert learned(linear(decay=0.7), [1]).decay_ == 0.7
