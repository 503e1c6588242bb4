"""The closed form against scikit-learn, and against its objective written out densely."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.preprocessing import FunctionTransformer

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier, RandomReLUFeatures
from sklearn_cl._core import rows as row_blocks
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.linear import _memory, _solvers, _sums

PENALTIES = ["none", "l2", "layerwise", "ewc", "sketch", "lowrank", "exact"]
TIGHT = {"rtol": 0, "atol": 1e-8}


def regression(rng, n_rows=60, width=7, n_targets=2):
    X = rng.normal(1, 1, (n_rows, width))
    return X, X @ rng.normal(size=(width, n_targets)) + rng.normal(3, 1, (n_rows, n_targets))


def learn_in_random_calls(model, X, y, weight, rng):
    """Cut rows into calls, some of which continue a task. Return each row's age in tasks."""
    cuts = np.sort(rng.choice(np.arange(1, len(X)), 7, replace=False))
    started = np.empty(len(X))
    for rows in np.split(np.arange(len(X)), cuts):
        model.partial_fit(
            X[rows], y[rows], task := int(rng.integers(5)), sample_weight=weight[rows]
        )
        started[rows] = model.tasks_.index(task) + 1
    return len(model.tasks_) - started


@pytest.mark.parametrize("width", [7, 40, 150])
@pytest.mark.parametrize("decay", [1, 0.6])
@pytest.mark.parametrize("fit_intercept", [True, False])
class TestExactEqualsRidgeOnAllRows:
    def test_regressor(self, width, decay, fit_intercept):
        rng = np.random.default_rng([width, decay == 1, fit_intercept])
        X, y = regression(rng, width=width)
        weight = rng.uniform(0.1, 3, len(X))
        model = ContinualRidge(alpha=0.7, decay=decay, fit_intercept=fit_intercept)
        age = learn_in_random_calls(model, X, y, weight, rng)
        ridge = Ridge(0.7, fit_intercept=fit_intercept).fit(X, y, weight * decay**age)
        assert_allclose(model.coef_, ridge.coef_, **TIGHT)
        assert_allclose(model.intercept_, ridge.intercept_, **TIGHT)

    def test_classifier_with_late_classes(self, width, decay, fit_intercept):
        rng = np.random.default_rng([width, decay == 1, fit_intercept])
        X, _ = regression(rng, width=width)
        y = np.r_[np.full(15, 7), rng.choice([7, 9], 20), rng.choice([2, 7, 8], 25)]
        weight = rng.uniform(0.1, 3, len(X))
        shared = {"alpha": 0.7, "fit_intercept": fit_intercept, "class_weight": {2: 3.0, 7: 0.5}}
        model = ContinualRidgeClassifier(decay=decay, **shared)
        age = learn_in_random_calls(model, X, y, weight, rng)
        ridge = RidgeClassifier(**shared).fit(X, y, weight * decay**age)
        assert_allclose(model.decision_function(X), ridge.decision_function(X), **TIGHT)
        assert_allclose(model.coef_, ridge.coef_, **TIGHT)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_class_then_two_then_three(rng, fit_intercept):
    X, y = rng.normal(1, 1, (30, 4)), np.repeat(["m", "a", "z"], 10)
    model = ContinualRidgeClassifier(fit_intercept=fit_intercept).partial_fit(X[:10], y[:10], 0)
    assert_array_equal(model.predict(X), ["m"] * 30)
    for stop in (20, 30):
        model.partial_fit(X[stop - 10 : stop], y[stop - 10 : stop], stop)
        ridge = RidgeClassifier(fit_intercept=fit_intercept).fit(X[:stop], y[:stop])
        assert_allclose(model.decision_function(X), ridge.decision_function(X), **TIGHT)
        assert_allclose(model.coef_.ravel(), ridge.coef_.ravel(), **TIGHT)
        assert_allclose(model.intercept_, ridge.intercept_, **TIGHT)


def test_calls_without_an_id_decay_each_time(rng):
    X, y = regression(rng, n_rows=30, n_targets=1)
    model = ContinualRidge(decay=0.5)
    for row in range(30):
        model.partial_fit(X[[row]], y[[row], 0])
    ridge = Ridge().fit(X, y[:, 0], 0.5 ** np.arange(29, -1, -1))
    assert model.tasks_ == [None]
    assert_allclose(model.predict(X), ridge.predict(X), **TIGHT)


def test_a_new_alpha_applies_to_the_whole_stream(rng):
    X, y = regression(rng)
    model = ContinualRidge(alpha=30.0).partial_fit(X[:30], y[:30], 0)
    model.set_params(alpha=0.1).partial_fit(X[30:], y[30:], 1)
    assert_allclose(model.coef_, Ridge(0.1).fit(X, y).coef_, **TIGHT)


