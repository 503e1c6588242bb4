"""``unlearn``. Rows leave the sums as they came, by their own sums."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import linalg

from ..._base import of_tasks, tasks_with
from ..._utils.id_values import find_task
from ..._utils.typing import Array
from ...curvature import Exact
from .._features import count_probes, features_without
from .._settings import RidgeSettings
from .._state import RidgeState
from ..sums import Design, Summary, summarise, without
from ..uncertainty import without_stale_errors
from ._relabelling import pooling_outputs
from ._sums import check_pooled, check_size, summary_of, with_sums

# Of a total weight, this share is rounding error.
_NOTHING_LEFT = 1e-9
# Of a sum of squares. It allows for features that were summed in float32.
_ROUNDING = 1e-6


class Rows(NamedTuple):
    design: Design
    targets: Array
    """With a column for each output."""
    weight: Array
    tasks: list[tuple[Hashable, Array]] | None
    """Each id with its rows, if ids were given."""
    digests: list[int | None]
    """Of each of those."""


def unlearned(state: RidgeState, given: Rows, settings: RidgeSettings) -> RidgeState:
    check_pooled(before := state, "unlearn")
    width, total = state.model.coef.shape[1], state.memories[0].old_weight
    check_size(width, width, settings, "unlearn")
    _check_tasks(state, given)
    # The noise model's sums would go on holding these rows.
    state, weight = _without_tasks(replace(state, snapshots=(), noise=None), given)
    if not len(rows := np.flatnonzero(weight)):
        return state
    targets, weight = given.targets[rows], weight[rows]
    if weight.sum() > total * (1 + _NOTHING_LEFT):
        _refuse(f"they weigh {weight.sum():g}, and all rows learned only {total:g}")
    if weight.sum() > total * (1 - _NOTHING_LEFT):
        raise ValueError("That would leave no rows. To start from none, use sklearn.base.clone.")
    part, _ = summarise(
        replace(given.design, rows=rows),
        targets,
        weight,
        state.model,
        must_be_exact=True,
        counts_rows=bool(state.row_count.weight),
        max_error=0.0,
    )
    whole = summary_of(state, state.model)
    rest = without(whole, part)
    _check_spread(whole, rest)
    counts = count_probes(state.features, given.design.X, rows, weight).scaled(-1)
    # Σw² cannot be less than this, if weights were split or joined on the way.
    least_squares = rest.weight**2 / state.count_rows(total)
    state = replace(
        state,
        weight_squares=max(state.weight_squares - weight @ weight, least_squares),
        row_count=state.row_count.without(part.buckets, part.weight),
        probe_counts=state.probe_counts + counts,
    )
    features = features_without(state.features, given.design.X, rows, state.probe_counts)
    state = replace(state, features=features)
    if state.labels is not None:
        state, rest = _without_classes(state, rest, targets > 0, weight)
    scale = whole.residual_squares.sum() + np.sum(state.ridge * state.model.coef**2)
    state = with_sums(state, rest, settings)
    penalised = state.squares + np.sum(state.ridge * state.model.coef**2, axis=1)
    if penalised.min() < -_ROUNDING * (scale + _ROUNDING * weight @ np.sum(targets**2, axis=1)):
        _refuse("their errors are greater than those of all rows learned. Check y")
    state = without_stale_errors(before, state, settings.fit_intercept)
    return replace(state, estimated_forgetting=np.nan)


def _check_tasks(state: RidgeState, given: Rows) -> None:
    positions = [find_task(state.tasks, task) for task, _ in given.tasks or ()]
    for position, digest in zip(positions, given.digests, strict=True):
        owners = tasks_with(state.digests, digest, state.tasks)
        if owners and position < len(state.tasks) and state.tasks[position] not in owners:
            _refuse(f"they came with the task {owners[0]!r}, and not {state.tasks[position]!r}")
    if min(positions, default=0) < (count := state.ledger.n_unrepeatable):
        raise ValueError(
            f"The rows of the tasks {list(state.tasks[:count])} cannot be unlearned, as a column "
            "that was left out of their features has since been let in. For rows of a later task, "
            "pass its task_id."
        )


def _without_tasks(state: RidgeState, given: Rows) -> tuple[RidgeState, Array]:
    """Return also what each row weighs by now. A task that has lost all its rows is dropped."""
    ledger, weight = state.ledger, given.weight.copy()
    tasks = given.tasks
    if tasks is None and len(state.tasks) == 1:
        tasks = [(state.tasks[0], np.arange(len(weight)))]
    if tasks is None:
        if ledger.has_decayed:
            raise ValueError(
                "Under decay, what a row weighs depends on its age. Pass the task_id with which "
                "it was learned."
            )
        return replace(state, digests=()), weight
    left, is_kept = ledger.weights.copy(), np.ones(len(state.tasks), bool)
    for task, rows in tasks:
        if (position := find_task(state.tasks, task)) == len(state.tasks):
            _refuse(f"there has been no task {task!r}")
        if np.isnan(ledger.factors[position]):
            raise ValueError(
                f"Under decay, what a row weighs depends on its age, and the task {task!r} does "
                "not fix that: its rows came at several times, or before ages were kept. Give "
                "each call its own task_id."
            )
        weight[rows] *= ledger.factors[position]
        left[position] -= weight[rows].sum()
        if left[position] < -_NOTHING_LEFT * ledger.weights[position]:
            _refuse(f"they weigh more than all rows of the task {task!r}")
        is_kept[position] = not 0 < ledger.weights[position] > left[position] / _NOTHING_LEFT
    ledger = replace(ledger, weights=left[is_kept], factors=ledger.factors[is_kept])
    kept = tuple(task for task, stays in zip(state.tasks, is_kept, strict=True) if stays)
    changed = {find_task(state.tasks, task) for task, _ in tasks}
    untouched = (task for position, task in enumerate(state.tasks) if position not in changed)
    digests = of_tasks(state.digests, untouched)
    return replace(state, tasks=kept, ledger=ledger, digests=digests), weight


def _without_classes(
    state: RidgeState, rest: Summary, is_own: Array, weight: Array
) -> tuple[RidgeState, Summary]:
    """A class that has lost all its rows is dropped, unless it was declared."""
    labels: Any = state.labels
    before = np.asarray(state.class_totals)
    totals, slack = before - weight @ is_own, _NOTHING_LEFT * state.total_weight
    if len(short := labels.by_output[totals < -slack]):
        _refuse(f"the classes {short.tolist()} never had so many rows")
    if not labels.is_multilabel and totals.sum() > rest.weight + slack:
        _refuse("the retired classes never had so many rows")
    is_emptied = (totals <= _NOTHING_LEFT * before) & (before > 0)
    state = replace(state, class_totals=np.where(is_emptied, 0, totals), total_weight=rest.weight)
    if labels.is_declared or labels.is_multilabel or is_emptied.all():
        return state, rest
    kept = np.flatnonzero(~is_emptied)
    state = pooling_outputs(state, np.eye(len(totals))[:, kept])
    return replace(state, labels=labels.of_outputs(kept)), replace(
        rest,
        residual_mean=rest.residual_mean[kept],
        cross=rest.cross[kept],
        residual_squares=rest.residual_squares[kept],
    )


def _check_spread(whole: Summary, rest: Summary) -> None:
    """The scatter of real rows is negative in no direction."""
    assert isinstance(rest.scatter, Exact)
    squares = whole.scatter.diagonal() + _ROUNDING * whole.weight * whole.mean**2
    # Earlier subtractions have left rounding error in the features that no row has any more.
    squares = squares + _ROUNDING * squares.mean()
    matrix = rest.scatter.matrix.copy()
    matrix[np.diag_indices(len(matrix))] += _ROUNDING * squares + np.finfo(float).tiny ** 0.5
    try:
        linalg.cholesky(matrix.T, lower=True, overwrite_a=True)
    except linalg.LinAlgError:
        _refuse("they reach farther in some direction than all rows learned together")


def _refuse(reason: str) -> NoReturn:
    raise ValueError(
        f"These rows cannot all have been learned: {reason}. Pass the rows, targets and weights "
        "as they were learned, and only once. Nothing has been changed."
    ) from None
