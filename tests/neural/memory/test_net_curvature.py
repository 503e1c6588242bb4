"""A net's curvatures against a dense float64 Jacobian built row by row."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from curvature_cases import dense, remembered
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.special import expit, softmax

from sklearn_cl import ContinualMLPClassifier
from sklearn_cl._core import rows as row_blocks
from sklearn_cl.curvature import RowAccumulator
from sklearn_cl.neural import _derivatives as _jacobian
from sklearn_cl.neural import _tuned
from sklearn_cl.neural._derivatives import Jacobian
from sklearn_cl.neural._devices import CPU
from sklearn_cl.neural._losses import LOSSES, LogLoss
from sklearn_cl.neural._perceptron import NTKPerceptron, Perceptron, dense_layers
from sklearn_cl.neural._rows import DeviceRows, Scaling

DEEP = dense_layers([3, 4, 5, 3], has_bias=True)


class Case:
    """A random net on random rows, with its curvature worked out the slow way."""

    def __init__(self, loss="squared_error", activation="tanh", ntk_outputs=0, n_rows=25):
        rng = np.random.default_rng(0)
        if ntk_outputs:
            self.net = NTKPerceptron.drawn([3, 6, ntk_outputs], activation, rng)
        else:
            theta = rng.normal(scale=0.6, size=sum(layer.size for layer in DEEP))
            self.net = Perceptron(theta, DEEP, activation)
        self.X, self.weight = rng.normal(size=(n_rows, 3)), rng.uniform(0.5, 2, n_rows)
        self.loss = LOSSES[loss](is_binary=ntk_outputs == 1)

    def outputs(self, theta):
        return replace(self.net, theta=theta).outputs(self.X, np.arange(len(self.X)), CPU)

    def row_jacobians(self):
        """Central differences, so that nothing is shared with autograd."""
        theta = self.net.theta
        steps = np.eye(len(theta)) * 1e-6
        return (
            np.stack([self.outputs(theta + s) - self.outputs(theta - s) for s in steps], 2) / 2e-6
        )

    def row_hessians(self):
        for f, J in zip(self.outputs(self.net.theta), self.row_jacobians(), strict=True):
            if not isinstance(self.loss, LogLoss):
                second = np.eye(len(f))
            elif self.loss.is_binary:
                second = np.diag(expit(f) * expit(-f))
            else:
                second = np.diag(softmax(f)) - np.outer(softmax(f), softmax(f))
            yield J.T @ second @ J

    def reference(self):
        return sum(w * H for w, H in zip(self.weight, self.row_hessians(), strict=True))

    def jacobian(self):
        inputs = DeviceRows(self.X, np.arange(len(self.X)), Scaling(), np.float64, CPU)
        return Jacobian(self.net.to_module(CPU), self.loss, inputs, self.weight, self.net.n_outputs)

    def memory(self, penalty, **options):
        size = {"size": 7} if penalty == "sketch" else {}
        return remembered(self.net, self.jacobian(), penalty, **size | options)


def with_ones(values):
    return np.c_[values, np.ones(len(values))]


def layer_inputs(case):
    inputs, theta = [with_ones(case.X)], case.net.theta
    for layer in DEEP[:-1]:
        matrix, theta = theta[: layer.size].reshape(layer.shape), theta[layer.size :]
        inputs.append(with_ones(np.tanh(inputs[-1] @ matrix.T)))
    return inputs


@pytest.mark.parametrize("ntk_outputs", [0, 1, 3])
@pytest.mark.parametrize(
    ("loss", "activation"),
    [("squared_error", "relu"), ("log_loss", "tanh"), ("hinge", "quadratic"), ("linear", "gelu")],
)
def test_exact_and_ewc(loss, activation, ntk_outputs):
    case = Case(loss, activation, ntk_outputs)
    H = case.reference()
    atol = 1e-7 * H.max()
    assert_allclose(dense(case.memory("exact")), H, atol=atol)
    assert_allclose(case.jacobian().dot(H[0]), H @ H[0], atol=atol * np.abs(H[0]).sum())
    assert_allclose(dense(case.memory("ewc")), np.diag(np.diag(H)), atol=atol)


def test_layerwise_and_l2():
    case = Case()
    expected, start = np.diag(case.reference()).copy(), 0
    for layer in DEEP:
        matrix = expected[start : start + layer.size].reshape(layer.shape)
        matrix[:, :-1], matrix[:, -1] = matrix[:, :-1].mean(), matrix[:, -1].mean()
        start += layer.size
    assert_allclose(dense(case.memory("layerwise")), np.diag(expected), atol=1e-7)
    assert_allclose(dense(case.memory("l2")), np.eye(start))


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_kfac_factors(loss):
    case = Case(loss)
    H, blocks, start = case.reference(), [], 0
    for layer, inputs in zip(DEEP, layer_inputs(case), strict=True):
        # The derivative by a bias is the derivative by that pre-activation.
        biases = start + np.arange(layer.size).reshape(layer.shape)[:, -1]
        G = H[np.ix_(biases, biases)] / case.weight.sum()
        blocks.append(np.kron(G, inputs.T * case.weight @ inputs))
        start += layer.size
    assert_allclose(dense(case.memory("kfac")), block_diag(*blocks), atol=1e-7)


def test_sampled_kfac_nears_the_exact_one(monkeypatch):
    case = Case("log_loss", n_rows=5000)
    exact = dense(case.memory("kfac"))
    monkeypatch.setattr(_jacobian, "_MAX_EXACT_PROBES", 0)
    assert 0 < np.linalg.norm(dense(case.memory("kfac")) - exact) < 0.05 * np.linalg.norm(exact)


def test_capped_kfac_is_smaller_and_keeps_the_diagonal():
    full, capped = Case().memory("kfac"), Case().memory("kfac", size=1)
    assert capped.nbytes < full.nbytes / 2
    assert_allclose(np.diag(dense(capped)), np.diag(dense(full)))


def test_wide_layers_are_capped_block_by_block(monkeypatch):
    full = Case().memory("kfac")
    monkeypatch.setattr(_tuned, "MAX_FULL_FACTOR_WIDTH", 1)
    monkeypatch.setattr(_tuned, "WIDE_FACTOR_RANK", 1)
    monkeypatch.setattr(row_blocks, "_MAX_BLOCK_ROWS", 4)
    capped = Case().memory("kfac")
    assert capped.nbytes < full.nbytes / 2
    assert_allclose(np.diag(dense(capped)), np.diag(dense(full)))


def test_damping_is_the_cost_of_moving_pre_activations():
    case = Case()
    added = dense(case.memory("ewc", damping=0.3)) - dense(case.memory("ewc"))
    blocks = [
        nu * np.kron(np.eye(layer.n_outputs), inputs.T * case.weight @ inputs)
        for nu, layer, inputs in zip((0.3, 0.3, 0), DEEP, layer_inputs(case), strict=True)
    ]
    assert_allclose(added, block_diag(*blocks), atol=1e-10)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.parametrize("penalty", ["exact", "sketch", "kfac", "ewc"])
def test_late_outputs_inherit_the_input_moments(penalty, loss):
    case = Case(loss)
    memory = case.memory(penalty)
    grown = memory.grown(5, decay=0.5)
    inputs = layer_inputs(case)[-1]
    moments = inputs.T * case.weight @ inputs
    moments = np.diag(np.diag(moments)) if penalty == "ewc" else moments
    expected = 0.5 * block_diag(dense(memory), moments, moments)
    assert_allclose(dense(grown), expected, atol=1e-10)


@pytest.mark.parametrize("kind", ["gaussian", "count"])
def test_sketches_are_unbiased_with_error_one_over_root_s(kind):
    case = Case("log_loss", n_rows=300)  # whose curvature in the outputs is not the identity
    H = case.reference()

    def error(estimate):
        return np.linalg.norm(estimate - H) / np.linalg.norm(H)

    small, large = (
        [dense(case.memory("sketch", size=size, kind=kind, seed=seed)) for seed in range(60)]
        for size in (3, 27)
    )
    assert error(np.mean(large, axis=0)) < 0.1
    assert 2.3 < np.mean([*map(error, small)]) / np.mean([*map(error, large)]) < 3.9


@pytest.mark.parametrize(
    ("penalty", "kind"),
    [(p, "count") for p in ("exact", "ewc", "layerwise", "kfac", "sketch")]
    + [("sketch", "gaussian")],
)
def test_batch_size_does_not_matter(monkeypatch, penalty, kind):
    case = Case("log_loss")
    whole = dense(case.memory(penalty, kind=kind))
    monkeypatch.setattr(row_blocks, "_MAX_BLOCK_ROWS", 2)
    monkeypatch.setattr(_jacobian, "_EXACT_BATCH_ROWS", 1)
    assert_allclose(dense(case.memory(penalty, kind=kind)), whole, atol=1e-10)


@pytest.mark.parametrize("penalty", ["ewc", "exact", "kfac"])
def test_fisher_of_a_logistic_model_sums_over_rows(penalty):
    """With x = 1, 1 and labels 0, 1 the batch's gradient is zero, but the Fisher is not."""
    case = Case()
    case.net = Perceptron(np.zeros(1), dense_layers([1, 1], has_bias=False), "relu")
    case.X, case.weight = np.ones((2, 1)), np.ones(2)
    case.loss = LogLoss(is_binary=True)
    assert_allclose(dense(case.memory(penalty)), [[0.5]])


