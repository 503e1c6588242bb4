"""Stored models on stand-ins open in every later release, and predict as they did."""

import numpy as np
import pytest
import sklearn
import stored_stand_ins as stored
from numpy.testing import assert_allclose

from sklearn_cl._storage._formats import FORMAT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """On so few rows, LightGBM's threads only wait for each other."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.mark.parametrize("suffix", ["skcl", "pickle"])
@pytest.mark.parametrize(
    ("name", "version"),
    [(name, v) for name, first in stored.FIRST_FORMAT.items() for v in range(first, FORMAT + 1)],
)
def test_it_predicts_as_it_did(name, version, suffix):
    if name == "forest" and sklearn.__version__.startswith("1.8."):
        pytest.skip("It is refitted, and the scikit-learn that stored it grows other forests.")
    with np.load(stored.FOLDER / f"format-{version}" / "stand-ins" / "expected.npz") as expected:
        for what, found in stored.answers(name, stored.opened(name, version, suffix)).items():
            # The default learner is fitted once more for its intervals, here and now.
            is_refitted = (name, what) == ("small-calls", "intervals")
            assert_allclose(found, expected[f"{name}, {what}"], atol=0.02 if is_refitted else 1e-6)
