"""Merging, relabelling and unlearning: arithmetic on the sums, with no old rows."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import linalg
from scipy.special import ndtri

from .._core.hashing import joined_digests, of_tasks, tasks_with
from .._core.labels import Labels
from .._core.memory import check_budget
from .._core.task_ids import find_task
from .._typing import Array
from ..features import merged_features, reads_tables, shrink_features
from . import _tuned
from ._design import Design, count_probes, read_tables
from ._learning import solve_weights
from ._memory import PENALTIES, Quadratic, RidgeSettings
from ._model import LinearModel
from ._solvers import Problem
from ._state import Ledger, ResidualCounts, RidgeState, TemperatureLosses, add_errors
from ._sums import Sums, join_sums, subtract_sums, sum_rows
from ._uncertainty import noise_variance


def check_exact(state: RidgeState, method: str) -> None:
    if not PENALTIES[state.penalty].is_exact:
        raise ValueError(
            f"{method} needs the exact sums of the old rows, and penalty={state.penalty!r} keeps "
            "only an approximation. Learn with penalty='exact'."
        )


def _check_pooled(state: RidgeState, method: str) -> None:
    check_exact(state, method)
    if not state.ledger.is_pooled:
        raise ValueError(
            f"{method} needs weights that are the ridge solution on all rows, and these were "
            "learned with damping, or with a lam other than 1. Learn with the defaults of both."
        )


def _check_size(n_rows: int, width: int, settings: RidgeSettings, method: str) -> None:
    subject = f"The sums of {width:,} features after {method}"
    check_budget(settings, lambda _: 8 * width * (min(n_rows, width) + 1), subject, [])


def _all_sums(state: RidgeState, start: LinearModel) -> Sums:
    """Return the sums of all rows, with the residuals of ``start``.

    The targets' sums were never kept. They follow from the weights, at which the residuals pull
    exactly as hard as the ridge does.
    """
    memory = state.memories[0]
    step, pull = state.model.coef - start.coef, state.ridge * state.model.coef
    spread = memory.curvature.dot(step)
    return Sums(
        memory.weight,
        memory.mean,
        step @ memory.mean + state.model.intercept - start.intercept,
        memory.curvature,
        spread + pull,
        state.squares + np.sum(step * (spread + 2 * pull), axis=1),
    )


def _solve_from_sums(state: RidgeState, everything: Sums, settings: RidgeSettings) -> RidgeState:
    """Install sums that were taken with the residuals of ``state.model``, and solve.

    No earlier α has a say.
    """
    memory, *companions = state.memories
    scatter = everything.scatter.rotated()
    memory = replace(memory, curvature=scatter, mean=everything.mean, weight=everything.weight)
    problem = Problem.of(state.model, everything, Quadratic(), settings.fit_intercept)
    state = replace(state, memories=(memory, *companions), squares=problem.squares)
    return solve_weights(replace(state, alphas=None, noise_ratio=0.0), problem, settings)[0]


def _pool_outputs(state: RidgeState, members: Array) -> RidgeState:
    """``members`` has a column for each new output, with 1 for the old ones that it holds."""
    margins = None  # they stay valid only if the classes are merely renamed
    is_renaming = members.shape == (members.sum(),) * 2 and members.any(axis=0).all()
    if state.margins and is_renaming and state.margins.sums.shape[1] == len(members):
        margins = replace(state.margins, sums=state.margins.sums[:, members.argmax(axis=0)])
    model, totals = state.model.pool_outputs(members), np.asarray(state.class_totals) @ members
    squares = state.squares @ members
    return replace(state, margins=margins, model=model, class_totals=totals, squares=squares)


def relabel_outputs(state: RidgeState, settings: RidgeSettings) -> RidgeState:
    """Add up the outputs that ``state.labels`` gives one class, and drop those it gives none.

    A merged class's target is a sum of the old ones, and so is its solution.
    """
    labels: Any = state.labels
    members = (labels.output_roles[:, None] == labels.first_outputs).astype(float)
    n_members = members.sum(axis=0)
    is_merged = n_members.max() > 1
    if is_merged and not settings.fit_intercept:
        _check_pooled(state, "Merging classes without an intercept")
    snapshots = []
    for model in state.snapshots:  # outputs are in order of arrival, so its own still come first
        own = members[: len(model.coef)]
        snapshots.append(model.pool_outputs(own[:, : max(own.any(axis=0).sum(), 1)]))
    state = _pool_outputs(state, members)
    state = replace(
        state, labels=labels.of_outputs(labels.first_outputs), snapshots=tuple(snapshots)
    )
    if not (is_merged and state.is_ridge_on_all_rows):
        return state

    # The residuals' squares do not add up, but those of the summed targets are known.
    memory, totals, coef = state.memories[0], np.asarray(state.class_totals), state.model.coef
    explained = np.sum(coef * (memory.curvature.dot(coef) + 2 * state.ridge * coef), axis=1)
    if settings.fit_intercept:
        of_targets = 4 * totals * (1 - totals / memory.weight)
    else:
        explained += memory.weight * (coef @ memory.mean) ** 2
        of_targets = totals * (2 - n_members) ** 2 + (memory.weight - totals) * n_members**2
    state = replace(state, squares=of_targets - explained)
    return _solve_from_sums(state, _all_sums(state, state.model), settings)


def merge_states(states: Sequence[RidgeState], settings: RidgeSettings) -> RidgeState:
    """The sums of several models' rows are the sums of their sums."""
    for state in states:
        _check_pooled(state, "merge")
        if state.ledger.has_decayed:
            raise ValueError(
                "merge needs decay=1 throughout, as one model's tasks have no order among "
                "another's, and one of these has let its rows decay."
            )
    if states[0].labels is not None:
        # Give each model all the outputs. A class that it has not met is one that no row of it had.
        of_each = [state.labels for state in states if state.labels]
        labels = reduce(Labels.joined, of_each)
        members = (np.eye(len(labels.by_output))[labels.encode(own.by_output)] for own in of_each)
        states = [replace(each, labels=labels) for each in map(_pool_outputs, states, members)]
    joint = reduce(_join_notes, states)
    n_rows = sum(len(state.memories[0].curvature.matrix) + 1 for state in states)
    _check_size(n_rows, joint.model.coef.shape[1], settings, "merge")
    everything = reduce(join_sums, (_all_sums(state, joint.model) for state in states))
    joint = replace(joint, snapshots=(), estimated_forgetting=np.nan)
    return _solve_from_sums(joint, everything, settings)


