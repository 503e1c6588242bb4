"""Groups against plain float64 moments, and what rehearsal does for a net."""

import pickle

import numpy as np
import pytest
import torch
from modules import Recurrent, cnn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs

import sklearn_cl as cl
from sklearn_cl.neural._devices import CPU
from sklearn_cl.neural._rows import DeviceRows, Scaling
from sklearn_cl.neural.memory._groups import Groups, cut
from sklearn_cl.neural.memory._rehearsal import Ranges, Rehearsal, Sampler

X, Y = make_blobs(600, 4, centers=12, random_state=0)
Y %= 4
NET = {"hidden_layer_sizes": (24, 24), "max_epochs": 40, "random_state": 0, "device": "cpu"}


def small(**options):
    return cl.ContinualMLPClassifier(**NET | options)


def groups_of(model):
    found = [memory for memory in model._state.memories if isinstance(memory, Rehearsal)]
    return found[0].groups if found else None


def covariance(groups, place):
    return groups.directions[place].T @ groups.directions[place]


@pytest.mark.parametrize(("n_rows", "width"), [(60, 5), (60, 100), (400, 100)])
def test_a_group_has_its_rows_moments_and_leading_directions(rng, n_rows, width):
    rows = rng.normal(size=(n_rows, width)) * 0.5 ** np.arange(width) + 3
    weight, members = rng.uniform(0.5, 2, n_rows), rng.integers(2, size=n_rows)
    groups = Groups.of(torch.tensor(rows), weight, members, members, rank=3)
    for place in range(2):
        own, share = rows[members == place], weight[members == place]
        exact = np.cov(own.T, aweights=share, bias=True)
        values, vectors = np.linalg.eigh(exact)
        assert_allclose(groups.weights[place], share.sum())
        assert_allclose(groups.means[place], np.average(own, axis=0, weights=share))
        assert_allclose(groups.variances[place], exact.diagonal(), atol=1e-12)
        leading = vectors[:, -3:] * values[-3:] @ vectors[:, -3:].T
        assert_allclose(covariance(groups, place), leading, atol=1e-6)


def test_pooling_and_halving_keep_the_moments(rng):
    rows, members = torch.tensor(rng.normal(size=(90, 4))), np.arange(90) // 60
    weight, zeros = rng.uniform(0.5, 2, 90), np.zeros(90, int)
    whole, parts = (Groups.of(rows, weight, zeros, each, 4) for each in (zeros, members))
    low, high = whole.halves()
    for found in parts[[0]].pooled(parts[[1]], 4), low.pooled(high, 4):
        assert_allclose(found.means, whole.means)
        assert_allclose(found.variances, whole.variances)
        assert_allclose(covariance(found, 0), covariance(whole, 0), atol=1e-12)


@pytest.mark.parametrize("rows", [X, np.zeros_like(X), np.tile(X, 20)])
def test_groups_are_of_one_class_and_of_the_size_asked(rows, rng):
    members = cut(torch.tensor(rows), Y, 20, rng)
    assert 20 <= np.bincount(members).min() <= np.bincount(members).max() < 40
    assert all(len(set(Y[members == each])) == 1 for each in set(members))
    within = sum(np.var(rows[members == each], axis=0).sum() for each in set(members))
    assert within / len(set(members)) <= rows.var(axis=0).sum() / 4


def test_drawn_rows_have_the_old_rows_moments_and_kinds_of_value(rng):
    rows = np.column_stack([X, 1.4 * (rng.random(600) < 0.3)])
    tensor, weight = torch.tensor(rows), np.where(Y == 0, 5.0, 1.0)
    groups = Groups.of(tensor, weight, Y, cut(tensor, Y, 20, rng), rank=2)
    inputs = DeviceRows(rows, np.arange(600), Scaling(), np.float64, CPU)
    drawn, _, shares = Sampler(groups, Ranges.of(tensor), inputs).draw(40_000, rng)
    drawn = drawn.numpy()
    assert set(drawn[:, -1]) == {0, 1.4}
    assert (drawn.min(axis=0) >= rows.min(axis=0)).all()
    assert_allclose(np.average(drawn, 0, shares), np.average(rows, 0, weight), atol=0.1)
    assert_allclose(np.cov(drawn.T, aweights=shares), np.cov(rows.T, aweights=weight), atol=0.7)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "hinge"])
def test_it_holds_old_classes_with_no_penalty_at_all(loss):
    model = small(penalty="none", loss=loss, max_epochs=25)
    assert model.fit(X, Y, task_id=Y).score(X, Y) < 0.5
    assert model.set_params(rehearsal=True).fit(X, Y, task_id=Y).score(X, Y) > 0.95


