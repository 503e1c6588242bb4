"""torch's meta device holds no values, so it refuses any read by the host and any mixed device."""

from functools import partial

import numpy as np
import pytest
import torch
from modules import cnn
from sklearn.datasets import make_blobs

import sklearn_cl as cl
from sklearn_cl.neural import _rows
from sklearn_cl.neural._derivatives import Jacobian
from sklearn_cl.neural._devices import CPU
from sklearn_cl.neural.memory import WeightedRows
from sklearn_cl.neural.training._objective import Batches, QuadraticPenalty

META = torch.device("meta")
X, Y = make_blobs(200, 64, centers=4, random_state=0)
MLP = partial(cl.ContinualMLPClassifier, hidden_layer_sizes=8)
MODELS = [
    *(MLP(penalty=name) for name in ["l2", "layerwise", "ewc", "sketch", "exact", "kfac"]),
    MLP(sketch_size=3, replay_size=10),
    MLP(loss="log_loss"),
    cl.ContinualMLPRegressor(hidden_layer_sizes=8),
    cl.ContinualNetClassifier(cnn, penalty="kfac", head="trained"),
    cl.ContinualNetClassifier(cnn, penalty="lwf", transform=torch.neg),
    MLP(penalty="si"),
]


class Checked(Exception):
    pass


def an_epoch_on_meta(network, call, jacobian, memories, settings, plan, code, margin_scale):
    """Stands in for training. All that an epoch touches is made anew on the meta device."""
    module, inputs = network.to_module(META), network.device_rows(call.X, call.rows, META)
    inputs.preload()
    jacobian = Jacobian(module, jacobian.loss, inputs, call.weight, network.n_outputs)
    if settings.penalty in {"lwf", "si"}:
        memories = memories.before_training(jacobian, memories.context(call, settings, network))
    for memory in memories.members:
        if getattr(memory, "teacher", None):
            vars(memory)["teacher"] = network.to_module(META)
    context = memories.context(call, settings, network)
    penalty = QuadraticPenalty(module, memories.terms(context), 1.0, 0.1, 1.0)
    extra = memories.extra_rows(context, jacobian, code)
    targets, rows = inputs.as_tensor(code(call.targets)), np.arange(len(call.rows))
    rng = call.rng("batches")
    for batch in Batches(inputs, targets, call.weight, rows, 50, rng, extra, settings.transform):
        assert {each.device for each in (*batch, batch.weight)} == {META}
        memories.penalty.gradient(module, jacobian.loss, WeightedRows(*batch, batch.weight))
        penalty.add_gradient(1)
    raise Checked(len(extra))


@pytest.mark.parametrize(
    ("model", "are_resident"),
    # How rows reach the device bears only on the batches: plain, with extra rows, or transformed.
    [(model, True) for model in MODELS] + [(MODELS[i], False) for i in (0, 5, 6, 10)],
)
def test_an_epoch_stays_on_its_device(model, are_resident, monkeypatch):
    rows = X.reshape(-1, 1, 8, 8) if hasattr(model, "module") else X
    model.set_params(max_epochs=1, device=CPU, random_state=0).fit(rows[Y < 2], Y[Y < 2])
    monkeypatch.setattr(_rows, "_MAX_RESIDENT_BYTES", 2**20 * are_resident)
    monkeypatch.setattr("sklearn_cl.neural._backend.train_module", an_epoch_on_meta)
    with pytest.raises(Checked) as checked:
        model.partial_fit(rows[Y >= 2], Y[Y >= 2], 1)
    assert bool(checked.value.args[0]) == (model.penalty == "kfac")


def test_blocks_that_torch_has_cached_count_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (100, 1000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 900)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 200)
    assert _rows._room_for_rows(torch.device("cuda")) == 400
