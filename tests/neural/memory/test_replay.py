"""The optional buffer of old rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_cl import ContinualMLPClassifier, SketchedJacobianRegressor
from sklearn_cl.neural.memory._replay import choose_rows, draw_keys, herding_order

X, Y = make_blobs([100, 60, 3, 40], 4, random_state=3)


def small(**options):
    defaults = {"hidden_layer_sizes": 24, "max_epochs": 1, "random_state": 0, "device": "cpu"}
    return ContinualMLPClassifier(**defaults | options)


def buffer(model):
    return next((each.buffer for each in model._state.memories if each.has_extra_rows), None)


def test_classes_share_a_buffer_of_fixed_size():
    model, plain, counts = small(replay_size=21), small(rehearsal=False), []
    for label in range(4):
        for each in (model, plain):
            each.partial_fit(X[label == Y], Y[label == Y], label)
        counts.append(np.bincount(buffer(model).targets).tolist())
        arrays = [value for value in vars(buffer(model)).values() if isinstance(value, np.ndarray)]
        assert model.memory_bytes_ - plain.memory_bytes_ == sum(each.nbytes for each in arrays)
    assert [sorted(each) for each in counts[:2]] == [[21], [10, 11]]
    assert counts[2:] == [[9, 9, 3], [6, 6, 3, 6]]  # class 2 has only three rows
    kept = model._state.model.input_scaling.invert(buffer(model).rows)
    distances = np.abs(kept[:, None] - X).sum(axis=2)
    assert distances.min(axis=1).max() < 1e-4  # they are real rows,
    assert len(set(distances.argmin(axis=1))) == 21  # all different,
    assert_array_equal(Y[distances.argmin(axis=1)], buffer(model).targets)  # with their own labels
    assert buffer(model.set_params(replay_size=0).partial_fit(X, Y)) is None


def test_rows_are_drawn_by_weight(rng):
    weight = np.array([1.0, 3.0, 6.0])
    firsts = [choose_rows(np.zeros(3), draw_keys(weight, rng), 1)[0] for _ in range(3000)]
    assert_allclose(np.bincount(firsts) / 3000, weight / 10, atol=0.03)


def test_each_herded_row_brings_the_mean_nearest(rng):
    kernel, mass = rbf_kernel(rng.normal(size=(30, 3))), rng.uniform(0.1, 3, 30)

    def distance(rows):
        gap = np.bincount(rows, minlength=30) / len(rows) - mass / mass.sum()
        return gap @ kernel @ gap

    picked = []
    for _ in range(12):
        picked.append(min(set(range(30)) - set(picked), key=lambda row: distance([*picked, row])))
    order = herding_order(kernel, mass, 12)
    assert order[:12].tolist() == picked
    assert sorted(order) == list(range(30))


@pytest.mark.parametrize("n_rows", [400, 4000])
@pytest.mark.parametrize("seed", range(3))
def test_kept_rows_cover_the_clusters_of_a_class_by_their_weight(n_rows, seed):
    centres = 10 * np.eye(4)
    X, cluster = make_blobs(n_rows, centers=centres, random_state=seed)
    model = small(replay_size=20, penalty=None)
    model.fit(X, np.zeros(n_rows), sample_weight=np.array([1, 1, 3, 5])[cluster])
    kept = model._state.model.input_scaling.invert(buffer(model).rows).argmax(axis=1)
    assert_allclose(np.bincount(kept, minlength=4), [2, 2, 6, 10], atol=1)


@pytest.mark.parametrize(("decay", "share"), [(1, 1 / 2), (0.25, 1 / 5), (0, 0)])
def test_old_and_new_rows_of_a_class_are_kept_by_their_weight(rng, decay, share):
    model = small(replay_size=400, decay=decay, penalty=None)
    model.partial_fit(rng.uniform(-1, 0, (5000, 1)), np.zeros(5000), 0)
    model.partial_fit(rng.uniform(0, 1, (5000, 1)), np.zeros(5000), 1)
    assert_allclose(np.mean(buffer(model).rows < 0), share, atol=0.06)


@pytest.mark.parametrize(("batch_size", "noise"), [(None, 0.03), (8, 0.15)])
def test_a_buffer_that_holds_everything_gives_least_squares_on_all_rows(rng, batch_size, noise):
    X = rng.normal(size=(60, 3))
    task = np.repeat([0, 1, 2], [10, 30, 20])
    y = X[:, 0] * (task - 1) + X[:, 1]
    model = SketchedJacobianRegressor(hidden_layer_sizes=(), penalty=None, alpha=0, decay=0.5)
    model.set_params(replay_size=60, batch_size=batch_size, max_epochs=200, random_state=0)
    expected = LinearRegression().fit(X, y, 0.5 ** (2 - task)).predict(X)
    assert_allclose(model.fit(X, y, task_id=task).predict(X), expected, atol=noise)
    assert np.abs(LinearRegression().fit(X, y).predict(X) - expected).max() > 0.5  # weights matter


@pytest.mark.parametrize("penalty", ["none", "l2", "layerwise", "ewc", "sketch", "exact", "kfac"])
def test_replay_holds_old_classes_beside_any_penalty(penalty):
    model = small(penalty=penalty, replay_size=12, max_epochs=25, batch_size=32)
    assert model.fit(X, Y, task_id=Y).score(X, Y) > 0.95


def test_a_buffer_that_would_not_fit_is_refused():
    with pytest.raises(ValueError, match="smaller replay_size"):
        small(penalty=None, replay_size=100, max_memory_bytes=1000).fit(X, Y)
