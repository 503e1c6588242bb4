"""From a call's sums to the next weights."""

from dataclasses import replace

import numpy as np

from .._base import Call
from .._utils.typing import Array
from ..features import count_inputs, feature_groups, reads_tables, reads_text
from ._state import RidgeState
from ._tuned import CLASS_EASING, LARGE_CALL, MAX_DISCRIMINANT_CLASSES, SHARE_BETWEEN_CHOICES
from .memory import Context, Quadratic
from .solvers import (
    NormalEquations,
    Problem,
    alpha_of_alike_features,
    choose_alpha,
    discriminant,
    holding_stale_columns,
    independent_outputs,
    relevance_alphas,
    solve,
)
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
        state = _solved_on_own_features(state, problem, equations, call)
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


def _solved_on_own_features(
    state: RidgeState, problem: Problem, equations: NormalEquations, call: Call
) -> RidgeState:
    """The library knows how its table and text features are made, and so can choose more."""
    has_shares = call.classes is not None and problem.fit_intercept
    shares = np.maximum(problem.mean_target + 1, 0) / 2
    is_table, easing = reads_tables(state.features), 1 if call.classes is None else CLASS_EASING
    alphas: Array
    if not is_table:
        alphas = np.full(len(equations.diagonal), alpha_of_alike_features(equations) / easing)
    elif state.alphas is not None and not _is_choice_due(state, equations, call):
        alphas = state.alphas
    else:
        n_outputs = independent_outputs(shares) if has_shares else 1.0
        alphas = relevance_alphas(equations, feature_groups(state.features), n_outputs) / easing
        n_inputs = count_inputs(state.features)
        state = replace(state, weight_since_choice=0.0, n_inputs_at_choice=n_inputs)
    coef = equations.solve(alphas)
    model = problem.model_after(coef - problem.start.coef)
    if has_shares and (not is_table or call.n_outputs <= MAX_DISCRIMINANT_CLASSES):
        model = replace(model, readout=discriminant(equations, coef, shares))
    alpha = float(np.exp(np.log(alphas).mean()))
    return replace(state, model=model, alpha=alpha, alphas=alphas if is_table else None)


def _is_choice_due(state: RidgeState, equations: NormalEquations, call: Call) -> bool:
    """Choosing costs several solves, which a few more rows would not repay."""
    return (
        state.weight_since_choice >= SHARE_BETWEEN_CHOICES * equations.weight
        or len(call.rows) >= LARGE_CALL * equations.cross.shape[1]
        or count_inputs(state.features) != state.n_inputs_at_choice
    )
