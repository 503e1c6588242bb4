"""Probabilities for the ridges and the nets, whose scores are no logits.

A temperature scales the scores, and an offset for each class gives a rare one its own rate. Both
are fitted to rows that were held out, from summaries that add up and decay.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from .._storage import record
from .._typing import Array
from .rows import block_slices

# Stored models hold sums in these bins of a margin, so they are part of the format.
_EDGES = np.sinh(np.linspace(-7, 7, 113)) / 100
# Set by hand: how hard an offset, and the log of the factor on the temperature, are drawn to 0.
_OFFSET_PULL = 0.02
_PULL_AMONG_MANY = 2.0
_SLOPE_PULL = 1.0
# Rules of thumb. Offsets need this many held-out rows of yes and of no, in a mix of classes that
# differs from all rows' by at most this much in total variation.
_LEAST_ROWS = 10
_MAX_SHIFT = 0.1
# What is left of a margin, where an offset would overturn the prediction.
_SLIVER = 1e-3


@record("calibration")
class Calibration(NamedTuple):
    """The logits are slope·outputs + offsets."""

    slope: float
    offsets: Array


@record("margin_counts")
@dataclass(frozen=True, eq=False)
class MarginCounts:
    """For each output, a histogram of how far held-out rows scored it above the others."""

    sums: Array
    """In each bin: the rows, those of them that were of the class, and their summed margins."""
    n_rows: float
    """How many were scored, whatever they weigh."""

    @classmethod
    def of(
        cls,
        scores: Array,
        is_own: Array,
        weight: Array,
        totals: Array,
        n_rows: float,
        temperature: float | None,
    ) -> Self:
        """Count a sample of a call's rows, whose classes weigh ``totals`` in the whole call.

        Without a temperature, each score is a label's own margin.
        """
        margins = scores
        if temperature is not None:
            margins, sampled = _margins(scores, temperature), weight @ is_own
            weight = weight * (is_own @ (totals / np.where(sampled > 0, sampled, 1)))
        shape = scores.shape[1], len(_EDGES) + 1
        bins = (np.searchsorted(_EDGES, margins) + shape[1] * np.arange(shape[0])).ravel()
        parts = (weight[:, None] * each for each in (np.ones_like(margins), is_own, margins))
        sums = [np.bincount(bins, part.ravel(), shape[0] * shape[1]) for part in parts]
        return cls(np.reshape(sums, (3, *shape)), n_rows)

    def scaled(self, factor: float) -> Self:
        return type(self)(factor * self.sums, factor * self.n_rows)

    def __add__(self, other: Self) -> Self:
        """Margins over other classes mean something else once there is one more."""
        if self.sums.shape != other.sums.shape:
            return other
        return type(self)(self.sums + other.sums, self.n_rows + other.n_rows)

    def calibration(self, temperature: float, shares: Array | None) -> Calibration | None:
        """``shares`` are the classes' of all rows, or None for a multilabel target."""
        n_rows, n_own, totals = self.sums * (self.n_rows / (self.sums[0, 0].sum() or 1))
        count, own = n_rows[0].sum(), n_own.sum(axis=1)
        is_known = np.minimum(own, count - own) >= _LEAST_ROWS
        if shares is not None and count:
            is_known &= np.abs(own / count - shares).sum() / 2 <= _MAX_SHIFT
        if not (temperature and is_known.any()):
            return None
        rows = np.flatnonzero(is_known)
        if shares is not None and len(own) == 2:  # whose margins mirror each other
            rows = rows[-1:]
        logits = totals[rows] / np.maximum(n_rows[rows], 1e-300) / temperature
        # Among many classes the margins hang on the temperature, which so must stay.
        is_free = shares is None or len(own) == 2
        factor, fitted = _logistic_fit(logits, n_rows[rows], n_own[rows], is_free)
        offsets = np.zeros(len(own))
        offsets[rows] = fitted if is_free else fitted * (1 - own[rows] / count)
        return Calibration(factor / temperature, offsets)


def temperature_losses(
    scores: Array,
    is_own: Array,
    weight: Array,
    temperatures: Array,
    *,
    smoothing: float = 0.0,
    stray: float = 0.0,
) -> Array:
    """Return the weighted sum of the rows' log losses under softmax(scores / T), for each T.

    These sums add up over calls, so the best temperature for a whole stream needs no old rows.
    ``scores`` has shape (n_rows, n_classes), and ``is_own`` marks each row's class in it.
    ``smoothing`` spreads that share of each label over all classes, as Platt scaling does.
    ``stray`` is the share of labels that are taken to be random, which bounds a row's loss.
    """
    # Classes come first, as numpy sums along a short last axis slowly.
    below_top = np.ascontiguousarray((scores - scores.max(axis=1, keepdims=True)).T)
    wanted = np.sum(below_top, axis=0, where=is_own.T)
    if smoothing:
        wanted = (1 - smoothing) * wanted + smoothing * below_top.mean(axis=0)
    losses = np.empty(len(temperatures))
    for block in block_slices(len(temperatures), 16 * scores.size):
        some = temperatures[block, None]
        log_chances = wanted / some - np.log(np.exp(below_top / some[..., None]).sum(axis=1))
        if stray:
            log_chances = np.log(np.exp(log_chances) + stray / len(below_top))
        losses[block] = -log_chances @ weight
    return losses


def keep_prediction_likeliest(logits: Array, scores: Array, is_multilabel: bool) -> Array:
    """Change the logits as little as makes them agree with what the ``scores`` predict."""
    if is_multilabel:
        return np.where((logits > 0) == (scores > 0), logits, _SLIVER * scores)
    if scores.shape[1] < 2:
        return logits
    best = np.arange(len(scores)), scores.argmax(axis=1)
    logits, ordered = logits.copy(), np.sort(scores)
    own, logits[best] = logits[best], -np.inf
    lead = np.minimum(ordered[:, -1] - ordered[:, -2], 1e6)
    logits[best] = np.maximum(own, logits.max(axis=1) + _SLIVER * lead)
    return logits


def _margins(scores: Array, temperature: float) -> Array:
    """Return each score less the soft maximum of the others."""
    logits = scores / temperature
    nothing = np.full((len(scores), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :0:-1]]), axis=1)[:, ::-1]
    return scores - temperature * np.logaddexp(before, after)


def _logistic_fit(logits: Array, n_rows: Array, n_own: Array, is_free: bool) -> tuple[float, Array]:
    """Fit an offset for each class, and if ``is_free`` one factor on all logits.

    Each array has a row for each class, and a column for each bin of margins.
    """
    pulls = np.r_[_SLOPE_PULL, np.full(len(logits), _OFFSET_PULL if is_free else _PULL_AMONG_MANY)]
    # Classes differ widely in their rows. In these units the loss bends alike along each unknown.
    bends = n_own * (n_rows - n_own) / np.maximum(n_rows, 1e-300)
    units = (np.r_[np.sum(bends * logits**2), bends.sum(axis=1)] + 1) ** -0.5
    units[0] *= is_free

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        unknowns = units * point  # the log of the factor, and then the offsets
        scaled = np.exp(unknowns[0]) * logits
        z = scaled + unknowns[1:, None]
        loss = -np.sum(n_own * log_expit(z) + (n_rows - n_own) * log_expit(-z))
        errors = n_rows * expit(z) - n_own
        gradient = np.r_[np.sum(errors * scaled), errors.sum(axis=1)] + pulls * unknowns
        return loss + pulls @ unknowns**2 / 2, units * gradient

    start = np.zeros(len(units))
    best = units * minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    return float(np.exp(best[0])), best[1:]
