"""``alpha="auto"`` on table and text features. The library knows how those are made, and so can
choose more than one α, and a read-out.
"""

from dataclasses import replace

import numpy as np

from ..features import count_inputs, feature_groups, reads_tables
from . import _tuned
from ._state import RidgeState
from .solvers import Inverse, NormalEquations, Problem, relevance_alphas, solve_at_ratio
from .sums import Readout, independent_outputs


def solved_on_own_features(
    state: RidgeState, problem: Problem, equations: NormalEquations, keeps_alpha: bool
) -> tuple[RidgeState, Inverse]:
    has_shares = state.has_one_class_per_row and problem.fit_intercept
    shares = np.maximum(problem.mean_target + 1, 0) / 2
    is_table = reads_tables(state.features)
    if is_table and not keeps_alpha:
        state = _with_relevance(state, equations, independent_outputs(shares) if has_shares else 1)
    if is_table or keeps_alpha:
        inverse = equations.inverse(state.ridge + np.zeros(equations.cross.shape[1]))
        coef = inverse.times(equations.cross)
    else:
        coef, inverse, ratio = solve_at_ratio(equations, state.noise_ratio)
        alpha = float(inverse.alphas[0])
        state = replace(state, alpha=alpha, alphas=None, noise_ratio=ratio, weight_since_choice=0.0)
    model = problem.model_after(coef - problem.start.coef)
    if has_shares and (not is_table or len(coef) <= _tuned.MAX_DISCRIMINANT_CLASSES):
        fitted = equations.cross @ coef.T / (4 * equations.weight)
        # A discriminant takes such a class's skewed outputs for Gaussian, and sees it too often.
        is_elusive = fitted.diagonal() < _tuned.ELUSIVE_FIT * shares * (1 - shares)
        is_passed_over = is_table and bool(np.any(is_elusive & (shares < _tuned.RARE_SHARE)))
        model = replace(model, readout=Readout(shares, fitted, is_passed_over=is_passed_over))
    return replace(state, model=model), inverse


def _with_relevance(state: RidgeState, equations: NormalEquations, n_outputs: float) -> RidgeState:
    """Choosing costs several solves, which a few more rows would not repay."""
    n_inputs = count_inputs(state.features)
    is_recent = state.weight_since_choice < _tuned.SHARE_BETWEEN_CHOICES * equations.weight
    if state.alphas is not None and is_recent and n_inputs == state.n_inputs_at_choice:
        return state
    alphas = relevance_alphas(equations, feature_groups(state.features), n_outputs)
    alphas /= 1 if state.labels is None else _tuned.CLASS_EASING
    alpha = float(np.exp(np.log(alphas).mean()))
    return replace(
        state, alpha=alpha, alphas=alphas, weight_since_choice=0.0, n_inputs_at_choice=n_inputs
    )