def _join_notes(a: RidgeState, b: RidgeState) -> RidgeState:
    """Join all but the sums and the weights."""
    _check_same("number of targets", a.n_targets, b.n_targets)
    if a.target_names and b.target_names and len(a.target_names) > 1:
        _check_same("targets", a.target_names, b.target_names)
    assert a.columns is not None
    assert b.columns is not None
    if not reads_tables(a.features):
        a.columns.check_same(b.columns)
    tasks, weights = list(a.tasks), a.ledger.weights.tolist()
    for task, weight in zip(b.tasks, b.ledger.weights, strict=True):
        if (position := find_task(tuple(tasks), task)) == len(tasks):
            tasks.append(task)
            weights.append(0.0)
        weights[position] += weight
    n_unrepeatable = len(tasks) * bool(a.ledger.n_unrepeatable + b.ledger.n_unrepeatable)
    return replace(
        a,
        features=merged_features(a.features, b.features),
        columns=a.columns.joined(b.columns) if a.columns.is_frame else a.columns,
        tasks=tuple(tasks),
        digests=joined_digests(a.digests, b.digests, tasks),
        ledger=Ledger(np.array(weights), np.ones(len(tasks)), n_unrepeatable=n_unrepeatable),
        n_calls=a.n_calls + b.n_calls,
        class_totals=None if a.class_totals is None else a.class_totals + b.class_totals,
        total_weight=a.total_weight + b.total_weight,
        retired=(*a.retired, *b.retired),
        knows_each_noise=a.knows_each_noise and b.knows_each_noise,
        weight_squares=a.weight_squares + b.weight_squares,
        row_count=a.row_count.add(b.row_count.buckets, b.row_count.weight),
        probe_counts=a.probe_counts + b.probe_counts,
        held_out=add_errors(a.held_out, b.held_out),
        margins=a.margins and b.margins and a.margins + b.margins,
        noise=a.noise and b.noise and a.noise + b.noise,
        forecast_errors=add_errors(a.forecast_errors, b.forecast_errors),
    )


def _check_same(what: str, a: Any, b: Any) -> None:
    if a != b:
        raise ValueError(f"The models differ in their {what}: {a!r} and {b!r}.")


# ``unlearn``. Rows leave the sums as they came, by their own sums.

# Of a total weight, this share is rounding error.
_NOTHING_LEFT = 1e-9
# Of a sum of squares. It allows for features that were summed in float32.
_ROUNDING = 1e-6


class GivenTask(NamedTuple):
    """The rows to unlearn that were given under one task id."""

    id: Hashable
    rows: Array
    digest: int | None


