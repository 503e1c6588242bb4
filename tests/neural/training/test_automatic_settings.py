"""What "auto" does about noise, and about a few rows among many."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_classification, make_friedman1
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from stored_models import FOLDER, TABLE, Y

import sklearn_cl as cl
from sklearn_cl.curvature import Kronecker, Sketch
from sklearn_cl.neural import _tuned
from sklearn_cl.neural._derivatives import Jacobian
from sklearn_cl.neural._devices import CPU
from sklearn_cl.neural.memory import Term
from sklearn_cl.neural.training import _gauss_newton
from sklearn_cl.neural.training._objective import QuadraticPenalty


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_probabilities_on_few_noisy_rows():
    X, y = make_classification(2300, 20, n_informative=5, flip_y=0.3, random_state=0)
    ours, peer = (
        each(random_state=0).fit(X[:300], y[:300]).predict_proba(X[300:])
        for each in (cl.ContinualMLPClassifier, MLPClassifier)
    )
    assert log_loss(y[300:], ours) < min(log_loss(y[300:], peer), np.log(2))
    assert np.mean(ours.max(axis=1) > 0.99) < 0.02


def test_the_ridge_follows_the_noise(rng):
    X = rng.normal(size=(300, 5))
    model = cl.SketchedJacobianRegressor(random_state=0)
    clean, noisy = (model.fit(X, X[:, 0] + s * rng.normal(size=300)).alpha_ for s in (0.1, 2))
    assert noisy > 20 * clean
    assert model.set_params(alpha=0.25, max_epochs=1).fit(X, X[:, 0]).alpha_ == pytest.approx(0.25)


def test_the_sketched_regressor_is_near_ridge_on_small_noisy_tasks():
    X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=1)
    task = np.searchsorted(np.quantile(X[:, 0], [0.2, 0.4, 0.6, 0.8]), X[:, 0])
    model = cl.SketchedJacobianRegressor(random_state=0).fit(X, y, task_id=task)
    assert model.score(X_test, y_test) > RidgeCV().fit(X, y).score(X_test, y_test) - 0.1


@pytest.mark.parametrize("estimator", [cl.SketchedJacobianRegressor, cl.ContinualMLPRegressor])
def test_small_calls_take_few_steps_and_still_learn(estimator):
    X, y = make_friedman1(3000, noise=0.5, random_state=0)
    model = estimator(random_state=0)
    for rows in np.arange(1280).reshape(40, 32):
        model.partial_fit(X[rows], y[rows])
    assert model.history_[-1]["epoch"] <= 5
    assert model.score(X[2000:], y[2000:]) > 0.88


@pytest.mark.parametrize("rehearsal", ["auto", True])
def test_small_calls_that_drift_keep_the_old_rows(rehearsal):
    X, y = make_friedman1(2000, noise=0.5, random_state=0)
    order = np.argsort(X[:900, 0])
    model = cl.ContinualMLPRegressor(
        hidden_layer_sizes=(64, 64), rehearsal=rehearsal, random_state=0
    )
    for rows in [order[:300], *order[300:].reshape(30, 20)]:
        model.partial_fit(X[rows], y[rows])
    assert model.history_[-1]["epoch"] <= 5
    assert model.score(X[900:], y[900:]) > 0.88


def test_a_new_class_gets_all_the_steps_however_few_its_rows(digits):
    X, X_test, y, y_test = digits
    model = cl.ContinualMLPClassifier(hidden_layer_sizes=100, random_state=0)
    model.set_params(max_epochs=20).fit(X[y < 9], y[y < 9]).set_params(max_epochs="auto")
    model.partial_fit(X[y == 9][:30], y[y == 9][:30])
    assert model.history_[-1]["epoch"] == 200
    assert model.score(X_test[y_test == 9], y_test[y_test == 9]) > 0.7


@pytest.mark.parametrize("decay", [1.0, 0.95])
def test_small_calls_on_a_linear_net_are_ridge_on_all_rows(rng, decay):
    X = rng.normal(size=(400, 3))
    y, weight = X @ [1, -2, 3] + rng.normal(size=400), rng.uniform(0.5, 2, 400)
    model = cl.ContinualMLPRegressor(hidden_layer_sizes=(), alpha=30.0, decay=decay, random_state=0)
    model.fit(X[:300], y[:300], sample_weight=weight[:300])
    for rows in np.arange(300, 400).reshape(10, 10):
        model.partial_fit(X[rows], y[rows], sample_weight=weight[rows])
    ages = np.repeat(np.arange(10, -1, -1), [300] + [10] * 10)
    units = model._state.model.input_scaling.apply(X)
    expected = Ridge(30.0).fit(units, y, weight * decay**ages).predict(units)
    assert model.history_[-1]["epoch"] == 1
    assert_allclose(model.predict(X), expected, atol=0.01)


def test_a_gauss_newton_step_is_the_minimum_for_the_linearised_net(rng, monkeypatch):
    monkeypatch.setattr(_gauss_newton, "_JITTER", 0)
    X, y = rng.normal(size=(60, 3)), rng.normal(size=(60, 2))
    model = cl.ContinualMLPRegressor(hidden_layer_sizes=(4, 3), max_epochs=30, activation="tanh")
    state = model.set_params(random_state=0).fit(X, y)._state
    network, rows = state.model, np.arange(5)
    module, inputs = network.to_module(CPU), network.device_rows(X, rows, CPU)
    weight, size = rng.uniform(0.5, 2, 5), len(network.theta)
    factors = zip(network.layers, state.memories[0].outputs, state.moments.inputs, strict=True)
    layers = [Kronecker(layer.shape, g.scaled(1 / 60), a, 0.1) for layer, g, a in factors]
    sketch = rng.normal(size=(3, size)).astype(np.float32)
    terms = [Term(0, 0, each) for each in (*layers, Sketch((sketch,)))]
    prior = _gauss_newton.Prior.of(module, terms, strength=2.0, ridge=0.0, anchor=1.0)

    J = Jacobian(module, model._backend().outputs(state).row_loss(network), inputs, weight, 2)
    H, start = sketch.T @ sketch, 0
    for layer, block in zip(network.layers, layers, strict=True):
        place = slice(start, start := start + layer.size)
        H[place, place] += block.dot(np.eye(layer.size))
    x, root = inputs.take(rows), inputs.as_tensor(weight[:, None] ** 0.5)
    residuals = inputs.as_tensor(y[:5])
    descent = module.differentiate(module(x), residuals * root**2).numpy()
    expected = np.linalg.solve(J.exact().gram().astype(float) + 2 * H, descent)

    found, _ = _gauss_newton.JacobianRows.of(module, x, root)
    wanted = torch.cat([(residuals * root).flatten(), torch.zeros(3)])
    step = _gauss_newton._linear_minimum(module, found, wanted, prior)[0].step.numpy()
    assert_allclose(step, expected, atol=2e-3 * np.abs(expected).max())


def test_small_calls_that_cannot_be_solved_are_trained():
    X, y = make_classification(700, 5, random_state=0)
    template = cl.ContinualMLPClassifier(hidden_layer_sizes=10, random_state=0)
    for options in {"loss": "log_loss"}, {"penalty": "ewc"}, {"replay_size": 20}:
        model = clone(template).set_params(**options).fit(X[:100], y[:100])
        model.partial_fit(X[100:110], y[100:110])
        assert model.history_[-1]["epoch"] == 50
        assert model.score(X, y) > 0.75


@pytest.mark.parametrize("weight", [1 / 300, 1e-300])
def test_weights_that_are_shares_do_not_strengthen_the_ridge(rng, weight):
    X = rng.normal(size=(600, 4))
    y = X[:, 0] * X[:, 1] > 0
    model = cl.ContinualMLPClassifier(hidden_layer_sizes=16, random_state=0)
    model.fit(X[:300], y[:300], sample_weight=np.full(300, weight))
    assert model.score(X[300:], y[300:]) > 0.9


@pytest.mark.parametrize("name", ["net-sketch", "ewc"])
def test_a_model_of_format_1_keeps_its_settings_and_goes_on(name):
    model = pickle.loads((FOLDER / "format-1" / f"{name}.pickle").read_bytes())
    assert (model.rehearsal, type(model.alpha)) == (False, float)
    n_epochs = len(model.history_)
    assert (
        len(model.set_params(max_epochs="auto").partial_fit(TABLE[:1], Y[:1]).history_) > n_epochs
    )


def test_the_baseline_without_a_penalty_gets_no_ridge_to_forget_by(digits):
    X, _, y, _ = digits
    model = cl.ContinualMLPClassifier(hidden_layer_sizes=8, penalty="none", max_epochs=5)
    assert model.fit(X[:500], y[:500]).alpha_ == 0
    assert model.partial_fit(X[500:], y[500:], 1).alpha_ == 0
    assert model.set_params(penalty="kfac").fit(X[:500], y[:500]).alpha_ > 0


@pytest.mark.parametrize(
    ("rate", "lam", "interval"),
    [("auto", 1, 8), (0.02, 1, 3), (0.1, 1, 1), ("auto", 4, 8), ("auto", 64, 2), (1e-4, 900, 1)],
)
def test_a_high_rate_or_lam_gets_a_costly_penalty_more_often(
    digits, monkeypatch, rate, lam, interval
):
    class Seen(Exception):
        pass

    def report(penalty, step):
        raise Seen(max(penalty._intervals))

    X, _, y, _ = digits
    model = cl.ContinualMLPClassifier(
        hidden_layer_sizes=70, penalty="sketch", sketch_size=4, max_epochs=1
    )
    model.fit(X[:200], y[:200]).set_params(max_epochs=100, learning_rate=rate, lam=lam)
    monkeypatch.setattr(_tuned, "COST_PER_BYTE_READ", 1e6)
    monkeypatch.setattr(QuadraticPenalty, "add_gradient", report)
    with pytest.raises(Seen, match=f"^{interval}$"):
        model.partial_fit(X[200:], y[200:], 1)
