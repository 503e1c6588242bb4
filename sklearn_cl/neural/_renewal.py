"""Moving a net's spare units to where a call's rows lie beyond all old ones.

Past its last kink, a layer of ReLUs is linear. Training could bring kinks there only by long moves,
which would change the old outputs in ways that their Jacobian does not foresee. So the units that
the others can best stand in for hand their work over, and start again with their kinks among the
new rows, facing away from the old ones. Those then do not reach them, and leave them free.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.backend import Call
from .._core.rows import to_dense
from .._typing import Array
from ..curvature import Exact, Sketch
from . import _tuned
from ._perceptron import Perceptron
from ._state import NetState

_SAMPLE_ROWS = 2048


def with_renewed_units(state: NetState, call: Call, has_jumped: bool) -> NetState:
    """This serves a regressor's first hidden layer, under a penalty that needs all its moments."""
    network, moments = state.model, state.moments
    is_plain = (
        type(network) is Perceptron and network.activation == "relu" and len(network.layers) > 1
    )
    if (
        not (is_plain and call.labels is None and moments and moments.weight)
        or state.is_of_format_1
    ):
        return state
    (inputs, units, *others), (first, second, *_) = moments.inputs, network.layers
    if not (isinstance(inputs, Exact) and isinstance(units, Exact)):
        return state
    rows = network.input_scaling.apply(to_dense(call.X[call.rows[:_SAMPLE_ROWS]], np.float64))
    with np.errstate(all="ignore"):  # training will refuse rows that overflow
        direction, kinks = _kinks(rows, inputs.gram() / moments.weight, first.n_outputs, has_jumped)
    if not (len(kinks) and direction.any() and np.isfinite(kinks).all()):
        return state

    def matrices(values: Array) -> tuple[Array, Array]:
        rest = values[first.size :][: second.size]
        return values[: first.size].reshape(first.shape), rest.reshape(second.shape)

    theta, is_kept = network.theta.copy(), np.ones_like(network.theta)
    incoming, outgoing = matrices(theta)
    spare = _hand_over(outgoing, units.gram().astype(np.float64), len(kinks))
    incoming[spare, :-1], incoming[spare, -1] = direction, -kinks
    incoming, outgoing = matrices(is_kept)
    incoming[spare], outgoing[:, spare] = 0, 0
    matrix = units.matrix * outgoing[0] * (1 if units.is_factor else outgoing[0][:, None])
    return replace(
        state,
        model=replace(network, theta=theta),
        moments=replace(moments, inputs=(inputs, replace(units, matrix=matrix), *others)),
        memories=tuple(_without_weights(memory, is_kept) for memory in state.memories),
    )


def _without_weights(memory: Any, is_kept: Array) -> Any:
    """The other penalties follow the moments, or else hold the new units more than is needed."""
    if not isinstance(sketch := getattr(memory, "curvature", None), Sketch):
        return memory
    return replace(memory, curvature=sketch.map_arrays(lambda block: block * is_kept))


def _kinks(rows: Array, old_moments: Array, n_units: int, has_jumped: bool) -> tuple[Array, Array]:
    """Return the direction that best parts the rows from the old ones, and places along it."""
    mean = old_moments[-1, :-1].astype(np.float64)
    covariance = old_moments[:-1, :-1] - np.outer(mean, mean)
    direction = np.linalg.solve(covariance + 1e-3 * np.eye(len(mean)), rows.mean(axis=0) - mean)
    along, spread = rows @ direction, max(float(direction @ covariance @ direction), 0) ** 0.5
    edge = mean @ direction + _tuned.EDGE_OF_OLD_ROWS * spread
    beyond = along[along > edge]
    if len(beyond) < _tuned.SHARE_BEYOND_EDGE * len(along) or len(along) < 5 or not along.std():
        return direction, beyond[:0]
    count = min(int(np.ceil(_tuned.RENEWED_PER_ROOT_OF_ROWS * len(beyond) ** 0.5)), n_units // 4)
    slope = _tuned.SLOPE_OF_RENEWED_UNIT / along.std()
    kinks = np.quantile(beyond, np.arange(count) / max(count, 1))
    if has_jumped and count > 1:
        # A step up to the new level must begin before the rows do, and end where they begin.
        kinks[-1] = (edge + along.min()) / 2 if along.min() > edge else kinks[-1]
    return slope * direction, slope * kinks


def _hand_over(weights: Array, moments: Array, count: int) -> list[int]:
    """Zero the output weights of so many units, as Optimal Brain Surgeon does. Return those."""
    ridge = 1e-5 * moments.diagonal() + 1e-9 * moments[-1, -1]
    inverse, spare = np.linalg.inv(moments + np.diag(ridge)), list[int]()
    for _ in range(count):
        costs = np.sum(weights**2, axis=0) / np.maximum(inverse.diagonal(), 1e-100)
        costs[[*spare, -1]] = np.inf  # the last is the bias
        spare.append(unit := int(costs.argmin()))
        shares = inverse[unit] / inverse[unit, unit]
        weights -= np.outer(weights[:, unit], shares)
        inverse = inverse - np.outer(inverse[unit], shares)
    weights[:, spare] = 0
    return spare
