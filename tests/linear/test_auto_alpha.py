"""alpha="auto" against cross-validation and the evidence, worked out on all rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeClassifier

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier, RandomReLUFeatures


def cost(X, Y, weight, alpha, fit_intercept):
    """Minus twice the log density of each target under N(0, σ²·(I + X·Xᵀ/α)), at the best σ."""
    if fit_intercept:
        X, Y = X - np.average(X, 0, weight), Y - np.average(Y, 0, weight)
    X, Y = X * weight[:, None] ** 0.5, Y * weight[:, None] ** 0.5
    covariance = np.eye(len(X)) + X @ X.T / alpha
    freedom = max(weight.sum() - fit_intercept, np.linalg.matrix_rank(X))
    squares = np.sum(Y * np.linalg.solve(covariance, Y))
    return freedom * np.log(squares) + np.linalg.slogdet(covariance)[1]


def gcv(X, Y, weight, alpha, fit_intercept):
    ridge = np.full(X.shape[1], alpha)
    if fit_intercept:
        X, ridge = np.c_[X, np.ones(len(X))], np.append(ridge, 0)
    n_rows = max(weight.sum(), weight.sum() ** 2 / np.sum(weight**2))
    hat = X @ np.linalg.solve(X.T * weight @ X + np.diag(ridge), X.T * weight)
    return np.sum(weight @ (Y - hat @ Y) ** 2) / (n_rows - np.trace(hat)) ** 2


def best_alpha(X, Y, weight, fit_intercept):
    grid = 10 ** (np.arange(-20, 50) / 10)
    surest = np.argmin([cost(X, Y, weight, alpha, fit_intercept) for alpha in grid])
    assert 6 < surest < len(grid) - 6
    near = grid[surest - 6 : surest + 7]
    return min(near, key=lambda alpha: gcv(X, Y, weight, alpha, fit_intercept))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("decay", [1, 0.9])
@pytest.mark.parametrize("width", [10, 70])
def test_regressor(rng, width, decay, fit_intercept):
    X = rng.normal(0.2, 1, (60, width)) * 0.8 ** np.arange(width) ** 0.8
    Y = X @ rng.normal(size=(width, 2)) + rng.normal(size=(60, 2))
    task = np.arange(60) // 15
    model = ContinualRidge(alpha="auto", decay=decay, fit_intercept=fit_intercept)
    model.fit(X, Y, task_id=task)
    weight = decay ** (3.0 - task)
    assert_allclose(model.alpha_, best_alpha(X, Y, weight, fit_intercept))
    ridge = Ridge(model.alpha_, fit_intercept=fit_intercept).fit(X, Y, weight)
    assert_allclose(model.coef_, ridge.coef_, atol=1e-8)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_classifier_with_late_classes(rng, fit_intercept):
    y = np.repeat([2, 0, 1], 30)
    X = rng.normal(size=(90, 20)) + np.eye(20)[y] * 2
    model = ContinualRidgeClassifier(alpha="auto", fit_intercept=fit_intercept)
    model.fit(X, y, task_id=np.arange(90) // 20)
    assert_allclose(model.alpha_, best_alpha(X, 2 * np.eye(3)[y] - 1, np.ones(90), fit_intercept))
    ridge = RidgeClassifier(model.alpha_, fit_intercept=fit_intercept).fit(X, y)
    assert_allclose(model.coef_, ridge.coef_, atol=1e-8)


def test_it_needs_the_exact_penalty():
    with pytest.raises(ValueError, match="penalty='exact'"):
        ContinualRidge(alpha="auto", sketch_size=3).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("n_rows", [200, 18])
def test_one_column_in_huge_units_does_not_drown_the_rest(rng, n_rows):
    X = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, 20)) + rng.normal(0, 0.01, (n_rows, 20))
    y = X[:, 1] + rng.normal(0, 0.1, n_rows)
    X[:, 0] = 1e8 * rng.normal(size=n_rows)
    assert ContinualRidge(alpha="auto").fit(X, y, task_id=np.arange(n_rows) % 3).score(X, y) > 0.95


def test_weights_that_sum_to_one_still_count_as_many_rows(rng):
    X = rng.normal(size=(100, 5))
    y = X.sum(axis=1) + rng.normal(size=100)
    weighted = ContinualRidge(alpha="auto").fit(X, y, sample_weight=np.full(100, 0.01))
    assert_allclose(weighted.coef_, ContinualRidge(alpha="auto").fit(X, y).coef_)


def timestamped(rng, n_rows):
    X = rng.normal(size=(n_rows, 8))
    return np.c_[X, 1.7e18 + 8.64e13 * rng.permutation(n_rows)], X.sum(axis=1), 0.1


def tiny_beside_huge(rng, n_rows):
    X = rng.normal(size=(n_rows, 6))
    return X * [1e-9, 1, 1, 1e9, 1e4, 1], X[:, 1:].sum(axis=1), 0.5


def wavy(rng, n_rows):
    X = rng.normal(size=(n_rows, 4))
    return RandomReLUFeatures(200, random_state=0).fit_transform(X), np.sin(X[:, 0]), 0.5


def few_categories(rng, n_rows):
    X = rng.integers(2, size=(n_rows, 3))
    return X, X @ [1.0, 2, -1], 0.5


@pytest.mark.parametrize("copies", ["none", "drawn", "weights", "later calls"])
@pytest.mark.parametrize("make", [timestamped, tiny_beside_huge, wavy, few_categories])
def test_it_is_never_much_worse_than_the_best_fixed_alpha(rng, make, copies):
    X, truth, noise = make(rng, 1000)
    y = truth + noise * rng.normal(size=1000)
    rows = {"drawn": rng.integers(150, size=300), "later calls": np.arange(450) % 150}
    rows = rows.get(copies, np.arange(150))
    weight = 1 + 4 * (copies == "weights")

    def score(alpha, task_id=None):
        model = ContinualRidge(alpha=alpha)
        model.fit(X[rows], y[rows], task_id=task_id, sample_weight=weight)
        return model.score(X[150:], truth[150:])

    # Under a fixed α, the cut into tasks makes no difference.
    best = max(map(score, np.logspace(-3, 4, 8)))
    assert score("auto", np.arange(len(rows)) // 100) > best - 0.1


def test_data_without_noise_is_fitted_exactly(rng):
    X = rng.normal(size=(500, 5))
    assert_allclose(
        ContinualRidge(alpha="auto").fit(X, X @ np.arange(5)).coef_, range(5), atol=1e-5
    )


@pytest.mark.parametrize("n_rows", [50, 5000, 200_000])
def test_copies_of_rows_are_counted_once_in_bounded_space(rng, n_rows):
    X = rng.normal(size=(n_rows, 2))
    state = ContinualRidge(alpha="auto").fit(X, X[:, 0]).partial_fit(X, X[:, 0])._state
    assert state.row_count.independent_rows(2 * n_rows, 2 * n_rows) == pytest.approx(n_rows, 0.02)
    assert len(state.row_count.buckets) <= min(2 * n_rows, 2**17)


@pytest.mark.parametrize("alpha", [0, 1e-30, "auto"])
@pytest.mark.parametrize(
    ("value", "n_rows", "decay"), [(3.7, 10, 0.7), (1e3, 1, 0.7), (0, 10, 1e-3)]
)
def test_a_column_that_stops_varying_under_decay_keeps_a_sane_weight(
    rng, value, n_rows, decay, alpha
):
    model = ContinualRidge(alpha=alpha, decay=decay)
    for call in range(140):  # by which time the steepest decay has underflowed
        X = rng.normal(size=(n_rows if call else 50, 3))
        X[:, 0] = value if call else value + X[:, 0]
        model.partial_fit(X, X.sum(axis=1) + 0.01 * rng.normal(size=len(X)))
    assert_allclose(model.coef_[1:], 1, atol=0.1)
    # The first call's evidence has all but gone, so any real ridge takes that weight to 0.
    assert_allclose(model.coef_[0], alpha != "auto", atol=0.02)
    assert_allclose(model.predict([[value, 0, 0]]), value, atol=0.05)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("penalty", "largest_weight", "largest_error"),
    [("sketch", 1.01, 1e-6), ("lowrank", 5, 1e-5), ("ewc", 2, 0.1)],
)
def test_approximate_penalties_still_fit_the_latest_rows_then(
    rng, penalty, largest_weight, largest_error, fit_intercept
):
    model = ContinualRidge(penalty=penalty, alpha=0, decay=1e-4, sketch_size=3, random_state=0)
    for call in range(90):
        X = rng.normal(size=(2, 30))
        X[:, 0] = 3.7 if call > 2 else X[:, 0]
        model.set_params(fit_intercept=fit_intercept).partial_fit(X, X[:, :3].sum(axis=1))
    assert np.abs(model.coef_).max() < largest_weight
    assert_allclose(model.predict(X), X[:, :3].sum(axis=1), atol=largest_error)