def test_a_gram_matrix_summed_in_strips_is_whole(rng):
    rows, total = rng.normal(size=(1000, 350)), RowAccumulator()
    for block in torch.tensor(rows).split(300):
        total.add(block)
    assert_allclose(total.result().matrix, rows.T @ rows, atol=1e-10)


def test_the_diagonal_of_a_thinned_task_nears_the_exact_one(monkeypatch):
    case = Case(n_rows=8000)
    case.weight[:4] = 2000  # a sample that ignored weights would miss half of H
    exact = np.diag(dense(case.memory("ewc")))
    monkeypatch.setattr(_jacobian, "_MAX_DIAGONAL_ROWS", 2000)
    error = np.diag(dense(case.memory("ewc"))) - exact
    assert 0 < np.linalg.norm(error) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("penalty", "sketch"), [("sketch", "count"), ("sketch", "gaussian"), ("ewc", "count")]
)
def test_moments_that_share_the_penaltys_pass_are_those_of_all_rows(rng, penalty, sketch):
    X, y, weight = rng.normal(size=(50, 3)), rng.integers(3, size=50), rng.uniform(0.5, 2, 50)
    model = ContinualMLPClassifier(hidden_layer_sizes=5, max_epochs=1, damping=1.0, sketch_size=4)
    model.set_params(penalty=penalty, sketch=sketch, random_state=0).fit(X, y, sample_weight=weight)
    rows = np.c_[model._state.model.input_scaling.apply(X), np.ones(50)]
    assert_allclose(model._state.moments.inputs[0].gram(), rows.T * weight @ rows, atol=1e-4)
