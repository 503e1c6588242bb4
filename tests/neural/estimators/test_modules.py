"""The estimators that take the user's own module."""

import pickle
import warnings
from copy import deepcopy

import numpy as np
import pytest
import torch
from modules import Recurrent, Transformer, cnn, lazy_mlp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Freezer
from torch import nn

from sklearn_cl import ContinualNetClassifier, ContinualNetRegressor, TaskSequence
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.model_selection import evaluate_stream

RNG = np.random.default_rng(0)
Y = np.arange(60) % 3
IMAGES = RNG.normal(size=(3, 1, 8, 8))[Y] + RNG.normal(scale=0.5, size=(60, 1, 8, 8))
TOKENS = 1 + np.where(RNG.random((60, 6)) < 0.6, 3 * Y[:, None], RNG.integers(11, size=(60, 6)))
PENALTIES = ["none", "l2", "layerwise", "ewc", "sketch", "exact", "kfac"]


def net(module=cnn, **options):
    defaults = {"max_epochs": 3, "random_state": 0, "device": "cpu", "head": "trained"}
    return ContinualNetClassifier(module, **defaults | options)


def built(make=cnn, *args):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make(*args)


def assert_same_state(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_cnn_learns_digits_two_at_a_time(digits):
    X, X_test, y, y_test = digits
    train = make_split_tasks(X[y < 6].reshape(-1, 1, 8, 8), y[y < 6], 3)
    test = train.with_data(X_test[y_test < 6].reshape(-1, 1, 8, 8), y_test[y_test < 6])
    model = net(module__channels=8, max_epochs=20)
    assert evaluate_stream(model, train, test).scores[-1].mean() > 0.9
    assert evaluate_stream(model.set_params(penalty=None), train, test).scores[-1].mean() < 0.6


def test_a_transformer_learns_a_late_class_from_tokens():
    model = net(Transformer, module__width=16, max_epochs=40)
    assert model.fit(TOKENS, Y, task_id=Y // 2).score(TOKENS, Y) > 0.85
    assert model.set_params(penalty=None).fit(TOKENS, Y, task_id=Y // 2).score(TOKENS, Y) < 0.6
    with pytest.raises(ValueError, match="integer tokens"):
        model.predict(TOKENS + 0.5)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("module", "X"), [(cnn, IMAGES), (Transformer, TOKENS)])
def test_dropout_is_seeded_and_a_pickle_goes_on_identically(module, X, penalty):
    before = torch.get_rng_state()
    model = net(module, penalty=penalty, sketch_size=4, max_epochs=1)
    model.partial_fit(X[Y < 2], Y[Y < 2], 0)
    copy = pickle.loads(pickle.dumps(model))
    assert torch.equal(before, torch.get_rng_state())
    with torch.random.fork_rng():
        torch.manual_seed(1)
        copy.partial_fit(X, Y, 1)
    assert_array_equal(model.partial_fit(X, Y, 1).decision_function(X), copy.decision_function(X))


def test_the_users_object_is_untouched():
    module = built()
    module[7].eval()
    before, modes = deepcopy(module), [part.training for part in module.modules()]
    model = net(module).fit(IMAGES, np.arange(60) % 4, task_id=Y)
    assert_same_state(module, before)
    assert [part.training for part in module.modules()] == modes
    assert all(parameter.grad is None for parameter in module.parameters())
    expected = model.decision_function(IMAGES)
    trained = model.module_
    assert_allclose(trained(torch.tensor(IMAGES).float()).detach(), expected, atol=1e-6)
    for changed in (module, trained):
        for values in changed.state_dict().values():
            values.zero_()
    assert_array_equal(model.decision_function(IMAGES), expected)


@pytest.mark.parametrize("penalty", PENALTIES[1:])
def test_only_unprotected_training_moves_batchnorm_statistics(penalty):
    plain = net(penalty=None, max_epochs=1).fit(IMAGES, Y)
    model = net(penalty=penalty, sketch_size=4, max_epochs=1).fit(IMAGES, Y)
    assert_same_state(model.module_, plain.module_)
    mean = plain.module_[1].running_mean
    assert torch.equal(model.partial_fit(IMAGES + 3, Y, 1).module_[1].running_mean, mean)
    assert not torch.equal(plain.partial_fit(IMAGES + 3, Y, 1).module_[1].running_mean, mean)


def test_stages_keep_their_own_statistics():
    model = net(penalty=None, keep_snapshots=True)
    first = model.partial_fit(IMAGES, Y, 0).decision_function(IMAGES)
    model.partial_fit(IMAGES + 3, Y, 1)
    assert_array_equal(next(model.staged_decision_function(IMAGES)), first)


def test_batchnorm_takes_a_call_of_one_row():
    module = built(lambda: nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2)))
    assert net(module).fit([[1, 2]], ["a"]).predict([[1, 2]]) == ["a"]


