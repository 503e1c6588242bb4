"""``head="solved"``: a last layer that is worked out from the moments of its inputs, the features.

Training moves the features, and the old rows are gone. But the call's own rows can be run through
the net as it was and as it is. A linear map between the two carries the old classes' moments along,
and the last layer is then the linear discriminant of all classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import torch
from scipy import linalg

from .._core.backend import Call
from .._core.checks import check_no_overflow
from .._storage import record
from .._typing import Array
from . import _tuned
from ._devices import to_numpy
from ._flat_module import FlatModule
from ._network import Network
from ._rows import DeviceRows
from .training import Unseen

# The layer gives the discriminant's log odds over this, which puts them within the range of
# the temperatures. Stored models depend on it.
_LOG_ODDS_PER_SCORE = 8.0
# A class that has no rows scores this far below the mean of the others.
_MARGIN_OF_EMPTY_CLASS = 4.0
# Features are summed in blocks of about this many rows, at which BLAS runs at full speed.
_SUMMED_ROWS = 1024


@record("class_moments")
@dataclass(frozen=True, eq=False)
class ClassMoments:
    weights: Array
    """(n_classes,): the total weight of each class's rows."""
    means: Array
    """(n_classes, n_features)."""
    scatter: Array
    """(n_features, n_features): Σ w·r·rᵀ over all rows' distances r from their class's mean."""
    n_rows: float
    """A row of weight 2 counts twice, and a lighter one than 1 still once."""

    @classmethod
    def of(cls, features: Array, classes: Array, weight: Array, n_classes: int) -> Self:
        weights = np.bincount(classes, weight, n_classes)
        sums = np.zeros((n_classes, features.shape[1]))
        np.add.at(sums, classes, features * weight[:, None])
        means = sums / np.where(weights > 0, weights, 1)[:, None]
        rows = (features - means[classes]) * np.sqrt(weight)[:, None]
        return cls(weights, means, rows.T @ rows, float(np.maximum(weight, 1).sum()))

    @classmethod
    def empty(cls, n_classes: int, width: int) -> Self:
        return cls(np.zeros(n_classes), np.zeros((n_classes, width)), np.zeros((width, width)), 0.0)

    def __add__(self, other: Self) -> Self:
        weights, gaps = self.weights + other.weights, other.means - self.means
        shares = other.weights / np.where(weights > 0, weights, 1)
        between = (gaps * np.sqrt(self.weights * shares)[:, None])[self.weights * shares > 0]
        scatter = self.scatter + other.scatter + between.T @ between
        means = self.means + shares[:, None] * gaps
        return type(self)(weights, means, scatter, self.n_rows + other.n_rows)

    def scaled(self, factor: float) -> Self:
        weights = factor * self.weights
        means = self.means * (weights > 0)[:, None]
        return type(self)(weights, means, factor * self.scatter, factor * self.n_rows)

    def padded(self, n_classes: int, width: int) -> Self:
        """Add classes that have no rows, and features that were zero."""
        new_classes, new_features = (0, n_classes - len(self.means)), (0, width - len(self.scatter))
        return type(self)(
            np.pad(self.weights, new_classes),
            np.pad(self.means, [new_classes, new_features]),
            np.pad(self.scatter, new_features),
            self.n_rows,
        )

    def of_last(self, width: int) -> Self:
        """Keep only the last so many features."""
        return replace(self, means=self.means[:, -width:], scatter=self.scatter[-width:, -width:])

    def overall(self) -> tuple[Array, Array]:
        """Return the mean and the covariance of all rows, whatever their class."""
        shares = self.weights / self.weights.sum()
        mean = shares @ self.means
        between = (self.means - mean) * np.sqrt(shares)[:, None]
        return mean, self.scatter / self.weights.sum() + between.T @ between


def carried(old: ClassMoments, pairs: ClassMoments) -> ClassMoments:
    """Move old moments to where training has taken the features.

    ``pairs`` are the moments of rows that hold their old features and then their new ones. The
    change is a ridge regression on the old features, so what those rows do not span stays put.
    What the regression leaves unexplained joins the scatter.
    """
    width, (mean, covariance) = len(old.scatter), pairs.overall()
    before, after = slice(width), slice(width, None)
    of_old, of_both = covariance[before, before], covariance[before, after]
    ridge = _tuned.RIDGE_OF_CARRYING * np.trace(of_old) / pairs.n_rows
    identity = np.eye(width)
    mapping = identity + linalg.solve(
        of_old + (ridge or 1) * identity, of_both - of_old, assume_a="pos"
    )
    explained = mapping.T @ of_both
    scatter = old.scatter + old.weights.sum() * of_old
    scatter = mapping.T @ scatter @ mapping
    scatter += old.weights.sum() * (covariance[after, after] - explained - explained.T)
    means = (old.means - mean[before]) @ mapping + mean[after]
    return replace(old, means=means * (old.weights > 0)[:, None], scatter=scatter)


