"""Taking rows in: sum them up, solve, remember the sums, and score the rows as if left out."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.backend import Call
from .._core.checks import check_no_overflow
from .._core.classifier import padded
from .._typing import Array
from ..features import count_inputs, feature_groups, is_growing, reads_tables, reads_text
from . import _tuned
from ._alpha import NormalEquations, choose_alpha, relevance_alphas, solve_at_ratio
from ._design import Design, LinearJacobian
from ._holdout import TemperatureLosses
from ._memory import Context, LinearMemory, NewRows, Quadratic
from ._model import Readout, coded, independent_outputs
from ._settings import RidgeSettings
from ._solvers import Inverse, Problem, holding_stale_columns, solve
from ._state import RidgeState
from ._sums import Summary, summarise
from ._tuned import LARGE_CALL, ROUNDING_SHARE_OF_ALPHA
from ._uncertainty import Forecasts, Posterior, with_held_out_errors


def learned_now(
    state: RidgeState,
    call: Call,
    design: Design,
    settings: RidgeSettings,
    forecasts: Forecasts,
    *,
    ranks: Array | None = None,
    keeps_alpha: bool = False,
) -> tuple[RidgeState, Inverse | None]:
    """Return also the inverse of the new sums, if there is one.

    ``ranks`` are the rows' turns to draw random numbers, if that is not their order.
    """
    memories = state.memories
    if call.decay != 1:
        memories = tuple(memory.decayed(call.decay) for memory in memories)
    penalty, start, targets = memories[0], state.model.grown(call.n_outputs), targets_of(call)
    with np.errstate(over="ignore", invalid="ignore"):
        new, design = summarise(
            design,
            targets,
            call.weight,
            start,
            must_be_exact=penalty.is_exact,
            counts_rows=settings.alpha == "auto",
            max_error=_rounding_allowance(call, penalty, settings),
        )
        check_no_overflow(new.scatter.diagonal().sum() + new.residual_squares)
    context = Context(call, settings, design.width, penalty)
    old = Quadratic.total(memory.quadratic(context) for memory in memories)
    rows = NewRows(new, LinearJacobian(design, call.weight, new.mean, ranks))
    memories = tuple(memory.with_rows(rows, context) for memory in memories)
    state, inverse = solved(
        replace(state, model=start), new, old, context, memories[0], keeps_alpha
    )

    rise = old.rise(start, state.model) if penalty.old_weight else 0.0
    rise = rise if penalty.protects else np.nan
    state = calibrated(replace(state, estimated_forgetting=rise, memories=memories), settings)
    if not penalty.is_exact:
        return state, None
    try:
        posterior = Posterior.of(state, settings.fit_intercept, inverse)
    except np.linalg.LinAlgError:  # with next to no ridge, which must not stop the learning
        return state, None
    state = with_held_out_errors(state, posterior, design, targets, call, forecasts)
    return calibrated(state, settings), posterior.inverse


def targets_of(call: Call) -> Array:
    return call.targets if call.labels is None else coded(call.targets, call.n_outputs)


def _rounding_allowance(call: Call, penalty: LinearMemory, settings: RidgeSettings) -> float:
    """The ridge hides errors far below α. All calls share that margin, by their weight."""
    if settings.alpha == "auto":
        return 0.0
    new = call.weight.sum()
    return ROUNDING_SHARE_OF_ALPHA * settings.alpha * new / (new + penalty.old_weight)


# From sums to the next weights.


def solved(
    state: RidgeState,
    new: Summary,
    old: Quadratic,
    context: Context,
    after: LinearMemory,
    keeps_alpha: bool,
) -> tuple[RidgeState, Inverse | None]:
    """Take in a call's sums. Return also the inverse that gave the weights, if one was formed.

    ``after`` is the penalty once it has taken them in.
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


# ``alpha="auto"`` on table and text features. The library knows how those are made, and so can
# choose more than one α, and a read-out.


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


# What a solved model needs beside its weights in order to predict.


def calibrated(state: RidgeState, settings: RidgeSettings) -> RidgeState:
    model = replace(state.model, features=state.features if is_growing(state.features) else None)
    if state.labels is not None:
        model = replace(model, readout=_readout(state, settings))
    if isinstance(state.held_out, TemperatureLosses):
        model = replace(
            model, temperature=state.held_out.temperature(_of_class_means(model.readout))
        )
        model = replace(
            model, calibration=state.calibration(model.temperature, settings.is_balanced)
        )
    return replace(state, model=model)


def _readout(state: RidgeState, settings: RidgeSettings) -> Readout | None:
    """Old rows cannot be weighed anew, so balanced classes are a matter of reading the outputs."""
    readout, coef = state.model.readout, state.model.coef
    if readout and readout.fitted is not None:
        return replace(readout, is_balanced=settings.is_balanced)
    if not settings.is_balanced:
        return None
    shares, fitted = np.asarray(state.class_totals) / state.total_weight, None
    if state.has_one_class_per_row and state.is_ridge_on_all_rows and settings.fit_intercept:
        memory: Any = state.memories[0]
        fitted = (memory.curvature.dot(coef) + state.ridge * coef) @ coef.T / (4 * memory.weight)
    return Readout(shares, fitted, is_balanced=True, is_multilabel=not state.has_one_class_per_row)


def _of_class_means(readout: Readout | None) -> TemperatureLosses | None:
    """Old rows were never scored against late classes. But a class's rows lose no less than their
    mean does, as the log loss is convex, and that mean is known.
    """
    if readout is None or readout.fitted is None or readout.is_met.sum() < 2:
        return None
    is_met, (matrix, offsets) = readout.is_met, readout.affine
    shares = readout.shares[is_met]
    outputs = 2 * (readout.fitted[is_met] / shares[:, None] + readout.shares) - 1
    weight = np.ones(len(shares)) if readout.is_balanced else shares
    scores = (outputs @ matrix + offsets)[:, is_met]
    return TemperatureLosses.of(scores, np.eye(len(shares), dtype=bool), weight, 0)
