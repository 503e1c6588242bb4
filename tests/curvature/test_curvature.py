"""Each stored form of H against the dense matrix that it stands for."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse

from sklearn_cl.curvature import (
    Diagonal,
    Exact,
    Identity,
    Kronecker,
    Layerwise,
    LowRank,
    RowAccumulator,
    Sketch,
    _exact,
    count_buckets,
    sketch_matrix,
)
from sklearn_cl.linear._design import Design, LinearJacobian

SIZE = 12


def dense(curvature, size=SIZE):
    return curvature.dot(np.eye(size))


def decaying_rows(rng, n_rows, size=SIZE):
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    return rng.normal(size=(n_rows, size)) * 0.7 ** np.arange(size) @ rotation


@pytest.fixture(params=["identity", "diagonal", "factor", "gram", "lowrank", "sketch"])
def stored(request, rng):
    rows = Exact(decaying_rows(rng, 30))
    return {
        "identity": Identity(SIZE),
        "diagonal": Diagonal(np.zeros(SIZE)).plus(rows),
        "factor": Exact.empty(SIZE).plus(Exact(rows.matrix[:5])),
        "gram": Exact.empty(SIZE).plus(rows),
        "lowrank": LowRank.empty(SIZE, 3).plus(rows),
        "sketch": Sketch().plus((0, rows.matrix[:4])).plus((1, rows.matrix[4:8])),
    }[request.param]


def test_all_views_of_a_curvature_agree(stored):
    H = dense(stored)
    parts = stored.parts()
    spelled = np.eye(SIZE) * parts.diagonal + sum(f.T @ f for f in parts.factors) + sum(parts.grams)
    assert_allclose(spelled, H, atol=1e-12)
    assert_allclose(stored.diagonal(), np.diag(H))
    assert_allclose(stored.map_arrays(torch.tensor).dot(torch.eye(SIZE).double()), H, atol=1e-12)


def test_decay_and_growth_leave_the_original_alone(stored):
    H = dense(stored)
    assert_allclose(dense(stored.scaled(0.3)), 0.3 * H, atol=1e-12)
    expected = np.eye(SIZE + 2) if isinstance(stored, Identity) else np.pad(H, (0, 2))
    assert_allclose(dense(stored.padded(2), SIZE + 2), expected, atol=1e-12)
    assert_allclose(dense(stored), H, rtol=0)


@pytest.mark.parametrize("n_rows", [5, 11, 40])
@pytest.mark.parametrize("block_rows", [1, 4, 40])
def test_exact_keeps_everything_in_the_smaller_form(rng, n_rows, block_rows):
    rows = decaying_rows(rng, n_rows)
    absorbed, accumulator = Exact.empty(SIZE), RowAccumulator()
    for block in np.split(rows, range(block_rows, n_rows, block_rows)):
        absorbed = absorbed.plus(Exact(block))
        accumulator.add(block)
    for curvature in (absorbed, accumulator.result()):
        assert_allclose(dense(curvature), rows.T @ rows, atol=1e-12)
        assert curvature.nbytes == 8 * min(n_rows, SIZE) * SIZE


@pytest.mark.parametrize(("max_direct_order", "atol"), [(1500, 1e-12), (0, 1e-6)])
@pytest.mark.parametrize("n_rows", [20, 90])
def test_lowrank_is_the_top_of_all_tasks_plus_the_diagonal_of_the_rest(
    rng, monkeypatch, max_direct_order, atol, n_rows
):
    monkeypatch.setattr(_exact, "_MAX_DIRECT_ORDER", max_direct_order)
    first, second = decaying_rows(rng, 3, 40), decaying_rows(rng, n_rows, 40)
    H = first.T @ first + second.T @ second
    values, vectors = np.linalg.eigh(H)
    top = vectors[:, -4:] * values[-4:] @ vectors[:, -4:].T
    stored = LowRank.empty(40, 4).plus(Exact(first)).plus(Exact(second))
    assert_allclose(dense(stored, 40), top + np.diag(np.diag(H - top)), atol=atol)


def test_layerwise_averages_weights_and_biases_apart():
    stored = Layerwise(((2, 2, True), (1, 2, True)), np.zeros((2, 2)))
    stored = stored.plus(Diagonal(np.array([1.0, 3, 10, 5, 7, 20, 2, 4, 9]))).scaled(2)
    assert_allclose(stored.padded(3).diagonal(), [8, 8, 30, 8, 8, 30, 6, 6, 18, 6, 6, 18])


def test_kronecker_is_the_kronecker_product(rng):
    G, A = Exact(rng.normal(size=(5, 3))), Exact(rng.normal(size=(6, 4)))
    expected = np.kron(G.gram() + 0.5 * np.eye(3), A.gram())
    assert_allclose(dense(Kronecker((3, 4), G, A, 0.5)), expected)
    assert_allclose(Kronecker((3, 4), G, A, 0.5).diagonal(), np.diag(expected))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rows_that_are_read_again_give_the_weighted_scatter(rng, container, monkeypatch):
    monkeypatch.setattr("sklearn_cl._core.rows._MAX_BLOCK_ROWS", 7)
    rows, weight = rng.poisson(0.5, (20, SIZE)).astype(float), rng.uniform(1, 2, 20)
    streamed = LinearJacobian.centred(Design(container(rows), np.arange(20), None, SIZE), weight)
    expected = np.cov(rows.T, aweights=weight, bias=True) * weight.sum()
    assert_allclose(dense(streamed), expected)
    assert_allclose(streamed.diagonal(), np.diag(expected))


@pytest.mark.parametrize("kind", ["gaussian", "count"])
def test_sketches_added_into_one_block_are_unbiased_with_error_one_over_root_s(rng, kind):
    rows, weight = decaying_rows(rng, 2000) + 0.3, rng.uniform(0.5, 2, 2000)
    H = rows.T * weight @ rows

    def sketch(size):
        stored = Sketch()
        for call in (slice(500), slice(500, None)):
            buckets = count_buckets(len(rows[call]), size, rng) if kind == "count" else None
            stored = stored.plus((0, sketch_matrix(weight[call], size, rng, buckets) @ rows[call]))
        assert stored.nbytes == 8 * size * SIZE
        return dense(stored)

    def error(estimate):
        return np.linalg.norm(estimate - H) / np.linalg.norm(H)

    small, large = ([sketch(size) for _ in range(200)] for size in (4, 64))
    assert error(np.mean(large, axis=0)) < 0.04
    assert 3.3 < np.mean([*map(error, small)]) / np.mean([*map(error, large)]) < 4.8


def test_a_sketch_knows_how_much_it_missed(rng):
    rows = rng.normal(size=(500, 80)) * 0.97 ** np.arange(80)
    K = sketch_matrix(np.ones(500), 30, rng) @ rows
    missed = np.sum((rows - rows @ np.linalg.pinv(K) @ K) ** 2)
    assert_allclose(Sketch((K,)).missed_trace(), missed, rtol=0.2)
    with_empty_bucket = Sketch((np.pad(K, [(0, 1), (0, 0)]),))
    assert_allclose(with_empty_bucket.missed_trace(), Sketch((K,)).missed_trace())
    assert Sketch((K[:, :10],)).missed_trace() < 1e-9 * missed
