"""skorch's callbacks and torch's optimizers do here what they do on skorch's own estimators."""

import pickle
import signal
from functools import partial

import numpy as np
import pytest
import torch
from modules import lazy_mlp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss, mean_absolute_error
from skorch.callbacks import (
    BatchScoring,
    Callback,
    EarlyStopping,
    EpochScoring,
    Freezer,
    LRScheduler,
    Unfreezer,
)

import sklearn_cl as cl
from sklearn_cl.neural.memory import NetMemory

X, BLOB = make_blobs(150, 4, centers=3, random_state=0)
NAMES, PRICES = np.array(["owl", "cat", "dog"])[BLOB], 1000 + 50 * X[:, 0]
NET = {"max_epochs": 7, "batch_size": 32, "random_state": 0, "device": "cpu"}
NETS = [
    cl.ContinualMLPClassifier(hidden_layer_sizes=16, replay_size=9, **NET),
    cl.ContinualNetClassifier(lazy_mlp, loss="log_loss", **NET),
    cl.SketchedJacobianRegressor(hidden_layer_sizes=16, replay_size=9, **NET),
    cl.ContinualNetRegressor(lazy_mlp, **NET),
]


@pytest.fixture(params=NETS, ids=lambda net: type(net).__name__)
def net(request):
    return clone(request.param)


def fit(net, **params):
    """Two tasks, with a late class that sorts before the others."""
    y, late = NAMES if is_classifier(net) else PRICES, NAMES == "cat"
    net.partial_fit(X[~late], y[~late], 0)
    return net.set_params(**params).partial_fit(X, y, 1), y


def test_scores_are_of_real_labels_and_in_the_units_of_y(net):
    metric = "accuracy" if is_classifier(net) else "neg_mean_absolute_error"
    callbacks = [
        EpochScoring(metric, on_train=True, name="exact", use_caching=False),
        EpochScoring(metric, on_train=True, name="cached"),
        BatchScoring(metric, on_train=True, name="batches"),
        EpochScoring(None, on_train=True, name="own", use_caching=False),
        EpochScoring(
            lambda n, *_: n.score(X[:9], y[:9]), on_train=True, name="raw", use_caching=False
        ),
    ]
    y = NAMES if is_classifier(net) else PRICES
    last = fit(net.set_params(max_epochs=12), max_epochs=6, callbacks=callbacks)[0].history_[-1]
    expected = net.score(X, y) if is_classifier(net) else -mean_absolute_error(y, net.predict(X))
    assert last["exact"] == pytest.approx(expected, rel=1e-3)
    assert last["cached"] == pytest.approx(expected, rel=0.2)
    assert last["batches"] == pytest.approx(last["cached"])
    assert last["own"] == pytest.approx(net.score(X, y), rel=1e-4)
    assert last["raw"] == pytest.approx(net.score(X[:9], y[:9]), rel=1e-3)


def test_probabilities_follow_the_sorted_classes():
    scoring = EpochScoring("neg_log_loss", on_train=True, use_caching=False)
    net, y = fit(clone(NETS[1]).set_params(head="trained"), callbacks=[scoring])
    assert net.history_[-1]["neg_log_loss"] == pytest.approx(
        -log_loss(y, net.predict_proba(X)), 1e-4
    )


def test_a_callback_that_watches_validation_rows_gets_some(net):
    monitor = "valid_acc" if is_classifier(net) else "valid_loss"
    stopper = EarlyStopping(monitor, 2, threshold=1e9, threshold_mode="abs")
    fit(net, callbacks=[EpochScoring(None), stopper])
    epochs = [row for row in net.history_ if row["task"] == 1]
    assert len(epochs) == 3
    assert {monitor, "score"} <= epochs[-1].keys()


class Stop(Callback):
    def __init__(self, how):
        self.how = how

    def on_epoch_end(self, net, **_):
        if len(net.history) == 2:
            self.how()


def interrupt():
    raise KeyboardInterrupt


def test_a_callback_ends_training_but_ctrl_c_undoes_the_call(net):
    y = fit(net, alpha=0.1, callbacks=[Stop(interrupt)])[1]
    assert net.history_[-1]["epoch"] == 2
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        net.set_params(callbacks=[Stop(partial(signal.raise_signal, signal.SIGINT))])
        with pytest.raises(KeyboardInterrupt):
            net.partial_fit(-X, y, 2)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, usual)
    assert net.tasks_ == [0, 1]


