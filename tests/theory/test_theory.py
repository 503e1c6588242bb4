"""The papers' formulas, and their claims where a small run can check them."""

import math
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import normalize

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    SketchedJacobianRegressor,
    TaskSequence,
    theory,
)
from sklearn_cl._core.checks import draw_seed
from sklearn_cl._core.learner import jacobian_of
from sklearn_cl.datasets import make_gaussian_mixture_tasks, make_regression_tasks, make_xor_tasks
from sklearn_cl.theory._descent import _start

PAPER_NET = {
    "parametrization": "ntk",
    "optimizer": "sgd",
    "batch_size": None,
    "learning_rate_schedule": "constant",
    "random_state": 0,
    "device": "cpu",
}
LAMS = np.geomspace(1e-4, 1e4, 101)


def outputs(form, X):
    return np.sum(X @ form * X, axis=1) / 2


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


@pytest.mark.parametrize(
    ("loss", "width"), [("hinge", 4), ("linear", 31), ("log_loss", 4), ("squared_error", 31)]
)
def test_the_simulator_is_the_real_net(loss, width):
    stream = make_xor_tasks(3, 30, 6)
    model = ContinualMLPClassifier(activation="quadratic", loss=loss, penalty=None, **PAPER_NET)
    model.set_params(hidden_layer_sizes=width, max_epochs=15, learning_rate=0.3)
    start = clone(model).set_params(learning_rate=1e-300).fit(*stream[0][:2])._state.model.theta
    forms = theory.simulate_quadratic_net(
        stream, initial_weights=start.reshape(width, 6), step_size=0.3, n_steps=15, loss=loss
    )
    for form, (X, y, task) in zip(forms[1:], stream, strict=True):
        assert_allclose(outputs(form, X), model.partial_fit(X, y, task).decision_function(X), 1e-9)


@pytest.mark.parametrize("width", [2, 50, 10**14, math.inf])
def test_drawn_starts_have_the_variance_of_normal_weights(width):
    starts = [_start(3, width, None, seed)[0] for seed in range(1500)]
    options = {"width": width, "step_size": 1e-3, "n_steps": 1, "random_state": 7}
    first = theory.simulate_quadratic_net(make_xor_tasks(1, 2, 3), **options)[0]
    assert_allclose(first, _start(3, width, None, draw_seed(7))[0])
    assert_allclose(np.mean(starts, axis=0), 0, atol=0.12)
    assert_allclose(np.var(starts, axis=0), 1 + np.eye(3), rtol=0.25)


def test_wide_nets_near_the_linear_limit_as_one_over_root_m():
    stream = make_xor_tasks(2, 50, 6)

    def change(width):
        options = {"step_size": 0.5, "n_steps": 20, "loss": "linear"}
        forms = theory.simulate_quadratic_net(stream, width=width, **options)
        return forms[-1] - forms[0]

    assert_allclose(change(math.inf), sum(20 * X.T * y @ X / 50 for X, y, _ in stream))
    widths = [1e4, 1e6, 1e8, 1e10]
    gaps = [np.linalg.norm(change(width) - change(math.inf)) for width in widths]
    assert_allclose(slope(widths, gaps), -0.5, atol=0.05)


def test_forgetting_has_the_rates_of_the_bound_in_n_and_T():
    @cache
    def measured(n_samples, n_steps):
        changes = []
        for seed in range(60):
            stream = make_xor_tasks(2, [4000, n_samples], 8, noise=0.05, random_state=seed)
            forms = theory.simulate_quadratic_net(
                stream, width=math.inf, step_size=0.1, n_steps=n_steps, loss="linear"
            )
            X, y, _ = stream[0]
            changes.append(np.mean(y * outputs(forms[2] - forms[1], X)))
        return np.mean(np.abs(changes))

    def bound(n_samples, n_steps):
        sizes = {"n_features": 8, "width": math.inf, "n_tasks": 2, "step_size": 0.1}
        return theory.train_forgetting_bound(n_samples=n_samples, n_steps=n_steps, **sizes)[
            "sampling"
        ]

    for run in (measured, bound):
        assert_allclose(run(20, 5) / run(320, 5), 4, rtol=0.35)
        assert_allclose(run(20, 15) / run(20, 5), 3)


