"""The contract of ``estimator=``, on each library, bare and in each kind of wrapper."""

import copy
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from budgets import brief_stand_ins
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
)
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_cl import ContinualClassifier, ContinualRegressor, load, save

catboost, xgboost = pytest.importorskip("catboost"), pytest.importorskip("xgboost")
imblearn = pytest.importorskip("imblearn")
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

LGB = {"n_estimators": 30, "num_leaves": 6, "n_jobs": 1, "verbose": -1}
XGB = {"n_estimators": 20, "max_depth": 3, "n_jobs": 1}
CAT = {"iterations": 30, "depth": 3, "learning_rate": 0.3, "thread_count": 1}
CAT |= {"verbose": 0, "allow_writing_files": False}
AMOUNT, AGE = 'amount [€]: "net"', "age <band>"


def rows(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({AGE: rng.choice(["<18", "18,65", "[65+]"], n), AMOUNT: rng.normal(size=n)})
    X["sold"] = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(48, size=n), "h")
    X["sold_hour"] = rng.normal(size=n)
    value = 2 * X[AMOUNT] + 2 * (X[AGE] == "<18") + X["sold_hour"] + 0.5 * rng.normal(size=n)
    X.loc[rng.random(n) < 0.05, AGE] = None
    X.loc[rng.random(n) < 0.05, AMOUNT] = np.nan
    return X, value, np.where(value > 1, "fraud", "ok"), rng.uniform(0.5, 2, n)


X, VALUE, Y, WEIGHT = rows(1500, 0)
X_TEST, _, Y_TEST, _ = rows(1500, 1)
TASK = np.arange(1500) // 500


def by_hand(X):
    """As the owner of the real rows would prepare them."""
    days = (X["sold"] - pd.Timestamp("2024")) / pd.Timedelta(days=1)
    ages = [X[AGE] == band for band in ("<18", "18,65", "[65+]")]
    numbers = X[AMOUNT].fillna(0), X[AMOUNT].isna(), X["sold_hour"]
    return np.column_stack([*ages, *numbers, days, X["sold"].dt.hour]).astype(float)


CLASSIFIERS = {
    "lightgbm": LGBMClassifier(**LGB),
    "xgboost": xgboost.XGBClassifier(**XGB),
    "catboost": catboost.CatBoostClassifier(**CAT),
    "boosting": HistGradientBoostingClassifier(max_iter=30, max_depth=3),
    "forest": RandomForestClassifier(15, min_samples_leaf=5, max_features=0.5, random_state=0),
    "linear": LogisticRegression(solver="newton-cholesky"),
    "neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier(60)),
}
WRAPPERS = {
    "bare": lambda each: each,
    "pipeline": lambda each: make_pipeline(StandardScaler(), each),
    "sampler": lambda each: imblearn.pipeline.make_pipeline(
        imblearn.over_sampling.SMOTE(random_state=0),
        *(dict(each.steps).values() if hasattr(each, "steps") else [each]),
    ),
    "calibrated": lambda each: CalibratedClassifierCV(each, cv=2),
    "search": lambda each: GridSearchCV(each, {}, cv=2, error_score="raise"),
}


def refitted(model, estimator, **options):
    """The stand-ins do not depend on the estimator, so each table is drawn once."""
    return copy.copy(model).set_params(estimator=estimator, **options).refit()


