"""What a solved model needs beside its weights in order to predict."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..features import is_growing
from ._settings import RidgeSettings
from ._state import RidgeState
from .holdout import TemperatureLosses
from .sums import Readout


def concluded(state: RidgeState, settings: RidgeSettings) -> RidgeState:
    model = replace(state.model, features=state.features if is_growing(state.features) else None)
    if state.labels is not None:
        model = replace(model, readout=_readout(state, settings))
    if isinstance(state.held_out, TemperatureLosses):
        model = replace(
            model, temperature=state.held_out.temperature(_of_class_means(model.readout))
        )
        model = replace(
            model, calibration=state.calibration(model.temperature, settings.is_balanced)
        )
    return replace(state, model=model)


def _readout(state: RidgeState, settings: RidgeSettings) -> Readout | None:
    """Old rows cannot be weighed anew, so balanced classes are a matter of reading the outputs."""
    readout, coef = state.model.readout, state.model.coef
    if readout and readout.fitted is not None:
        return replace(readout, is_balanced=settings.is_balanced)
    if not settings.is_balanced:
        return None
    shares, fitted = np.asarray(state.class_totals) / state.total_weight, None
    if state.has_one_class_per_row and state.is_ridge_on_all_rows and settings.fit_intercept:
        memory: Any = state.memories[0]
        fitted = (memory.curvature.dot(coef) + state.ridge * coef) @ coef.T / (4 * memory.weight)
    return Readout(shares, fitted, is_balanced=True, is_multilabel=not state.has_one_class_per_row)


def _of_class_means(readout: Readout | None) -> TemperatureLosses | None:
    """Old rows were never scored against late classes. But a class's rows lose no less than their
    mean does, as the log loss is convex, and that mean is known.
    """
    if readout is None or readout.fitted is None or readout.is_met.sum() < 2:
        return None
    is_met, (matrix, offsets) = readout.is_met, readout.affine
    shares = readout.shares[is_met]
    outputs = 2 * (readout.fitted[is_met] / shares[:, None] + readout.shares) - 1
    weight = np.ones(len(shares)) if readout.is_balanced else shares
    scores = (outputs @ matrix + offsets)[:, is_met]
    return TemperatureLosses.of(scores, np.eye(len(shares), dtype=bool), weight, 0)
