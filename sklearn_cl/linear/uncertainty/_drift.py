"""The closed form's side of a drift report. A table has a few probes for each column, and
otherwise each feature is one.
"""

from typing import Any

import numpy as np

from ..._base import BatchErrors, DriftReport, ProbeMeans, Probes, compare_batch
from ..._utils.rows import block_slices, take_rows, to_dense
from ..._utils.typing import Array
from ...features import column_probes, reads_tables
from .._state import RidgeState
from ..sums import Design
from ._posterior import Posterior


def drift_report(
    state: RidgeState, posterior: Posterior, design: Design, targets: Array | None, noise: float
) -> DriftReport:
    errors, reference = None, _reference(state, posterior)
    if targets is not None:
        outputs, leverage = posterior(design)
        errors = BatchErrors(outputs, (targets - outputs) / np.sqrt(1 + leverage)[:, None], noise)
    return compare_batch(len(design.rows), reference, _probes(state, design, reference), errors)


def _reference(state: RidgeState, posterior: Posterior) -> ProbeMeans:
    if reads_tables(state.features):
        held, asked = state.probe_counts.counts.transpose(1, 0, 2)
        mean = np.clip(held / np.where(asked > 0, asked, 1), 0, 1)
        names: list[Any] = list(state.probe_counts.names)
        if state.columns is None or state.columns.names is None:
            names = [int(name) if name.isdecimal() else name for name in names]
        return ProbeMeans(names, mean, mean * (1 - mean), asked / posterior.row_weight, True)
    memory: Any = state.memories[0]
    variance = np.maximum(memory.curvature.diagonal(), 0) / memory.weight
    given = state.columns.names if state.columns and state.features is None else None
    names = list(range(len(variance)) if given is None else given)
    n_rows = np.full((len(variance), 1), memory.weight / posterior.row_weight)
    return ProbeMeans(
        names, memory.mean[:, None], variance[:, None], n_rows, state.features is None
    )


def _probes(state: RidgeState, design: Design, reference: ProbeMeans) -> Probes:
    if not reads_tables(state.features):
        for block, features in design.blocks():
            values = to_dense(features, np.float64)[:, :, None]
            yield block, slice(None), values, np.ones((len(values), 1, 1))
        return
    places = {str(name): place for place, name in enumerate(reference.names)}
    for block in block_slices(len(design.rows), len(places)):
        for name, holds, is_asked in column_probes(state.features, take_rows(design.X, block)):
            if str(name) in places:
                yield block, places[str(name)], holds, is_asked
