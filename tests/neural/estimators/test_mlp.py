"""What is particular to the nets."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_friedman1
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from skorch import NeuralNet
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    Freezer,
    GradientNormClipping,
    LRScheduler,
)

from sklearn_cl import ContinualMLPClassifier, SketchedJacobianRegressor
from sklearn_cl.datasets import make_permuted_tasks, make_split_tasks, make_xor_tasks

PLAIN_DESCENT = {"optimizer": "sgd", "learning_rate_schedule": "constant", "batch_size": None}
X, Y = make_blobs(120, 4, centers=3, random_state=3)


def small(**options):
    defaults = {"hidden_layer_sizes": 24, "max_epochs": 10, "random_state": 0, "device": "cpu"}
    return ContinualMLPClassifier(**defaults | options)


@pytest.fixture(scope="module")
def split_digits(digits):
    """Fit six digits, two at a time. A net that forgets scores a third."""
    X, X_test, y, y_test = digits
    X, y, task = make_split_tasks(X[y < 6], y[y < 6], 3).stack()
    X_test, y_test = X_test[y_test < 6], y_test[y_test < 6]

    def fit(**options):
        model = ContinualMLPClassifier(random_state=0, **options).fit(X, y, task_id=task)
        return model.score(X_test, y_test), log_loss(y_test, model.predict_proba(X_test))

    return fit


def test_defaults_learn_new_classes_with_useful_probabilities(split_digits):
    score, loss = split_digits()
    assert score > 0.95
    assert loss < 0.15
    assert split_digits(penalty="none", max_epochs=20)[0] < 0.5


@pytest.mark.parametrize(
    "options", [{"penalty": "sketch"}, {"sketch_size": 30}, {"loss": "log_loss"}, {"loss": "hinge"}]
)
def test_other_settings_also_learn_new_classes(split_digits, options):
    assert split_digits(hidden_layer_sizes=100, max_epochs=25, **options)[0] > 0.85


def test_the_default_penalty_keeps_old_inputs(digits):
    X, X_test, y, y_test = digits
    train = make_permuted_tasks(X[:600], y[:600], 4)
    X, y, task = train.stack()
    test = train.with_data(X_test, y_test).stack()[:2]
    model = ContinualMLPClassifier(hidden_layer_sizes=150, max_epochs=15, random_state=0)
    assert model.fit(X, y, task_id=task).score(*test) > 0.9
    assert model.set_params(penalty=None).fit(X, y, task_id=task).score(*test) < 0.8


def test_the_regressor_remembers_other_regions():
    X, y = make_friedman1(3000, noise=0.5, random_state=0)
    model = SketchedJacobianRegressor(max_epochs=35, random_state=0)
    task = (X[:2000, 0] * 3).astype(int)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    assert model.fit(X[:2000], y[:2000], task_id=task).score(X[2000:], y[2000:]) > 0.9


def test_a_linear_net_with_exact_curvature_is_ridge_on_all_rows(rng):
    X = rng.normal(size=(90, 3))
    y, task, weight = X @ [1, -2, 3] + rng.normal(size=90), np.arange(90) // 30, rng.random(90)
    model = SketchedJacobianRegressor(hidden_layer_sizes=(), alpha=4.0, decay=0.7, **PLAIN_DESCENT)
    model.set_params(rehearsal=False)
    for penalty in ("exact", "kfac"):
        model.set_params(penalty=penalty, random_state=0).fit(
            X, y, task_id=task, sample_weight=weight
        )
        units = model._state.model.input_scaling.apply(X)
        ridge = Ridge(4.0).fit(units, y, weight * 0.7 ** (2 - task))
        assert_allclose(model.predict(X), ridge.predict(units), atol=1e-3)


def test_a_linear_net_with_log_loss_is_logistic_regression():
    model = small(hidden_layer_sizes=(), loss="log_loss", alpha=2.0, learning_rate=0.1)
    model.set_params(max_epochs=600, batch_size=None).fit(X, Y)
    units = model._state.model.input_scaling.apply(X)
    expected = LogisticRegression(C=0.5, tol=1e-8).fit(units, Y).predict_proba(units)
    assert_allclose(model.predict_proba(X), expected, atol=1e-3)


class FirstWeights(Callback):
    def on_train_begin(self, net, **_):
        self.weights = net.module_.linears[0].weight.detach().numpy().copy()


@pytest.mark.parametrize("lam", [0.0, 3.0])
@pytest.mark.parametrize("loss", ["linear", "hinge", "log_loss", "squared_error"])
def test_ntk_is_the_papers_gradient_descent(loss, lam):
    stream, width, rate = make_xor_tasks(2, 40, 6), 10, 0.5
    model = small(parametrization="ntk", activation="quadratic", loss=loss, **PLAIN_DESCENT)
    model.set_params(hidden_layer_sizes=width, penalty="l2", lam=lam)
    spy = FirstWeights()
    clone(model).set_params(callbacks=[spy]).fit(*stream[0][:2])
    W = first = spy.weights
    assert W.shape == (width, 6)
    assert stats.kstest(W.ravel(), "norm").pvalue > 0.01
    a = np.repeat([1, -1], width // 2) / np.sqrt(width)
    slope = {
        "linear": lambda u: -np.ones_like(u),
        "hinge": lambda u: -1.0 * (u < 1),
        "log_loss": lambda u: -1 / (1 + np.exp(u)),
        "squared_error": lambda u: u - 1,
    }[loss]
    for X, y, task in stream:
        model.set_params(learning_rate=rate).partial_fit(X, y, task)
        start = W
        for _ in range(10):
            Z = X @ W.T
            gradient = (a * Z * (y * slope(y * (Z**2 / 2 @ a)))[:, None]).T @ X
            W = W - rate * (gradient + task * lam * (W - start)) / len(X)
    found, untrained = model.decision_function(X), (X @ first.T) ** 2 / 2 @ a
    assert_allclose(found, (X @ W.T) ** 2 / 2 @ a, rtol=0, atol=1e-12)
    assert np.abs(found - untrained).max() > 0.01  # or a net that never trained would pass


def test_ntk_grows_from_one_class_to_three():
    model = small(parametrization="ntk", penalty="exact", hidden_layer_sizes=100, max_epochs=200)
    assert_array_equal(model.partial_fit(X[Y == 2], Y[Y == 2], 0).predict(X), 2)
    assert model.partial_fit(X[Y > 0], Y[Y > 0], 1).score(X[Y > 0], Y[Y > 0]) > 0.95
    assert model.partial_fit(X, Y, 2).score(X, Y) > 0.9


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("parametrization", ["standard", "ntk"])
@pytest.mark.parametrize(
    ("loss", "activation"),
    [("squared_error", "gelu"), ("log_loss", "quadratic"), ("hinge", "tanh"), ("linear", "relu")],
)
def test_every_option_trains_untuned(loss, activation, parametrization, optimizer):
    X, y = make_blobs(100, centers=[[2, 0], [0, 2]], cluster_std=0.4, random_state=0)
    model = small(loss=loss, activation=activation, parametrization=parametrization)
    # The linear loss has no minimum: trained for long, the weights run away.
    model.set_params(optimizer=optimizer, max_epochs=4 if loss == "linear" else 10, batch_size=10)
    assert model.fit(X, y, task_id=np.arange(100) % 2).score(X, y) > 0.95
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(("scale", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e6), (1e60, 0)])
def test_units_of_X_do_not_matter(scale, shift):
    rows = X * scale + shift
    assert small(max_epochs=50).fit(rows, Y, task_id=Y // 2).score(rows, Y) > 0.95


def test_units_of_y_are_frozen_at_the_first_task():
    model = SketchedJacobianRegressor(max_epochs=100, random_state=0)
    y = 1e6 + 1e3 * X[:, 0]
    before = model.partial_fit(X, y, 0).predict(X)
    assert_allclose(before, y, atol=0.2 * y.std())
    model.set_params(lam=1e12).partial_fit(X + 1, 2 * y, 1)
    assert_allclose(model.predict(X), before, atol=0.02 * y.std())


def test_early_stopping_returns_to_the_best_epoch(rng):
    noise = rng.normal(size=(100, 30)), rng.integers(2, size=100)
    options = {"early_stopping": True, "n_iter_no_change": 3, "learning_rate_schedule": "constant"}
    model = small(max_epochs=200, validation_fraction=0.3, **options).fit(*noise)
    best = min(model.history_, key=lambda row: row["valid_loss"])["epoch"]
    assert len(model.history_) == best + 3
    cut_short = clone(model).set_params(max_epochs=best).fit(*noise)
    assert_array_equal(model.decision_function(noise[0]), cut_short.decision_function(noise[0]))


def test_early_stopping_counts_the_penalty():
    def first_held_out_loss(lam):
        model = small(early_stopping=True, max_epochs=1, batch_size=None, penalty="l2", lam=lam)
        return model.fit(X, Y, task_id=Y // 2).history_[-1]["valid_loss"]

    # One step from θ* feels no penalty, so both runs reach the same weights.
    assert first_held_out_loss(1e4) > first_held_out_loss(1) + 0.1


def test_history_has_a_record_per_epoch_and_stays_bounded(monkeypatch):
    model = small(max_epochs=3).fit(X, Y, task_id=Y // 2)
    assert [(row["task"], row["epoch"]) for row in model.history_] == [
        (task, epoch) for task in (0, 1) for epoch in (1, 2, 3)
    ]
    assert model.history_[2]["train_loss"] < model.history_[0]["train_loss"]
    monkeypatch.setattr("sklearn_cl.neural._state._HISTORY_PER_TASK", 2)
    assert [row["task"] for row in model.partial_fit(X, Y, 1).history_] == [0] * 3 + [1] * 5


class Spy(Callback):
    def __init__(self, interrupt=False):
        self.interrupt, self.batch_sizes = interrupt, []

    def on_batch_end(self, net, **_):
        assert isinstance(net, NeuralNet)
        self.batch_sizes.append(net.history[-1, "batches", -1, "train_batch_size"])
        if self.interrupt:
            raise KeyboardInterrupt


@pytest.mark.parametrize(("batch_size", "expected"), [(50, [40] * 6), (None, [120] * 2)])
def test_skorch_callbacks_see_every_batch(batch_size, expected):
    spy = Spy()
    small(max_epochs=2, batch_size=batch_size, callbacks=[spy]).fit(X, Y)
    assert spy.batch_sizes == expected


def test_skorch_callbacks_steer_training():
    stopper = EarlyStopping("train_loss", patience=2, threshold=0.99)
    assert len(small(callbacks=[stopper], alpha=0).fit(X, Y).history_) == 3
    clipped = small(callbacks=[GradientNormClipping(1e-9)], **PLAIN_DESCENT).fit(X, Y)
    assert_allclose(clipped.decision_function(X), 0, atol=1e-6)
    halt = LRScheduler("StepLR", step_size=1, gamma=0.0)
    assert_array_equal(
        small(callbacks=[halt], **PLAIN_DESCENT).fit(X, Y).decision_function(X),
        small(max_epochs=1, **PLAIN_DESCENT).fit(X, Y).decision_function(X),
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"callbacks": [Spy(interrupt=True)], "early_stopping": False}, KeyboardInterrupt, None),
        ({"optimizer": "sgd", "learning_rate": 1e3}, ValueError, "diverged.*learning_rate"),
        ({"device": "abacus"}, ValueError, "device='abacus'"),
        ({"hidden_layer_sizes": 7}, ValueError, "hidden_layer_sizes was"),
        ({"hidden_layer_sizes": (0,)}, ValueError, "positive integers"),
    ],
)
def test_a_failed_call_changes_nothing(options, error, message):
    model = small().partial_fit(X[Y < 2], Y[Y < 2], 0)
    params, before = model.get_params(), pickle.dumps(model)
    with pytest.raises(error, match=message):
        model.set_params(**options).partial_fit(X, Y, 1)
    assert pickle.dumps(model.set_params(**params)) == before


def test_training_works_where_the_caller_turned_gradients_off():
    expected = small().fit(X, Y, task_id=Y).decision_function(X)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_array_equal(small().fit(X, Y, task_id=Y).decision_function(X), expected)


def test_rows_too_large_for_the_device_stream_to_the_same_result(monkeypatch):
    expected = small(batch_size=16).fit(X, Y, task_id=Y).decision_function(X)
    monkeypatch.setattr("sklearn_cl.neural._rows._MAX_RESIDENT_BYTES", 0)
    assert_array_equal(small(batch_size=16).fit(X, Y, task_id=Y).decision_function(X), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("penalty", ["l2", "layerwise", "ewc", "sketch", "exact", "kfac"])
def test_a_gpu_agrees_with_the_cpu_and_hands_over_to_it(penalty):
    on_cpu = small(penalty=penalty, **PLAIN_DESCENT).fit(X, Y, task_id=Y // 2)
    on_gpu = clone(on_cpu).set_params(device="cuda").fit(X, Y, task_id=Y // 2)
    assert_allclose(on_gpu.decision_function(X), on_cpu.decision_function(X), atol=1e-3)
    moved = pickle.loads(pickle.dumps(on_gpu.set_params(device="cpu")))
    assert_allclose(
        moved.partial_fit(X, Y, 2).decision_function(X),
        on_cpu.partial_fit(X, Y, 2).decision_function(X),
        atol=1e-3,
    )


def test_more_of_skorchs_callbacks(tmp_path):
    def losses(*callbacks):
        return [row["train_loss"] for row in small(callbacks=callbacks, alpha=0).fit(X, Y).history_]

    assert losses(Checkpoint("train_loss_best", dirname=tmp_path)) == losses()
    assert (tmp_path / "params.pt").exists()
    assert len(set(losses(LRScheduler("StepLR", step_size=1, gamma=0.0))[1:])) == 1
    model = small(alpha=1.0, decay=0.5).partial_fit(X[Y < 2], Y[Y < 2], 0)
    first_layer = model._state.model.theta[: 24 * 5]
    model.set_params(callbacks=[Freezer("linears.0.*")]).partial_fit(X, Y, 1)
    assert_array_equal(model._state.model.theta[: 24 * 5], first_layer)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "hinge"])
def test_one_class_at_a_time(loss):
    assert small(loss=loss, max_epochs=60).fit(X, Y, task_id=Y).score(X, Y) > 0.95


def test_the_memory_limit_counts_the_layers_moments():
    size = small(rehearsal=False).fit(X, Y).memory_bytes_
    assert small(max_memory_bytes=size).fit(X, Y).memory_bytes_ == size
    with pytest.raises(ValueError, match="sketch_size"):
        small(max_memory_bytes=size - 1).fit(X, Y)