@pytest.fixture(scope="module")
def three_tasks():
    model = ContinualClassifier(LogisticRegression(solver="newton-cholesky"), random_state=0)
    return model.fit(X, Y, task_id=TASK, sample_weight=WEIGHT)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_it_learns_forgets_and_is_stored(name, wrapper, three_tasks, tmp_path):
    estimator = WRAPPERS[wrapper](clone(CLASSIFIERS[name]))
    model = copy.copy(three_tasks).set_params(estimator=estimator).forget(0)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model", estimator=estimator)
    chances = loaded.predict_proba(X_TEST)
    assert_allclose(chances, model.predict_proba(X_TEST), atol=1e-6)
    assert_array_equal(loaded.predict(X_TEST), loaded.classes_[chances.argmax(axis=1)])

    real = clone(estimator).fit(by_hand(X[500:]), 1 * (Y[500:] == "ok"))
    theirs = real.predict_proba(by_hand(X_TEST))[:, 1]
    assert roc_auc_score(Y_TEST, chances[:, 1]) > roc_auc_score(Y_TEST, theirs) - 0.02
    assert model.score(X_TEST, Y_TEST) > np.mean((theirs > 0.5) == (Y_TEST == "ok")) - 0.02
    shown = model.stand_ins().X[::10]
    assert_allclose(model.predict_proba(shown), model.estimator_.predict_proba(shown), atol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        BaggingClassifier(CLASSIFIERS["lightgbm"], 2),
        OneVsRestClassifier(LGBMClassifier(class_weight={0: 1, 1: 1.2}, **LGB)),
        StackingClassifier(
            [(name, CLASSIFIERS[name]) for name in ("catboost", "lightgbm")],
            clone(CLASSIFIERS["catboost"]),
            cv=2,
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_wrappers_that_recast_the_rows_or_the_labels(estimator, three_tasks):
    model = copy.copy(three_tasks).set_params(estimator=estimator).forget(0)
    assert model.score(X_TEST, Y_TEST) > 0.87


def test_a_bare_estimator_without_weights_gets_the_balance_of_tasks_and_classes():
    rows, y = np.zeros((900, 1)), np.where(np.arange(900) % 30, "common", "rare")
    y[450:] = "late"
    weights = {"class_weight": {"rare": 10}, "decay": 0.5, "random_state": 0}
    model = ContinualClassifier(KNeighborsClassifier(2700), **weights)
    model.fit(rows, y, task_id=np.arange(900) // 450)
    expected = np.array([435 / 2, 450, 150 / 2])
    assert_allclose(model.predict_proba(rows[:1])[0], expected / expected.sum(), atol=0.002)


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBClassifier(objective="multi:softprob", num_class=4, **XGB),
        LGBMClassifier(objective="multiclass", num_class=4, class_weight={"b": 2, "z": 5}, **LGB),
        LogisticRegression(class_weight={"b": 2, "z": 5}),
        catboost.CatBoostClassifier(loss_function="MultiClass", **CAT),
    ],
    ids=lambda each: type(each).__name__,
)
def test_settings_for_classes_that_come_and_go(estimator):
    rows, grade = VALUE.to_numpy()[:600, None], np.digitize(VALUE[:600], [-1, 2])
    y = np.array(list("abc"))[grade]
    model = ContinualClassifier(estimator, random_state=0).fit(rows, y, task_id=grade)
    assert model.score(rows, y) > 0.9
    assert model.forget(0).score(rows[grade > 0], y[grade > 0]) > 0.9
    if "XGB" not in type(estimator).__name__:
        assert model.estimator_.classes_.tolist() == ["b", "c"]


def test_an_inner_class_weight_goes_by_label(three_tasks):
    plain, weighted = (
        refitted(three_tasks, LGBMClassifier(class_weight=weights, **LGB)).predict(X_TEST)
        for weights in (None, {"fraud": 20})
    )
    assert np.mean(weighted == "fraud") > np.mean(plain == "fraud") + 0.05


WAVY = X[["sold", AGE, "sold_hour"]][:600]
LINE = pd.DataFrame({"sold": WAVY["sold"][0], AGE: "<18", "sold_hour": np.linspace(-2, 2, 50)})


@pytest.fixture(scope="module")
def wave():
    """Its stand-ins teach a model with no constraint to fall in places."""
    y = np.sin(4 * WAVY["sold_hour"]) + WAVY["sold_hour"]
    model = ContinualRegressor(LGBMRegressor(**LGB), random_state=0).fit(WAVY, y)
    assert np.diff(model.predict(LINE)).min() < -0.05
    return model


@pytest.mark.parametrize(
    ("estimator", "own"),
    [
        (xgboost.XGBRegressor(monotone_constraints=(0, 0, 1), **XGB), None),
        (xgboost.XGBRegressor(monotone_constraints="(0,0,1)", **XGB), None),
        (xgboost.XGBRegressor(monotone_constraints={"sold_hour": 1}, **XGB), None),
        (LGBMRegressor(monotone_constraints=[0, 0, 1], **LGB), None),
        (catboost.CatBoostRegressor(monotone_constraints="2:1", **CAT), None),
        (HistGradientBoostingRegressor(monotonic_cst=[0, 0, 1], max_iter=20), None),
        (make_pipeline(StandardScaler(), RandomForestRegressor(5, monotonic_cst=[0, 0, 1])), None),
        (catboost.CatBoostRegressor(**CAT), {"sold_hour": 1}),
        (GridSearchCV(catboost.CatBoostRegressor(**CAT), {}, cv=2), {"sold_hour": 1}),
        (make_pipeline(StandardScaler(), xgboost.XGBRegressor(**XGB)), {"sold_hour": 1}),
    ],
    ids=range(10),
)
def test_a_constraint_stays_on_its_column(estimator, own, wave):
    steps = np.diff(refitted(wave, estimator, monotonic_cst=own).predict(LINE))
    assert steps.min() >= -1e-6
    assert steps.sum() > 1


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBRegressor(interaction_constraints="[[0, 1], [2]]", **XGB),
        LGBMRegressor(interaction_constraints=[[0, 1], [2]], **LGB),
        HistGradientBoostingRegressor(interaction_cst=[[0, 1], [2]], categorical_features=[1]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_interactions_stay_between_their_columns(estimator):
    y = WAVY["sold_hour"] * np.where(WAVY[AGE] == "<18", 3, -1)
    model = ContinualRegressor(estimator, random_state=0).fit(WAVY, y)
    assert np.ptp(model.predict(LINE) - model.predict(LINE.assign(**{AGE: "18,65"}))) < 1e-5


def selecting(*columns):
    steps = zip([OneHotEncoder(handle_unknown="ignore"), "passthrough"], columns, strict=True)
    return make_pipeline(make_column_transformer(*steps), LinearRegression())


@pytest.mark.parametrize(
    "columns",
    [
        (make_column_selector(dtype_include=["object", "string"]), ["sold_hour"]),
        (
            make_column_selector(dtype_include="string"),
            make_column_selector(dtype_include="number"),
        ),
        ([1], [-1]),
    ],
)
def test_a_pipeline_picks_columns_by_type_or_position(columns):
    y = 3 * (WAVY[AGE] == "<18") + WAVY["sold_hour"]
    assert (
        ContinualRegressor(selecting(*columns), random_state=0).fit(WAVY, y).score(WAVY, y) > 0.95
    )


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (xgboost.XGBRegressor(monotone_constraints=(0, 1, 0)), {}, "monotone_constraints.*age"),
        (xgboost.XGBRegressor(feature_weights=[1, 1, 2]), {}, "feature_weights goes by the col"),
        (catboost.CatBoostRegressor(cat_features=[2], **CAT), {}, "cat_features.*categorical_col"),
        (GridSearchCV(LGBMRegressor(), {"mc": [[0, 0, 1]]}), {}, "search's mc"),
        (selecting([1], [2]), {"ignore_columns": ["sold"]}, "list of positions.*by name"),
        (selecting([AGE], make_column_selector(dtype_include=int)), {}, "as floats"),
        (selecting([AGE], ["sold_hour"]), {"monotonic_cst": {"sold_hour": 1}}, "monotonic_cst"),
    ],
    ids=range(7),
)
def test_a_setting_that_cannot_follow_is_refused_by_name(estimator, options, message):
    model = ContinualRegressor(estimator, **options)
    with pytest.raises(ValueError, match=message):
        model.fit(WAVY[:100], VALUE[:100])
    assert not hasattr(model, "tasks_")


