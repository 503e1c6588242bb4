"""``head="solved"``: a last layer that is worked out from the moments of its inputs, the features.

Training moves the features, and the old rows are gone. But the call's own rows can be run through
the net as it was and as it is. A linear map between the two carries the old classes' moments along,
and the last layer is then the linear discriminant of all classes.

New features also draw on what the old ones had dropped. So each class keeps its mean of some inner
layers' inputs too, and the map for the means reads those as well. A row's *values* are its features
and then those inner ones.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from .._core.backend import Call
from .._core.checks import check_no_overflow
from .._storage import record
from .._typing import Array
from . import _tuned
from ._derivatives import Jacobian
from ._devices import to_numpy
from ._flat_module import FlatModule, Layer
from ._network import Network
from ._rows import DeviceRows
from .training import Plan, Unseen

# The layer gives the discriminant's log odds over this, which puts them within the range of
# the temperatures. Stored models depend on it.
_LOG_ODDS_PER_SCORE = 8.0
# A class that has no rows scores this far below the mean of the others.
_MARGIN_OF_EMPTY_CLASS = 4.0
# An even sample of at most about so many inner values is kept. Stored models depend on it.
_INNER_VALUES = 512
# Features are summed in blocks of about this many rows, at which BLAS runs at full speed.
_SUMMED_ROWS = 1024


@record("class_moments")
@dataclass(frozen=True, eq=False)
class ClassMoments:
    weights: Array
    """(n_classes,): the total weight of each class's rows."""
    means: Array
    """(n_classes, n_features and then any inner values)."""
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
        overlaps = self.weights * shares
        between = (gaps[:, : len(self.scatter)] * np.sqrt(overlaps)[:, None])[overlaps > 0]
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

    def of_columns(self, start: int, n_values: int, n_features: int) -> Self:
        """Keep the means of the columns from ``start`` on, and the scatter of their features."""
        means, own = self.means[:, start : start + n_values], slice(start, start + n_features)
        return replace(self, means=means.copy(), scatter=self.scatter[own, own].copy())

    def overall(self) -> tuple[Array, Array]:
        """Return the mean and the covariance of all rows, whatever their class."""
        shares = self.weights / self.weights.sum()
        mean = shares @ (means := self.means[:, : len(self.scatter)])
        between = (means - mean) * np.sqrt(shares)[:, None]
        return mean, self.scatter / self.weights.sum() + between.T @ between


def carry_moments(old: ClassMoments, pairs: ClassMoments) -> ClassMoments:
    """Move old moments to where training has taken the features.

    ``pairs`` are the moments of rows that hold their old values and then their new ones. What the
    map leaves unexplained of the features joins their scatter.
    """
    (mean, covariance), n_values = pairs.overall(), old.means.shape[1]
    mapping = _fit_map(covariance, slice(n_values), slice(n_values, None), pairs.n_rows)
    means = (old.means - mean[:n_values]) @ mapping + mean[n_values:]

    before, after = slice(len(old.scatter)), slice(n_values, n_values + len(old.scatter))
    if n_values > len(old.scatter):
        mapping = _fit_map(covariance, before, after, pairs.n_rows)
    total, explained = old.weights.sum(), mapping.T @ covariance[before, after]
    scatter = mapping.T @ (old.scatter + total * covariance[before, before]) @ mapping
    scatter += total * (covariance[after, after] - explained - explained.T)
    return replace(old, means=means * (old.weights > 0)[:, None], scatter=scatter)


def _fit_map(covariance: Array, before: slice, after: slice, n_rows: float) -> Array:
    """Return the square matrix that takes centred columns ``before`` to those ``after``.

    The ridge is on the change, so a direction that no row spans stays put.
    """
    of_old, identity = covariance[before, before], np.eye(len(covariance[before]))
    ridge = _tuned.RIDGE_OF_CARRYING * np.trace(of_old) / n_rows or 1.0
    change = covariance[before, after] - of_old
    return identity + linalg.solve(of_old + ridge * identity, change, assume_a="pos")


def measure_coverage(old: ClassMoments, module: FlatModule, inputs: DeviceRows) -> float:
    """Say, from 0 to 1, how well the call's rows span the features of the old ones.

    It is the inverse of the old rows' leverage in a regression on the call's, against what it would
    be if both were alike. Where it is low, distillation does not reach the old rows, and the map
    cannot tell where they have gone.
    """
    sample = inputs.subset(np.arange(min(len(inputs), _tuned.ROWS_FOR_COVERAGE)))
    width = module.layers[-1].n_inputs
    rows = np.vstack([features[:, :width] for _, features in _read_values([module], sample)])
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


def solve_discriminant(moments: ClassMoments, *, is_balanced: bool) -> Array:
    """Return the last layer, with a row for each class and the bias in the last column.

    The shared covariance is shrunk towards the identity, the more the fewer rows there are.
    """
    is_met, width, total = moments.weights > 0, len(moments.scatter), moments.weights.sum()
    centre = moments.weights @ moments.means[:, :width] / total
    means, covariance = moments.means[is_met, :width] - centre, moments.scatter / total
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
        n_means = 1 + _count_values(network.layers)
        return 8 * width**2 + n_classes * (8 * n_means + (width + 1) * network.theta.itemsize)


