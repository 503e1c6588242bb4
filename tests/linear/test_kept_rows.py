"""What a ridge keeps follows from the sums of its rows, and lists none of them."""

import lzma
import pickle

import numpy as np
import pytest
import stored_models as stored
from arrays import arrays_in
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from sklearn_cl import ContinualRidge, load, merge

MORE = stored.FOLDER / "format-2" / "more"


def closest_likeness(model, X):
    """Return the largest cosine between a centred row of X and a row of any stored matrix."""
    kept = [each for each in arrays_in(model) if each.ndim == 2 and each.shape[1] == X.shape[1]]
    kept, X = np.vstack(kept), X - X.mean(axis=0)
    lengths = np.outer(np.linalg.norm(kept, axis=1), np.linalg.norm(X, axis=1))
    return np.max(np.abs(kept @ X.T) / np.maximum(lengths, 1e-300))


@pytest.mark.parametrize("n_rows", [100, 530])
@pytest.mark.parametrize("alpha", [1.0, "auto"])
def test_exact_sums_of_fewer_rows_than_features(rng, n_rows, alpha):
    X = rng.normal(size=(n_rows, 1000))
    model = ContinualRidge(alpha=alpha).fit(X, X[:, 0])
    assert closest_likeness(model, X) < 0.7
    assert_allclose(model.coef_, Ridge(model.alpha_).fit(X, X[:, 0]).coef_, atol=1e-6)


def test_a_count_sketch_with_a_bucket_for_each_row(rng):
    X = rng.normal(size=(100, 300))
    model = ContinualRidge(penalty="sketch", sketch="count", sketch_size=150, random_state=0)
    assert closest_likeness(model.fit(X, X[:, 0]), X) < 0.7


def test_merging_leaves_no_row_of_a_site_of_two(rng):
    X = rng.normal(size=(40, 200))
    sites = [ContinualRidge().fit(X[i : i + 2], X[i : i + 2, 0]) for i in range(0, 40, 2)]
    assert closest_likeness(merge(sites), X[::2] - X[1::2]) < 0.9


@pytest.mark.parametrize("suffix", ["skcl", "pickle"])
def test_rows_that_format_2_held_are_rotated_on_loading(suffix, tmp_path):
    data = lzma.decompress((MORE / f"many-rows.{suffix}.xz").read_bytes())
    (tmp_path / "model").write_bytes(data)
    model = load(tmp_path / "model") if suffix == "skcl" else pickle.loads(data)
    assert closest_likeness(model, stored.WIDE) < 0.7
    with np.load(MORE / "expected.npz") as expected:
        X = stored.WIDE[:24]
        assert_allclose(model.predict(X), expected["many-rows"], atol=1e-9)
        model.partial_fit(X[stored.TASK == 2], stored.Y[stored.TASK == 2], 2)
        assert_allclose(model.predict(X), expected["many-rows, continued"], atol=1e-8)


def test_a_count_sketch_of_format_2_goes_on_as_it_did():
    model, late = load(MORE / "count-sketch.skcl"), stored.TASK == 2
    assert all(each.any(axis=1).all() for each in arrays_in(model) if each.shape == (30, 3))
    model.partial_fit(stored.TABLE[late], stored.Y[late], 2)
    with np.load(MORE / "expected.npz") as expected:
        assert_allclose(model.predict(stored.TABLE), expected["count-sketch, continued"])
