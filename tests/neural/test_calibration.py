"""The temperature of a net's probabilities."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import sklearn_cl as cl
from sklearn_cl.neural._outputs import TEMPERATURES


def test_the_losses_are_cross_entropies_with_smoothed_labels(rng):
    X, y, weight = rng.normal(size=(18, 3)), np.arange(18) % 4, rng.random(18)
    model = cl.ContinualMLPClassifier(hidden_layer_sizes=8, max_epochs=20, alpha=0, random_state=0)
    outputs = model.fit(X, y, sample_weight=weight).decision_function(X)
    smoothed = 0.9 * np.eye(4)[y] + 0.1 / 4
    expected = [
        -weight @ np.sum(smoothed * log_softmax(outputs / t, axis=1), axis=1) for t in TEMPERATURES
    ]
    assert_allclose(model._state.calibration_losses, expected)
    assert model._state.model.temperature == TEMPERATURES[np.argmin(expected)]
