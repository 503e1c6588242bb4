"""The sharpness of a net's probabilities."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from sklearn_cl.neural._calibration import SHARPNESS_GRID, log_losses


def test_the_losses_are_cross_entropies_with_smoothed_labels(rng):
    outputs = rng.normal(size=(18, 4)) * np.geomspace(0.1, 1e3, 18)[:, None]
    targets, weight = rng.integers(4, size=18), rng.random(18)
    smoothed = 0.9 * np.eye(4)[targets] + 0.1 / 4
    expected = [
        -np.average(np.sum(smoothed * log_softmax(s * outputs, axis=1), axis=1), weights=weight)
        for s in SHARPNESS_GRID
    ]
    assert_allclose(log_losses(outputs, targets, weight), expected)
