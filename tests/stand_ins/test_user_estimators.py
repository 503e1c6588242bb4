"""``estimator=`` anything: what it gets, what is refused, and how it is stored."""

import pickle
from copy import copy

import numpy as np
import pandas as pd
import pytest
from budgets import brief_stand_ins
from frames import learned, pooled, year
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR, LinearSVC

from sklearn_cl import ContinualClassifier, ContinualRegressor, load, save
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold

YEAR, (X_TEST, Y_TEST) = year(300), pooled(year(100, seed=1))
X = np.random.default_rng(0).normal(size=(300, 3))
BOOSTING = LGBMRegressor(n_estimators=60, n_jobs=1, verbose=-1)
FOREST = RandomForestRegressor(6, min_samples_leaf=5)


class Spy(RegressorMixin, BaseEstimator):
    def __init__(self, fails_above=np.inf):
        self.fails_above = fails_above

    def fit(self, X, y, sample_weight=None):
        self.X_, self.total_ = X, sample_weight.sum()
        if self.total_ > self.fails_above:
            raise ArithmeticError("halfway")
        return self

    def predict(self, X):
        return np.full(X.shape[0], self.total_)


@brief_stand_ins()
def test_it_gets_the_users_columns_in_their_natural_types():
    frame = YEAR[2][0].assign(paid=["Yes", "No"] * 150)
    model = ContinualRegressor(Spy(), ignore_columns=["id"]).fit(frame, YEAR[2][1])
    got = model.estimator_.X_
    kinds = {name: str(dtype) for name, dtype in got.dtypes.items() if not name.startswith("note_")}
    assert kinds == {
        "area": "float64",
        "floor": "float64",
        "town": "category",
        "lift": "bool",
        "sold": "datetime64[us]",
        "rating": "float64",
        "agent": "category",
        "paid": "category",
    }
    assert set(got["paid"]) == {"Yes", "No"}
    ngrams = got.drop(columns=list(kinds))
    assert {str(dtype) for dtype in ngrams.dtypes} == {"Sparse[int8, 0]"}
    pd.testing.assert_frame_equal(model.stand_ins().X, got)


@pytest.mark.parametrize(
    ("rows", "kind"),
    [(X, np.ndarray), (["a red car", "the blue bus"] * 150, sparse.csr_matrix)],
)
def test_arrays_stay_arrays_and_texts_become_ngrams(rows, kind):
    assert type(ContinualRegressor(Spy()).fit(rows, X[:, 0]).estimator_.X_) is kind


ODD_NAMES = {"area": 'area [m²]: "net"'}


@pytest.fixture(scope="module")
def whole_year():
    """The stand-ins do not depend on the estimator, so they are drawn once."""
    quarters = [(X.rename(columns=ODD_NAMES), y) for X, y in YEAR]
    return learned(ContinualRegressor(Spy(), random_state=0), quarters)


@pytest.mark.filterwarnings("ignore:pandas.DataFrame with sparse")
@pytest.mark.parametrize(
    ("estimator", "least"),
    [
        (BOOSTING, 0.85),
        (FOREST, 0.75),
        (HistGradientBoostingRegressor(max_iter=50), 0.85),
        (Ridge(), 0.7),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_bare_estimator_gets_a_raw_frame_in_a_form_that_it_reads(estimator, least, whole_year):
    model = copy(whole_year).set_params(estimator=estimator).refit()
    assert model.score(X_TEST.rename(columns=ODD_NAMES), Y_TEST) > least
    assert type(model.estimator_) is type(estimator)
    assert len(model.estimator_.predict(model.stand_ins().X)) == 3600


@pytest.mark.parametrize("is_routing", [False, True])
@brief_stand_ins()
def test_a_pipeline_picks_its_columns_and_its_last_step_gets_the_weights(is_routing):
    columns = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["floor"]))
    with config_context(enable_metadata_routing=is_routing):
        model = learned(ContinualRegressor(make_pipeline(columns, Spy()), decay=0.5), YEAR[:3])
    assert model.estimator_[-1].total_ == pytest.approx(300 * (1 + 0.5 + 0.25))


def test_one_that_takes_no_weights_gets_a_weighted_resample():
    model = ContinualRegressor(KNeighborsRegressor(200), decay=0.25, random_state=0)
    model.partial_fit(X, np.zeros(300), 0).partial_fit(X, np.ones(300), 1)
    assert model.predict(X).mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("estimator", [Ridge(), SVR(C=10)], ids=["at once", "one by one"])
def test_several_targets(estimator):
    model = ContinualRegressor(estimator, random_state=0).fit(X, X[:, :2] * [1, -2])
    assert model.score(X, X[:, :2] * [1, -2]) > 0.95


@pytest.mark.parametrize(
    "estimator", [RandomForestClassifier(15), LinearSVC(), LGBMClassifier(n_jobs=1, verbose=-1)]
)
def test_several_labels_of_which_one_never_applies(estimator):
    y = np.c_[X[:, :2] > 0, np.zeros(300)].astype(int)
    assert np.mean(ContinualClassifier(estimator, random_state=0).fit(X, y).predict(X) == y) > 0.95


def test_probabilities_are_its_own_or_absent():
    texts, labels = ["a red car", "the blue bus", "my old bike"] * 20, ["c", "b", "k"] * 20
    model = ContinualClassifier(make_pipeline(TfidfTransformer(), LinearSVC()))
    for start in range(3):  # one class alone, which LinearSVC would refuse
        model.partial_fit(texts[start::3], labels[start::3], start)
    assert model.predict(["Blue bus!", "bike"]).tolist() == ["b", "k"]
    assert not hasattr(model, "predict_proba")
    model = ContinualClassifier(LogisticRegression()).fit(X, X[:, 0] > 0)
    assert_allclose(model.predict_proba(X), model.estimator_.predict_proba(X))
    assert_allclose(model.decision_function(X), model.estimator_.decision_function(X))


