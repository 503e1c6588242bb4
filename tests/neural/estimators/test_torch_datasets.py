"""X as a torch Dataset, its workers, and ``transform``."""

import multiprocessing
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from modules import Transformer, cnn
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import config_context
from sklearn.model_selection import GridSearchCV
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

import sklearn_cl as cl
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold, evaluate_stream

RNG = np.random.default_rng(0)
Y = np.arange(120) % 4
X = np.float32(RNG.normal(size=(4, 1, 8, 8))[Y] + RNG.normal(scale=0.5, size=(120, 1, 8, 8)))
# The workers are forked from a process that has threads, and may outnumber the cores.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded", "ignore:This DataLoader")


class Items(Dataset):
    def __init__(self, change=lambda x, index: x, length=None):
        self.change, self.length, self.n_reads = change, length or len(X), 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.n_reads += 1
        return self.change(torch.tensor(X[index % len(X)]), index), Y[index % len(X)]


def jittered(x, index):
    return x + 0.1 * torch.randn_like(x)


def net(module=cnn, **options):
    defaults = {
        "max_epochs": 4,
        "batch_size": 32,
        "random_state": 0,
        "device": "cpu",
        "head": "solved",
    }
    return cl.ContinualNetClassifier(module, **defaults | options)


@pytest.mark.parametrize("penalty", ["auto", "kfac", "sketch", "ewc", "mas", "si"])
def test_every_penalty_learns_from_pairs(penalty):
    model = net(penalty=penalty, sketch_size=4, replay_size=8).fit(Items(), task_id=Y // 2)
    assert model.score(Items()) == model.score(X, Y) > 0.9


def test_items_may_be_rows_alone_or_tokens_or_go_to_any_estimator():
    flat, tokens = (
        X.reshape(len(X), -1),
        torch.tensor(3 * Y[:, None] + RNG.integers(3, size=(120, 4))),
    )
    assert net(Transformer).fit(TensorDataset(tokens), Y).score(tokens, Y) > 0.9
    assert (
        cl.ContinualMLPClassifier(max_epochs=20, random_state=0).fit(Items()).score(flat, Y) > 0.9
    )
    pairs = TensorDataset(torch.tensor(flat), torch.tensor(flat[:, 0]))
    regressor = cl.ContinualNetRegressor(lambda: nn.Linear(64, 1), random_state=0)
    for model in regressor, cl.ContinualRidge():
        assert model.fit(pairs).score(pairs, flat[:, 0]) > 0.9


def test_it_is_read_at_each_epoch_and_once_for_the_head():
    items = Items()
    net(max_epochs=7).partial_fit(items, Y, 0)
    assert 7 * 0.9 + 1 <= items.n_reads / len(X) <= 7 + 1.1


def test_workers_change_nothing_and_the_global_generator_is_left_alone():
    with torch.random.fork_rng():
        for _ in range(2):  # each fit reads one item to learn its shape, before it has any seed
            Items(jittered)[0]
        expected = torch.get_rng_state()
    alone = net(max_epochs=2).fit(Items(jittered), Y, task_id=Y // 2)
    model = net(n_jobs=2, max_epochs=2).fit(Items(jittered), Y, task_id=Y // 2)
    assert_array_equal(model.decision_function(X), alone.decision_function(X))
    assert torch.equal(torch.get_rng_state(), expected)
    unjittered = net(max_epochs=2).fit(Items(), Y, task_id=Y // 2)
    assert not np.array_equal(alone.decision_function(X), unjittered.decision_function(X))
    assert not multiprocessing.active_children()


def test_memory_does_not_grow_with_the_items():
    def peak(length):
        items = Items(lambda x, index: x.repeat(1, 8, 8), length)
        module = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(64, 4), nn.Linear(4, 2))
        tracemalloc.start()
        net(module, max_epochs=1, penalty="lwf").fit(items, np.resize(Y, length))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(2400) - peak(600) < 0.05 * 1800 * 64 * 64 * 4


def raising(x, index):
    if index == 77:
        raise OSError("the file is cut short")
    return x


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (raising, r"^Item 77 .*OSError: the file is cut short"),
        (lambda x, i: x[:, 1:] if i == 77 else x, r"^Item 77 .* shape \(1, 7, 8\).*resize"),
        (lambda x, i: x * np.nan if i == 77 else x, "^Item 77 .*NaN"),
        (lambda x, i: {"image": x} if i == 77 else x, "^Item 77 .*gives a dict"),
    ],
)
def test_a_bad_item_is_named_and_nothing_is_lost(change, message, n_jobs):
    model = net(max_epochs=1).partial_fit(X, Y, 0).set_params(n_jobs=n_jobs)
    before = model.decision_function(X)
    with pytest.raises((TypeError, ValueError), match=message):
        model.partial_fit(Items(change), Y, 1)
    assert not multiprocessing.active_children()
    assert model.tasks_ == [0]
    assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (DataLoader(Items()), r"loader\.dataset"),
        (type("Endless", (IterableDataset,), {"__iter__": None})(), "__getitem__"),
        (TensorDataset(torch.tensor(X)), "not pairs.*Pass y"),
        (Subset(Items(), []), "no items"),
    ],
)
def test_what_cannot_be_read_gets_the_remedy(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        net().partial_fit(rows, None, 0)


def test_an_image_is_read_as_channels_between_0_and_1():
    pixels = np.uint8(np.clip(128 + 40 * X, 0, 255))
    images = Items(lambda x, index: Image.fromarray(pixels[index, 0]))
    model = net().fit(images)
    assert_allclose(
        model.decision_function(images), model.decision_function(pixels / 255), atol=1e-4
    )


class Folder(Items):
    """What is relied on of torchvision's ``DatasetFolder``."""

    target_transform = None

    def __init__(self, classes):
        super().__init__()
        self.classes, self.samples = classes, [("path", label) for label in Y]


def test_folders_give_their_labels_unread_and_may_not_renumber_them(monkeypatch):
    torchvision = SimpleNamespace(DatasetFolder=Folder)
    monkeypatch.setitem(sys.modules, "torchvision.datasets.folder", torchvision)
    first, other = Folder(list("abcd")), Folder(list("axyz"))
    assert_array_equal(make_split_tasks(Subset(first, range(2, 9)), n_tasks=1)[0][1], Y[2:9])
    assert first.n_reads == 1
    model = net(max_epochs=1).partial_fit(first, None, 0)
    for call in model.partial_fit, model.score:
        with pytest.raises(ValueError, match=r"label 1 .*'x'.*'b'.*data\.classes"):
            call(other)


def test_streams_and_searches_read_nothing_ahead():
    train = make_split_tasks(items := Items(), n_tasks=2)
    rows, y, task = train.stack()
    assert items.n_reads == len(X) + 1  # for the labels and the shape
    result = evaluate_stream(net(), *train.train_test_split(), reference=True)
    assert min(*result.scores[-1], *result.reference_scores[-1]) > 0.8

    seen = []

    def scoring(model, rows, y):
        seen.append(rows)
        return model.score(rows, y)

    scorer = make_continual_scorer("average_score", scoring)
    search = GridSearchCV(net(), {"lam": [1.0]}, scoring=scorer, cv=TaskKFold(2))
    with config_context(enable_metadata_routing=True):
        assert search.fit(rows, y, task_id=task).best_score_ > 0.8
    assert {type(each) for each in seen} == {type(rows)}
    assert GridSearchCV(net(), {"lam": [1.0]}, cv=2).fit(Items()).best_score_ > 0.8


def test_tensors_of_any_type_serve_as_every_argument():
    tensors = torch.tensor(X, requires_grad=True), torch.tensor(Y), torch.tensor(Y // 2)
    weight = torch.ones(len(X), dtype=torch.bfloat16)
    model = net().partial_fit(*tensors, sample_weight=weight)
    assert model.tasks_ == [0, 1]
    assert model.score(*tensors[:2]) == net().fit(X, Y, task_id=Y // 2).score(X, Y)


@pytest.mark.parametrize("batch_size", [32, None])
def test_a_transform_is_seeded_and_sees_each_training_batch_afresh(batch_size, tmp_path):
    sizes, rows, before = [], X.copy(), torch.get_rng_state()

    def noisy(batch):
        sizes.append(len(batch))
        assert batch.abs().max() < 10
        return batch.add_(torch.rand(1) + 4)

    options = {"transform": noisy, "batch_size": batch_size, "head": "trained", "alpha": 0}
    model = net(**options).fit(rows, Y)
    scores = model.decision_function(X)
    assert sum(sizes) == 4 * len(X)
    assert_array_equal(rows, X)
    assert torch.equal(torch.get_rng_state(), before)
    assert_array_equal(net(**options).fit(X, Y).decision_function(X), scores)
    cl.save(model, tmp_path / "model")
    assert_array_equal(
        cl.load(tmp_path / "model", module=cnn, transform=None).decision_function(X), scores
    )


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x: torch.cat([x, x]), r"transform turned .* into shape \(\d+, 1, 8, 8\)"),
        (lambda x: (x, x), "into a tuple"),
        (lambda x: x * np.nan, "became NaN.*transform"),
    ],
)
def test_a_bad_transform_is_named_and_nothing_is_lost(transform, message):
    model = net(max_epochs=1).partial_fit(X, Y, 0)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(transform=transform).partial_fit(-X, Y, 1)
    assert_array_equal(model.decision_function(X), before)
