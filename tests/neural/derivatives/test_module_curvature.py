"""The curvature of users' modules, against float64 Jacobians taken one entry at a time."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from curvature_cases import dense, remembered
from modules import Recurrent, Tangled, Transformer, cnn, odd_convolutions
from numpy.testing import assert_allclose
from torch import nn

from sklearn_cl.neural._derivatives import Jacobian
from sklearn_cl.neural._devices import CPU
from sklearn_cl.neural._losses import SquaredError
from sklearn_cl.neural._user_net import UserNet

IMAGES = np.random.default_rng(0).normal(size=(5, 1, 8, 8))
TOKENS = np.random.default_rng(0).integers(12, size=(5, 6))
WEIGHT = np.linspace(0.5, 2, 5)
CASES = {
    "cnn": (partial(cnn, 2), IMAGES),
    "odd convolutions": (odd_convolutions, IMAGES),
    "transformer": (Transformer, TOKENS),
    "sequence first": (partial(Transformer, batch_first=False), TOKENS),
    "recurrent": (Recurrent, TOKENS),
    "tangled": (Tangled, TOKENS),
}


def adopt(make, X):
    rows = X.reshape(len(X), -1)
    net = UserNet.build(lambda: make().double(), {}, rows, X.shape[1:], np.random.default_rng(0))
    inputs = net.device_rows(rows, np.arange(len(X)), CPU)
    return net, Jacobian(net.to_module(CPU), SquaredError(), inputs, WEIGHT, 3)


@cache
def reference(name):
    """Return JᵀWJ in the order of θ, by plain autograd on a plain copy of the module."""
    make, X = CASES[name]
    net, _ = adopt(make, X)
    module, rows = net.standalone(), []
    for x, weight in zip(torch.tensor(X), WEIGHT, strict=True):
        for output in range(3):
            module.zero_grad()
            values = module(x[None])
            (values[0] if name == "recurrent" else values)[0, output].backward()
            found = {
                n: torch.zeros_like(p) if p.grad is None else p.grad
                for n, p in module.named_parameters()
            }
            blocks = [
                np.hstack([found[n].reshape(layer.n_outputs, -1) for n in layer.parameter_names])
                for layer in net.layers
            ]
            rows.append(weight**0.5 * np.concatenate(blocks, axis=None))
    assert len(rows[0]) == sum(p.numel() for p in module.parameters())
    return np.transpose(rows) @ rows


def learned(net, jacobian, penalty, **options):
    return dense(remembered(net, jacobian, penalty, **options))


def places(net):
    ends = np.cumsum([layer.size for layer in net.layers])
    return {
        layer.name: slice(end - layer.size, end)
        for layer, end in zip(net.layers, ends, strict=True)
    }


@pytest.mark.parametrize("name", CASES)
def test_every_penalty_on_every_module(name):
    (net, jacobian), H = adopt(*CASES[name]), reference(name)
    assert_allclose(learned(net, jacobian, "exact"), H, atol=1e-9)
    assert_allclose(jacobian.dot(H[-1]), H @ H[-1], atol=1e-8)
    assert_allclose(learned(net, jacobian, "ewc"), np.diag(np.diag(H)), atol=1e-9)
    sketched = learned(net, jacobian, "sketch", size=2000, kind="gaussian")
    assert np.linalg.norm(sketched - H) < 0.1 * np.linalg.norm(H)
    counted = [jacobian.sketch(3, "count", np.random.default_rng(seed)) for seed in range(60)]
    assert np.linalg.norm(sum(K.T @ K for K in counted) / 60 - H) < 0.3 * np.linalg.norm(H)

    kfac = learned(net, jacobian, "kfac")
    for layer, place in zip(net.layers, places(net).values(), strict=True):
        if not layer.is_factored:
            assert_allclose(kfac[place, place], np.diag(np.diag(H)[place]), atol=1e-9)
    head = places(net)[net.layers[-1].name]
    assert_allclose(kfac[head, head], H[head, head], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "factored"),
    [
        ("cnn", ["0", "4", "8"]),
        ("odd convolutions", ["0", "3", "5"]),
        ("transformer", ["encode.linear1", "encode.linear2", "head"]),
        ("sequence first", ["encode.linear1", "encode.linear2", "head"]),
        ("tangled", ["twice", "head"]),
    ],
)
def test_which_layers_have_factors(name, factored):
    net, _ = adopt(*CASES[name])
    assert [layer.name for layer in net.layers if layer.is_factored] == factored
    assert net.grows_last_layer


def test_kfac_and_damping_of_a_convolution_patch_by_patch():
    def make():
        return nn.Sequential(nn.Conv2d(1, 2, 3, stride=4), nn.Flatten(), nn.Linear(8, 3))

    net, jacobian = adopt(make, IMAGES)
    by_position = net.standalone()[2].weight.detach().numpy().reshape(3, 2, 4)
    G = np.einsum("kat,kbt->ab", by_position, by_position)
    A = np.zeros((10, 10))
    for image, weight in zip(IMAGES[:, 0], WEIGHT, strict=True):
        for i, j in [(0, 0), (0, 4), (4, 0), (4, 4)]:
            patch = np.append(image[i : i + 3, j : j + 3], 1)
            A += weight * np.outer(patch, patch) / 4
    found = learned(net, jacobian, "kfac", damping=0.3)[:20, :20]
    assert_allclose(found, np.kron(G + 0.3 * np.eye(2), A), atol=1e-10)


def test_damping_holds_only_the_tokens_that_were_seen():
    net, jacobian = adopt(Transformer, TOKENS % 5)
    added = np.diag(learned(net, jacobian, "ewc", damping=2.0) - learned(net, jacobian, "ewc"))
    uses = np.bincount((TOKENS % 5).ravel(), np.repeat(WEIGHT / 6, 6), minlength=12)
    assert_allclose(added[places(net)["embed"]], np.repeat(2 * uses, 4), atol=1e-10)
    assert_allclose(added[places(net)["encode.norm1.bias"]], 2 * WEIGHT.sum())
