"""Memory and size stay bounded as rows, columns and calls grow."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    SketchedJacobianRegressor,
)
from sklearn_cl._core import rows as row_blocks

NET = {"hidden_layer_sizes": 2, "max_epochs": 1, "batch_size": 32, "device": "cpu"}


def peak_bytes(model, X, y):
    clone(model).fit(X[:10], y[:10])  # imports are no part of the cost
    tracemalloc.start()
    try:
        model.fit(X, y, task_id=np.arange(len(y)) % 2).predict(X)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "model",
    [
        *(ContinualRidgeClassifier(penalty=p, sketch_size=4) for p in ("auto", "sketch", "ewc")),
        ContinualRidge(features=RandomReLUFeatures(10)),
        ContinualMLPClassifier(penalty="ewc", replay_size=4, **NET),
        SketchedJacobianRegressor(sketch_size=4, damping=0, **NET),
    ],
    ids=repr,
)
def test_sparse_rows_are_never_densified_whole(model, monkeypatch):
    monkeypatch.setattr(row_blocks, "_BLOCK_VALUES", 2**17)
    monkeypatch.setattr("sklearn_cl.linear._sums._MAX_HELD_VALUES", 2**17)
    X = sparse.random_array((600, 17_000), density=5e-4, format="csr", random_state=0)
    assert peak_bytes(model, X, np.arange(600) % 3) < 8 * np.prod(X.shape) / 5


@pytest.mark.parametrize(
    "model",
    [
        ContinualRidge(),
        ContinualRidgeClassifier(penalty="sketch", sketch_size=4, features=RandomReLUFeatures(10)),
        ContinualMLPClassifier(penalty="ewc", **NET | {"batch_size": 256}),
    ],
    ids=repr,
)
def test_a_memmap_is_read_in_blocks(model, monkeypatch, tmp_path, rng):
    monkeypatch.setattr(row_blocks, "_BLOCK_VALUES", 2**16)
    np.save(tmp_path / "X", rng.normal(size=(20_000, 200)))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert peak_bytes(model, X, np.arange(20_000) % 3) < X.nbytes / 2


def test_many_small_calls_keep_the_size_and_the_digits(rng):
    X = 1e3 + rng.normal(size=(1500, 8))
    y, model, sizes = X[:, 0] + rng.normal(size=1500), ContinualRidge(), []
    for call, rows in enumerate(np.arange(1500).reshape(-1, 3)):
        model.partial_fit(X[rows], y[rows], call % 5)
        if call in {300, 499}:
            sizes.append(len(pickle.dumps(model)))
    assert sizes[0] == sizes[1]
    assert_allclose(model.coef_, Ridge().fit(X, y).coef_, atol=1e-9)
