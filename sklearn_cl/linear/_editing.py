"""Merging, relabelling and unlearning: arithmetic on the sums, with no old rows."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import linalg

from .._core.hashing import joined_digests, of_tasks, tasks_with
from .._core.labels import Labels
from .._core.memory import check_budget
from .._core.task_ids import find_task
from .._typing import Array
from ..curvature import Exact
from ..features import merged_features, reads_tables
from ._design import Design, count_probes, features_without
from ._holdout import added
from ._learning import solved_anew
from ._memory import PENALTIES
from ._model import LinearModel
from ._settings import RidgeSettings
from ._state import Ledger, RidgeState
from ._sums import Summary, pooled, summarise, without
from ._uncertainty import without_stale_errors

# Between a state and the sums of all its rows.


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


# ``relabel``. A merged class's target is a sum of the old ones, and so is its solution.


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


# ``merge``. The sums of several models' rows are the sums of their sums.


def merged_states(states: Sequence[RidgeState], settings: RidgeSettings) -> RidgeState:
    for state in states:
        check_pooled(state, "merge")
        if state.ledger.has_decayed:
            raise ValueError(
                "merge needs decay=1 throughout, as one model's tasks have no order among "
                "another's, and one of these has let its rows decay."
            )
    if states[0].labels is not None:
        labels = reduce(Labels.joined, (state.labels for state in states if state.labels))
        states = [_with_outputs_of(labels, state) for state in states]
    joint = reduce(_joined, states)
    n_rows = sum(len(state.memories[0].curvature.matrix) + 1 for state in states)
    check_size(n_rows, joint.model.coef.shape[1], settings, "merge")
    everything = reduce(pooled, (summary_of(state, joint.model) for state in states))
    return with_sums(
        replace(joint, snapshots=(), estimated_forgetting=np.nan), everything, settings
    )


def _with_outputs_of(labels: Labels, state: RidgeState) -> RidgeState:
    """A class that a model has not met is one that none of its rows had."""
    assert state.labels is not None
    members = np.eye(len(labels.by_output))[labels.encode(state.labels.by_output)]
    return replace(pooling_outputs(state, members), labels=labels)


def _joined(a: RidgeState, b: RidgeState) -> RidgeState:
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
    return replace(
        a,
        features=merged_features(a.features, b.features),
        columns=a.columns.joined(b.columns) if a.columns.is_frame else a.columns,
        tasks=tuple(tasks),
        digests=joined_digests(a.digests, b.digests, tasks),
        ledger=Ledger(
            np.array(weights),
            np.ones(len(tasks)),
            n_unrepeatable=len(tasks) * bool(a.ledger.n_unrepeatable + b.ledger.n_unrepeatable),
        ),
        n_calls=a.n_calls + b.n_calls,
        class_totals=None if a.class_totals is None else a.class_totals + b.class_totals,
        total_weight=a.total_weight + b.total_weight,
        retired=(*a.retired, *b.retired),
        knows_each_noise=a.knows_each_noise and b.knows_each_noise,
        weight_squares=a.weight_squares + b.weight_squares,
        row_count=a.row_count + b.row_count,
        probe_counts=a.probe_counts + b.probe_counts,
        held_out=added(a.held_out, b.held_out),
        margins=a.margins and b.margins and a.margins + b.margins,
        noise=a.noise and b.noise and a.noise + b.noise,
        forecast_errors=added(a.forecast_errors, b.forecast_errors),
    )


def _check_same(what: str, a: Any, b: Any) -> None:
    if a != b:
        raise ValueError(f"The models differ in their {what}: {a!r} and {b!r}.")


# ``unlearn``. Rows leave the sums as they came, by their own sums.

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
