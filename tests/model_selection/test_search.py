"""Scorers and TaskKFold inside scikit-learn's searches."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, metrics
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    RandomizedSearchCV,
    cross_validate,
    validation_curve,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    SketchedJacobianRegressor,
    TaskSequence,
)
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold

X, Y, TASK = make_split_tasks(*make_blobs(150, 3, centers=6, cluster_std=4, random_state=0)).stack()
NET = {"hidden_layer_sizes": 10, "max_epochs": 8, "random_state": 0, "device": "cpu"}
SCORING = {name: make_continual_scorer(name) for name in ("average_score", "neg_forgetting")}
LAMS = [0.01, 1]
RIDGE, CLASSIFIER, MLP = (
    ContinualRidge(),
    ContinualRidgeClassifier(),
    ContinualMLPClassifier(**NET | {"max_epochs": 2}),
)


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@cache
def by_hand(learner, scaler_sees):
    """Return the average score and minus the forgetting, per λ and fold, from plain loops."""
    results = []
    for lam in LAMS:
        for train, test in TaskKFold(3).split(X, Y, task_id=TASK):
            seen = {"nothing": None, "all": train, "first task": train[TASK[train] == 0]}[
                scaler_sees
            ]
            rows = X if seen is None else MinMaxScaler().fit(X[seen]).transform(X)
            model, R = clone(learner).set_params(lam=lam), np.empty((3, 3))
            for i in range(3):
                own = train[TASK[train] == i]
                model.partial_fit(rows[own], Y[own], i)
                R[i] = [
                    model.score(rows[test[TASK[test] == j]], Y[test[TASK[test] == j]])
                    for j in range(3)
                ]
            results.append([R[-1].mean(), np.mean(R[-1, :2] - np.diag(R)[:2])])
    return np.reshape(results, (2, 3, 2))


def wrapped(learner, scaler_sees):
    pipeline = Pipeline([("scale", MinMaxScaler()), ("last", learner)])
    return {
        "nothing": (learner, "lam"),
        "all": (pipeline, "last__lam"),
        "first task": (TaskSequence(pipeline), "estimator__last__lam"),
    }[scaler_sees]


def fold_scores(search):
    columns = [[search.cv_results_[f"split{k}_test_{n}"] for n in SCORING] for k in range(3)]
    return np.transpose(columns, (2, 0, 1))


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    ("learner", "scaler_sees"),
    [
        (RIDGE, "nothing"),
        (CLASSIFIER, "all"),
        (CLASSIFIER, "first task"),
        (SketchedJacobianRegressor(sketch_size=5, **NET | {"max_epochs": 2}), "all"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_a_grid_search_equals_a_hand_written_loop(learner, scaler_sees):
    estimator, name = wrapped(learner, scaler_sees)
    search = GridSearchCV(
        estimator, {name: LAMS}, cv=TaskKFold(3), scoring=SCORING, refit="average_score"
    )
    assert_allclose(fold_scores(search.fit(X, Y, task_id=TASK)), by_hand(learner, scaler_sees))


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    ("learner", "scaler_sees"),
    [(RIDGE, "nothing"), (CLASSIFIER, "all"), (CLASSIFIER, "first task")],
)
def test_the_other_tools_route_the_ids_too(learner, scaler_sees):
    expected = by_hand(learner, scaler_sees)
    estimator, name = wrapped(learner, scaler_sees)
    common = {"cv": TaskKFold(3), "scoring": SCORING}
    search = RandomizedSearchCV(estimator, {name: LAMS[1:]}, n_iter=1, refit=False, **common)
    assert_allclose(fold_scores(search.fit(X, Y, task_id=TASK)), expected[1:])
    result = cross_validate(estimator, X, Y, params={"task_id": TASK}, **common)
    assert_allclose(result["test_neg_forgetting"], expected[1, :, 1])
    common["scoring"] = SCORING["neg_forgetting"]
    _, curve = validation_curve(
        estimator, X, Y, param_name=name, param_range=LAMS[:1], params={"task_id": TASK}, **common
    )
    assert_allclose(curve, expected[:1, :, 1])


@pytest.mark.usefixtures("routing")
def test_two_processes():
    estimator, name = wrapped(MLP, "first task")
    search = GridSearchCV(
        estimator, {name: LAMS}, cv=TaskKFold(3), scoring=SCORING, refit=False, n_jobs=2
    )
    assert_allclose(fold_scores(search.fit(X, Y, task_id=TASK)), by_hand(MLP, "first task"))
    with pytest.raises(ValueError, match="TaskKFold"):
        search.set_params(cv=KFold(3), error_score="raise").fit(X, Y, task_id=TASK)


@pytest.mark.filterwarnings("ignore:groups reaches only")
@pytest.mark.parametrize("by_groups", [False, True])
def test_a_task_column_needs_no_routing(by_groups):
    frame = pd.DataFrame(X, columns=list("abc")).assign(month=np.array(["z", "y", "x"])[TASK])
    estimator, name = wrapped(ContinualRidgeClassifier(), "first task")
    search = GridSearchCV(
        estimator.set_params(task_column="month"),
        {name: LAMS},
        cv=TaskKFold(3, task_column=None if by_groups else "month"),
        scoring=SCORING,
        refit="average_score",
    )
    search.fit(frame, Y, groups=TASK if by_groups else None, sample_weight=np.ones(150))
    assert_allclose(fold_scores(search), by_hand(CLASSIFIER, "first task"))
    assert_array_equal(search.predict(frame), search.predict(frame[list("abc")]))


@pytest.mark.usefixtures("routing")
@pytest.mark.filterwarnings("ignore:divide by zero")  # GaussianNB, of classes yet to come
def test_scikit_learns_own_learners_show_their_forgetting():
    X, y, task = make_split_tasks(*load_digits(return_X_y=True)).stack()

    def forgot(learner):
        options = {"cv": TaskKFold(2), "scoring": SCORING, "params": {"task_id": task}}
        return -cross_validate(TaskSequence(learner), X, y, **options)["test_neg_forgetting"].mean()

    assert forgot(SGDClassifier(random_state=0)) > 0.5 > 0.25 > forgot(GaussianNB())


@pytest.mark.filterwarnings("ignore:groups reaches only")
@pytest.mark.parametrize("scoring", [SCORING, SCORING["average_score"]], ids=["dict", "single"])
@pytest.mark.parametrize(
    ("is_routed", "cv", "params", "fix"),
    [
        (False, TaskKFold(3), {"task_id": TASK}, "enable_metadata_routing=True"),
        (False, TaskKFold(3), {"task_id": TASK, "groups": TASK}, "enable_metadata_routing=True"),
        (False, TaskKFold(3), {"groups": TASK}, "enable_metadata_routing=True"),
        (False, 3, {"task_id": TASK}, "enable_metadata_routing=True"),
        (True, TaskKFold(3), {}, r"fit\(X, y, task_id=ids\)"),
        (True, 3, {}, r"fit\(X, y, task_id=ids\)"),
        (True, KFold(3), {"task_id": TASK}, r"cv=TaskKFold\(\)"),
        (True, KFold(5), {"task_id": TASK}, r"cv=TaskKFold\(\)"),
        (True, TaskKFold(3), {"task_id": np.r_[TASK[:-2], 7, 7]}, r"Task 7 .*n_splits=2"),
    ],
)
def test_mistakes_stop_the_search_with_the_fix(is_routed, cv, params, fix, scoring):
    search = GridSearchCV(ContinualRidge(), {"lam": LAMS}, cv=cv, scoring=scoring, refit=False)
    with config_context(enable_metadata_routing=is_routed), pytest.raises(ValueError, match=fix):
        search.set_params(error_score="raise").fit(X, Y, **params)


@pytest.mark.parametrize("error_score", [np.nan, -7.0])
def test_a_search_that_goes_on_after_a_mistake_says_so_and_keeps_error_score(error_score):
    search = GridSearchCV(ContinualRidge(), {"lam": LAMS}, cv=3, scoring=SCORING["average_score"])
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        search.set_params(error_score=error_score).fit(X, Y)
    assert "enable_metadata_routing=True" in str(caught[0].message)
    assert "best_params_ mean nothing" in str(caught[0].message)
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], error_score)


@pytest.mark.parametrize(
    ("model", "fit_ids", "fix"),
    [
        (ContinualRidgeClassifier(), None, "fitted without task ids"),
        (ContinualRidgeClassifier(keep_snapshots=False), TASK, "keep_snapshots=True"),
        (LogisticRegression(max_iter=1000), None, r"TaskSequence\(estimator\)"),
    ],
)
def test_the_scorer_names_what_the_model_lacks(model, fit_ids, fix):
    model.fit(X, Y, **({} if fit_ids is None else {"task_id": fit_ids}))
    with pytest.raises(ValueError, match=fix):
        SCORING["neg_forgetting"](model, X, Y, task_id=TASK)


@pytest.fixture(scope="module")
def net():
    return ContinualMLPClassifier(**NET).fit(X, Y, task_id=TASK)


def own_columns(metric):
    def score(y, predicted, p):
        return np.mean([metric(y == label, p[:, label]) for label in np.unique(y)])

    return score


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("balanced_accuracy", lambda y, c, p: np.mean([np.mean(c[y == k] == k) for k in set(y)])),
        ("f1_macro", lambda y, c, p: np.mean([metrics.f1_score(y == k, c == k) for k in set(y)])),
        ("precision_micro", lambda y, c, p: np.mean(y == c)),
        ("neg_log_loss", lambda y, c, p: np.log(p[np.arange(len(y)), y].clip(2.0**-52)).mean()),
        ("neg_brier_score", lambda y, c, p: -np.sum((p - np.eye(6)[y]) ** 2) / len(y)),
        ("roc_auc_ovr", own_columns(metrics.roc_auc_score)),
        ("roc_auc_ovo", own_columns(metrics.roc_auc_score)),
        ("top_k_accuracy", lambda y, c, p: np.mean((np.argsort(p)[:, -2:] == y[:, None]).any(1))),
    ],
)
def test_metrics_on_tasks_that_hold_some_of_the_classes(net, scoring, metric):
    stages = zip(net.staged_predict(X), net.staged_predict_proba(X), strict=True)
    means = [
        np.mean([metric(Y[j == TASK], c[j == TASK], p[j == TASK]) for j in range(i + 1)])
        for i, (c, p) in enumerate(stages)
    ]
    scorer = make_continual_scorer("average_incremental_score", scoring)
    assert_allclose(scorer(net, X, Y, task_id=TASK), np.mean(means))


@pytest.mark.parametrize(
    "scoring", ["roc_auc_ovr", "average_precision", "matthews_corrcoef", "f1", "r2"]
)
def test_an_undefined_metric_names_the_task(net, scoring):
    rows = np.r_[0, np.flatnonzero(TASK > 0)]
    with pytest.raises(ValueError, match="on task 0"):
        make_continual_scorer("average_score", scoring)(net, X[rows], Y[rows], task_id=TASK[rows])


@pytest.mark.parametrize(
    ("name", "options", "n_entries"),
    [
        ("average_score", {}, 3),
        ("neg_forgetting", {}, 4),
        ("neg_forgetting", {"reference": "best"}, 5),
        ("backward_transfer", {}, 4),
        ("forward_transfer", {"baseline": 0.5}, 2),
        ("average_incremental_score", {}, 6),
    ],
)
def test_only_the_needed_entries_are_computed(net, name, options, n_entries):
    sizes = []
    scorer = make_continual_scorer(name, lambda _, X, y: sizes.append(len(y)) or 1.0, **options)
    scorer(net, X, Y, task_id=TASK)
    assert sizes == [50] * n_entries


@pytest.mark.usefixtures("routing")
def test_sample_weights_are_routed_on_request(rng):
    weight = rng.random(150)
    scorer = make_continual_scorer("average_score", "neg_mean_absolute_error")
    result = cross_validate(
        ContinualRidge().set_fit_request(sample_weight=False),
        X,
        Y,
        cv=[(np.arange(150), np.arange(150))],
        scoring=scorer.set_score_request(sample_weight=True),
        params={"task_id": TASK, "sample_weight": weight},
    )
    errors = np.abs(ContinualRidge().fit(X, Y).predict(X) - Y)
    expected = -np.mean([np.average(errors, weights=weight * (j == TASK)) for j in range(3)])
    assert_allclose(result["test_score"], expected)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (["forgetting"], {}, "neg_forgetting"),
        (["average_score", "acuracy"], {}, "acuracy"),
        (["average_score"], {"baseline": 0}, "options"),
        (["neg_forgetting"], {"reference": "first"}, "best_before"),
    ],
)
def test_bad_scorers_are_refused_when_made(args, options, message):
    with pytest.raises(ValueError, match=message):
        make_continual_scorer(*args, **options)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("is_continuous", [False, True])
def test_folds_partition_and_balance_every_task(rng, shuffle, is_continuous):
    task = rng.permutation(np.repeat(["a", "b", "c"], [4, 30, 67]))
    labels = rng.choice(4, 101, p=[0.02, 0.18, 0.3, 0.5])
    y = rng.normal(size=101) if is_continuous else labels
    cv = TaskKFold(4, shuffle=shuffle, random_state=0 if shuffle else None)
    folds = list(cv.split(y[:, None], y, task_id=task))
    assert_array_equal(np.sort(np.concatenate([test for _, test in folds])), np.arange(101))
    assert all(len(np.union1d(*fold)) == sum(map(len, fold)) == 101 for fold in folds)
    cells = [task == t for t in "abc"]
    if not is_continuous:
        cells += [cell & (labels == label) for cell in cells for label in range(4)]
    assert all(np.ptp([cell[test].sum() for _, test in folds]) <= 1 for cell in cells)
    unshuffled = next(TaskKFold(4).split(y[:, None], y, task_id=task))[1]
    assert np.array_equal(folds[0][1], unshuffled) != shuffle


def test_groups_alone_warn_that_the_estimator_sees_no_tasks():
    with pytest.warns(UserWarning, match="all tasks at once"):
        cross_validate(ContinualRidge(), X, Y, groups=TASK, cv=TaskKFold(2))


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    ("model", "scoring", "message"),
    [
        (GaussianNB(), None, "Wrap it"),
        (ContinualRidgeClassifier(penalty="lowrank"), "neg_log_loss", "predict_proba"),
    ],
)
def test_a_model_that_does_not_suit_the_scorer_stops_the_search(model, scoring, message):
    scorer = make_continual_scorer("average_score", scoring)
    with pytest.raises((AttributeError, ValueError), match=message):
        cross_validate(
            model,
            X,
            Y,
            cv=TaskKFold(2),
            scoring=scorer,
            params={"task_id": TASK},
            error_score="raise",
        )


def test_a_fitted_search_is_scored_by_its_best_model():
    rows, scorer = np.c_[TASK, X], SCORING["neg_forgetting"]
    model = TaskSequence(ContinualRidge(), task_column=0)
    search = GridSearchCV(model, {}, cv=TaskKFold(2, task_column=0), scoring=scorer).fit(rows, Y)
    assert scorer(search, rows, Y) == scorer(model.fit(rows, Y), rows, Y)
