"""The perceptron's own training step, against autograd in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_cl import SketchedJacobianRegressor
from sklearn_cl.curvature import Exact, Kronecker
from sklearn_cl.neural._devices import CPU
from sklearn_cl.neural._flat_module import FlatModule
from sklearn_cl.neural._perceptron import Perceptron, dense_layers
from sklearn_cl.neural.memory import Term
from sklearn_cl.neural.training._objective import QuadraticPenalty


def modules(rng, widths):
    layers = dense_layers(widths, has_bias=True)
    theta = rng.normal(scale=0.2, size=sum(layer.size for layer in layers))
    return (Perceptron(theta.astype(t), layers, "relu").to_module(CPU) for t in ("f4", "f8"))


def relative_error(found, exact):
    return float((found - exact).norm() / exact.norm())


@pytest.mark.parametrize(("is_rounded", "tolerance"), [(False, 1e-6), (True, 0.1)])
@pytest.mark.parametrize("widths", [(5, 2), (30, 20, 3), (30, 20, 10, 3)])
def test_the_gradient(rng, monkeypatch, widths, is_rounded, tolerance):
    name = "sklearn_cl.neural._perceptron.suits_bfloat16"
    monkeypatch.setattr(name, lambda *_: is_rounded)
    single, double = modules(rng, widths)
    x = torch.tensor(rng.normal(size=(200, widths[0])))
    outputs = single.gradient_of(x.float(), lambda f: f - 1)
    exact = FlatModule.gradient_of(double, x, lambda f: f - 1).detach()
    assert relative_error(outputs, exact) < tolerance
    assert relative_error(single.gradient, double.gradient) < tolerance


def test_a_rounded_penalty_is_near_the_exact_one_and_never_pushes_away(rng, monkeypatch):
    name = "sklearn_cl.neural.training._objective.suits_bfloat16"
    monkeypatch.setattr(name, lambda like, _: like.dtype == torch.float32)
    rows = rng.normal(size=(20, 61)) + 1
    block = Kronecker((4, 61), Exact(rng.normal(size=(3, 4))), Exact(rows.T @ rows, False), 0.1)
    unseen = np.linalg.svd(rows)[2][20:]
    for is_seen, step in (True, rng.normal(size=(4, 61))), (False, unseen[:4]):
        gradients = []
        for module in modules(rng, (60, 4)):
            penalty = QuadraticPenalty(module, [Term(0, 244, block)], 1.0, 0.0, 1.0)
            moved = module.from_theta(torch.tensor(step.ravel())).to(module.weights)
            module.weights += moved
            penalty.add_gradient(1)
            assert module.gradient @ moved > -1e-9
            gradients.append(module.gradient)
        assert not is_seen or relative_error(*gradients) < 0.05


def test_all_rows_gradients_at_once_give_the_same_sketch(rng, monkeypatch):
    X, y = rng.normal(size=(30, 4)), rng.normal(size=(30, 2))
    model = SketchedJacobianRegressor(max_epochs=2, sketch_size=7, random_state=0, device="cpu")
    at_once = model.fit(X, y)._state.memories[0].curvature.blocks[0]
    monkeypatch.setattr("sklearn_cl.neural._derivatives._MAX_GRADIENT_VALUES", 0)
    assert_allclose(at_once, model.fit(X, y)._state.memories[0].curvature.blocks[0], atol=1e-5)