def unlearn_rows(
    before: RidgeState,
    design: Design,
    targets: Array,
    weight: Array,
    tasks: list[GivenTask],
    settings: RidgeSettings,
) -> RidgeState:
    """Subtract the rows' own sums, and solve. ``tasks`` is empty if no ids were given."""
    _check_pooled(before, "unlearn")
    _check_size(design.width, design.width, settings, "unlearn")
    # The noise model's sums would go on holding these rows.
    state, weight = _remove_from_tasks(replace(before, snapshots=(), noise=None), tasks, weight)
    if not len(rows := np.flatnonzero(weight)):
        return state
    design, targets, weight = replace(design, rows=rows), targets[rows], weight[rows]
    whole = _all_sums(state, state.model)
    if weight.sum() > whole.weight * (1 + _NOTHING_LEFT):
        _refuse(f"they weigh {weight.sum():g}, and all rows learned only {whole.weight:g}")
    if weight.sum() > whole.weight * (1 - _NOTHING_LEFT):
        raise ValueError("That would leave no rows. To start from none, use sklearn.base.clone.")

    is_counted = bool(state.row_count.weight)
    part = sum_rows(design, targets, weight, state.model, counts_rows=is_counted)
    rest = subtract_sums(whole, part)
    _check_spread(whole, rest)
    counts = state.probe_counts + count_probes(state.features, design.X, rows, weight).scaled(-1)
    tables = (table for _, table in read_tables(design.X, rows))
    # Σw² cannot be less than this, if weights were split or joined on the way.
    least_squares = rest.weight**2 / state.count_rows(whole.weight)
    state = replace(
        state,
        weight_squares=max(state.weight_squares - weight @ weight, least_squares),
        row_count=state.row_count.remove(part.buckets, part.weight),
        probe_counts=counts,
        features=shrink_features(state.features, tables, counts),
        estimated_forgetting=np.nan,
    )
    if state.labels is not None:
        state, rest = _remove_from_classes(state, rest, targets > 0, weight)

    scale = whole.residual_squares.sum() + np.sum(state.ridge * state.model.coef**2)
    scale += _ROUNDING * weight @ np.sum(targets**2, axis=1)
    state = _solve_from_sums(state, rest, settings)
    if state.penalised_squares.min() < -_ROUNDING * scale:
        _refuse("their errors are greater than those of all rows learned. Check y")
    return _replace_stale_errors(before, state, settings.fit_intercept)


def _remove_from_tasks(
    state: RidgeState, tasks: list[GivenTask], weight: Array
) -> tuple[RidgeState, Array]:
    """Return also what each row weighs by now. A task that has lost all its rows is dropped."""
    ledger, weight = state.ledger, weight.copy()
    if not tasks and len(state.tasks) == 1:
        tasks = [GivenTask(state.tasks[0], np.arange(len(weight)), None)]
    positions = [find_task(state.tasks, task.id) for task in tasks]
    for position, given in zip(positions, tasks, strict=True):
        owners = tasks_with(state.digests, given.digest, state.tasks)
        if owners and position < len(state.tasks) and state.tasks[position] not in owners:
            _refuse(f"they came with the task {owners[0]!r}, and not {state.tasks[position]!r}")
    if min(positions, default=0) < (count := ledger.n_unrepeatable):
        raise ValueError(
            f"The rows of the tasks {list(state.tasks[:count])} cannot be unlearned, as a column "
            "that was left out of their features has since been let in. For rows of a later task, "
            "pass its task_id."
        )
    if not tasks:
        if ledger.has_decayed:
            raise ValueError(
                "Under decay, what a row weighs depends on its age. Pass the task_id with which "
                "it was learned."
            )
        return replace(state, digests=()), weight

    left, is_kept = ledger.weights.copy(), np.ones(len(state.tasks), bool)
    for position, (task, rows, _) in zip(positions, tasks, strict=True):
        if position == len(state.tasks):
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
    untouched = (task for position, task in enumerate(state.tasks) if position not in positions)
    digests = of_tasks(state.digests, untouched)
    return replace(state, tasks=kept, ledger=ledger, digests=digests), weight


def _remove_from_classes(
    state: RidgeState, rest: Sums, is_own: Array, weight: Array
) -> tuple[RidgeState, Sums]:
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
    state = _pool_outputs(state, np.eye(len(totals))[:, kept])
    rest = replace(rest, residual_mean=rest.residual_mean[kept], cross=rest.cross[kept])
    rest = replace(rest, residual_squares=rest.residual_squares[kept])
    return replace(state, labels=labels.of_outputs(kept)), rest


def _replace_stale_errors(before: RidgeState, state: RidgeState, fit_intercept: bool) -> RidgeState:
    """Rows cannot be taken out of the held-out errors. If they were unlike the rest, those errors
    give way to a guess that weighs little beside the next call.
    """
    old, new = (noise_variance(each, fit_intercept) for each in (before, state))
    if state.labels is not None:
        old, new = old.sum(), new.sum()
    is_stale = np.any(np.maximum(old, new) > _tuned.STALE_NOISE_RATIO * np.minimum(old, new))
    if state.held_out is None or not is_stale:
        return state
    if isinstance(losses := state.held_out, TemperatureLosses):
        share = _tuned.STALE_ROWS / max(losses.n_rows, _tuned.STALE_ROWS)
        return replace(state, held_out=losses.scaled(share), margins=None)
    total = state.memories[0].old_weight
    n_rows = min(state.count_rows(total), _tuned.LEAST_HELD_OUT)
    weight = total * n_rows / state.count_rows(total)
    shares = np.linspace(0.5, 1, 1000, endpoint=False)
    residuals = np.outer(ndtri(shares + 0.25 / len(shares)), new**0.5)
    gaussian = ResidualCounts.of(residuals, np.full(len(shares), weight / len(shares)), n_rows)
    return replace(state, held_out=gaussian, forecast_errors=None)


def _check_spread(whole: Sums, rest: Sums) -> None:
    """The scatter of real rows is negative in no direction."""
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
