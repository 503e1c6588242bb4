"""Between a state and the sums of all its rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._memory import check_budget
from ...curvature import Exact
from .._settings import RidgeSettings
from .._state import RidgeState
from .._step import solved_anew
from ..memory import PENALTIES
from ..sums import LinearModel, Summary


def check_exact(state: RidgeState, method: str) -> None:
    if not PENALTIES[state.penalty].is_exact:
        raise ValueError(
            f"{method} needs the exact sums of the old rows, and penalty={state.penalty!r} keeps "
            "only an approximation. Learn with penalty='exact'."
        )


def check_pooled(state: RidgeState, method: str) -> None:
    check_exact(state, method)
    if not state.ledger.is_pooled:
        raise ValueError(
            f"{method} needs weights that are the ridge solution on all rows, and these were "
            "learned with damping, or with a lam other than 1. Learn with the defaults of both."
        )


def check_size(n_rows: int, width: int, settings: RidgeSettings, method: str) -> None:
    subject = f"The sums of {width:,} features after {method}"
    check_budget(settings, lambda _: 8 * width * (min(n_rows, width) + 1), subject, [])


def summary_of(state: RidgeState, start: LinearModel) -> Summary:
    """Return the sums of all rows, with the residuals of ``start``.

    The targets' sums were never kept. They follow from the weights, at which the residuals pull
    exactly as hard as the ridge does.
    """
    memory: Any = state.memories[0]
    step, pull = state.model.coef - start.coef, state.ridge * state.model.coef
    spread = memory.curvature.dot(step)
    return Summary(
        memory.weight,
        memory.mean,
        step @ memory.mean + state.model.intercept - start.intercept,
        memory.curvature,
        spread + pull,
        state.squares + np.sum(step * (spread + 2 * pull), axis=1),
    )


def with_sums(state: RidgeState, everything: Summary, settings: RidgeSettings) -> RidgeState:
    """Install sums that were taken with the residuals of ``state.model``, and solve."""
    assert isinstance(everything.scatter, Exact)
    memory, *companions = state.memories
    scatter = everything.scatter.rotated()
    memory = replace(memory, curvature=scatter, mean=everything.mean, weight=everything.weight)
    return solved_anew(replace(state, memories=(memory, *companions)), everything, settings)
