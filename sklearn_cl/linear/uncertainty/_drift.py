"""Whether a batch that has not been learned is like the rows that have.

Inputs are compared through *probes*, by each one's mean. A table has a few for each column.
Otherwise each feature is one.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._utils.rows import block_slices, take_rows, to_dense
from ..._utils.typing import Array
from ...features import column_probes, reads_tables
from .._state import RidgeState
from .._tuned import ERROR_ALLOWANCE, FALSE_ALARMS
from ..sums import Design
from ._posterior import Posterior

# With fewer rows, a mean is too far from Gaussian for the false alarms to be rare.
_MIN_ROWS = 10
_ROUNDING = 1e-9


@dataclass(frozen=True)
class DriftReport:
    """How a batch differs from the rows that a model has learned.

    Parameters
    ----------
    input_shift : float
        How far the inputs have moved, over what chance would give. It is about 1 if they have
        not, and otherwise grows with the size of the batch.
    error_ratio : float
        The squared error on the batch, over what the model expects on such rows. It is about 1 if
        the relation to y is as it was, and NaN without y.
    drifted : bool
        Whether either is beyond chance.
    columns : list
        The columns that have moved beyond chance, those that moved most first. If the error has
        risen, those follow with which it varies.
    column_shifts : dict
        Each column's own ``input_shift``. It is empty for text, and behind other transformers
        than :class:`~sklearn_cl.TableFeatures`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_cl import ContinualRidge
    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> report = ContinualRidge().fit(X[:300], X[:300, 0]).drift_report(X[300:] + [0, 0, 1])
    >>> report.drifted, report.columns
    (True, [2])
    """

    input_shift: float
    error_ratio: float
    drifted: bool
    columns: list[Hashable]
    column_shifts: dict[Hashable, float]


class _Reference(NamedTuple):
    """Of the rows learned. Each array has a row for each column, and an entry for each probe."""

    names: list[Any]
    mean: Array
    variance: Array
    n_rows: Array


def drift_report(
    state: RidgeState, posterior: Posterior, design: Design, targets: Array | None, noise: float
) -> DriftReport:
    n_rows = len(design.rows)
    if n_rows < _MIN_ROWS:
        raise ValueError(f"drift_report needs at least {_MIN_ROWS} rows. Got {n_rows}.")
    residuals, ratio, has_risen = np.zeros((n_rows, 1)), np.nan, False
    if targets is not None:
        outputs, leverage = posterior(design)
        residuals = (targets - outputs) / np.sqrt(1 + leverage)[:, None]
        floor = _ROUNDING**2 * np.sum(outputs**2, axis=1).mean() + np.finfo(float).tiny ** 0.25
        errors = np.sum(residuals**2, axis=1) / (noise + floor)
        ratio, margin = errors.mean(), -ndtri(FALSE_ALARMS) / n_rows**0.5
        # One huge error widens the mean's margin as much as it raises the mean.
        capped = np.minimum(errors, np.quantile(errors, 0.9))
        has_risen = max(e.mean() - margin * e.std() for e in (errors, capped)) > ERROR_ALLOWANCE

    reference = _reference(state, posterior)
    shifts, slopes = _squared_scores(state, design, reference, residuals - residuals.mean(axis=0))
    is_live = ~np.isnan(shifts)
    limit = ndtri(FALSE_ALARMS / 2 / max(is_live.sum(), 1)) ** 2
    shifts = np.where(is_live, shifts, 0)
    moved = _beyond(shifts, limit)
    is_named = state.features is None or reads_tables(state.features)
    places = dict.fromkeys([*moved, *_beyond(slopes * has_risen, limit)] if is_named else ())
    by_column = shifts.sum(axis=1) / np.maximum(is_live.sum(axis=1), 1)
    return DriftReport(
        float(shifts.sum() / is_live.sum()) if is_live.any() else 1.0,
        float(ratio),
        bool(moved or has_risen),
        [reference.names[place] for place in places],
        dict(zip(reference.names, by_column.tolist(), strict=True)) if is_named else {},
    )


def _beyond(squares: Array, limit: float) -> list[int]:
    largest = squares.max(axis=1)
    return [int(place) for place in np.argsort(-largest, kind="stable") if largest[place] > limit]


def _reference(state: RidgeState, posterior: Posterior) -> _Reference:
    if reads_tables(state.features):
        held, asked = state.probe_counts.counts.transpose(1, 0, 2)
        mean = np.clip(held / np.where(asked > 0, asked, 1), 0, 1)
        names: list[Any] = list(state.probe_counts.names)
        if state.columns is None or state.columns.names is None:
            names = [int(name) if name.isdecimal() else name for name in names]
        return _Reference(names, mean, mean * (1 - mean), asked / posterior.row_weight)
    memory: Any = state.memories[0]
    variance = np.maximum(memory.curvature.diagonal(), 0) / memory.weight
    given = state.columns.names if state.columns and state.features is None else None
    names = list(range(len(variance)) if given is None else given)
    n_rows = np.full((len(variance), 1), memory.weight / posterior.row_weight)
    return _Reference(names, memory.mean[:, None], variance[:, None], n_rows)


def _squared_scores(
    state: RidgeState, design: Design, reference: _Reference, residuals: Array
) -> tuple[Array, Array]:
    """Return each probe's z² for a change of its mean, and for varying with a residual."""
    n_rows, sums, squares = np.zeros((3, *reference.mean.shape))
    products, spreads = np.zeros((2, residuals.shape[1], *reference.mean.shape))
    for block, columns, values, is_asked in _probes(state, design, reference):
        gaps = (values - reference.mean[columns]) * is_asked
        n_rows[columns] += is_asked.sum(axis=0)
        sums[columns] += gaps.sum(axis=0)
        squares[columns] += np.sum(gaps**2, axis=0)
        products[:, columns] += np.tensordot(residuals[block].T, gaps, 1)
        spreads[:, columns] += np.tensordot(residuals[block].T ** 2, gaps**2, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        gap, chance = sums / n_rows, 1 / n_rows + 1 / reference.n_rows
        # The larger variance keeps one rare value, on either side, from looking like a shift.
        variance = np.maximum(reference.variance, squares / n_rows - gap**2)
        variance = np.maximum(variance, gap**2 / chance / (n_rows + reference.n_rows))
        is_live = np.minimum(n_rows, reference.n_rows) >= _MIN_ROWS
        is_live &= variance > (_ROUNDING * reference.mean) ** 2
        shifts = np.where(is_live, gap**2 / variance / chance, np.nan)
        return shifts, np.nan_to_num(products**2 / spreads, posinf=0).max(axis=0)


def _probes(
    state: RidgeState, design: Design, reference: _Reference
) -> Iterator[tuple[slice, int | slice, Array, Array]]:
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