@pytest.mark.parametrize("width", [5, 80])
@pytest.mark.parametrize("lam", [0.3, 4.0])
@pytest.mark.parametrize(
    ("penalty", "damping"), [("l2", 0), ("layerwise", 0), ("ewc", 0), ("exact", 0), ("ewc", 0.2)]
)
def test_second_task_minimises_the_stated_objective(rng, penalty, damping, lam, width):
    X, y = regression(rng, width=width, n_targets=1)
    alpha, decay, weight = 0.5, 0.8, rng.uniform(0.5, 2, 60)
    model = ContinualRidge(penalty=penalty, lam=lam, alpha=alpha, decay=decay, damping=damping)
    model.partial_fit(X[:30], y[:30], 0, sample_weight=weight[:30])
    before = np.append(model.coef_, model.intercept_)
    model.partial_fit(X[30:], y[30:], 1, sample_weight=weight[30:])

    J = np.c_[X, np.ones(60)] * np.sqrt(weight)[:, None]
    exact = J[:30].T @ J[:30]
    on_coef = np.diag(np.r_[np.ones(width), 0])
    H = {
        "l2": np.eye(width + 1),
        "layerwise": np.diag(np.r_[np.full(width, np.diag(exact)[:-1].mean()), exact[-1, -1]]),
        "ewc": np.diag(np.diag(exact)),
        "exact": exact,
    }[penalty] + damping * weight[:30].sum() * on_coef
    expected = np.linalg.solve(
        J[30:].T @ J[30:] + alpha * on_coef + lam * decay * H,
        J[30:].T @ (np.sqrt(weight) * y[:, 0])[30:]
        + (alpha * min(1, lam * decay) * on_coef + lam * decay * H) @ before,
    )
    assert_allclose(np.append(model.coef_, model.intercept_), expected, **TIGHT)


