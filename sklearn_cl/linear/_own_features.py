"""``alpha="auto"`` on table and text features. The library knows how those are made, and so can
choose more than one α, and a read-out.
"""

from dataclasses import replace

import numpy as np

from .._base import Call
from .._utils.typing import Array
from ..features import count_inputs, feature_groups, reads_tables
from . import _tuned
from ._state import RidgeState
from .solvers import (
    NormalEquations,
    Problem,
    discriminant,
    independent_outputs,
    relevance_alphas,
    solve_at_ratio,
)


def solved_on_own_features(
    state: RidgeState, problem: Problem, equations: NormalEquations, call: Call
) -> RidgeState:
    has_shares = call.classes is not None and problem.fit_intercept
    shares = np.maximum(problem.mean_target + 1, 0) / 2
    if is_table := reads_tables(state.features):
        n_outputs = independent_outputs(shares) if has_shares else 1.0
        state, coef = _solved_on_table(state, equations, call, n_outputs)
    else:
        coef, alpha, ratio = solve_at_ratio(equations, state.noise_ratio)
        state = replace(state, alpha=alpha, alphas=None, noise_ratio=ratio)
    model = problem.model_after(coef - problem.start.coef)
    if has_shares and (not is_table or call.n_outputs <= _tuned.MAX_DISCRIMINANT_CLASSES):
        model = replace(model, readout=discriminant(equations, coef, shares))
    return replace(state, model=model)


def _solved_on_table(
    state: RidgeState, equations: NormalEquations, call: Call, n_outputs: float
) -> tuple[RidgeState, Array]:
    """Choosing costs several solves, which a few more rows would not repay."""
    alphas, n_inputs = state.alphas, count_inputs(state.features)
    if (
        alphas is None
        or state.weight_since_choice >= _tuned.SHARE_BETWEEN_CHOICES * equations.weight
        or len(call.rows) >= _tuned.LARGE_CALL * len(alphas)
        or n_inputs != state.n_inputs_at_choice
    ):
        alphas = relevance_alphas(equations, feature_groups(state.features), n_outputs)
        alphas /= 1 if call.classes is None else _tuned.CLASS_EASING
        state = replace(state, weight_since_choice=0.0, n_inputs_at_choice=n_inputs)
    alpha = float(np.exp(np.log(alphas).mean()))
    return replace(state, alpha=alpha, alphas=alphas), equations.solve(alphas)
