"""A module gets from these estimators what it would get from a plain training loop."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from modules import Recurrent, Transformer, cnn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from skorch.callbacks import Callback
from torch import nn

import sklearn_cl as cl
from sklearn_cl.neural._devices import CPU
from sklearn_cl.neural._user_net import UserNet

X, Y = make_blobs(120, 8, centers=4, center_box=(-2, 2), cluster_std=0.3, random_state=0)
TOKENS = (np.arange(120 * 6).reshape(120, 6) % 5 + 2 * Y[:, None]) % 12
NET = {"max_epochs": 3, "batch_size": 32, "random_state": 0, "device": "cpu"}
PENALTIES = ["ewc", "sketch", "exact", "kfac"]


def single():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))


def fit(module, rows=X, **options):
    return cl.ContinualNetClassifier(module, **NET | options).fit(rows, Y, task_id=Y // 2)


class WithBuffers(nn.Module):
    def __init__(self, layout=torch.sparse_coo):
        super().__init__()
        self.register_buffer("turn", torch.polar(torch.ones(4), torch.rand(4)))
        self.register_buffer("graph", torch.rand(8, 8).triu().to_sparse(layout=layout))
        self.first, self.head = nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, x):
        turned = torch.view_as_complex(x.reshape(-1, 4, 2)) * self.turn
        return self.head(
            self.first((self.graph @ torch.view_as_real(turned).flatten(1).T).T).tanh()
        )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_complex_and_sparse_buffers_keep_their_type_and_values(layout, tmp_path):
    module = WithBuffers(layout)
    model = fit(module)
    cl.save(model, tmp_path / "model")
    for each in (
        model,
        cl.load(tmp_path / "model", module=WithBuffers),
        pickle.loads(pickle.dumps(model)),
    ):
        assert torch.equal(each.module_.turn, module.turn)
        assert each.module_.graph.layout == layout
        assert torch.equal(each.module_.graph.to_dense(), module.graph.to_dense())
        assert_array_equal(each.decision_function(X), model.decision_function(X))


class HalfPrecision(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu"):
            return super().forward(x)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_autocast_inside_forward(penalty):
    def make():
        return HalfPrecision(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))

    model = fit(make, penalty=penalty, max_epochs=20, replay_size=20)
    assert [layer.is_factored for layer in model._state.model.layers] == [True, True]
    assert model.score(X, Y) > 0.9


class Dtypes(Callback):
    def on_train_begin(self, net, **_):
        self.seen = set()
        layer = next(part for part in net.module_.modules() if isinstance(part, nn.Linear))
        layer.register_forward_hook(lambda part, _, z: self.seen.add((part.training, z.dtype)))


@pytest.mark.parametrize(
    "model", [cl.ContinualMLPClassifier(hidden_layer_sizes=16), cl.ContinualNetClassifier(single)]
)
def test_autocast_around_a_call_speeds_training_and_spares_the_curvature(model):
    spy = Dtypes()
    model = clone(model).set_params(callbacks=[spy], **NET | {"max_epochs": 25})
    with torch.autocast("cpu"):
        assert model.fit(X, Y, task_id=Y // 2).score(X, Y) > 0.9
        assert torch.is_autocast_enabled("cpu")
    assert spy.seen == {(True, torch.bfloat16), (False, torch.float32)}


def with_dropout():
    return nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.3), nn.ReLU(), nn.Linear(16, 4))


@pytest.mark.parametrize(
    ("module", "rows"), [(with_dropout, X), (Recurrent, TOKENS), (Transformer, TOKENS)]
)
def test_seeded_fits_in_threads_agree_and_leave_torch_as_it_was(module, rows):
    def switches():
        backends = torch.backends
        flags = backends.cudnn.enabled, backends.mkldnn.enabled, backends.cuda.flash_sdp_enabled()
        return flags, torch.get_rng_state().tolist()

    def scores(_):
        model = fit(module, rows, penalty="sketch", sketch_size=4, max_epochs=2)
        return model.decision_function(rows)

    before, alone = switches(), scores(None)
    with ThreadPoolExecutor(4) as threads:
        for each in threads.map(scores, range(4)):
            assert_array_equal(each, alone)
    assert switches() == before


@pytest.mark.parametrize("penalty", PENALTIES)
def test_weights_and_gradients_are_contiguous(penalty):
    seen = []

    def note(part, _):
        tensors = [t for p in part.parameters(False) for t in (p, p.grad) if t is not None]
        seen.extend(tensor.is_contiguous() for tensor in tensors)

    with nn.modules.module.register_module_forward_pre_hook(note):
        images = np.tile(X, 8).reshape(-1, 1, 8, 8)
        fit(lambda: cnn(2), images, penalty=penalty, max_epochs=1).predict(images)
        cl.ContinualMLPClassifier(hidden_layer_sizes=4, penalty=penalty, **NET).fit(X, Y).predict(X)
    assert len(seen) > 100
    assert all(seen)


def test_a_module_is_tried_on_the_device_where_it_will_run(monkeypatch):
    class Seen(Exception):
        pass

    class OnItsDevice(nn.Linear):
        def forward(self, x):
            raise Seen(x.device.type, self.weight.device.type)

    # The meta device has no generator to seed.
    monkeypatch.setattr(torch, "Generator", lambda _, real=torch.Generator: real())
    for name in "_get_state", "_set_state":
        monkeypatch.setattr(f"sklearn_cl.neural._devices.{name}", lambda *_: None)
    with pytest.raises(Seen, match="'meta', 'meta'"):
        UserNet.build(
            OnItsDevice(8, 2), {}, X, (8,), np.random.default_rng(0), torch.device("meta")
        )


def test_a_net_in_float64_stays_off_mps():
    mps, network = torch.device("mps"), fit(single)._state.model
    assert network.device_for(mps) == mps
    assert replace(network, theta=network.theta.astype(float)).device_for(mps) == CPU


@pytest.mark.parametrize("penalty", ["l2", "layerwise", *PENALTIES])
def test_a_float32_net_makes_no_float64_tensor_on_its_device(penalty):
    """Arrays are converted on the host, so nothing of theirs may be moved while it is float64."""
    moved = set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            is_move = function is torch.Tensor.to or "device" in (kwargs or {})
            moved.update([result.dtype] if is_move and isinstance(result, torch.Tensor) else [])
            return result

    with Watch():
        fit(single, penalty=penalty, replay_size=8, damping=0.1, alpha=0.1).predict(X)
    assert torch.float32 in moved
    assert torch.float64 not in moved


def test_a_regressors_module_grows_to_several_targets():
    model = cl.ContinualNetRegressor(lambda: nn.Linear(8, 1), penalty="ewc", **NET)
    assert model.fit(X, X[:, :3], task_id=Y // 2).predict(X).shape == (120, 3)
