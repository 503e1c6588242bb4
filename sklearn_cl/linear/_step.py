"""From sums to the next weights."""

from dataclasses import replace

import numpy as np

from .._base import padded
from .._utils.typing import Array
from ..features import reads_tables, reads_text
from ._own_features import solved_on_own_features
from ._settings import RidgeSettings
from ._state import RidgeState
from ._tuned import LARGE_CALL
from .memory import Context, LinearMemory, Quadratic
from .solvers import Inverse, NormalEquations, Problem, choose_alpha, holding_stale_columns, solve
from .sums import Summary


def solved(
    state: RidgeState,
    new: Summary,
    old: Quadratic,
    context: Context,
    after: LinearMemory,
    keeps_alpha: bool,
) -> tuple[RidgeState, Inverse | None]:
    """Take in a call's sums. Return also the inverse that gave the weights, if one was formed.

    ``after`` is the penalty once it has absorbed them.
    """
    call, settings, start = context.call, context.settings, state.model
    strength = settings.strength(call, context.penalty)
    protected = old.scaled(strength) if strength else Quadratic()
    problem = Problem.pose(start, new, protected, settings.fit_intercept)
    if after.is_exact and settings.fit_intercept and settings.pools_rows:
        problem = replace(problem, summed=after.quadratic(context).curvatures[0])
    # At θ*, the old rows pulled exactly as hard as the ridge of their own call. Only the
    # exact H can balance that against another α.
    old_alpha = state.ridge if context.penalty.is_exact else settings.alpha
    old_pull = settings.ridge_anchor(call, context.penalty) * old_alpha * start.coef
    carried = strength * call.decay
    state = replace(
        state,
        squares=problem.squares + carried * padded(state.squares, call.n_outputs),
        weight_squares=np.sum(call.weight**2) + carried**2 * state.weight_squares,
        weight_since_choice=new.weight + carried * state.weight_since_choice,
    )
    if len(call.rows) >= LARGE_CALL * context.width:
        state = replace(state, alphas=None)
    if new.buckets is not None or state.row_count.weight:
        state = replace(
            state, row_count=state.row_count.followed_by(new.buckets, new.weight, carried)
        )
    return _solution(
        state, problem, old_pull, settings, is_fading=0 < carried < 1, keeps_alpha=keeps_alpha
    )


def solved_anew(state: RidgeState, everything: Summary, settings: RidgeSettings) -> RidgeState:
    """Solve for all rows, given their sums about ``state.model``. No earlier α has a say."""
    problem = Problem.pose(state.model, everything, Quadratic(), settings.fit_intercept)
    state = replace(state, squares=problem.squares, alphas=None, noise_ratio=0.0)
    return _solution(state, problem, 0 * state.model.coef, settings, is_fading=False)[0]


def _solution(
    state: RidgeState,
    problem: Problem,
    old_pull: Array,
    settings: RidgeSettings,
    is_fading: bool,
    keeps_alpha: bool = False,
) -> tuple[RidgeState, Inverse | None]:
    """``state.squares`` are those of all rows at the problem's start."""
    start, descent, equations = problem.start, problem.descent + old_pull, None
    inverse: Inverse | None
    is_own = reads_tables(state.features) or reads_text(state.features)
    weight = problem.new.weight + problem.old_weight
    if settings.alpha == "auto" and (is_own or not keeps_alpha):
        n_rows = state.count_rows(weight)
        n_independent = state.row_count.independent_rows(weight, n_rows)
        equations = NormalEquations.of(problem, state.squares.sum(), descent, n_rows, n_independent)
    if equations and is_own:
        state, inverse = solved_on_own_features(state, problem, equations, keeps_alpha)
    else:
        alpha = choose_alpha(equations) if equations else state.alpha
        if settings.alpha != "auto":  # a later "auto" has all rows to choose for
            alpha, state = settings.alpha, replace(state, weight_since_choice=weight)
        elif not keeps_alpha:
            state = replace(state, weight_since_choice=0.0)
        del equations  # its matrix is large
        if is_fading:
            problem, peaks = holding_stale_columns(problem, alpha, state.peak_variances)
            state = replace(state, peak_variances=peaks)
        step, inverse = solve(problem, alpha, old_pull - alpha * start.coef)
        state = replace(state, model=problem.model_after(step), alpha=float(alpha), alphas=None)
    # The normal equations spare a product with the Hessian.
    coef = state.model.coef
    gain = np.sum((coef - start.coef) * (descent + state.ridge * coef), axis=1)
    return replace(state, squares=state.squares - gain), inverse