def test_l2_equals_a_smaller_step_at_great_width():
    (X0, y0, _), (X1, y1, _) = make_xor_tasks(2, 40, 4)
    model = ContinualMLPClassifier(activation="quadratic", loss="linear", penalty="l2", **PAPER_NET)
    model.set_params(hidden_layer_sizes=20_000, max_epochs=10, learning_rate=0.2)

    def change(**options):
        net = clone(model).partial_fit(X0, y0, 0)
        before = net.decision_function(X1)
        return net.set_params(**options).partial_fit(X1, y1, 1).decision_function(X1) - before

    step = theory.effective_step_size(step_size=0.2, lam=1.5, n_steps=10)
    assert step < 0.1
    assert_allclose(change(lam=1.5 * 40), change(lam=0, learning_rate=step), atol=1e-3)


def test_formulas_of_the_second_paper():
    run = {"n_samples": 100, "width": 400, "n_tasks": 5, "step_size": 2, "n_steps": 3}
    terms = theory.train_forgetting_bound(n_features=4, **run)
    assert_allclose(list(terms.values()), [12 / 40, 12 / (16 * math.log(4)), 900 / 20])
    assert theory.train_forgetting_bound(n_features=4, task=4, **run)["sampling"] == 0
    assert_allclose(theory.generalization_gap_bound(task=3, **run), 0.06 * math.exp(12 / 20))
    losses = [[9, 9], [1, 2], [3, 4]]
    bound = theory.self_bounded_gap_bound(losses, n_samples=10, width=49, step_size=2, task=1)
    assert_allclose(bound, 0.6 * math.exp(2))
    for lam in (0, 1e-20, 0.3, 1.5):
        direct = np.mean((1 - lam) ** np.arange(7))
        assert_allclose(theory.effective_step_size(step_size=1, lam=lam, n_steps=7), direct)


def test_the_tangent_kernel_is_that_of_a_wide_net(rng):
    X = rng.normal(size=(5, 3))
    net = SketchedJacobianRegressor(hidden_layer_sizes=40_000, max_epochs=1, **PAPER_NET)
    J = jacobian_of(net.set_params(penalty=None).fit(X, np.zeros(5)), X).exact().matrix
    assert_allclose(J @ J.T, theory.relu_tangent_kernel(X), atol=0.04)
    y, K = rng.normal(size=5), theory.relu_tangent_kernel(X)
    assert_allclose(theory.kernel_complexity(X, y) ** 2, y @ np.linalg.solve(K, y) / 5)