@pytest.mark.parametrize(
    ("stopper", "n_epochs"),
    [
        (EarlyStopping("train_loss", 7, threshold=1e9, threshold_mode="abs"), 12),
        (EarlyStopping("train_loss", 7, threshold=1e9, threshold_mode="abs", load_best=True), 8),
        (Stop(interrupt), 3),
    ],
    ids=["early stopping", "load_best", "the user's own"],
)
def test_every_row_is_learned_although_a_callback_ends_training(monkeypatch, stopper, n_epochs):
    """Under alpha="auto", some rows have no weight in the first epochs."""
    weights, gradient = [], NetMemory.gradient

    def noting(memory, module, loss, batch):
        weights.append(batch.weight)
        return gradient(memory, module, loss, batch)

    monkeypatch.setattr(NetMemory, "gradient", noting)
    net = clone(NETS[0]).set_params(max_epochs=50, batch_size=None, callbacks=[stopper])
    assert net.fit(X, NAMES).history_[-1]["epoch"] == n_epochs
    assert (weights[-1] > 0).sum() == len(X)
    # The weights that are restored may be those of any epoch.
    assert bool(weights[0].all()) == getattr(stopper, "load_best", False)


class FirstLayer(Callback):
    def __init__(self):
        self.seen = []

    def on_epoch_end(self, net, **_):
        self.seen.append(next(net.module_.parameters()).detach().clone())


@pytest.mark.parametrize(
    ("net", "optimizer"),
    list(zip(NETS, ["adam", torch.optim.AdamW, torch.optim.AdamW, "adam"], strict=True)),
    indirect=["net"],
)
def test_a_frozen_layer_stands_still_from_that_epoch_on(net, optimizer):
    spy, names = FirstLayer(), ["linears.0.*", "0.*"]
    fit(net, optimizer=optimizer, callbacks=[Freezer(names, at=3), Unfreezer(names, at=6), spy])
    moved = [not torch.equal(*pair) for pair in zip(spy.seen, spy.seen[1:7], strict=False)]
    assert moved == [True, False, False, False, True, True]


@pytest.mark.parametrize("net", NETS[1:3], ids=["classifier", "regressor"], indirect=True)
@pytest.mark.parametrize(
    ("optimizer", "batch_size", "max_epochs"),
    [
        (torch.optim.AdamW, 32, 15),
        (torch.optim.RMSprop, 32, 15),
        (torch.optim.LBFGS, None, 4),
        (partial(torch.optim.SGD, momentum=0.9), 32, 15),
    ],
)
def test_an_optimizer_class(net, optimizer, batch_size, max_epochs):
    net, y = fit(net.set_params(optimizer=optimizer, batch_size=batch_size, max_epochs=max_epochs))
    assert net.score(X, y) > 0.9


def test_a_class_of_torch_equals_its_name_and_is_saved(tmp_path):
    by_class = fit(clone(NETS[0]).set_params(optimizer=torch.optim.Adam))[0]
    assert_array_equal(by_class.predict_proba(X), fit(clone(NETS[0]))[0].predict_proba(X))
    cl.save(by_class, tmp_path / "model")
    assert cl.load(tmp_path / "model").optimizer is torch.optim.Adam


def test_a_callback_leaves_no_tensor_in_a_pickle():
    spy = FirstLayer()
    callbacks = [LRScheduler("StepLR", step_size=2), ("stop", EarlyStopping(load_best=True)), spy]
    net, y = fit(clone(NETS[0]), callbacks=callbacks)
    assert b"_load_from_bytes" not in pickle.dumps(net)
    assert isinstance(spy.seen[0], torch.Tensor)  # the user's own object is left as it was
    copy = pickle.loads(pickle.dumps(net))
    assert_array_equal(*(each.partial_fit(-X, y, 2).predict_proba(X) for each in (copy, net)))


def test_the_schedule_rises_then_falls_and_follows_a_new_peak():
    rates, peaks = [], []

    class Noting(torch.optim.SGD):
        def step(self, closure=None):
            rates.append(self.param_groups[0]["lr"])

    class Halving(Callback):
        def on_batch_begin(self, net, **_):
            peaks.append(net.optimizer_.param_groups[0]["lr"])
            if len(peaks) == 51:
                net.optimizer_.param_groups[0]["lr"] = 1.0

    options = {"optimizer": Noting, "learning_rate": 2.0, "max_epochs": 20, "batch_size": 30}
    clone(NETS[0]).set_params(callbacks=[Halving()], **options).fit(X, NAMES)
    assert peaks == [2.0] * 51 + [1.0] * 49
    steps = np.arange(100)
    share = np.minimum((steps + 1) / 5, np.minimum((100 - steps) / 95, 1))
    assert_allclose(rates, share * np.where(steps < 50, 2, 1))


def test_verbose_shows_the_epochs_and_their_loss(capsys):
    net = clone(NETS[0]).partial_fit(X, NAMES, "may")
    assert capsys.readouterr().err == ""
    net.set_params(verbose=1).partial_fit(-X, NAMES, "june")
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("task june", "7/7", "loss="))
