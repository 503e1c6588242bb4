"""The temperature of a net's probabilities."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from sklearn_cl.neural._outputs import TEMPERATURES, log_losses


def test_the_losses_are_cross_entropies_with_smoothed_labels(rng):
    outputs = rng.normal(size=(18, 4)) * np.geomspace(0.1, 1e3, 18)[:, None]
    targets, weight = rng.integers(4, size=18), rng.random(18)
    smoothed = 0.9 * np.eye(4)[targets] + 0.1 / 4
    expected = [
        -np.average(np.sum(smoothed * log_softmax(outputs / t, axis=1), axis=1), weights=weight)
        for t in TEMPERATURES
    ]
    assert_allclose(log_losses(outputs, targets, weight), expected)
