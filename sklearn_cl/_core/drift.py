"""Whether a batch that has not been learned is like the rows that have.

Inputs are compared through *probes*, by each one's mean. A probe is a number or a yes-or-no
question about one column. Each learner has its own.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from .._typing import Array

# Set by hand: the chance that one test is to go off on unchanged data, and how far the error may
# rise before it counts, as its reference is an estimate.
_FALSE_ALARMS = 0.002
_ERROR_ALLOWANCE = 1.25
# With fewer rows, a mean is too far from Gaussian for the false alarms to be rare.
_MIN_ROWS = 10
_ROUNDING = 1e-9

Probes = Iterable[tuple[slice, int | slice, Array, Array]]
"""For a block of rows and some columns: each probe's value, and whether it was asked."""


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
        Whether either is beyond chance. On stand-ins, it must also be well beyond what the earlier
        tasks showed against their own past.
    columns : list
        The columns that have moved so far, those that moved most first. If the error has risen,
        those follow with which it varies. On stand-ins, a target in another unit is listed too, by
        its name or as "y".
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


class ProbeMeans(NamedTuple):
    """Of the rows learned. Each array has a row for each column, and an entry for each probe."""

    names: list[Any]
    mean: Array
    variance: Array
    n_rows: Array
    are_columns: bool
    """Whether the names are the user's columns, and so worth reporting."""


class BatchErrors(NamedTuple):
    outputs: Array
    residuals: Array
    expected: float
    """The mean of a row's summed squares of residuals, if nothing has changed."""


class Allowance(NamedTuple):
    """What has been ordinary from task to task, and so is no drift."""

    gaps: Array | float = 0.0
    """By how much the mean of each column's probes may change."""
    error: float = 0.0
    """How large the mean of a row's summed squares of residuals may be."""
    rescaled: Sequence[Hashable] = ()
    """The columns and targets that seem to be in another unit, whatever their probes say."""


def compare_batch(
    n_rows: int,
    reference: ProbeMeans,
    probes: Probes,
    errors: BatchErrors | None,
    allowance: Allowance | None = None,
) -> DriftReport:
    """Test a batch's errors, if it has targets, and the mean of each of its probes."""
    if n_rows < _MIN_ROWS:
        raise ValueError(f"drift_report needs at least {_MIN_ROWS} rows. Got {n_rows}.")
    allowed_gaps, allowed_error, rescaled = allowance or Allowance()

    # Has the error risen beyond chance?
    residuals, ratio, has_risen = np.zeros((n_rows, 1)), np.nan, False
    if errors is not None:
        outputs, residuals, expected = errors
        floor = _ROUNDING**2 * np.sum(outputs**2, axis=1).mean() + np.finfo(float).tiny ** 0.25
        ratios = np.sum(residuals**2, axis=1) / (expected + floor)
        ratio, margin = ratios.mean(), -ndtri(_FALSE_ALARMS) / n_rows**0.5
        # One huge error widens the mean's margin as much as it raises the mean.
        capped = np.minimum(ratios, np.quantile(ratios, 0.9))
        limit = max(_ERROR_ALLOWANCE, allowed_error / (expected + floor))
        has_risen = max(e.mean() - margin * e.std() for e in (ratios, capped)) > limit

    # Which columns have moved, and with which does a risen error vary?
    shifts, gaps, slopes = _squared_scores(probes, reference, residuals - residuals.mean(axis=0))
    is_live = ~np.isnan(shifts)
    limit = ndtri(_FALSE_ALARMS / 2 / max(is_live.sum(), 1)) ** 2
    shifts = np.where(is_live, shifts, 0)
    moved = _beyond(shifts * (np.abs(gaps) > np.reshape(allowed_gaps, (-1, 1))), limit)
    is_named = reference.are_columns
    places = dict.fromkeys([*moved, *_beyond(slopes * has_risen, limit)] if is_named else ())
    by_column = shifts.sum(axis=1) / np.maximum(is_live.sum(axis=1), 1)
    return DriftReport(
        float(shifts.sum() / is_live.sum()) if is_live.any() else 1.0,
        float(ratio),
        bool(moved or has_risen or rescaled),
        list(dict.fromkeys([*rescaled, *(reference.names[place] for place in places)])),
        dict(zip(reference.names, by_column.tolist(), strict=True)) if is_named else {},
    )


def _beyond(squares: Array, limit: float) -> list[int]:
    """Return the columns with a probe whose z² is over the limit, the highest first."""
    largest = squares.max(axis=1)
    return [int(place) for place in np.argsort(-largest, kind="stable") if largest[place] > limit]


def _squared_scores(probes: Probes, reference: ProbeMeans, residuals: Array) -> tuple[Array, ...]:
    """Return each probe's z² for a change of its mean, that change, and z² for following errors."""
    n_rows, sums, squares = np.zeros((3, *reference.mean.shape))
    products, spreads = np.zeros((2, residuals.shape[1], *reference.mean.shape))
    for block, columns, values, is_asked in probes:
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
        return shifts, gap, np.nan_to_num(products**2 / spreads, posinf=0).max(axis=0)
