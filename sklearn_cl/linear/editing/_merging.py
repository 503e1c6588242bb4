"""``merge``. The sums of several models' rows are the sums of their sums."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ..._base import Labels, joined_digests
from ..._utils.id_values import find_task
from ...features import merged_features, reads_tables
from .._ledger import Ledger
from .._settings import RidgeSettings
from .._state import RidgeState
from ..holdout import added
from ..sums import pooled
from ._relabelling import pooling_outputs
from ._sums import check_pooled, check_size, summary_of, with_sums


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
