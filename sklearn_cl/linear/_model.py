"""A linear model: its weights, and how its outputs become scores."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg

from .._core.backend import Call
from .._core.calibration import Calibration
from .._storage import record
from .._typing import Array

NOT_THIS_CLASS = -1.0
# A class of a smaller share has no rows, but for rounding.
NO_ROWS = 1e-10
_RANK_TOLERANCE = 1e-8


def code_classes(classes: Array, n_outputs: int) -> Array:
    """Return a classifier's targets, given an output number per row or multilabel booleans."""
    is_own = classes if classes.ndim == 2 else classes[:, None] == np.arange(n_outputs)
    return np.where(is_own, 1.0, NOT_THIS_CLASS)


def targets_of(call: Call) -> Array:
    """Return what the outputs aim at, of shape (n, K)."""
    return call.targets if call.labels is None else code_classes(call.targets, call.n_outputs)


def one_hot_covariance(shares: Array) -> Array:
    return np.diag(shares) - np.outer(shares, shares)


@record("readout")
@dataclass(frozen=True, eq=False)
class Readout:
    """Turns a ridge classifier's outputs, which aim at ±1, into its scores.

    The highest output can hide a class that lies between others. A linear discriminant instead
    measures the distance to each class's mean output, in units of the spread within the classes.
    Both follow from the sums.
    """

    shares: Array
    """Of the rows' weight, for each class. Retired classes have the rest."""
    fitted: Array | None = None
    """For a discriminant: the covariance of the targets with the outputs, coded 0 and 1."""
    is_balanced: bool = False
    is_multilabel: bool = False
    is_passed_over: bool = False
    """Whether the outputs are to be the scores, unless the classes are balanced."""

    @property
    def is_met(self) -> Array:
        return self.shares > NO_ROWS

    @cached_property
    def affine(self) -> tuple[Array, Array]:
        """A matrix and offsets. The scores keep about the scale of the outputs."""
        count, is_met = len(self.shares), self.is_met
        if self.is_multilabel:  # a label applies where it is likelier than on the average row
            is_mixed = is_met & (self.shares < 1 - NO_ROWS) & self.is_balanced
            return np.eye(count), np.where(is_mixed, 1 - 2 * self.shares, 0)
        is_wanted = self.is_balanced or not self.is_passed_over
        if self.fitted is not None and is_met.sum() > 1 and is_wanted:
            matrix, offsets = self._discriminant(np.flatnonzero(is_met))
            slope = self.shares @ (matrix.diagonal() - matrix[:, is_met].mean(axis=1))
            slope *= is_met.sum() / (is_met.sum() - 1)
            if slope > 0:
                return matrix / slope, offsets / slope
        # Dividing by the share itself would let the noise in a rare class's output win.
        gains = np.where(is_met, self.shares, np.inf) ** (-0.5 * self.is_balanced)
        gains /= self.shares @ gains or 1
        return np.diag(gains), gains - 1

    def __call__(self, outputs: Array) -> Array:
        matrix, offsets = self.affine
        return outputs @ matrix + offsets

    def _discriminant(self, met: Array) -> tuple[Array, Array]:
        assert self.fitted is not None
        shares, fitted = self.shares[met], self.fitted[np.ix_(met, met)]
        means = fitted / shares[:, None]
        within = fitted - means.T @ fitted
        if (retired := 1 - shares.sum()) > NO_ROWS**0.5:
            within -= np.outer(*[fitted.sum(axis=0)] * 2) / retired
        turn = linalg.pinvh((within + within.T) / 2, rtol=_RANK_TOLERANCE) @ means.T
        of_met = np.log(shares) * (not self.is_balanced) - np.sum(means.T * turn, axis=0) / 2
        # Some class always scores at least its offset, so one without rows never wins.
        matrix = np.zeros((len(self.shares),) * 2)
        offsets = np.full(len(self.shares), of_met.min() - np.abs(turn).max())
        matrix[np.ix_(met, met)] = turn / 2
        offsets[met] = of_met + (0.5 - shares) @ turn
        return matrix, offsets


@record("linear_model")
@dataclass(frozen=True, eq=False)
class LinearModel:
    """Outputs features·coefᵀ + intercept, with a row of ``coef`` per output."""

    coef: Array
    intercept: Array
    readout: Readout | None = None
    temperature: float = 0.0
    """A classifier's probabilities are softmax(scores / temperature). 0 is none."""
    calibration: Calibration | None = field(default=None, kw_only=True)
    """What takes the temperature's place, once enough rows have been held out."""
    features: Any = None
    """The transformer as it was for these weights, if it is one that grows."""

    def __call__(self, features: Any) -> Array:
        return features @ self.coef.T + self.intercept

    def for_scores(self) -> Self:
        """Fold the read-out into the weights."""
        if self.readout is None:
            return self
        return type(self)(self.readout.affine[0].T @ self.coef, self.readout(self.intercept))

    def add_outputs(self, n_outputs: int) -> Self:
        """Append outputs for classes that no row has had."""
        count = n_outputs - len(self.coef)
        return type(self)(
            np.pad(self.coef, [(0, count), (0, 0)]),
            np.pad(self.intercept, (0, count), constant_values=NOT_THIS_CLASS),
        )

    def pool_outputs(self, members: Array) -> Self:
        """``members`` has a column for each new class, with 1 for the old outputs that it holds."""
        if readout := self.readout:
            fitted = None if readout.fitted is None else members.T @ readout.fitted @ members
            readout = replace(readout, shares=readout.shares @ members, fitted=fitted)
        return replace(
            self,
            coef=members.T @ self.coef,
            intercept=(self.intercept - NOT_THIS_CLASS) @ members + NOT_THIS_CLASS,
            readout=readout,
            calibration=self.calibration if np.array_equal(members, np.eye(len(members))) else None,
        )
