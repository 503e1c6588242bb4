"""``head="solved"``, what "auto" chooses, and pretrained modules."""

import pickle

import numpy as np
import pytest
import torch
from modules import cnn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss
from torch import nn

import sklearn_cl as cl
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.model_selection import evaluate_stream
from sklearn_cl.neural import _devices, _tuned
from sklearn_cl.neural._solved_head import ClassMoments, carry_moments
from sklearn_cl.neural._user_module import looks_trained

RNG = np.random.default_rng(0)
Y = np.arange(240) % 4
X = RNG.normal(size=(4, 1, 8, 8))[Y] + RNG.normal(size=(240, 1, 8, 8))
WEIGHT = RNG.uniform(1, 3, 240)


def net(module=cnn, **options):
    defaults = {"max_epochs": 3, "random_state": 0, "device": "cpu", "head": "solved"}
    return cl.ContinualNetClassifier(module, **defaults | options)


def built(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make()


def frozen():
    module = built(cnn).double().requires_grad_(False)
    module[-1].requires_grad_()
    return module


def test_it_is_the_discriminant_of_all_rows_however_they_came():
    features = frozen().eval()[:-1](torch.tensor(X)).numpy()
    totals = np.bincount(Y, WEIGHT)
    means = np.array([np.average(features[c == Y], 0, WEIGHT[c == Y]) for c in range(4)])
    covariance = np.cov((features - means[Y]).T, aweights=WEIGHT, ddof=0)
    shrinkage = (_tuned.SHRINKAGE + 32 / WEIGHT.sum()) * np.trace(covariance) / 32
    inverse = np.linalg.inv(covariance + shrinkage * np.eye(32))
    gaps = features[:, None] - means
    expected = np.log(totals) - np.einsum("nci,ij,ncj->nc", gaps, inverse, gaps) / 2
    for task in None, Y // 2, np.arange(240) // 7:
        found = 8 * net(frozen()).fit(X, Y, task_id=task, sample_weight=WEIGHT).decision_function(X)
        assert_allclose(found - found[:, :1], expected - expected[:, :1], atol=1e-8)


def test_a_frozen_encoder_takes_one_pass():
    module, counts = frozen(), []
    module[0].register_forward_hook(lambda _, __, output: counts.append(len(output)))
    model = net(module, max_epochs=50).partial_fit(X, Y, 0)
    counts.clear()
    assert model.partial_fit(-X, Y + 4, 1).history_ == []
    assert sum(counts) == len(X)


def test_moments_are_carried_through_a_linear_change_and_its_noise():
    old, new = (
        RNG.normal(size=(2, 20_000, 3)) + RNG.normal(size=(2, 4, 3))[:, np.arange(20_000) % 4]
    )
    classes, weight, matrix = np.arange(20_000) % 4, np.ones(20_000), RNG.normal(size=(3, 3))

    def moments(rows):
        return ClassMoments.of(rows, classes, weight, 4)

    def moved(rows):
        return rows @ matrix + 5 + RNG.normal(size=rows.shape)

    found = carry_moments(moments(old), moments(np.c_[new, moved(new)]))
    expected = moments(moved(old))
    assert_allclose(found.means, expected.means, atol=0.08)
    assert_allclose(found.scatter / 20_000, expected.scatter / 20_000, atol=0.12)


def test_a_cnn_keeps_old_classes_without_their_rows(digits):
    images, test_images = (rows.reshape(-1, 1, 8, 8) for rows in digits[:2])
    train = make_split_tasks(images, digits[2], 5)
    test, model = train.with_data(test_images, digits[3]), net(module__channels=16, max_epochs=8)
    result = evaluate_stream(model, train, test)
    assert (result.estimator.penalty_, result.estimator.head_) == ("lwf", "solved")
    assert result.scores[-1].mean() > 0.9
    outputs = result.estimator.module_(torch.tensor(test_images).float()).detach()
    assert_allclose(outputs, result.estimator.decision_function(test_images), atol=1e-4)


@pytest.mark.parametrize(
    ("penalty", "loss"),
    [(penalty, "log_loss") for penalty in ("none", "ewc", "kfac", "si", "lwf")]
    + [(penalty, "squared_error") for penalty in ("sketch", "mas", "lwf")],
)
def test_it_goes_with_any_penalty_and_through_a_file(penalty, loss, tmp_path):
    model = net(penalty=penalty, loss=loss, head="solved", sketch_size=4, max_epochs=2)
    model.partial_fit(X[Y < 2], Y[Y < 2], 0)
    cl.save(model, tmp_path / "model")
    copies = cl.load(tmp_path / "model", module=cnn), pickle.loads(pickle.dumps(model))
    expected = model.partial_fit(X[Y >= 2], Y[Y >= 2], 1).predict_proba(X)
    assert np.mean(expected.argmax(axis=1) == Y) > 0.7
    for each in copies:
        assert_array_equal(each.partial_fit(X[Y >= 2], Y[Y >= 2], 1).predict_proba(X), expected)
    assert not hasattr(clone(model), "memory_bytes_")


def test_a_last_layer_without_a_bias_gets_one(tmp_path):
    def make():
        return cnn()[:-1].append(nn.Linear(32, 2, bias=False))

    model = net(make).fit(X, Y, task_id=Y // 2)
    assert model.module_[-1].bias.shape == (4,)
    cl.save(model, tmp_path / "model")
    assert_array_equal(
        cl.load(tmp_path / "model", module=make).predict_proba(X), model.predict_proba(X)
    )


def test_probabilities_are_calibrated_although_the_net_overfits():
    rows, y = make_classification(2000, 30, n_informative=4, flip_y=0.2, random_state=0)
    model = cl.ContinualMLPClassifier(head="solved", penalty="lwf", alpha=0, random_state=0)
    model.fit(rows[:1000], y[:1000])
    assert model.score(rows[:1000], y[:1000]) > 0.95
    chances = model.predict_proba(rows[1000:])
    # The hundred rows that it is calibrated on fix the accuracy only to within 0.1.
    assert abs(chances.max(axis=1).mean() - model.score(rows[1000:], y[1000:])) < 0.12
    assert log_loss(y[1000:], chances) < np.log(2)


def test_classes_without_rows_with_one_row_and_with_no_weight_left():
    model = net(frozen(), decay=0).partial_fit(X[:2], Y[:2], 0, classes=[0, 1, 2, 3])
    assert_array_equal(model.predict(X[:2]), Y[:2])
    assert set(model.predict(100 * X)) <= {0, 1}
    assert set(model.partial_fit(X[Y >= 2], Y[Y >= 2], 1).predict(X)) == {2, 3}


def test_balanced_classes_have_equal_priors():
    is_kept = (Y == 0) | ((Y == 1) & (np.arange(240) < 24))
    shares = [
        net(frozen(), class_weight=weights).fit(X[is_kept], Y[is_kept]).predict(X[Y == 1]).mean()
        for weights in (None, "balanced")
    ]
    assert shares[0] < shares[1]


def test_small_calls_do_not_undo_a_large_one(digits):
    images, test_images = (rows.reshape(-1, 1, 8, 8) for rows in digits[:2])
    y, is_old = digits[2], digits[2] < 8
    model = net(module__channels=16, max_epochs=8).partial_fit(images[is_old], y[is_old], 0)
    for task, rows in enumerate(np.array_split(np.flatnonzero(y == 8)[:24], 3), 1):
        model.set_params(max_epochs="auto").partial_fit(images[rows], y[rows], task)
    assert model.score(test_images[digits[3] < 9], digits[3][digits[3] < 9]) > 0.94


@pytest.mark.parametrize(
    ("module", "y", "message"),
    [
        (built(cnn).append(nn.Tanh()), Y % 3, "does not end in a trained Linear.*head='trained'"),
        (cnn, np.c_[Y == 0, Y > 1], "several labels"),
    ],
)
def test_where_no_head_can_be_solved_auto_trains_one(module, y, message):
    model = net(module, head="auto").fit(X, y)
    assert (model.penalty_, model.head_, model.loss_) == ("kfac", "trained", "squared_error")
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(head="solved").fit(X, y)
    assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize(
    ("module", "rows", "given", "expected"),
    [
        (cnn, X, {}, "kfac trained squared_error"),
        (cnn, X, {"penalty": "ewc"}, "ewc solved log_loss"),
        (cnn, X, {"penalty": "si", "head": "trained"}, "si trained log_loss"),
        (frozen(), X, {}, "lwf solved log_loss"),
        (lambda: cnn().insert(0, nn.Conv2d(3, 1, 1)), X.repeat(3, 1), {}, "lwf solved log_loss"),
        (
            lambda: cnn().insert(0, nn.AvgPool2d(5)),
            X.repeat(5, 2).repeat(5, 3),
            {},
            "lwf solved log_loss",
        ),
    ],
)
def test_what_auto_chooses(module, rows, given, expected):
    model = net(module, **{"head": "auto"} | given).fit(rows, Y)
    assert [model.penalty_, model.head_, model.loss_] == expected.split()


def test_the_moments_count_against_the_budget():
    size = net().fit(X, Y).memory_bytes_
    assert size > 8 * 32**2
    net(max_memory_bytes=size).fit(X, Y)
    with pytest.raises(ValueError, match="head='solved' on 32 features"):
        net(max_memory_bytes=size - 1).fit(X, Y)


def test_a_last_layer_of_another_size_is_made_anew():
    module = built(lambda: cnn(n_outputs=50))
    nn.init.constant_(module[-1].bias, -7)
    assert net(module, head="trained").fit(X, Y).module_[-1].bias.abs().max() < 1


def test_pretrained_weights_are_told_from_fresh_ones_and_move_little(digits):
    fresh = built(lambda: nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)))
    options = {"max_epochs": 15, "learning_rate": 0.01, "head": "trained", "penalty": None}
    trained = net(fresh, **options).fit(digits[0], digits[2]).module_
    assert looks_trained(trained)
    assert not looks_trained(fresh)

    def moved(module):
        after = net(module, head="solved").fit(digits[0], digits[2] % 3).module_
        return (after[0].weight - module[0].weight).norm() / module[0].weight.norm()

    assert moved(trained) < 0.1 * moved(fresh)


