"""Algorithm 1 of the second paper, with every task measured as training goes on."""

from typing import NamedTuple

import numpy as np
import torch
from skorch.callbacks import Callback

from sklearn_cl import ContinualMLPClassifier, theory
from sklearn_cl.datasets import make_split_tasks, make_xor_tasks

from .study import load_images

LOSSES = {
    "linear": lambda margin: 1 - margin,
    "hinge": lambda margin: np.maximum(1 - margin, 0),
    "log_loss": lambda margin: np.logaddexp(0, -margin),
}
PLAIN_DESCENT = {
    "penalty": None,
    "optimizer": "sgd",
    "batch_size": None,
    "learning_rate_schedule": "constant",
    "device": "cpu",
}
POINTS_PER_TASK = 5
N_TEST_ROWS = 1000


class Setting(NamedTuple):
    """A run in the paper's letters. The XOR clusters have means of length 1/√d."""

    sizes: tuple[int, ...]
    """n, for each task."""
    m: float
    eta: float
    T: int
    d: int = 50
    noise: float = 0.1
    """σ·√d."""
    activation: str = "quadratic"
    loss: str = "linear"
    images: tuple | None = None
    pairs: tuple = ()
    max_norm: float | None = None
    """The length of the longest image. None keeps pixels from 0 to 255."""


class Trace(NamedTuple):
    """Arrays of shape (..., points, tasks), from the start and five times in each task."""

    train_loss: np.ndarray
    train_error: np.ndarray
    test_error: np.ndarray

    @classmethod
    def of_margins(cls, margins, loss):
        """``margins`` has y·f(x) by point: on the tasks' training rows, then their test rows."""
        n_tasks = len(margins[0]) // 2
        losses = np.array([[LOSSES[loss](m).mean() for m in row[:n_tasks]] for row in margins])
        errors = np.array([[100 * np.mean(m <= 0) for m in row] for row in margins])
        return cls(losses, errors[:, :n_tasks], errors[:, n_tasks:])

    @classmethod
    def stack(cls, traces):
        return cls(*map(np.array, zip(*traces, strict=True)))

    @property
    def rise(self):
        """How far the first task's training loss has risen since it ended, after each task."""
        losses = self.train_loss[..., POINTS_PER_TASK::POINTS_PER_TASK, 0]
        return losses - losses[..., :1]


class Probe(Callback):
    """Collects y·f(x) on some sets of rows, before training and every so many steps."""

    def __init__(self, sets, every):
        self.sets, self.every, self.margins = sets, every, []

    def on_train_begin(self, net, **_):
        if not self.margins:
            self.measure(net.module_)

    def on_epoch_end(self, net, **_):
        if len(net.history) % self.every == 0:
            self.measure(net.module_)

    @torch.no_grad()
    def measure(self, module):
        self.margins.append([y * module(torch.tensor(X)).numpy()[:, -1] for X, y, _ in self.sets])


def xor_stream(sizes, d, noise, seed):
    scale = d**-0.5
    return make_xor_tasks(
        len(sizes), sizes, d, mean_norm=scale, noise=noise * scale, random_state=seed
    )


def quadratic_margins(form, X, y):
    return y * np.sum(X @ form * X, axis=1) / 2


def draw_tasks(setting, seed):
    """Return training and test tasks. The first task's rows do not depend on later sizes."""
    if setting.images is None:
        sizes = [size + N_TEST_ROWS for size in setting.sizes]
        tasks = list(xor_stream(sizes, setting.d, setting.noise, seed))
        train = [(X[N_TEST_ROWS:], y[N_TEST_ROWS:], task) for X, y, task in tasks]
        return train, [(X[:N_TEST_ROWS], y[:N_TEST_ROWS], task) for X, y, task in tasks]
    X, X_test, y, y_test = load_images(*setting.images)
    scale = setting.max_norm / np.linalg.norm(X, axis=1).max() if setting.max_norm else 255
    stream = make_split_tasks(X, y, class_groups=setting.pairs, relabel=True)
    test = stream.with_data(X_test, y_test).subsample(50)
    return (
        [(X.astype(float) * scale, 2 * y - 1, task) for X, y, task in part]
        for part in (stream.subsample(setting.sizes, random_state=seed), test)
    )


def descend(setting, seed):
    """Run the simulator if the activation is quadratic, and otherwise the estimator."""
    train, test = draw_tasks(setting, seed)
    every = setting.T // POINTS_PER_TASK
    if setting.activation == "quadratic":
        forms = theory.simulate_quadratic_net(
            [task for task in train for _ in range(POINTS_PER_TASK)],
            width=setting.m,
            step_size=setting.eta,
            n_steps=every,
            loss=setting.loss,
            random_state=seed,
        )
        margins = [[quadratic_margins(M, X, y) for X, y, _ in train + test] for M in forms]
        return Trace.of_margins(margins, setting.loss)
    probe = Probe(train + test, every)
    net = ContinualMLPClassifier(
        parametrization="ntk",
        hidden_layer_sizes=setting.m,
        activation=setting.activation,
        loss=setting.loss,
        learning_rate=setting.eta,
        max_epochs=setting.T,
        callbacks=[probe],
        random_state=seed,
        **PLAIN_DESCENT,
    )
    for task in train:
        net.partial_fit(*task, classes=[-1, 1])
    return Trace.of_margins(probe.margins, setting.loss)
