"""SI, MAS and LwF, against their papers' formulas in plain torch and float64."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from modules import Tangled, Transformer, cnn
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

import sklearn_cl as cl
from sklearn_cl.neural import _tuned
from sklearn_cl.neural._devices import CPU

RNG = np.random.default_rng(0)
Y = np.arange(40) % 4
X = RNG.normal(size=(4, 5))[Y] + RNG.normal(size=(40, 5))
WEIGHT = RNG.uniform(0.5, 2, 40)
RATE, STEPS = 0.05, 5
DESCENT = {"optimizer": "sgd", "learning_rate": RATE, "learning_rate_schedule": "constant"}
DESCENT |= {"batch_size": None, "max_epochs": STEPS, "alpha": 0, "head": "trained"}


def dense(n_outputs=4):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, n_outputs)).double()


def flat(module):
    return parameters_to_vector(module.parameters())


def descended(module, loss, penalty=lambda: 0):
    """Take plain gradient steps, and return SI's ω."""
    shares = 0
    for _ in range(STEPS):
        before = flat(module).detach()
        of_loss = parameters_to_vector(torch.autograd.grad(loss(), [*module.parameters()]))
        gradient = parameters_to_vector(
            torch.autograd.grad(loss() + penalty(), [*module.parameters()])
        )
        nn.utils.vector_to_parameters(before - RATE * gradient, module.parameters())
        shares = shares - of_loss * (flat(module).detach() - before)
    return shares


def cross_entropy(module, rows, labels=Y):
    each = functional.cross_entropy(
        module(torch.tensor(rows)), torch.tensor(labels), reduction="none"
    )
    return each @ torch.tensor(WEIGHT / WEIGHT.sum())


def sensitivity(module, rows):
    total = [0] * len(parameters := list(module.parameters()))
    for row, share in zip(torch.tensor(rows), WEIGHT / WEIGHT.sum(), strict=True):
        outputs = module(row[None]).square().sum()
        found = torch.autograd.grad(outputs, parameters, materialize_grads=True)
        total = [t + share * g.to_dense().abs() for t, g in zip(total, found, strict=True)]
    return total


@pytest.mark.parametrize("penalty", ["si", "mas"])
def test_three_tasks_follow_the_papers_objective(penalty):
    model = cl.ContinualNetClassifier(dense(), penalty=penalty, lam=0.3, **DESCENT)
    module, importance = dense(), 0
    for task, rows in enumerate([X, X[:, ::-1].copy(), -X]):
        start = flat(module).detach()
        shares = descended(
            module,
            lambda rows=rows: cross_entropy(module, rows),
            lambda start=start, omega=importance: 0.3 * (omega * (flat(module) - start) ** 2).sum(),
        )
        if penalty == "si":
            moved = (flat(module).detach() - start) ** 2
            importance = importance + shares.clamp(min=0) / (moved + _tuned.SI_DAMPING)
        else:
            importance = importance + parameters_to_vector(sensitivity(module, rows))
        model.partial_fit(rows, Y, task, sample_weight=WEIGHT)
        assert_allclose(flat(model.module_).detach(), flat(module).detach(), atol=1e-10)


@pytest.mark.parametrize("make", [cnn, Transformer, Tangled])
def test_mas_holds_for_every_kind_of_layer(make):
    rows = RNG.normal(size=(40, 1, 8, 8)) if make is cnn else RNG.integers(12, size=(40, 6))
    model = cl.ContinualNetClassifier(
        lambda: make().double(), penalty="mas", random_state=0, **DESCENT
    )
    model.fit(rows, Y, sample_weight=WEIGHT)
    flat_module = model._state.model.to_module(CPU)
    stored = torch.tensor(model._state.memories[0].curvature.values) / (2 * WEIGHT.sum())
    found = dict(zip(flat_module.trained, flat_module.theta_views(stored), strict=True))
    expected = sensitivity(model.module_, rows)
    for parameter, values in zip(flat_module.inner.parameters(), expected, strict=True):
        assert_allclose(found[parameter], values, atol=1e-10)


@pytest.mark.parametrize("classes", [None, range(4)], ids=["late", "declared"])
def test_lwf_follows_its_objective(classes, monkeypatch):
    """The second task has two new classes, and the map to the old features is held still."""
    monkeypatch.setattr(_tuned, "PROJECTION_MOVE", 0.0)
    model = cl.ContinualNetClassifier(dense(2), penalty="lwf", lam=0.7, **DESCENT)
    teacher = model.partial_fit(X, Y % 2, 0, classes=classes, sample_weight=WEIGHT).module_
    module, x, shares = deepcopy(teacher), torch.tensor(-X), torch.tensor(WEIGHT / WEIGHT.sum())
    for parameter in () if classes else module[2].parameters():
        parameter.data = torch.cat([parameter.data, 0 * parameter.data])

    def distillation():
        temperature = _tuned.DISTILLATION_TEMPERATURE
        wanted = (teacher(x).detach()[:, :2] / temperature).softmax(dim=1)
        of_outputs = -(wanted * (module(x)[:, :2] / temperature).log_softmax(dim=1)).sum(dim=1)
        old, new = teacher[:2](x).detach(), module[:2](x)
        old, new = old - shares @ old, new - shares @ new
        of_features = ((new - old) ** 2).sum(dim=1) / (shares @ (old**2).sum(dim=1))
        both = _tuned.WEIGHT_OF_OUTPUTS * of_outputs + _tuned.WEIGHT_OF_FEATURES * of_features
        return 0.7 * shares @ both

    descended(module, lambda: cross_entropy(lambda x: module(x)[:, 2:], -X, Y % 2), distillation)
    model.partial_fit(-X, 2 + Y % 2, 1, sample_weight=WEIGHT)
    assert_allclose(flat(model.module_).detach(), flat(module).detach(), atol=1e-10)


@pytest.mark.parametrize("penalty", ["si", "mas", "lwf"])
@pytest.mark.parametrize("targets", [X[:, 0], X[:, :2] > 0], ids=["values", "several labels"])
def test_they_hold_the_old_outputs_of_other_targets_too(penalty, targets):
    kind = cl.ContinualMLPRegressor if targets.ndim == 1 else cl.ContinualMLPClassifier

    def moved(lam):
        options = {"hidden_layer_sizes": 16, "max_epochs": 60, "alpha": 0, "random_state": 0}
        model = kind(penalty=penalty, lam=lam, **options).partial_fit(X, targets, 0)
        outputs = getattr(model, "decision_function", model.predict)
        before = outputs(X)
        model.partial_fit(X, targets[::-1], 1)
        return np.std(outputs(X) - before)

    assert moved(10) < 0.4 * moved(0)