@pytest.mark.parametrize("penalty", ["ewc", "sketch", "kfac"])
def test_frozen_parameters_stay_and_cost_nothing(penalty):
    module = built()
    module[:8].requires_grad_(False)
    model = net(module, penalty=penalty, alpha=1.0, rehearsal=False).fit(IMAGES, Y, task_id=Y)
    assert_same_state(model.module_[:8], module[:8])
    head = net(module[8], penalty=penalty, rehearsal=False)
    head.fit(RNG.normal(size=(60, 32)), Y, task_id=Y)
    assert model.memory_bytes_ == head.memory_bytes_


def test_callbacks_see_the_modules_own_names():
    module = built()
    trained = net(module, callbacks=[Freezer("4.*")]).fit(IMAGES, Y).module_
    assert_same_state(trained[4], module[4])
    assert not torch.equal(trained[0].weight, module[0].weight)


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_a_final_softmax_is_skipped(last):
    plain, ended = (
        net(module, max_epochs=1).fit(IMAGES, Y, task_id=Y).decision_function(IMAGES)
        for module in (built(), built().append(last))
    )
    assert_array_equal(ended, plain)


@pytest.mark.parametrize("last", [nn.Tanh(), nn.Unflatten(1, (3, 1))])
def test_without_an_output_layer_the_error_asks_for_classes(last):
    model = net(built().append(last), max_epochs=20)
    with pytest.raises(ValueError, match=r"3 outputs for 2 classes.*pass all classes"):
        model.partial_fit(IMAGES[Y < 2], Y[Y < 2], 0)
    model.partial_fit(IMAGES[Y < 2], Y[Y < 2], 0, classes=[0, 1, 2]).partial_fit(IMAGES, Y, 1)
    assert model.score(IMAGES, Y) > 0.9
    assert model.fit(IMAGES, Y, task_id=Y // 2).score(IMAGES, Y) > 0.8


def test_a_head_without_factors_is_still_the_output_layer():
    module = built()
    nn.utils.parametrizations.weight_norm(module[8])
    net_ = net(module).fit(IMAGES, Y)._state.model
    assert [layer.name[0] != "8" for layer in net_.layers] == net_.is_hidden.tolist()


def test_nothing_moves_a_recurrent_layers_weights(monkeypatch):
    """Under cuDNN, ``flatten_parameters`` would copy them out of the vector that is trained."""

    def repack(layer):
        for weight in layer.parameters() if torch.backends.cudnn.enabled else ():
            weight.data = weight.data.clone()

    expected = net(Recurrent, penalty="l2").fit(TOKENS, Y).decision_function(TOKENS)
    monkeypatch.setattr(nn.LSTM, "flatten_parameters", repack)
    found = net(Recurrent, penalty="l2").fit(TOKENS, Y).decision_function(TOKENS)
    assert_array_equal(found, expected)


def test_a_regressor_that_ends_in_a_sigmoid_gets_y_as_it_is():
    X = RNG.normal(size=(100, 2))
    model = ContinualNetRegressor(lambda: lazy_mlp().append(nn.Sigmoid()), alpha=0, random_state=0)
    assert model.fit(X, 1 / (1 + np.exp(X[:, 0]))).score(X, 1 / (1 + np.exp(X[:, 0]))) > 0.95


def test_module_arguments_are_searched():
    model = TaskSequence(net(max_epochs=10, module__n_outputs=1))
    search = GridSearchCV(model, {"estimator__module__channels": [1, 8]}, cv=2).fit(IMAGES, Y)
    assert search.best_estimator_.estimator_.module_[0].out_channels == 8
    assert clone(search.best_estimator_).estimator.get_params()["module__n_outputs"] == 1
    with pytest.raises(TypeError, match="module__channels"):
        net(channels=2).fit(IMAGES, Y)


@pytest.mark.parametrize("convert", [torch.tensor, np.ndarray.tolist, np.asfortranarray, np.uint8])
def test_containers_of_images(convert):
    X = np.abs(IMAGES).round()
    expected = net().fit(X, Y).decision_function(X)
    assert_array_equal(net().fit(convert(X), Y).decision_function(convert(X)), expected)


def test_a_regressor_gets_one_output_per_target():
    X = RNG.normal(size=(100, 3))
    y = np.c_[X[:, 0], 100 * X[:, 1]]
    model = ContinualNetRegressor(lazy_mlp, random_state=0).fit(X, y, task_id=X[:, 2] > 0)
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (net(), IMAGES[:, 0], r"cannot run on rows of shape \(8, 8\)"),
        (net(Transformer), TOKENS + 20, "int64: index out of range"),
        (net(nn.Flatten), IMAGES, "no parameter"),
        (net(dict), IMAGES, "must give a torch.nn.Module"),
        (net(built(), module__channels=2), IMAGES, "Pass the class"),
        (net(built().append(nn.Flatten(0))), IMAGES, "one row of scores per row"),
    ],
)
def test_mistakes_are_named(model, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, Y)
    assert not hasattr(model, "module_")


