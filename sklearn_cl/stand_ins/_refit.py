"""Fitting the learner on the stand-ins: of all tasks, or of those up to each earlier stage."""

from dataclasses import replace

import numpy as np

from .._typing import Array
from ._state import StandInState, check_has_stand_ins, once_per_state
from .learning import LastChoice, Model, TrainingSet


def refit(state: StandInState) -> StandInState:
    """Choose the decay if it is "auto", and fit a new model on all stand-ins."""
    if state.settings.decay == "auto":
        undecayed = training_set(replace(state, chosen_decay=1.0)).without_negligible_rows()
        state = replace(state, chosen_decay=state.trainer.best_decay(undecayed))
    model, choice = _fit_model(state, np.ones(len(state.periods), bool), state.last_choice)
    return replace(state, model=model, last_choice=choice, is_refit_due=False, n_unfitted=0.0)


@once_per_state
def fit_stages(state: StandInState) -> tuple[Model, ...]:
    """Return for each task the model of a refit on the tasks up to it."""
    check_has_stand_ins(state, "each stage")
    # Thinning may have left the first tasks no stand-ins.
    first = min(state.periods[period] for b in state.store.batches for period in b.period.distinct)
    models, choice = [], None
    for position in range(len(state.tasks) - 1):
        model, choice = _fit_model(state, np.array(state.periods) <= max(position, first), choice)
        models.append(replace(model, n_tasks=max(position, first) + 1))
    return (*models, state.model)


def training_set(state: StandInState) -> TrainingSet:
    """Put all stand-ins in one table, weighed by their age and their class."""
    batches, is_wanted = state.store.batches, np.ones(len(state.periods), bool)
    return TrainingSet.of(batches, is_wanted, state.decay, state.settings, state.labels, state.seed)


def recount_rows(state: StandInState) -> StandInState:
    """Ask for a fresh choice of learner and a refit, after the kept stand-ins have changed."""
    latest, batches = len(state.periods) - 1, state.store.batches
    n_rows = sum(batch.n_rows * state.decay ** (latest - batch.periods[-1]) for batch in batches)
    return replace(state, n_rows=float(n_rows), last_choice=None, is_refit_due=True)


def _fit_model(
    state: StandInState, is_wanted: Array, last: LastChoice | None
) -> tuple[Model, LastChoice | None]:
    """Fit on the periods that ``is_wanted`` marks. Return the model, and its choice of learner."""
    batches = state.store.of_periods(is_wanted)
    return state.trainer.choose_and_fit(batches, is_wanted, state.decay, state.labels, last)