def test_no_penalty_is_ridge_on_the_last_call(rng):
    X, y = regression(rng)
    model = ContinualRidge(penalty=None).fit(X, y, task_id=np.arange(60) // 30)
    assert_allclose(model.coef_, Ridge().fit(X[30:], y[30:]).coef_, **TIGHT)


def test_lowrank_of_full_rank_is_exact(rng):
    X, y = regression(rng)
    model = ContinualRidge(sketch_size=7).fit(X, y, task_id=np.arange(60) // 11)
    assert model.penalty_ == "lowrank"
    assert_allclose(model.coef_, Ridge().fit(X, y).coef_, **TIGHT)


@pytest.mark.parametrize("sketch", ["gaussian", "count"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sketch_nears_the_joint_solution_as_one_over_root_s(rng, sketch, fit_intercept):
    X, y = rng.normal(0.3, 1, (3000, 5)), np.repeat([0, 1, 2], 1000)
    X[np.arange(3000), y] += 2
    joint = RidgeClassifier(fit_intercept=fit_intercept).fit(X, y).coef_

    def error(size):
        model = ContinualRidgeClassifier(
            penalty="sketch",
            sketch=sketch,
            sketch_size=size,
            fit_intercept=fit_intercept,
            damping=0,
        )
        fits = (model.set_params(random_state=s).fit(X, y, task_id=y // 2) for s in range(12))
        return np.mean([np.linalg.norm(fit.coef_ - joint) for fit in fits])

    assert 2.8 < error(25) / error(400) < 6


@pytest.mark.parametrize(
    "options", [{"penalty": p} for p in PENALTIES] + [{"penalty": "sketch", "sketch": "count"}]
)
def test_block_size_does_not_matter(rng, monkeypatch, options):
    X, y = regression(rng, width=12)
    model = ContinualRidge(sketch_size=5, random_state=0, **options)
    whole = model.fit(X, y, task_id=np.arange(60) // 20).coef_
    monkeypatch.setattr(row_blocks, "_MAX_BLOCK_ROWS", 3)
    assert_allclose(model.fit(X, y, task_id=np.arange(60) // 20).coef_, whole, **TIGHT)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("penalty", ["none", "ewc", "sketch", "lowrank"])
def test_very_wide_data_is_solved_iteratively_to_the_same_result(
    rng, monkeypatch, penalty, container
):
    X, y = regression(rng, width=12)
    X[X < 1] = 0
    model = ContinualRidge(penalty=penalty, sketch_size=5, random_state=0)
    direct = model.fit(X, y, task_id=np.arange(60) // 20).predict(X)
    for module in (_memory, _solvers, _sums):
        monkeypatch.setattr(module, "MAX_DENSE_ORDER", 4)
    monkeypatch.setattr(_sums, "_MAX_HELD_VALUES", 0)
    systems, cg = [], _solvers.cg
    monkeypatch.setattr(
        _solvers, "cg", lambda A, *a, **k: systems.append(A.shape) or cg(A, *a, **k)
    )
    model.fit(container(X), y, task_id=np.arange(60) // 20)
    assert systems == [(model.coef_.size,) * 2] * 3
    assert_allclose(model.predict(X), direct, atol=1e-5)


def test_memory_follows_the_table(rng):
    X, y = regression(rng, n_rows=300, width=50)

    def floats(penalty, rows=300):
        model = ContinualRidge(penalty=penalty, sketch_size=10, random_state=0)
        for call in np.array_split(np.arange(rows), 6):
            model.partial_fit(X[call], y[call], int(call[0] >= rows / 2))
        return model.memory_bytes_ / 8

    mean = 50
    assert floats("none") == floats("l2") == 0
    assert floats("layerwise") == 2
    assert floats("ewc") == 50
    assert floats("sketch") == 2 * 10 * 50 + mean
    assert floats("lowrank") == 11 * 50 + mean
    assert floats("exact") == 50 * 50 + mean
    assert floats("exact", rows=24) <= 24 * 50 + mean


def test_auto_turns_to_lowrank_when_exact_would_not_fit(rng):
    X, y = regression(rng, width=600)
    assert ContinualRidge().fit(X, y).penalty_ == "exact"
    assert ContinualRidge(max_memory_bytes=2e6).fit(X, y).penalty_ == "lowrank"


@pytest.mark.parametrize("width", [7, 150])
@pytest.mark.parametrize(("scale", "mean"), [(1e8, 0), (1e-8, 0), (1, 1e6)])
def test_extreme_units(rng, scale, mean, width):
    X, y = regression(rng, width=width)
    X = X * scale + mean
    model = ContinualRidge().fit(X, y, task_id=np.arange(60) // 13)
    assert_allclose(model.predict(X), Ridge(solver="svd").fit(X, y).predict(X), atol=1e-6)


def test_constant_and_duplicate_columns_without_ridge(rng):
    X, y = regression(rng)
    padded = np.c_[X, X[:, 0], np.full(60, 0.1)]
    model = ContinualRidge(alpha=0).fit(padded, y, task_id=np.arange(60) // 20)
    assert_allclose(model.predict(padded), Ridge(0).fit(X, y).predict(X), **TIGHT)


def test_a_huge_lam_freezes_the_model(rng):
    X, y = regression(rng)
    model = ContinualRidge(lam=1e12).partial_fit(X[:30], y[:30], 0)
    before = model.predict(X)
    assert_allclose(model.partial_fit(X[30:], -y[30:], 1).predict(X), before, **TIGHT)


def test_damping_closes_the_holes_of_a_small_sketch(digits):
    X, X_test, y, y_test = digits
    X, y, task = make_split_tasks(X, y).stack()

    def score(damping):
        model = ContinualRidgeClassifier(
            features=RandomReLUFeatures(500),
            penalty="sketch",
            sketch_size=15,
            alpha=1e-2,
            damping=damping,
            random_state=0,
        )
        return model.fit(X, y, task_id=task).score(X_test, y_test)

    assert score("auto") > max(0.85, score(0) + 0.1)


@pytest.mark.parametrize("penalty", ["l2", "sketch"])
def test_lowering_alpha_does_not_inflate_unprotected_weights(rng, penalty):
    X = rng.normal(size=(60, 40))
    model = ContinualRidge(penalty=penalty, sketch_size=5, damping=0, alpha=10.0, random_state=0)
    before = np.linalg.norm(model.partial_fit(X[:50], X[:50].sum(axis=1), 0).coef_)
    model.set_params(alpha=0.01).partial_fit(X[50:], X[50:].sum(axis=1), 1)
    assert np.linalg.norm(model.coef_) < 2 * before


def test_tiny_calls_with_one_column_in_huge_units(rng):
    X, y = regression(rng, n_rows=90, width=11)
    X[:, 0] *= 1e7
    model = ContinualRidge().fit(X, y, task_id=np.arange(90) // 3)
    assert_allclose(model.predict(X), Ridge(solver="svd").fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "alpha", "is_single"), [(1, 1.0, True), (1e3, 1.0, False), (1, 1e-6, False)]
)
def test_float32_is_multiplied_as_such_only_where_the_ridge_hides_it(
    rng, monkeypatch, scale, alpha, is_single
):
    monkeypatch.setattr("sklearn_cl.linear._sums._MIN_SINGLE_WIDTH", 1)
    monkeypatch.setattr("sklearn_cl._core.rows._MAX_BLOCK_ROWS", 100)
    X = np.tile(1000 + rng.normal(size=(600, 10)), 2).astype(np.float32)
    X[500:] = (X[500:] - 1000) * scale + 1000  # the first block does not show this
    y, weight = 1e6 + X[:, 0].astype(float) + rng.normal(size=600), rng.uniform(0.5, 2, 600)
    model = ContinualRidge(alpha=alpha)
    single, double = (
        model.fit(rows, y, task_id=np.arange(600) % 2, sample_weight=weight).predict(X)
        for rows in (X, X.astype(float))
    )
    assert_allclose(single, double, rtol=0, atol=1e-4)
    assert (single != double).any() == is_single


@pytest.mark.parametrize("penalty", ["exact", "sketch", "lowrank"])
def test_an_encoder_runs_once_for_each_row(penalty, rng):
    vectors, counts = rng.normal(size=(300, 8)), []

    def embed(names):
        counts.append(len(names))
        return vectors[[int(name) for name in names]]

    model = ContinualRidge(penalty=penalty, features=FunctionTransformer(embed), random_state=0)
    model.partial_fit(list(map(str, range(300))), vectors[:, 0], 0)
    assert sum(counts) == 301
    assert model.score(["7", "8", "9"], vectors[7:10, 0]) > 0.99
