"""Probabilities for losses that give none: softmax(outputs / temperature), fitted on the stream."""

import numpy as np

from .._utils.typing import Array

# Stored models hold a loss for each of these, so they are part of the format.
TEMPERATURES = 1 / np.geomspace(0.25, 16, 49)


def log_losses(outputs: Array, targets: Array, weight: Array) -> Array:
    """Return the rows' mean log loss at each of the temperatures. Sums of these need no rows.

    Labels are smoothed as in Platt scaling, so that a few rows cannot argue for certainty.
    """
    n_rows = len(outputs)
    doubt = 2 / (n_rows + 2)
    below_top = np.ascontiguousarray((outputs - outputs.max(axis=1, keepdims=True)).T)
    wanted = (1 - doubt) * below_top[targets, np.arange(n_rows)] + doubt * below_top.mean(axis=0)
    by_row = [np.log(np.exp(s * below_top).sum(axis=0)) - s * wanted for s in 1 / TEMPERATURES]
    return np.average(by_row, axis=1, weights=weight)
