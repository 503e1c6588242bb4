"""Taking rows in: sum them up, solve, remember the sums, and score the rows as if left out."""

from dataclasses import replace

import numpy as np

from .._base import Call
from .._utils.checks import check_no_overflow
from .._utils.typing import Array
from ._conclusion import concluded
from ._settings import RidgeSettings
from ._state import RidgeState
from ._step import solved
from ._tuned import ROUNDING_SHARE_OF_ALPHA
from .memory import Context, LinearMemory, NewRows, Quadratic
from .solvers import Inverse
from .sums import Design, LinearJacobian, coded, summarise
from .uncertainty import Forecasts, Posterior, with_held_out_errors


def absorbed(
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
    memories = tuple(memory.absorbed(rows, context) for memory in memories)
    state, inverse = solved(
        replace(state, model=start), new, old, context, memories[0], keeps_alpha
    )

    rise = old.rise(start, state.model) if penalty.old_weight else 0.0
    rise = rise if penalty.protects else np.nan
    state = concluded(replace(state, estimated_forgetting=rise, memories=memories), settings)
    if not penalty.is_exact:
        return state, None
    try:
        posterior = Posterior.of(state, settings.fit_intercept, inverse)
    except np.linalg.LinAlgError:  # with next to no ridge, which must not stop the learning
        return state, None
    state = with_held_out_errors(state, posterior, design, targets, call, forecasts)
    return concluded(state, settings), posterior.inverse


def targets_of(call: Call) -> Array:
    return call.targets if call.labels is None else coded(call.targets, call.n_outputs)


def _rounding_allowance(call: Call, penalty: LinearMemory, settings: RidgeSettings) -> float:
    """The ridge hides errors far below α. All calls share that margin, by their weight."""
    if settings.alpha == "auto":
        return 0.0
    new = call.weight.sum()
    return ROUNDING_SHARE_OF_ALPHA * settings.alpha * new / (new + penalty.old_weight)
