"""In format 2, ``ContinualClassifier`` and ``ContinualRegressor`` were ridges, and open so."""

import pickle

import numpy as np
import pytest
import stored_models as stored
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklearn_cl import ContinualRegressor, ContinualRidge, ContinualRidgeClassifier, load, merge

FOLDER = stored.FOLDER / "format-2" / "more"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def opened(name, suffix="skcl"):
    path = FOLDER / f"{name}.{suffix}"
    with pytest.warns(UserWarning, match="opens as the ContinualRidge.*exact sums"):
        return load(path) if suffix == "skcl" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("suffix", ["skcl", "pickle"])
@pytest.mark.parametrize(
    ("name", "kind", "X"),
    [
        ("unfitted", ContinualRidgeClassifier, stored.TABLE),
        ("default", ContinualRidge, stored.FRAME),
        ("merged", ContinualRidge, stored.FRAME),
        ("nested", ContinualRidgeClassifier, stored.TABLE),
    ],
    ids=["unfitted", "default", "merged", "nested"],
)
def test_it_predicts_and_goes_on_as_it_did(name, kind, X, suffix):
    model, late = opened(name, suffix), stored.TASK == 2
    learners = [model.estimator[-1], model.estimator_[-1]] if name == "nested" else [model]
    assert {type(each) for each in learners} == {kind}
    outputs = getattr(model, "decision_function", model.predict)
    with np.load(FOLDER / "expected.npz") as expected:
        if name != "unfitted":
            assert_allclose(outputs(X), expected[name], atol=1e-9)
        model.partial_fit(X[late], stored.Y[late], 2)
        # One that starts now rounds its columns' ranges, which shows only on rows beyond them.
        rows = late if name == "unfitted" else slice(None)
        assert_allclose(outputs(X)[rows], expected[f"{name}, continued"][rows], atol=1e-5)
    assert type(pickle.loads(pickle.dumps(clone(model)))) is type(model)  # with no more warning


def test_merging_it_with_a_new_default_gives_the_upgrade_step():
    with pytest.raises(TypeError, match='features="auto" and alpha="auto"'):
        merge([ContinualRegressor().fit(stored.FRAME, stored.Y), opened("default")])
