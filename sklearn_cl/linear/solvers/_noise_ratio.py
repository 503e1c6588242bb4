"""One α for features that are all drawn alike, and too many for an eigendecomposition.

It is kept as a ratio of noise to signal, α over a row's squared length, which changes little as
rows come. Each solve yields one step of MacKay's update, by which the next solve profits.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.typing import Array
from .. import _tuned
from ._equations import NormalEquations
from ._inverse import Inverse

# Random signs estimate the degrees of freedom d with a standard error of √(2·d / this).
_N_PROBES = 32
_MAX_STRIDE = 4.0
_MAX_STEP = 10.0


class Solution(NamedTuple):
    coef: Array
    inverse: Inverse
    better_ratio: float


def solve_at_ratio(equations: NormalEquations, ratio: float) -> Solution:
    """Solve, and again while the ratio is far from its best. A ratio of 0 is none so far."""
    ratio = ratio or 1 / _tuned.FIRST_SIGNAL_TO_NOISE
    for _ in range(_tuned.RATIO_TRIES - 1):
        solution = _solve(equations, ratio)
        if abs(np.log(solution.better_ratio / ratio)) < np.log(_tuned.SETTLED_RATIO):
            return solution
        ratio = solution.better_ratio
        del solution  # its factor is large
    return _solve(equations, ratio)


def _solve(equations: NormalEquations, ratio: float) -> Solution:
    cross, n_rows = equations.cross, equations.freedom
    alpha = float(ratio * equations.diagonal.sum() / n_rows) or 1.0
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_N_PROBES, cross.shape[1]))
    inverse = equations.inverse(np.full(cross.shape[1], alpha))
    coef, solved_probes = np.split(inverse.times(np.vstack([cross, probes])), [len(cross)])
    settled = np.sum(probes * (probes - alpha * solved_probes)) / _N_PROBES
    size = alpha * np.sum(coef**2)
    if not (size > 0 and settled > 0):  # no target or no feature varies
        return Solution(coef, inverse, ratio)
    residual = equations.at_least_rounding(equations.squares - np.sum(coef * cross) - size)
    spare = max(n_rows - settled, 1.0)
    # The plain update crawls when the weights leave few rows to spare.
    step = (settled / size * residual / spare) ** min(n_rows / spare, _MAX_STRIDE)
    better = np.clip(ratio * np.clip(step, 1 / _MAX_STEP, _MAX_STEP), *_tuned.NOISE_RATIOS)
    return Solution(coef, inverse, float(better))
