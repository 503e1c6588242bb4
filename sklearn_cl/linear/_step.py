"""From a call's sums to the next weights."""

from dataclasses import replace

import numpy as np

from ..features import reads_tables, reads_text
from ._own_features import solved_on_own_features
from ._state import RidgeState
from .memory import Context, Quadratic
from .solvers import NormalEquations, Problem, choose_alpha, holding_stale_columns, solve
from .sums import Summary


def solved(state: RidgeState, new: Summary, old: Quadratic, context: Context) -> RidgeState:
    call, settings, start = context.call, context.settings, state.model
    strength = settings.strength(call, context.penalty)
    protected = old.scaled(strength) if strength else Quadratic()
    problem = Problem.pose(start, new, protected, settings.fit_intercept)
    # At θ*, the old rows pulled exactly as hard as the ridge of their own call. Only the
    # exact H can balance that against another α.
    old_alpha = state.alpha if state.alphas is None else state.alphas
    old_alpha = old_alpha if context.penalty.is_exact else settings.alpha
    old_pull = settings.ridge_anchor(call, context.penalty) * old_alpha * start.coef
    descent = problem.descent + old_pull
    carried = strength * call.decay
    squares = problem.squares + carried * state.squares
    state = replace(
        state,
        weight_squares=np.sum(call.weight**2) + carried**2 * state.weight_squares,
        weight_since_choice=new.weight + carried * state.weight_since_choice,
    )
    if new.buckets is not None or state.row_count.weight:
        state = replace(
            state, row_count=state.row_count.followed_by(new.buckets, new.weight, carried)
        )

    equations = None
    if settings.alpha == "auto":
        weight = new.weight + problem.old_weight
        # Weights are repeats, but weights that sum to 1 still count as (Σw)²/Σw² rows.
        n_rows = max(weight, weight**2 / state.weight_squares)
        n_independent = state.row_count.independent_rows(weight, n_rows)
        equations = NormalEquations.of(problem, squares, descent, n_rows, n_independent)
    if equations and (reads_tables(state.features) or reads_text(state.features)):
        state = solved_on_own_features(state, problem, equations, call)
    else:
        alpha = choose_alpha(equations) if equations else settings.alpha
        del equations  # its matrix is large
        if 0 < carried < 1:
            problem, peaks = holding_stale_columns(problem, alpha, state.peak_variances)
            state = replace(state, peak_variances=peaks)
        model = problem.model_after(solve(problem, alpha, old_pull - alpha * start.coef))
        state = replace(state, model=model, alpha=float(alpha), alphas=None)
    # The normal equations spare a product with the Hessian.
    coef, alphas = state.model.coef, state.alpha if state.alphas is None else state.alphas
    return replace(state, squares=squares - np.sum((coef - start.coef) * (descent + alphas * coef)))
