"""Fitting the learner on the stand-ins: of all tasks, or of those up to each earlier stage."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._typing import Array
from . import _tuned
from ._rows import Batch
from ._state import LastChoice, StandInState, check_has_stand_ins, once_per_state
from .learning import Model, TrainingSet


def refit(state: StandInState) -> StandInState:
    """Choose the decay if it is "auto", and fit a new model on all stand-ins."""
    if state.settings.decay == "auto":
        undecayed = training_set(replace(state, chosen_decay=1.0)).weighty()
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


def training_set(
    state: StandInState, batches: Sequence[Batch] | None = None, is_wanted: Array | None = None
) -> TrainingSet:
    """Stack and weigh all stand-ins, or those of some ``batches`` in the periods marked wanted."""
    batches = state.store.batches if batches is None else batches
    is_wanted = np.ones(len(state.periods), bool) if is_wanted is None else is_wanted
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
    batches, settings = state.store.of_periods(is_wanted), state.settings
    data = training_set(state, batches, is_wanted).weighty()
    if state.template is not None:
        return state.trainer.fit(data, None), None

    # The default learner is chosen on the stand-ins of the last time that the rows had doubled.
    count = _count_at_last_choice(batches, state.decay)
    basis = (
        sum(batch.n_rows for batch in batches[:count]),
        *data.outline,
        repr((state.decay, settings.class_weight, settings.monotonic_cst)),
    )
    if last is None or last.basis != basis:
        earlier = data
        if count < len(batches):
            earlier = training_set(state, batches[:count], is_wanted)
            earlier = earlier.weighty() if earlier.rows.weight.any() else data
        is_alike = earlier.outline == data.outline
        last = LastChoice(state.trainer.choose(earlier if is_alike else data), basis)
    return state.trainer.fit(data, last.choice), last


def _count_at_last_choice(batches: Sequence[Batch], decay: float) -> int:
    """Count the batches up to the last that doubled the rows, or brought a class or a column."""
    count, n_old, n_new, latest, known = 0, 0.0, 0.0, 0, set[Any]()
    for number, batch in enumerate(batches, 1):
        factor, latest = decay ** max(batch.periods[-1] - latest, 0), max(batch.periods[-1], latest)
        n_old, n_new = factor * n_old, factor * n_new + batch.n_rows
        brought = {("column", name) for name in batch.filled}
        brought.update(("class", label) for label in batch.met_classes)
        if n_old + n_new >= _tuned.GROWTH_BETWEEN_CHOICES * n_old or not brought <= known:
            count, n_old, n_new, known = number, n_old + n_new, 0.0, known | brought
    return count