class Wide(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.flatten = flatten
        self.convolutions = nn.Sequential(
            nn.Conv2d(2, 96, 1), nn.Conv2d(96, 96, 3), nn.MaxPool2d(3)
        )
        self.head = nn.Linear(384, 2)

    def forward(self, x):
        return self.head(self.flatten(self.convolutions(x)))


@pytest.mark.parametrize("has_instructions", [False, True])
@pytest.mark.parametrize("takes_any_layout", [False, True])
def test_layout_and_precision_suit_the_module_and_the_device(
    takes_any_layout, has_instructions, monkeypatch
):
    monkeypatch.setattr(_devices, "_has_instructions", lambda: has_instructions)
    monkeypatch.setattr(_devices, "_MIN_PRODUCT", 1)
    module, seen = (
        built(lambda: Wide(nn.Flatten() if takes_any_layout else lambda z: z.view(len(z), -1))),
        set(),
    )

    def note(part, _, z):
        seen.update([(z.is_contiguous(), z.dtype)] if part.training else [])

    module.convolutions.register_forward_hook(note)
    rows = X[:40].repeat(2, axis=1)
    model = net(module, max_epochs=1).fit(rows, Y[:40], task_id=Y[:40] // 2)
    assert seen == {(not takes_any_layout, torch.bfloat16 if has_instructions else torch.float32)}
    assert model.score(rows, Y[:40]) > 0.9
