"""alpha="auto" against generalised cross-validation worked out on all rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeClassifier

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier


def gcv(X, Y, weight, alpha, fit_intercept):
    ridge = np.full(X.shape[1], alpha)
    if fit_intercept:
        X, ridge = np.c_[X, np.ones(len(X))], np.append(ridge, 0)
    n_rows = max(weight.sum(), weight.sum() ** 2 / np.sum(weight**2))
    hat = X @ np.linalg.solve(X.T * weight @ X + np.diag(ridge), X.T * weight)
    return np.sum(weight @ (Y - hat @ Y) ** 2) / (n_rows - np.trace(hat)) ** 2


def best_alpha(X, Y, weight, fit_intercept):
    grid = 10 ** (np.arange(-20, 50) / 10)
    best = np.argmin([gcv(X, Y, weight, alpha, fit_intercept) for alpha in grid])
    assert 0 < best < len(grid) - 1
    return grid[best]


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
