"""Stored models on stand-ins open in every later release, and predict as they did."""

import pickle

import numpy as np
import pytest
import stored_stand_ins as stored
from numpy.testing import assert_allclose

from sklearn_cl import load
from sklearn_cl._storage import FORMAT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def opened(name, version, suffix="skcl"):
    path = stored.FOLDER / f"format-{version}" / "stand-ins" / f"{name}.{suffix}"
    return load(path) if suffix == "skcl" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("suffix", ["skcl", "pickle"])
@pytest.mark.parametrize("version", range(3, FORMAT + 1))
@pytest.mark.parametrize("name", stored.MAKERS)
def test_it_predicts_as_it_did(name, version, suffix):
    with np.load(stored.FOLDER / f"format-{version}" / "stand-ins" / "expected.npz") as expected:
        for what, found in stored.answers(name, opened(name, version, suffix)).items():
            assert_allclose(found, expected[f"{name}, {what}"], rtol=1e-6, atol=1e-9)