@pytest.mark.parametrize(
    "settings",
    [{"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}, {"boosting_type": "dart"}],
)
@pytest.mark.parametrize("is_classifier", [False, True])
def test_lightgbms_reasons_have_one_baseline(settings, is_classifier):
    if is_classifier:
        model = ContinualClassifier(LGBMClassifier(**LGB, **settings)).fit(X[:300], Y[:300])
    else:
        model = ContinualRegressor(LGBMRegressor(**LGB, **settings)).fit(X[:300], VALUE[:300])
    assert model.explain(X[:20])["baseline"].std() < 1e-6


@pytest.mark.parametrize("estimator", [None, LinearRegression(), LGBMRegressor(**LGB)], ids=str)
@pytest.mark.parametrize("form", ["frame", "with a text", "array", "texts"])
@pytest.mark.filterwarnings("ignore:pandas.DataFrame with sparse")
@brief_stand_ins()
def test_a_model_reads_its_own_stand_ins(estimator, form):
    texts = pd.Series(np.where(VALUE[:300] > 0, "it is a very good one", "this was not so fine"))
    frame = X[:300].assign(shop=[f"s{each}" for each in np.arange(300) % 60])
    rows = {"frame": frame, "with a text": frame.assign(note=texts), "texts": texts}
    rows["array"] = frame.to_numpy()
    model = ContinualRegressor(estimator, random_state=0).fit(rows[form], VALUE[:300])
    kept = model.stand_ins()
    assert model.score(kept.X, kept.expected) > 0.4
    if estimator is not None:
        assert_allclose(model.predict(kept.X), model.estimator_.predict(kept.X), atol=1e-6)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore::DeprecationWarning")
def test_the_tools_that_owners_run(three_tasks):
    importance = permutation_importance(three_tasks, X[:300], Y[:300], n_repeats=2, random_state=0)
    assert X.columns[importance.importances_mean.argmax()] == AMOUNT
    curve = partial_dependence(three_tasks, X[:100], ["sold_hour"], grid_resolution=4)["average"]
    assert (np.diff(curve) < 0).all()

    shap, numbers = pytest.importorskip("shap"), X[[AMOUNT, "sold_hour"]].fillna(0)[:300]
    model = ContinualRegressor(LGBMRegressor(**LGB), random_state=0).fit(numbers, VALUE[:300])
    explainer = shap.KernelExplainer(model.predict, numbers[:5])
    parts = explainer.shap_values(numbers[:3], silent=True)
    assert_allclose(parts.sum(axis=1) + explainer.expected_value, model.predict(numbers[:3]))
    assert model.feature_names_in_.tolist() == [AMOUNT, "sold_hour"]
    own = shap.TreeExplainer(model.estimator_).shap_values(numbers[:3])
    assert_allclose(own, model.explain(numbers[:3]).iloc[:, :-1])


@pytest.mark.parametrize(
    ("estimator", "has_constraints", "is_served"),
    [
        (LGBMRegressor(**LGB), True, True),
        (xgboost.XGBRegressor(**XGB), True, False),
        (catboost.CatBoostRegressor(**CAT), True, True),
        (HistGradientBoostingRegressor(max_iter=5), True, False),
        (RandomForestRegressor(3), True, False),
        (LinearRegression(), False, True),
        (KNeighborsRegressor(algorithm="brute"), False, True),
    ],
    ids=lambda each: type(each).__name__,
)
@brief_stand_ins()
def test_the_table_of_what_each_estimator_gives(estimator, has_constraints, is_served, tmp_path):
    rows, y = WAVY[:200], WAVY["sold_hour"][:200]
    model = ContinualRegressor(estimator, random_state=0).fit(rows, y)
    assert_allclose(model.explain(rows[:2]).sum(axis=1), model.predict(rows[:2]), atol=1e-5)
    assert (np.diff(model.predict_interval(rows[:9])) > 0).all()
    with nullcontext() if is_served else pytest.raises(TypeError, match="predict_only"):
        save(model, tmp_path / "model", predict_only=True)
    if is_served:
        served = load(tmp_path / "model", estimator=estimator)
        assert_array_equal(served.predict(rows), model.predict(rows))
    with nullcontext() if has_constraints else pytest.raises(ValueError, match="monotonic_cst"):
        model.set_params(monotonic_cst={"sold_hour": 1}).refit()