def test_it_lets_a_net_learn_features_for_late_classes(rng):
    rows = rng.uniform(-1, 1, (3000, 6))
    y = np.where(rows[:, 0] < 0, rows[:, 1] > 0, 2 + (rows[:, 2] * rows[:, 3] > 0))
    train, test = slice(2000), slice(2000, None)
    on, off = (
        small(rehearsal=each).fit(rows[train], y[train], task_id=y[train] // 2)
        for each in ("auto", False)
    )
    assert on.score(rows[test], y[test]) > max(off.score(rows[test], y[test]) + 0.1, 0.88)


def test_it_holds_a_regressors_other_regions_and_a_multilabel_targets(rng):
    rows = np.sort(rng.uniform(-3, 3, (600, 1)), axis=0)
    task, options = np.arange(600) // 200, NET | {"penalty": "none", "rehearsal": True}
    y = 100 + 10 * np.sin(2 * rows[:, 0])
    regressor = cl.ContinualMLPRegressor(
        **options | {"max_epochs": 150, "hidden_layer_sizes": "auto"}
    )
    assert regressor.fit(rows, y, task_id=task).score(rows, y) > 0.9
    labels = np.hstack([np.abs(rows) > 2, rows > 0]).astype(int)
    assert small(**options).fit(rows, labels, task_id=task).score(rows, labels) > 0.8


def test_it_draws_images_for_a_module(digits):
    images, y = digits[0].reshape(-1, 1, 8, 8), digits[2]
    images, y = images[y < 4], y[y < 4]
    model = cl.ContinualNetClassifier(cnn, penalty="none", rehearsal=True, max_epochs=25)
    assert model.set_params(random_state=0).fit(images, y, task_id=y // 2).score(images, y) > 0.9


def test_tokens_are_not_rehearsed():
    tokens = np.arange(600 * 6).reshape(600, 6) % 12
    model = cl.ContinualNetClassifier(Recurrent, penalty="sketch", sketch_size=2, max_epochs=1)
    with pytest.raises(ValueError, match="integer tokens"):
        model.set_params(rehearsal=True).fit(tokens, Y)
    model.set_params(penalty="kfac", sketch_size=None, rehearsal="auto")
    assert groups_of(model.fit(tokens[:40], Y[:40])) is None


@pytest.mark.parametrize(
    "options",
    [{"penalty": name} for name in ["none", "l2", "layerwise", "ewc", "sketch"]]
    + [{"damping": 0}, {"replay_size": 5}, {"parametrization": "ntk", "hidden_layer_sizes": 8}],
    ids=str,
)
def test_named_baselines_do_not_rehearse(options):
    assert groups_of(small(max_epochs=1, **options).fit(X[:200], Y[:200])) is None


def test_the_default_rehearses():
    assert groups_of(small(max_epochs=1).fit(X[:200], Y[:200]))


def test_lam_and_decay_weigh_drawn_rows():
    def outputs(**options):
        return small(max_epochs=5, **options).fit(X, Y, task_id=Y // 2).decision_function(X)

    assert_array_equal(outputs(lam=0), outputs(penalty="none"))
    assert_array_equal(outputs(decay=0, alpha=0), outputs(penalty="none", decay=0, alpha=0))
    groups = groups_of(small(max_epochs=1, decay=0.5).fit(X, Y, task_id=Y))
    assert_allclose(np.bincount(groups.classes, groups.weights), 150 * 0.5 ** np.arange(4)[::-1])


def test_no_group_hides_too_few_rows():
    y = np.repeat([0, 1, 2], [585, 11, 4])
    groups = groups_of(small(max_epochs=1, min_group_size=30).fit(X, y))
    assert groups.counts[groups.classes == 0].min() >= 30
    assert groups.counts[groups.classes == 1].tolist() == [11]
    assert not groups.directions[groups.classes == 1].any()
    assert 2 not in groups.classes


def test_single_rows_join_old_groups():
    model = small(max_epochs=1).fit(X[:500], Y[:500])
    for row in range(500, 520):
        model.partial_fit(X[[row]], Y[[row]])
    groups, units = groups_of(model), model._state.model.input_scaling
    assert groups.counts.min() >= 19.5
    assert_allclose(groups.weights.sum(), 520)
    assert_allclose(groups.weights @ groups.means / 520, units.apply(X[:520]).mean(0), atol=1e-4)


@pytest.mark.parametrize("estimator", [cl.ContinualMLPClassifier, cl.ContinualMLPRegressor])
def test_memory_is_flat_over_many_tasks(estimator, rng):
    model, sizes = estimator(**NET | {"max_epochs": 1}, max_groups=12), []
    for task in range(40):
        rows = rng.normal(task / 8, size=(45, 3))
        model.partial_fit(rows, np.arange(45) % 2, task)
        sizes.append(model.memory_bytes_)
        if task == 14:
            early = len(pickle.dumps(model))
    assert len(set(sizes[15:])) == 1
    assert len(groups_of(model)) == 12
    assert_allclose(groups_of(model).weights.sum(), 40 * 45)
    assert len(pickle.dumps(model)) - early < 25 * 75  # an id, a digest and a loss for each task


def test_automatic_rehearsal_takes_the_room_that_is_left():
    model = small(max_epochs=1)
    bare, full = (clone(model).set_params(rehearsal=r).fit(X, Y) for r in (False, "auto"))
    limit = (bare.memory_bytes_ + full.memory_bytes_) / 2
    model.set_params(max_memory_bytes=limit).fit(X, Y)
    assert bare.memory_bytes_ < model.memory_bytes_ <= limit
    with pytest.raises(ValueError, match="max_groups"):
        model.set_params(rehearsal=True).fit(X, Y)
