"""``relabel``. A merged class's target is a sum of the old ones, and so is its solution."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._utils.typing import Array
from .._settings import RidgeSettings
from .._state import RidgeState
from ..sums import LinearModel
from ._sums import check_pooled, summary_of, with_sums


def relabelled(state: RidgeState, settings: RidgeSettings) -> RidgeState:
    """Add up the outputs that ``state.labels`` gives one class, and drop those it gives none."""
    labels = state.labels
    assert labels is not None
    members = (labels.output_roles[:, None] == labels.first_outputs).astype(float)
    is_merged = members.sum(axis=0).max() > 1
    if is_merged and not settings.fit_intercept:
        check_pooled(state, "Merging classes without an intercept")
    new = replace(
        pooling_outputs(state, members),
        labels=labels.of_outputs(labels.first_outputs),
        snapshots=tuple(_of_earlier_classes(each, members) for each in state.snapshots),
    )
    if not (is_merged and state.is_ridge_on_all_rows):
        return new
    new = replace(new, squares=_squares(new, members.sum(axis=0), settings.fit_intercept))
    return with_sums(new, summary_of(new, new.model), settings)


def pooling_outputs(state: RidgeState, members: Array) -> RidgeState:
    """``members`` has a column for each new output, with 1 for the old ones that it holds."""
    assert state.class_totals is not None
    margins, is_renaming = (
        state.margins,
        members.shape == (members.sum(),) * 2 and members.any(axis=0).all(),
    )
    return replace(
        state,
        margins=replace(margins, sums=margins.sums[:, members.argmax(axis=0)])
        if margins and is_renaming and margins.sums.shape[1] == len(members)
        else None,
        model=state.model.pooled(members),
        class_totals=state.class_totals @ members,
        squares=state.squares @ members,
    )


def _of_earlier_classes(model: LinearModel, members: Array) -> LinearModel:
    """Outputs are in order of arrival, so those that an earlier model has still come first."""
    members = members[: len(model.coef)]
    return model.pooled(members[:, : max(members.any(axis=0).sum(), 1)])


def _squares(state: RidgeState, n_members: Array, fit_intercept: bool) -> Array:
    """The residuals' squares do not add up, but those of the summed targets are known."""
    memory: Any = state.memories[0]
    own, coef = np.asarray(state.class_totals), state.model.coef
    explained = np.sum(coef * (memory.curvature.dot(coef) + 2 * state.ridge * coef), axis=1)
    if fit_intercept:
        return 4 * own * (1 - own / memory.weight) - explained
    explained += memory.weight * (coef @ memory.mean) ** 2
    return own * (2 - n_members) ** 2 + (memory.weight - own) * n_members**2 - explained
