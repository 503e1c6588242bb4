"""The arithmetic of a call: sum up its rows, add the sums to the old ones, and solve."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from .._core.backend import Call
from .._core.checks import check_no_overflow
from .._core.classifier import padded
from .._typing import Array
from ..features import TextFeatures, reads_tables, table_state, unfrozen
from . import _tuned
from ._alpha import NormalEquations, choose_alpha, relevance_alphas, solve_at_ratio
from ._design import Design, LinearJacobian
from ._memory import Context, Quadratic, RidgeSettings
from ._model import NO_ROWS, Readout, one_hot_covariance, targets_of
from ._solvers import Inverse, Problem, hold_stale_columns, solve_step
from ._state import RidgeState
from ._sums import sum_rows


def add_rows_to_sums(
    state: RidgeState,
    call: Call,
    design: Design,
    settings: RidgeSettings,
    ranks: Array | None = None,
) -> tuple[RidgeState, Problem]:
    """Return the state whose memories hold the call's rows, and the problem left to solve.

    ``ranks`` are the rows' turns to draw random numbers, if that is not their order.
    """
    # Sum up the call's features, and the residuals of the model so far.
    start, max_error = state.model.add_outputs(call.n_outputs), 0.0
    if settings.alpha != "auto":
        # The ridge hides rounding errors far below α. All calls share that margin, by weight.
        share = call.weight.sum() / (call.weight.sum() + call.decay * state.memories[0].old_weight)
        max_error = _tuned.ROUNDING_SHARE_OF_ALPHA * settings.alpha * share
    with np.errstate(over="ignore", invalid="ignore"):
        new = sum_rows(
            design,
            targets_of(call),
            call.weight,
            start,
            must_be_exact=state.memories[0].is_exact,
            counts_rows=settings.alpha == "auto",
            max_error=max_error,
        )
        check_no_overflow(new.scatter.diagonal().sum() + new.residual_squares)

    # Ask the memories for the old rows' loss, and then let them take in the new sums.
    old = state.memories
    if call.decay != 1:
        old = tuple(memory.decayed(call.decay) for memory in old)
    if isinstance(new.scatter, LinearJacobian):  # which has made the rows quick to read again
        design = new.scatter.design
    penalty = old[0]  # the memory that the parameter of that name chose
    context = Context(call, settings, penalty, LinearJacobian(design, call.weight, new.mean, ranks))
    old_loss = reduce(add, (memory.quadratic(context) for memory in old))
    memories = tuple(memory.with_rows(new, context) for memory in old)

    # The objective is the loss on the new rows, plus λ times the rise in that on the old ones.
    lam = settings.strength(call, penalty)
    carried = lam * call.decay  # what an old row's weight is multiplied by
    protected = old_loss.scaled(lam) if lam else Quadratic()
    # If old rows count as new ones do, the exact memory now holds the problem's Hessian.
    is_summed = penalty.is_exact and settings.fit_intercept and settings.pools_rows
    # At θ*, the old rows pulled exactly as hard as the ridge of their own call. Only the
    # exact H can balance that against another α.
    old_alpha = state.ridge if penalty.is_exact else settings.alpha
    problem = replace(
        Problem.of(start, new, protected, settings.fit_intercept),
        summed=memories[0].quadratic(context).curvatures[0] if is_summed else None,
        old_pull=settings.ridge_anchor(call, penalty) * old_alpha * start.coef,
        old_loss=old_loss if penalty.old_weight else None,
        is_fading=0 < carried < 1,
    )

    # Bring up to date the totals by which α is chosen.
    row_count = state.row_count
    if new.buckets is not None or row_count.weight:
        row_count = row_count.add(new.buckets, new.weight, carried)
    state = replace(
        state,
        memories=memories,
        squares=problem.squares + carried * padded(state.squares, call.n_outputs),
        weight_squares=np.sum(call.weight**2) + carried**2 * state.weight_squares,
        weight_since_choice=new.weight + carried * state.weight_since_choice,
        row_count=row_count,
        # A large call has a table's αs chosen afresh.
        alphas=None if len(call.rows) >= _tuned.LARGE_CALL * design.width else state.alphas,
        estimated_forgetting=0.0 if penalty.protects else np.nan,
    )
    return state, problem


def solve_weights(
    state: RidgeState, problem: Problem, settings: RidgeSettings, *, keeps_alpha: bool = False
) -> tuple[RidgeState, Inverse | None]:
    """Choose α if it is "auto", and move the model to the problem's minimum.

    ``state.squares`` must be those of all rows at ``problem.start``. Under ``keeps_alpha``, "auto"
    stays at its last choice. Return also the inverse that gave the weights, if one was formed.
    """
    start, is_table = problem.start, reads_tables(state.features)
    is_text = isinstance(unfrozen(state.features), TextFeatures)
    inverse: Inverse | None
    if settings.alpha == "auto" and (is_table or is_text):
        # These features have their own choosers of α, which solve for all rows so far at once.
        equations = NormalEquations.of(state, problem)
        shares = _class_shares(state, problem)
        if is_table and not keeps_alpha:
            state = _choose_table_alphas(state, equations, shares)
        if is_table or keeps_alpha:
            inverse = equations.inverse(state.ridge + np.zeros(start.coef.shape[1]))
            coef = inverse.times(equations.cross)
        else:
            coef, inverse, ratio = solve_at_ratio(equations, state.noise_ratio)
            state = replace(state, alpha=float(inverse.alphas[0]), alphas=None)
            state = replace(state, noise_ratio=ratio, weight_since_choice=0.0)
        model = problem.model_after(coef - start.coef)

        # Prepare a classifier's outputs to be read as a linear discriminant.
        if shares is not None and (not is_table or len(coef) <= _tuned.MAX_DISCRIMINANT_CLASSES):
            fitted = equations.cross @ coef.T / (4 * equations.weight)
            # That overrates a rare, badly fitted class, whose skewed outputs it takes for Gaussian.
            is_elusive = fitted.diagonal() < _tuned.ELUSIVE_FIT * shares * (1 - shares)
            is_passed_over = is_table and bool(np.any(is_elusive & (shares < _tuned.RARE_SHARE)))
            model = replace(model, readout=Readout(shares, fitted, is_passed_over=is_passed_over))
    else:
        # Otherwise there is one α, and the solve is for the step from the old weights.
        if settings.alpha != "auto":  # a later "auto" has all rows to choose for
            state = replace(state, alpha=float(settings.alpha), weight_since_choice=problem.weight)
        elif not keeps_alpha:
            alpha = choose_alpha(NormalEquations.of(state, problem))
            state = replace(state, alpha=alpha, weight_since_choice=0.0)
        peaks = state.peak_variances
        if problem.is_fading:
            problem, peaks = hold_stale_columns(problem, state.alpha, peaks)
        state = replace(state, alphas=None, peak_variances=peaks)
        step, inverse = solve_step(problem, state.alpha)
        model = problem.model_after(step)

    # The fall in the squares follows from the normal equations, with no product with the Hessian.
    descent = problem.descent + problem.old_pull
    fall = np.sum((model.coef - start.coef) * (descent + state.ridge * model.coef), axis=1)
    if problem.old_loss is not None:
        state = replace(state, estimated_forgetting=problem.old_loss.rise(start, model))
    return replace(state, model=model, squares=state.squares - fall), inverse


def _class_shares(state: RidgeState, problem: Problem) -> Array | None:
    """Return each class's share of all rows, if the outputs can be read as a discriminant."""
    if not (state.has_one_class_per_row and problem.fit_intercept):
        return None
    share = problem.new.weight / problem.weight
    mean = share * problem.new.mean + (1 - share) * problem.old_mean
    mean_target = problem.start(mean) + share * problem.new.residual_mean
    return np.maximum(mean_target + 1, 0) / 2


def _choose_table_alphas(
    state: RidgeState, equations: NormalEquations, shares: Array | None
) -> RidgeState:
    """Return the state with an α for each table feature, chosen anew if that is due.

    Choosing costs several solves, so it waits for more than a few new rows, or a new column.
    """
    n_inputs = table_state(state.features).encoder.n_varying
    is_recent = state.weight_since_choice < _tuned.SHARE_BETWEEN_CHOICES * equations.weight
    if state.alphas is not None and is_recent and n_inputs == state.n_inputs_at_choice:
        return state
    n_outputs = 1.0
    if shares is not None:  # the effective number of directions in which one-hot targets vary
        covariance = one_hot_covariance(shares)
        if (squares := np.sum(covariance**2)) > NO_ROWS**2:
            n_outputs = float(np.trace(covariance) ** 2 / squares)
    alphas = relevance_alphas(equations, table_state(state.features).layout, n_outputs)
    alphas /= 1 if state.labels is None else _tuned.CLASS_EASING
    alpha = float(np.exp(np.log(alphas).mean()))
    return replace(
        state, alpha=alpha, alphas=alphas, weight_since_choice=0.0, n_inputs_at_choice=n_inputs
    )
