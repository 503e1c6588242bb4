"""A net's units follow the data, and a change of units loses nothing."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from budgets import brief_nets
from curvature_cases import dense, remembered
from modules import lazy_mlp
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklearn_cl import ContinualMLPClassifier, ContinualNetRegressor, SketchedJacobianRegressor
from sklearn_cl._core.learner import jacobian_of

X = np.random.default_rng(0).normal(size=(1200, 4))
Y = X @ [1.0, 2, 3, 4] + np.sin(2 * X[:, 0])
NETS = [
    SketchedJacobianRegressor(hidden_layer_sizes=32, random_state=0, device="cpu"),
    ContinualNetRegressor(lazy_mlp, random_state=0, device="cpu"),
]
MOVES = {"wider": (100, 0), "narrower": (0.01, 0), "higher": (1, 600), "both": (0.01, -1e4)}


@pytest.fixture(params=NETS, ids=lambda net: type(net).__name__)
def net(request):
    return clone(request.param)


@cache
def after_one_task(net, parameter, value):
    return clone(net).set_params(max_epochs=30, **{parameter: value}).fit(X[:600], Y[:600])


@pytest.mark.parametrize("forgetting", [("decay", 0), ("penalty", "none")], ids=str)
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("template", NETS, ids=lambda net: type(net).__name__)
def test_a_net_that_forgets_follows_y(template, move, forgetting):
    net, moved = (
        deepcopy(after_one_task(template, *forgetting)),
        MOVES[move][0] * Y + MOVES[move][1],
    )
    assert net.partial_fit(X[600:], moved[600:], 1).score(X, moved) > 0.95


def test_a_net_that_remembers_learns_a_new_level_elsewhere(net):
    is_late = np.arange(1200) >= 600
    rows, y = np.c_[X, 4 * is_late], Y + 600 * is_late
    assert net.set_params(max_epochs=40).fit(rows, y, task_id=is_late).score(rows, y) > 0.97


@pytest.mark.parametrize("level", [1e4, -1e6])
def test_a_task_of_far_larger_targets_is_learned_in_detail(level):
    model = SketchedJacobianRegressor(random_state=0).partial_fit(X[:600], Y[:600], 0)
    far, large = X[600:] + np.array([0, 0, 9, 0]), level * (1 + 0.03 * X[600:, 0])
    assert model.partial_fit(far, large, 1).score(far, large) > 0.9
    assert np.abs(model.predict(X[:600])).mean() < 0.02 * abs(level)


@pytest.mark.parametrize("cuts", [[1], [2], [1, 2, 3]])
def test_first_calls_of_a_row_or_two(net, cuts):
    rows = X + 100 * isinstance(net, SketchedJacobianRegressor)  # a module gets X as it is
    for part in np.split(np.arange(900), [*cuts, 300, 600]):
        with brief_nets(35):
            net.partial_fit(rows[part], 800 + Y[part])
    assert net.score(rows[900:], 800 + Y[900:]) > 0.95


def test_a_classifier_survives_a_first_call_of_one_row():
    model = ContinualMLPClassifier(hidden_layer_sizes=32, max_epochs=20, random_state=0)
    model.partial_fit(X[:1] + 1e3, Y[:1] > 0, classes=[False, True])
    assert model.partial_fit(X[1:] + 1e3, Y[1:] > 0).score(X + 1e3, Y > 0) > 0.95


def test_new_units_leave_the_predictions_as_they_were(net):
    targets = np.c_[Y, -Y]
    before = net.set_params(max_epochs=4).partial_fit(X[:600], targets[:600], 0).predict(X)
    net.set_params(learning_rate=1e-12).partial_fit(X[600:], targets[600:] * [100, 1] + 50, 1)
    assert net._state.model.target_scaling.unit[0] > 50 * Y.std()
    assert_allclose(net.predict(X), before, atol=1e-3)


@pytest.mark.parametrize("penalty", ["layerwise", "ewc", "sketch", "exact", "kfac"])
@pytest.mark.parametrize("n_rows", [10, 60])
def test_a_rescaled_memory_is_that_of_the_rescaled_net(penalty, n_rows):
    model = ContinualNetRegressor(lazy_mlp, module__width=4, max_epochs=1, random_state=0).fit(X, Y)
    network, last = model._state.model, model._state.model.layers[-1]
    memory = remembered(network, jacobian_of(model, X[:n_rows]), penalty)
    members = tuple(each.rescaled(0.1, last) for each in memory.memories.members)
    found = dense(replace(memory, memories=replace(memory.memories, members=members)))
    network.theta[-last.size :] *= 0.1
    assert_allclose(
        found, dense(remembered(network, jacobian_of(model, X[:n_rows]), penalty)), atol=1e-9
    )