def coverage(old: ClassMoments, module: FlatModule, inputs: DeviceRows) -> float:
    """Say, from 0 to 1, how well the call's rows span the features of the old ones.

    It is the inverse of the old rows' leverage in a regression on the call's, against what it would
    be if both were alike. Where it is low, distillation does not reach the old rows, and the map
    cannot tell where they have gone.
    """
    sample = inputs.subset(np.arange(min(len(inputs), _tuned.ROWS_FOR_COVERAGE)))
    rows = np.vstack([features for _, features in _features([module], sample)])
    mean, covariance = old.padded(len(old.means), rows.shape[1]).overall()
    taken = slice(None, None, -(-len(mean) // _tuned.MAX_SAMPLED_FEATURES))
    rows, mean, covariance = rows[:, taken], mean[taken], covariance[taken, taken]
    ridge = _tuned.RIDGE_OF_COVERAGE * np.mean(covariance.diagonal()) * np.eye(len(mean))
    if not ridge.any():
        return 1.0
    centre = rows.mean(axis=0)
    spread, gap = (rows - centre).T @ (rows - centre) / len(rows), mean - centre
    found = np.trace(np.linalg.solve(spread + ridge, covariance + np.outer(gap, gap)))
    alike = np.trace(np.linalg.solve(covariance + ridge, covariance))
    return min(float(alike / found), 1.0)


def discriminant(moments: ClassMoments, *, is_balanced: bool) -> Array:
    """Return the last layer, with a row for each class and the bias in the last column.

    The shared covariance is shrunk towards the identity, the more the fewer rows there are.
    """
    is_met, width, total = moments.weights > 0, len(moments.scatter), moments.weights.sum()
    centre = moments.weights @ moments.means / total
    means, covariance = moments.means[is_met] - centre, moments.scatter / total
    # Classes of one row have no spread, and their distances from each other must give the scale.
    least = _tuned.LEAST_SPREAD_OF_CLASS * np.mean(means**2)
    variance = max(np.trace(covariance) / width, least) or 1.0
    shrinkage = variance * (_tuned.SHRINKAGE + width / moments.n_rows)
    slopes = linalg.solve(covariance + shrinkage * np.eye(width), means.T, assume_a="pos").T
    biases = -np.sum(slopes * (means / 2 + centre), axis=1)
    if not is_balanced:
        biases += np.log(moments.weights[is_met] / total)
    rows = np.c_[slopes, biases] / _LOG_ODDS_PER_SCORE
    layer = np.tile(rows.mean(axis=0), (len(is_met), 1))
    layer[:, -1] -= _MARGIN_OF_EMPTY_CLASS
    layer[is_met] = rows
    return layer


@record("solved_head")
@dataclass(frozen=True, eq=False)
class SolvedHead:
    moments: ClassMoments
    trained_layer: Array
    """The last layer as training left it. The next call's training and penalty go on from it."""

    @property
    def nbytes(self) -> int:
        arrays = self.moments.weights, self.moments.means, self.moments.scatter, self.trained_layer
        return sum(array.nbytes for array in arrays)

    @staticmethod
    def projected_bytes(network: Network, n_classes: int) -> int:
        width = network.layers[-1].n_inputs
        return 8 * width**2 + n_classes * (width + 1) * (8 + network.theta.itemsize)


def with_solved_head(
    trained: Network,
    old: SolvedHead | None,
    modules: list[FlatModule],
    inputs: DeviceRows,
    call: Call,
    spared: Array,
    is_balanced: bool,
) -> tuple[Network, SolvedHead, Unseen]:
    """Read the call's rows once, and solve the last layer for them and all old ones.

    ``modules`` are the net before and after training, or only the latter if there is nothing to
    carry. The ``spared`` rows are scored before they join the moments, to calibrate on.
    """
    last, n_rows = trained.layers[-1], len(call.rows)
    scored = spared if len(spared) else np.arange(min(n_rows, _tuned.SPARED_ROWS))
    pairs, of_scored = ClassMoments.empty(last.n_outputs, len(modules) * last.n_inputs), []
    for positions, features in _features(modules, inputs):
        of_scored.append(features[np.isin(positions, scored), -last.n_inputs :])
        is_summed = ~np.isin(positions, spared)
        classes, weight = call.targets[positions[is_summed]], call.weight[positions[is_summed]]
        pairs += ClassMoments.of(features[is_summed], classes, weight, last.n_outputs)

    moments = ClassMoments.empty(last.n_outputs, last.n_inputs)
    if old is not None:
        moments = old.moments.scaled(call.decay).padded(last.n_outputs, last.n_inputs)
    if len(modules) > 1:
        moments = carried(moments, pairs)
    moments += pairs.of_last(last.n_inputs)

    features, layer = np.vstack(of_scored), discriminant(moments, is_balanced=is_balanced)
    unseen = Unseen(scored, features @ layer[:, :-1].T + layer[:, -1], noise=np.nan)
    if len(spared):
        moments += ClassMoments.of(features, call.targets[spared], call.weight[spared], len(layer))
        layer = discriminant(moments, is_balanced=is_balanced)
    return trained.with_last_layer(layer), SolvedHead(moments, trained.last_layer.copy()), unseen


def _features(modules: list[FlatModule], inputs: DeviceRows) -> Iterator[tuple[Array, Array]]:
    """Yield rows' positions, and each module's features of them side by side, in float64."""
    start, waiting = 0, []
    for block, x in inputs.blocks(modules[0].values_per_inference):
        with torch.no_grad():  # a module may change its input in place
            copies = chain((x.clone() for _ in modules[1:]), [x])
            pairs = zip(modules, copies, strict=True)
            waiting.append(torch.hstack([module.with_features(own)[1] for module, own in pairs]))
        if block.stop - start >= _SUMMED_ROWS or block.stop == len(inputs):
            features = to_numpy(torch.vstack(waiting)).astype(np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                check_no_overflow(np.sum(features**2))
            yield np.arange(start, block.stop), features
            start, waiting = block.stop, []
