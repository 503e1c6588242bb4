"""The test of membership tells stores that give rows away from those that do not."""

import numpy as np
import pandas as pd
import pytest
from frames import quarter
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from sklearn_cl import ContinualClassifier, ContinualRegressor, TaskSequence
from sklearn_cl.metrics import exposure

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.normal(size=(900, 8))).add_prefix("x").assign(town=_rng.choice([*"abc"], 900))
Y = X["x0"] + _rng.normal(size=900)


class Shuffler(RegressorMixin, BaseEstimator):
    """Its predictions say nothing, but it keeps all cells, each among a few like rows."""

    def __init__(self, group_size=1):
        self.group_size = group_size

    def fit(self, X, y):
        rng, rows = np.random.default_rng(0), X.assign(y=y).sort_values("x0")
        groups = np.arange(len(rows)) // self.group_size
        self.rows_ = rows.apply(lambda c: c.to_numpy()[np.argsort(groups + rng.random(len(c)))])
        return self

    def predict(self, X):
        return np.zeros(len(X))

    def stand_ins(self):
        return Bunch(X=self.rows_.drop(columns="y"), y=self.rows_["y"].to_numpy())


@pytest.mark.parametrize("group_size", [1, 6])
def test_it_flags_a_store_that_keeps_the_rows_or_shuffles_them(group_size):
    result = exposure(Shuffler(group_size), X, Y, n_rows=200, random_state=0)
    assert result.auc > 0.95
    assert result.found > 0.6


def test_drawn_stand_ins_give_away_about_as_little_as_lightgbm():
    model = ContinualRegressor(random_state=0)
    result = exposure(model, X, Y, random_state=0)
    assert 0.5 < result.auc < result.lightgbm_auc + 0.05 < 0.9
    assert result.found < 0.1
    assert result.n_rows == 300
    assert not hasattr(model, "tasks_")


def test_a_model_without_stand_ins_is_judged_by_its_predictions():
    numbers = X.drop(columns="town")
    blind = exposure(DummyRegressor(), numbers, Y, random_state=0)
    assert blind.auc == pytest.approx(0.5, abs=0.04)
    assert blind.found < 0.03
    assert exposure(KNeighborsRegressor(1), numbers, Y, n_rows=100, random_state=0).found > 0.95


def small_groups(kind, estimator):
    return kind(estimator, group_size=3, random_state=0)


@pytest.mark.usefixtures("brief_training")
@pytest.mark.parametrize("case", ["raw frame", "texts", "labels", "sequence"])
def test_it_finds_the_rows_behind_tiny_groups_of_each_kind_of_input(case):
    model, rows, y = small_groups(ContinualRegressor, LinearRegression()), X, Y
    if case == "raw frame":
        rows, y = quarter(3, 300)
    elif case == "texts":
        words = _rng.choice([f"{a}{b}ly" for a in "bcdfgh" for b in "aeiou"], (450, 6))
        model, rows = small_groups(ContinualClassifier, LogisticRegression()), map(" ".join, words)
        rows, y = list(rows), ["yes", "no", "maybe"] * 150
    elif case == "labels":
        model, y = small_groups(ContinualClassifier, LogisticRegression()), X[["x0", "x1"]] > 0
    else:
        model, rows = TaskSequence(make_pipeline(StandardScaler(), model)), X.drop(columns="town")
    assert exposure(model, rows, y, n_rows=100, random_state=0).auc > 0.65


@pytest.mark.parametrize(
    ("rows", "targets", "options", "message"),
    [
        (299, 299, {}, "at least 300 rows.* has 299"),
        (900, 800, {}, "inconsistent numbers"),
        (900, 900, {"n_rows": 50}, "from 100 to 3000"),
    ],
)
def test_bad_input_is_named(rows, targets, options, message):
    with pytest.raises(ValueError, match=message):
        exposure(Shuffler(), X[:rows], Y[:targets], **options)