@pytest.mark.parametrize(
    "estimator", [None, BOOSTING, FOREST, HistGradientBoostingRegressor(max_iter=30)]
)
@brief_stand_ins()
def test_a_monotonic_constraint_holds(estimator):
    frame = pd.DataFrame({"town": ["Ayr", "Rye"] * 150, "income": X[:, 0]})
    model = ContinualRegressor(estimator, monotonic_cst={"income": -1}, random_state=0)
    model.fit(frame, np.sin(4 * X[:, 0]) - X[:, 0])
    steps = np.diff(model.predict(pd.DataFrame({"town": "Ayr", "income": np.linspace(-4, 4, 200)})))
    assert steps.max() <= 1e-12
    assert steps.sum() < -1


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
def test_a_classifiers_constraint_is_on_its_second_class(labels):
    y = np.array(labels)[(X[:, 0] + np.sin(9 * X[:, 1]) > 0).astype(int)]
    direction = 1 if labels[1] == "b" else -1
    model = ContinualClassifier(monotonic_cst=[direction, 0, 0], random_state=0).fit(X, y)
    chances = model.predict_proba(np.c_[np.linspace(-3, 3, 50), np.zeros((50, 2))])[:, 1]
    assert (direction * np.diff(chances) >= -1e-12).all()
    assert np.ptp(chances) > 0.6


@pytest.fixture(scope="module")
@brief_stand_ins()
def two_months():
    return pickle.dumps(learned(ContinualRegressor(Spy()), YEAR[:2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": Ridge().fit(X, X[:, 0])}, "fitted Ridge"),
        ({"estimator": LogisticRegression()}, "must be a regressor"),
        ({"estimator": Ridge}, "instance"),
        ({"estimator": Ridge(), "monotonic_cst": {"area": 1}}, "no such setting"),
        ({"monotonic_cst": {"town": 1}}, "'town', which is read as category"),
        ({"monotonic_cst": {"aera": 1}}, "'aera'"),
        ({"monotonic_cst": {"area": 2}}, "-1, 0 or 1"),
        ({"text_columns": ["id"]}, "cannot change"),
        ({"estimator": Spy(fails_above=1)}, "halfway"),
    ],
)
@pytest.mark.parametrize("method", ["partial_fit", "refit", "forget"])
@brief_stand_ins()
def test_a_bad_setting_or_a_failing_fit_changes_nothing(options, message, method, two_months):
    model = pickle.loads(two_months)
    before, settings = pickle.dumps(model), model.get_params(deep=False)
    arguments = {"partial_fit": (*YEAR[2], 2), "refit": (), "forget": (0,)}[method]
    with pytest.raises((ArithmeticError, TypeError, ValueError), match=message):
        getattr(model.set_params(**options), method)(*arguments)
    assert pickle.dumps(model.set_params(**settings)) == before


@brief_stand_ins()
def test_another_estimator_is_swapped_in_once_the_rows_are_gone():
    model = learned(ContinualRegressor(Ridge(), random_state=0), YEAR[2:])
    model.set_params(estimator=BOOSTING).refit()
    assert_array_equal(model.predict(X_TEST), learned(clone(model), YEAR[2:]).predict(X_TEST))


@pytest.mark.parametrize(
    "estimator", [None, Ridge(), BOOSTING, FOREST], ids=lambda e: type(e).__name__
)
@brief_stand_ins()
def test_a_saved_model_predicts_and_goes_on_alike(estimator, tmp_path, monkeypatch):
    model = learned(ContinualRegressor(estimator), YEAR[2:3])
    save(model, tmp_path / "model")
    with monkeypatch.context() as patch:
        if estimator is not FOREST:  # whose trees are no plain data, so that it is refitted
            patch.delattr("sklearn_cl.stand_ins.learning.Trainer.fit")
        loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X_TEST), model.predict(X_TEST))
    assert_array_equal(*(m.partial_fit(*YEAR[3], 3).predict(X_TEST) for m in (loaded, model)))


def test_a_class_of_the_users_own_is_passed_again(tmp_path):
    model = ContinualRegressor(Spy()).fit(X, X[:, 0])
    save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="estimator=<Spy>"):
        load(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model", estimator=Spy()).predict(X), model.predict(X))


def test_a_fitted_state_that_cannot_be_read_is_refitted(tmp_path, monkeypatch):
    model = ContinualRegressor(BOOSTING).fit(X, X[:, 0])
    save(model, tmp_path / "model")
    monkeypatch.setattr("zlib.decompress", lambda data: b"trees of another version")
    assert_array_equal(load(tmp_path / "model", estimator=BOOSTING).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", [ContinualClassifier, ContinualRegressor])
@brief_stand_ins()
def test_a_search_with_the_forgetting_scorers(kind):
    """The tasks disagree, so only a model that lets the first fade forgets it."""
    task = np.arange(300) // 150
    y = (X[:, 0] > 0) == task if kind is ContinualClassifier else X[:, 0] * (2 * task - 1)
    scoring = {name: make_continual_scorer(name) for name in ("average_score", "neg_forgetting")}
    search = GridSearchCV(
        kind(random_state=0),
        {"decay": [0, 1]},
        cv=TaskKFold(2),
        scoring=scoring,
        refit="average_score",
        error_score="raise",
    )
    with config_context(enable_metadata_routing=True):
        search.fit(np.c_[X, task], y, task_id=task)
    assert search.best_params_ == {"decay": 1}
    fading, keeping = search.cv_results_["mean_test_neg_forgetting"]
    assert fading < -0.7 < -0.15 < keeping