def test_the_module_and_the_shape_cannot_change_between_calls():
    model = net().fit(IMAGES, Y)
    with pytest.raises(ValueError, match=r"earlier ones had \(1, 8, 8\)"):
        model.predict(IMAGES.reshape(60, 8, 8, 1))
    with pytest.raises(ValueError, match="module__"):
        model.set_params(module__channels=2).partial_fit(IMAGES, Y, 1)


def test_the_host_reads_nothing_back_at_each_step(monkeypatch):
    """Each of these methods would make the host wait for a GPU."""
    reads = []
    for name in ("item", "tolist", "cpu", "__float__", "__int__", "__bool__"):
        real = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, f=real: reads.append(1) or f(t))

    def numpy(tensor, *, force=False, real=torch.Tensor.numpy):
        reads.extend([1] * force)  # unforced, it takes only what is on the host already
        return real(tensor, force=force)

    monkeypatch.setattr(torch.Tensor, "numpy", numpy)

    def count(batch_size):
        reads.clear()
        net(batch_size=batch_size, replay_size=9, alpha=1.0).fit(IMAGES, Y, task_id=Y // 2)
        return len(reads)

    assert 0 < count(4) == count(10)


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@needs_gpu
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(
    ("module", "X"), [(cnn, IMAGES), (Transformer, TOKENS), (Recurrent, TOKENS)]
)
def test_a_module_from_a_gpu_goes_on_learning_on_a_cpu(module, X, penalty):
    model = net(module, penalty=penalty, device="cuda", replay_size=6).fit(X, Y, task_id=Y // 2)
    stored = pickle.dumps(model.set_params(device="cpu"))
    assert b"cuda" not in stored
    on_gpu = model.set_params(device="cuda").decision_function(X)
    assert_allclose(pickle.loads(stored).decision_function(X), on_gpu, atol=1e-2)
    assert pickle.loads(stored).partial_fit(X, Y, 2).tasks_ == [0, 1, 2]


@needs_gpu
@pytest.mark.parametrize("replay_size", [0, 9])
@pytest.mark.parametrize("room", [0, 2**30])
def test_a_gpu_is_not_waited_for_at_each_step(monkeypatch, recwarn, room, replay_size):
    monkeypatch.setattr("sklearn_cl.neural._rows._room_for_rows", lambda device: room)

    def count(batch_size):
        recwarn.clear()
        model = net(batch_size=batch_size, replay_size=replay_size, device="cuda")
        model.fit(IMAGES, Y, task_id=Y // 2)
        return len(recwarn)

    warnings.simplefilter("always")
    torch.cuda.set_sync_debug_mode("warn")
    try:
        count(10)
        assert 0 < count(4) == count(10)
    finally:
        torch.cuda.set_sync_debug_mode("default")