def test_a_wide_net_with_a_sketch_nears_joint_training_like_the_bound(rng):
    X, y = normalize(rng.normal(size=(16, 6))), rng.uniform(-1, 1, 16)
    K = theory.relu_tangent_kernel(X)
    alpha = np.linalg.eigvalsh(K)[0]
    terms = theory.wide_net_risk_bound(X, y, 25)
    sketch = (10 * np.sqrt(np.trace(K[:8, :8])) + np.linalg.norm(K) / 8**0.5) / (5 * alpha)
    expected = [2 * np.sqrt(y @ np.linalg.solve(K, y) / 8), 3 / 8**0.5, sketch]
    assert_allclose(list(terms.values()), expected, rtol=1e-6)

    n_steps = theory.wide_net_steps(n_samples=8, step_size=0.2, smallest_eigenvalue=alpha)
    assert (1 - 0.2 * alpha) ** n_steps <= 1 / 8 < (1 - 0.2 * alpha) ** (n_steps - 1)
    net = SketchedJacobianRegressor(hidden_layer_sizes=500, alpha=0, damping=0, **PAPER_NET)
    net.set_params(learning_rate=0.2 * 8, max_epochs=n_steps, sketch="gaussian", sketch_size=100)
    errors = [
        np.abs(net.set_params(lam=lam).fit(X, y, task_id=np.arange(16) // 8).predict(X) - y).mean()
        for lam in (1, 0)
    ]
    assert errors[0] < errors[1] / 3


def test_sketched_least_squares_stays_within_its_bounds():
    stream = make_regression_tasks(2, 400, 5)
    X, y, task = stream.stack()
    joint = LinearRegression(fit_intercept=False).fit(X, y).coef_
    coefs = stream.definition["coefs"]
    residuals = np.r_[np.zeros(400), y[400:] - X[400:] @ np.linalg.lstsq(X[:400], y[:400])[0]]
    sizes, distances = [20, 80, 320], []
    for size in sizes:
        model = ContinualRidge(penalty="sketch", sketch_size=size, alpha=0, damping=0)
        model.set_params(fit_intercept=False)
        fits = [model.set_params(random_state=s).fit(X, y, task_id=task).coef_ for s in range(20)]
        distances.append(np.linalg.norm(fits - joint, axis=1).mean())
        bound = theory.sketched_descent_bound(X[:400], X[400:], residuals, size)
        assert bound / 10 < distances[-1] < bound
        terms = theory.regression_error_bound(coefs, n_samples=400, sketch_size=size, noise=0.1)
        assert np.linalg.norm(fits - coefs.mean(axis=0), axis=1).max() < sum(terms.values())
    assert_allclose(slope(sizes, distances), -0.5, atol=0.1)
    assert theory.sketched_descent_bound([[2, 0]], [[0, 1]], [3, 1], 16, rank=1) == 3


@pytest.mark.parametrize("penalty", ["ewc", "l2", "exact"])
def test_mixture_formulas_are_the_limit_of_the_estimator(penalty):
    n = 40_000
    stream = make_gaussian_mixture_tasks(3, n, 4, noise=0.6)
    X, y, task = stream.stack()
    model = ContinualRidgeClassifier(penalty=penalty, alpha=0, fit_intercept=False)
    model.set_params(lam=0.5 * (n if penalty == "l2" else 1)).fit(X, y, task_id=task)
    means = stream.definition["means"]
    coef = theory.mixture_solution(means, 0.6, penalty=penalty, lam=0.5)
    assert_allclose(model.coef_, coef, atol=0.01)
    assert_allclose(1 - model.score(X, y), theory.mixture_risk(coef, means, 0.6), atol=0.005)


def best_risk(means, noise, penalty):
    def risk(lam):
        coef = theory.mixture_solution(means, noise, penalty=penalty, lam=lam)
        return theory.mixture_risk(coef, means, noise)

    best = min(LAMS, key=risk)
    return minimize_scalar(risk, bounds=(best / 1.21, best * 1.21), options={"xatol": 1e-12}).fun


@pytest.mark.parametrize("penalty", ["ewc", "l2"])
def test_diagonal_penalties_are_optimal_on_the_hypercube(penalty):
    means = normalize([[1, 1, 1, 1, 1], [1, 1, 1, -1, -1]])
    optimum = theory.mixture_risk(means.sum(axis=0), means, 0.4)
    assert_allclose(best_risk(means, 0.4, penalty), optimum, rtol=1e-3)


def test_ewc_fails_on_the_counter_example_but_l2_does_not():
    means = normalize([[1, -0.8, 0.8], [-1, 0.5, -0.8]])
    optimum = theory.mixture_risk(means.sum(axis=0), means, 0.05)
    assert best_risk(means, 0.05, "ewc") > 1.5 * optimum
    assert_allclose(best_risk(means, 0.05, "l2"), optimum, rtol=0.02)


@pytest.mark.parametrize("width", [5, 50])
@pytest.mark.parametrize("kind", ["gaussian", "count"])
def test_sketch_error_is_that_of_the_dense_matrices(rng, kind, width):
    X = rng.poisson(1, (200, width)) * np.linspace(1, 3, width)
    model = ContinualRidge(sketch=kind).fit(X, X[:, 0])
    K = jacobian_of(model, X).sketch(20, kind, np.random.default_rng(0))
    H = np.cov(X.T, bias=True) * 200
    expected = np.linalg.norm(K.T @ K - H, 2) / np.linalg.norm(H, 2)
    assert_allclose(theory.sketch_error(model, X, 20), expected, rtol=1e-3)
    assert_allclose(theory.sketch_error(model, sparse.csr_array(X), 20), expected, rtol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        ContinualRidge(),
        SketchedJacobianRegressor(hidden_layer_sizes=6, max_epochs=2, random_state=0),
    ],
    ids=["ridge", "net"],
)
def test_suggested_sizes_meet_their_error(rng, model):
    X = rng.normal(size=(1500, 40)) * 0.8 ** np.arange(40)
    model = clone(model).fit(X, X[:, 0])
    for error in (0.25, 0.6):
        size = theory.suggest_sketch_size(model, X, max_error=error)
        errors = [theory.sketch_error(model, X, size, random_state=s) for s in range(5)]
        assert error / 4 < np.mean(errors) < error


def test_a_long_tail_calls_for_a_larger_sketch(rng):
    X = rng.normal(size=(2000, 300)) * np.r_[15, np.ones(299)]
    model = ContinualRidge().fit(X, X[:, 0])
    assert theory.effective_rank(X) < 2.5
    # The tail holds 57% of the trace, so missing at most 20% takes 65% of its 299 directions.
    assert 150 < theory.suggest_sketch_size(model, X) < 300
    with pytest.warns(UserWarning, match="max_size=100"):
        assert theory.suggest_sketch_size(model, X, max_size=100) == 100


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: theory.kernel_complexity([[1, 2], [2, 4]], [0, 1]), "singular"),
        (lambda: theory.wide_net_risk_bound([[2, 0], [0, 1]], [0, 1], 5), "normalize"),
        (lambda: theory.effective_step_size(step_size=1, lam=3, n_steps=1), "converge"),
        (lambda: theory.xor_requirements(n_features=0, n_tasks=1, step_size=1), "n_features"),
        (lambda: theory.mixture_solution([[1]], 1, penalty="kfac"), "ewc"),
        (lambda: theory.simulate_quadratic_net([], step_size=1, n_steps=1), "width"),
        (
            lambda: theory.simulate_quadratic_net(
                [([[1]], [0], 0)], step_size=1, n_steps=1, width=2
            ),
            "-1 and 1",
        ),
        (lambda: theory.sketch_error(ContinualRidge(), [[1]], 1), "not fitted"),
        (lambda: theory.sketch_error(TaskSequence(ContinualRidge()), [[1]], 1), "last step"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_estimated_forgetting_is_exact_for_plain_least_squares(fit_intercept):
    stream = make_regression_tasks(4, 30, 5)
    model = ContinualRidge(alpha=0, fit_intercept=fit_intercept).partial_fit(*stream[0])
    assert model.estimated_forgetting_ == 0
    for position in (1, 2, 3):
        X, y, _ = stream[:position].stack()
        before = np.sum((model.predict(X) - y) ** 2) / 2
        after = np.sum((model.partial_fit(*stream[position]).predict(X) - y) ** 2) / 2
        assert_allclose(model.estimated_forgetting_, after - before)
    assert np.isnan(model.set_params(penalty=None).fit(X, y).estimated_forgetting_)


def test_estimated_forgetting_of_a_wide_net_is_how_far_old_outputs_moved():
    old, new = make_regression_tasks(2, 10, 4)
    model = SketchedJacobianRegressor(penalty="exact", hidden_layer_sizes=20_000, **PAPER_NET)
    before = model.set_params(lam=0.1, max_epochs=20).partial_fit(*old).predict(old[0])
    moved = model.partial_fit(*new).predict(old[0]) - before
    assert_allclose(model.estimated_forgetting_, moved @ moved / 2, rtol=0.03)


@pytest.mark.parametrize("penalty", ["l2", "ewc"])
def test_a_nets_first_call_has_nothing_to_forget(penalty, rng):
    X = rng.normal(size=(40, 3))
    model = SketchedJacobianRegressor(penalty=penalty, max_epochs=2, random_state=0)
    assert model.partial_fit(X, X[:, 0], 0).estimated_forgetting_ == 0
    assert model.partial_fit(X, X[:, 1], 1).estimated_forgetting_ > 0
