"""Probabilities for losses that give none: softmax(sharpness·outputs), fitted on the stream."""

import numpy as np
from scipy.special import log_softmax

from .._typing import Array

SHARPNESS_GRID = np.geomspace(0.25, 16, 49)


def log_losses(outputs: Array, targets: Array, weight: Array) -> Array:
    """Return the rows' mean log loss at each sharpness of the grid. Sums of these need no rows.

    Labels are smoothed as in Platt scaling, so that a few rows cannot argue for certainty.
    """
    n_rows = len(outputs)
    doubt = 2 / (n_rows + 2)
    losses = []
    for sharpness in SHARPNESS_GRID:
        log_p = log_softmax(sharpness * outputs, axis=1)
        by_row = (1 - doubt) * log_p[np.arange(n_rows), targets] + doubt * log_p.mean(axis=1)
        losses.append(-np.average(by_row, weights=weight))
    return np.array(losses)