def solve_head(
    old: SolvedHead | None,
    before: Network,
    trained: Network,
    jacobian: Jacobian,
    call: Call,
    plan: Plan,
    is_balanced: bool,
) -> tuple[Network, SolvedHead, Unseen]:
    """Read the call's rows once, and solve the last layer for them and all old ones.

    ``before`` and ``trained`` are the net before and after training, and ``jacobian`` has the rows
    and the module of the latter. Return the net with the solved layer, what the next call needs,
    and scores to calibrate on: those of ``plan.spared``, from before these rows join the moments.
    """
    modules, spared = [jacobian.module], plan.spared
    if old is not None and plan.trains and call.decay:  # the old moments must be carried along
        earlier = before.to_module(jacobian.inputs.device)
        earlier.autocast, earlier.random_stream = modules[0].autocast, modules[0].random_stream
        modules.insert(0, earlier)

    # Sum up the rows' values under each module, side by side.
    n_classes, width = trained.layers[-1][:2]
    n_values = _count_values(trained.layers)
    scored = spared if len(spared) else np.arange(min(len(call.rows), _tuned.SPARED_ROWS))
    pairs, of_scored = ClassMoments.empty(n_classes, len(modules) * n_values), []
    for positions, values in _read_values(modules, jacobian.inputs):
        of_scored.append(values[np.isin(positions, scored)])
        is_summed = ~np.isin(positions, spared)
        classes, weight = call.targets[positions[is_summed]], call.weight[positions[is_summed]]
        pairs += ClassMoments.of(values[is_summed], classes, weight, n_classes)

    # Add the old rows, to get the moments of all classes under each module. They were summed up
    # under the first, and are carried over to the second.
    moments = [pairs.of_columns(i * n_values, n_values, width) for i in range(len(modules))]
    if old is not None:
        of_old = old.moments.scaled(call.decay).padded(n_classes, width)
        moments[0] += of_old
        if len(modules) > 1:
            moments[1] += carry_moments(of_old, pairs)

    # The trained net favours the call's classes, and the net before it the others. Most classes
    # lie between, so the rows are scored by both.
    layers = [solve_discriminant(each, is_balanced=is_balanced) for each in moments]
    by_module = np.hsplit(np.vstack(of_scored), len(modules))
    scores = [
        values[:, :width] @ layer[:, :-1].T + layer[:, -1]
        for values, layer in zip(by_module, layers, strict=True)
    ]
    unseen = Unseen(np.tile(scored, len(modules)), np.vstack(scores), noise=np.nan)

    # Now that they have been scored, the spared rows join too.
    final, layer = moments[-1], layers[-1]
    if len(spared):
        late = ClassMoments.of(by_module[-1], call.targets[spared], call.weight[spared], n_classes)
        final += late.of_columns(0, n_values, width)
        layer = solve_discriminant(final, is_balanced=is_balanced)
    return trained.with_last_layer(layer), SolvedHead(final, trained.last_layer.copy()), unseen


def _read_values(modules: list[FlatModule], inputs: DeviceRows) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of n positions, and their (n, n_modules·n_values) values in float64."""
    start, waiting = 0, []
    for block, x in inputs.blocks(modules[0].values_per_inference):
        waiting.append(torch.hstack([_layer_values(module, x) for module in modules]))
        if block.stop - start >= _SUMMED_ROWS or block.stop == len(inputs):
            features = to_numpy(torch.vstack(waiting)).astype(np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                check_no_overflow(np.sum(features**2))
            yield np.arange(start, block.stop), features
            start, waiting = block.stop, []


def _inner_columns(layers: Sequence[Layer]) -> dict[Layer, range]:
    """Choose among the inputs of the trained matrices. The first's may be the rows themselves."""
    inner = [layer for layer in layers[:-1] if layer.is_factored][1:]
    widths = [layer.dims[1] if layer.kind == "conv" else layer.n_inputs for layer in inner]
    stride = -(-sum(widths) // _INNER_VALUES)
    return {layer: range(0, width, stride) for layer, width in zip(inner, widths, strict=True)}


def _count_values(layers: Sequence[Layer]) -> int:
    """Return the number of features and inner values."""
    return layers[-1].n_inputs + sum(map(len, _inner_columns(layers).values()))


@torch.no_grad()
def _layer_values(module: FlatModule, x: Tensor) -> Tensor:
    """Return the features, and then the inner values, each averaged over its pixels or tokens."""
    columns, like = _inner_columns(module.layers), module.weights
    found = {layer: like.new_zeros((len(x), len(own))) for layer, own in columns.items()}

    def note(layer: Layer, values: Tensor) -> None:
        by_row = layer.by_row(values.movedim(1, -1) if layer.kind == "conv" else values, len(x))
        found[layer] = by_row.mean(dim=1, dtype=like.dtype)[:, :: columns[layer].step]

    with ExitStack() as stack:
        for layer in columns:
            stack.enter_context(module.hook_input(layer, partial(note, layer)))
        features = module.with_features(x.clone())[1]  # a module may change its input in place
    return torch.hstack([features, *found.values()])
