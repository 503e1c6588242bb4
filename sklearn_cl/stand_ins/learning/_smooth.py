"""The two smooth candidates: a linear model, and a small neural net. Both run on numpy."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import optimize, sparse
from sklearn.linear_model import ridge_regression

from ..._storage import record
from ..._typing import Array
from .. import _tuned
from ._inputs import VALUES, Inputs, Scaling, Targets

Layer = tuple[Array, Array]


@record("smooth_member")
@dataclass(frozen=True, eq=False)
class Smooth:
    scaling: Scaling
    layers: tuple[Layer, ...]
    """Weights and biases, with a ReLU between two layers. A linear model has one."""
    mean: Array | float = 0.0
    """Of the scaled rows that it has learned."""

    def scores(self, inputs: Inputs) -> Array:
        """Beyond the range that a column has covered, only a straight line goes on."""
        X = self.scaling(inputs, np.float64, stays_in_range=len(self.layers) > 1)
        return activations(self.layers, X)[-1]

    def contributions(self, inputs: Inputs) -> Array:
        """Share out the change from the mean row, by DeepLIFT's rule for a ReLU (Shrikumar et al.).

        Return an array of (rows, outputs, the inputs and then the bags).
        """
        X = self.scaling(inputs, np.float64, stays_in_range=len(self.layers) > 1)
        (first, biases), mean = self.layers[0], self.mean + np.zeros(X.shape[1])
        now, usual = X @ first + biases, mean @ first + biases
        secants = []
        for weights, biases in self.layers[1:]:
            rise, run = np.maximum(now, 0) - np.maximum(usual, 0), now - usual
            secants.append(np.divide(rise, run, out=np.zeros_like(run), where=run != 0))
            now, usual = (np.maximum(each, 0) @ weights + biases for each in (now, usual))
        gains = np.eye(now.shape[1])[None]
        for (weights, _), secant in zip(self.layers[:0:-1], secants[::-1], strict=True):
            gains = gains @ weights.T * secant[:, None]
        parts = np.zeros((X.shape[0], now.shape[1], len(inputs.sources) + len(inputs.bags)))
        owners = self.scaling.owners
        for owner in np.unique(owners).tolist():
            own = np.flatnonzero(owners == owner)
            change = X[:, own] @ first[own] - mean[own] @ first[own]
            parts[:, :, owner] = (gains @ change[:, :, None])[:, :, 0]
        return parts


def activations(layers: tuple[Layer, ...], X: Any) -> list[Any]:
    """Return X, and then the outputs of each layer."""
    values = [X]
    for place, (weights, biases) in enumerate(layers, 1):
        outputs = values[-1] @ weights
        outputs += biases
        values.append(np.maximum(outputs, 0, out=outputs) if place < len(layers) else outputs)
    return values


def fit_linear(X: Any, targets: Targets, alpha: float, start: Layer | None = None) -> Layer:
    """Minimise the summed loss plus α/2 times the squared weights, which are (columns, outputs)."""
    if not X.shape[1]:
        return np.zeros((0, targets.n_outputs)), targets.baseline()
    shape, baseline = (X.shape[1] + 1, targets.n_outputs), targets.baseline()
    if targets.kind == VALUES and not sparse.issparse(X):
        mean = np.average(X, axis=0, weights=targets.weight)
        weights = ridge_regression(
            X - mean, targets.y - baseline, alpha, sample_weight=targets.weight, check_input=False
        )
        weights = weights.reshape(targets.n_outputs, -1).T
        return weights, baseline - mean @ weights

    # All others are fitted by L-BFGS, on the weights of centred columns and then the biases.
    mean = (targets.weight @ X / targets.weight.sum()).astype(X.dtype)
    # In these units, the biases are about as stiff as a typical weight.
    unit = float(np.linalg.norm(X.data if sparse.issparse(X) else X)) / np.prod(X.shape) ** 0.5
    transposed, total = X.T.tocsr() if sparse.issparse(X) else X.T, targets.weight.sum()

    def layer_of(flat: Array) -> Layer:
        values = flat.reshape(shape).astype(X.dtype)
        return values[:-1], (baseline + unit * values[-1] - mean @ values[:-1]).astype(X.dtype)

    def objective(flat: Array) -> tuple[float, Array]:
        weights, biases = layer_of(flat)
        loss, pulls = targets.loss(X @ weights + biases)
        sums = pulls.sum(axis=0)
        of_weights = transposed @ pulls - np.outer(mean, sums) + alpha * weights
        gradient = np.vstack([of_weights, unit * sums])
        loss += alpha / 2 * float(np.sum(weights**2, dtype=float))
        return loss / total, gradient.ravel().astype(float) / total

    first = np.zeros(shape)
    if start is not None and unit:
        first[:-1], first[-1] = start[0], (start[1] + mean @ start[0] - baseline) / unit
    options = {"maxiter": _tuned.LINEAR_STEPS, "maxcor": 6, "ftol": 1e-5, "gtol": 1e-7}
    best = optimize.minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    return layer_of(best.x)


def fit_net(
    X: Any,
    targets: Targets,
    rng: np.random.Generator,
    most_steps: int | None = None,
    dropout: Array | None = None,
) -> tuple[Layer, ...]:
    """Train by AdamW for a bounded number of steps, at a rate that rises briefly and then falls.

    For a sparse X, ``dropout`` may give each column's chance to be left out of a step.
    """
    is_sparse = sparse.issparse(X)
    plan = _tuned.NET_OF_ONE_OUTPUT if targets.n_outputs == 1 else _tuned.TABLE_NET
    if is_sparse or X.shape[1] > _tuned.WIDE_INPUTS:
        plan = _tuned.TEXT_NET if is_sparse else _tuned.WIDE_NET
    size = min(_tuned.BATCH_SIZE, X.shape[0])
    n_steps = int(np.clip(plan.epochs * X.shape[0] / size, _tuned.LEAST_STEPS, plan.most_steps))
    n_steps = min(n_steps, most_steps or n_steps)
    growth = max(_tuned.ROWS_FOR_DECAY / X.shape[0], 1) ** 0.5
    weight_decay = float(min(plan.weight_decay * growth, _tuned.MOST_DECAY))
    mean = np.zeros(X.shape[1], np.float32) if is_sparse else X.mean(axis=0)
    X = X if is_sparse else np.ascontiguousarray(X - mean)
    length = float(np.linalg.norm(X.data if is_sparse else X)) / X.shape[0] ** 0.5 or 1.0

    # All parameters lie in one array, so that a step takes few operations. Layers are views of it.
    shapes = list(pairwise((X.shape[1], *plan.widths, targets.n_outputs)))
    ends = np.cumsum([(n_inputs + 1) * n_outputs for n_inputs, n_outputs in shapes])
    flat, first, second = (np.zeros(ends[-1], np.float32) for _ in range(3))
    parts = zip(np.split(flat, ends[:-1]), shapes, strict=True)
    blocks = [part.reshape(-1, n_outputs) for part, (_, n_outputs) in parts]
    layers = tuple((block[:-1], block[-1]) for block in blocks)
    spreads = 2**0.5 / np.array([length, *np.sqrt(plan.widths)])
    spreads[-1] *= 0.1
    for (weights, _), spread in zip(layers, spreads, strict=True):
        weights[:] = rng.standard_normal(weights.shape, np.float32) * np.float32(spread)
    layers[-1][1][:] = targets.baseline()

    # Rows are drawn by their weight, so each counts alike within a batch.
    batches = rng.choice(X.shape[0], (n_steps, size), p=targets.weight / targets.weight.sum())
    even = targets._replace(weight=np.full(X.shape[0], 1 / size))
    for step, rows in enumerate(batches, 1):
        rate = plan.rate * min(20 * step / n_steps, (1 - step / n_steps) / 0.95 + 1e-3)
        unbiased = np.float32(rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step))
        batch = X[rows]
        if dropout is not None:
            chances = dropout[batch.indices]
            batch.data *= (rng.random(batch.nnz) >= chances) / (1 - chances)
        gradient = np.concatenate(_gradients(layers, batch, even.take(rows)), axis=None)
        # The tiny term keeps a dead unit's moments from subnormal floats, which are slow.
        gradient += 1e-17
        first *= 0.9
        first += gradient
        second *= 0.99
        second += np.square(gradient, out=gradient)
        for weights, _ in layers:
            weights *= 1 - rate * weight_decay
        np.add(np.sqrt(second, out=gradient), 1e-7, out=gradient)
        flat -= np.multiply(np.divide(first, gradient, out=gradient), unbiased, out=gradient)
    (weights, biases), *others = layers
    return (weights, biases - mean @ weights), *others


def _gradients(layers: tuple[Layer, ...], X: Any, targets: Targets) -> list[Array]:
    *inputs, scores = activations(layers, X)
    pulls, gradients = targets.gradient(scores), list[Array]()
    for place in reversed(range(len(layers))):
        gradients[:0] = inputs[place].T @ pulls, pulls.sum(axis=0)
        if place:
            weights = layers[place][0].T
            pulls = pulls * weights if len(weights) == 1 else pulls @ weights
            pulls *= inputs[place] > 0
    return gradients
