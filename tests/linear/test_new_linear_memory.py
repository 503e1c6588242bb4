"""A memory that is defined here alone, with no edit to the package."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeClassifier

from sklearn_cl import ContinualRidgeClassifier, load, save
from sklearn_cl._storage import record
from sklearn_cl.curvature import Exact
from sklearn_cl.linear._memory import PENALTIES, LinearMemory, Quadratic


@record("tests.raw_moments")
@dataclass(frozen=True, eq=False)
class RawMoments(LinearMemory):
    """Keeps Σ w·x·xᵀ, with a 1 appended to x."""

    moments: np.ndarray

    @classmethod
    def start(cls, width, settings):
        return cls(np.zeros((width + 1, width + 1)))

    @property
    def nbytes(self):
        return self.moments.nbytes

    @property
    def old_weight(self):
        return self.moments[-1, -1]

    def decayed(self, factor):
        return RawMoments(self.moments * factor)

    def quadratic(self, context):
        mean = self.moments[-1, :-1] / (self.old_weight or 1)
        scatter = self.moments[:-1, :-1] - self.old_weight * np.outer(mean, mean)
        return Quadratic((Exact(scatter, is_factor=False),), mean, self.old_weight)

    def with_rows(self, new, context):
        mean = np.append(new.mean, 1)
        added = np.pad(new.scatter.gram(), (0, 1)) + new.weight * np.outer(mean, mean)
        return RawMoments(self.moments + added)


def test_it_trains_decays_meets_a_late_class_and_is_saved(rng, monkeypatch, tmp_path):
    monkeypatch.setitem(PENALTIES, "raw", RawMoments)
    X, y, task = rng.normal(size=(60, 4)), np.repeat([0, 1, 2, 3], 15), np.repeat([0, 0, 1, 2], 15)
    model = ContinualRidgeClassifier(penalty="raw", decay=0.5, alpha=0)
    save(model.fit(X[:45], y[:45], task_id=task[:45]), tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(X[45:], y[45:], 2)
    expected = RidgeClassifier(alpha=0).fit(X, y, 0.5 ** (2 - task))
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-10)
    assert (model.penalty_, model.memory_bytes_) == ("raw", 200)
