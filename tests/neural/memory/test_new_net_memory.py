"""A memory that is defined here alone, with no edit to the package."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from sklearn_cl import ContinualMLPClassifier, load, save
from sklearn_cl._storage import record
from sklearn_cl.neural.memory import PENALTIES, NetMemory, WeightedRows

X, Y = make_blobs(300, 5, centers=3, random_state=0)


@record("tests.class_means")
@dataclass(frozen=True, eq=False)
class ClassMeans(NetMemory):
    """Keeps each class's sum of rows, and trains on noisy copies of the means."""

    sums: np.ndarray
    totals: np.ndarray

    @classmethod
    def start(cls, network, settings):
        shape = network.n_outputs, network.layers[0].n_inputs
        return cls(np.zeros(shape), np.zeros(shape[0]))

    @property
    def nbytes(self):
        return self.sums.nbytes + self.totals.nbytes

    def decayed(self, factor):
        return replace(self, sums=self.sums * factor, totals=self.totals * factor)

    def grown(self, last, count, moments):
        return ClassMeans(np.pad(self.sums, [(0, count), (0, 0)]), np.pad(self.totals, (0, count)))

    @property
    def has_extra_rows(self):
        return self.totals.any()

    def extra_rows(self, context, jacobian, code):
        def deal(n_batches, n_rows, rng):
            classes = np.repeat(np.flatnonzero(self.totals), 8)
            means = self.sums[classes] / self.totals[classes, None]
            weight = self.totals[classes] / 8 / context.call.weight.sum()
            for _ in range(n_batches):
                rows = means + 0.1 * rng.normal(size=means.shape)
                yield WeightedRows(*map(jacobian.inputs.as_tensor, (rows, code(classes), weight)))

        return [deal]

    def with_rows(self, new, context):
        rows = new.jacobian.inputs.take(np.arange(len(new.groups))).numpy()
        shares = np.eye(len(self.totals))[new.groups].T * context.call.weight
        return ClassMeans(self.sums + shares @ rows, self.totals + shares.sum(axis=1))


@pytest.fixture(autouse=True)
def _in_the_table(monkeypatch):
    monkeypatch.setitem(PENALTIES, "means", ClassMeans)


def one_class_at_a_time(classes, **options):
    model = ContinualMLPClassifier(hidden_layer_sizes=20, max_epochs=40, device="cpu", **options)
    for label in classes:
        model.set_params(random_state=0).partial_fit(X[label == Y], Y[label == Y], label)
    return model


def test_it_trains_and_meets_late_classes():
    assert one_class_at_a_time(range(3), penalty="means").score(X, Y) > 0.95
    assert one_class_at_a_time(range(3), penalty="none").score(X, Y) < 0.5


def test_it_decays_and_is_measured():
    model = one_class_at_a_time(range(3), penalty="means", decay=0.5)
    assert_allclose(model._state.memories[0].totals, [25, 50, 100])
    assert model.memory_bytes_ == 8 * 3 * (5 + 1)
    assert one_class_at_a_time(range(3), penalty="means", decay=0).score(X, Y) < 0.5


def test_it_is_saved(tmp_path):
    model = one_class_at_a_time(range(2), penalty="means")
    save(model, tmp_path / "model")
    copies = load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    expected = model.partial_fit(X[Y == 2], Y[Y == 2], 2).decision_function(X)
    for each in copies:
        assert_array_equal(each.partial_fit(X[Y == 2], Y[Y == 2], 2).decision_function(X), expected)
