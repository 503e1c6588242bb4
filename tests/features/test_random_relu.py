"""RandomReLUFeatures, and the closed form's ``features``."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier, RandomReLUFeatures
from sklearn_cl._core import rows as row_blocks


def test_random_features_have_the_arc_cosine_kernel():
    features = RandomReLUFeatures(200_000, random_state=0).fit_transform([[2, 0], [0, 2]])
    assert features.min() == 0
    assert_allclose(features @ features.T / 200_000, [[1, 1 / np.pi], [1 / np.pi, 1]], atol=0.02)


def test_features_are_fitted_on_the_first_task_and_frozen(rng):
    X, y = rng.normal(size=(40, 3)) + np.arange(40)[:, None], rng.normal(size=40)
    scaler = StandardScaler()
    model = ContinualRidge(features=scaler).fit(X, y, task_id=np.arange(40) // 10)
    assert not hasattr(scaler, "mean_")
    scaled = scaler.fit(X[:10]).transform(X)
    assert_allclose(model.predict(X), Ridge().fit(scaled, y).predict(scaled), atol=1e-8)
    with pytest.raises(ValueError, match=r"features was .*with_std=True"):
        model.set_params(features__with_std=False).partial_fit(X, y)


@pytest.mark.parametrize("penalty", ["exact", "sketch"])
def test_features_are_applied_in_blocks(rng, monkeypatch, penalty):
    sizes = []
    spy = FunctionTransformer(lambda rows: sizes.append(len(rows)) or np.tile(rows, 10))
    monkeypatch.setattr(row_blocks, "_BLOCK_VALUES", 300)
    X = rng.normal(size=(100, 3))
    ContinualRidge(features=spy, penalty=penalty).fit(X, X[:, 0]).predict(X)
    assert max(sizes) == 10


def test_features_take_text_frames_and_missing_values():
    text = ContinualRidgeClassifier(features=HashingVectorizer(n_features=2**16))
    text.partial_fit(["the cat purrs", "the dog barks"], ["cat", "dog"], 0)
    text.partial_fit(np.array(["a cow moos"]), ["cow"], 1)
    assert_array_equal(
        text.predict(pd.Series(["barks", "cow", "cat purrs"])), ["dog", "cow", "cat"]
    )

    frame = pd.DataFrame({"site": list("abab"), "size": [1, np.nan, 2, 1]})
    mixed = make_column_transformer((OneHotEncoder(), ["site"]), (SimpleImputer(), ["size"]))
    model = ContinualRidgeClassifier(features=mixed, penalty="sketch", random_state=0)
    assert_array_equal(model.fit(frame, [0, 1, 0, 1]).predict(frame), [0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"features\(X\) contains NaN"):
        ContinualRidge(features=StandardScaler()).fit(frame[["size"]], [0, 1, 0, 1])


def test_features_take_ragged_and_mixed_lists():
    tokens = [["a"], ["b", "c"], ["a", "a", "d"]]
    model = ContinualRidgeClassifier(features=FeatureHasher(32, input_type="string"))
    assert_array_equal(model.fit(tokens, [0, 1, 0]).predict(tokens), [0, 1, 0])
    rows = [["a", 1.0], ["c", 2.0]]
    model.set_params(
        features=make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough")
    )
    assert_array_equal(model.fit(rows, [0, 1]).predict(rows), [0, 1])
