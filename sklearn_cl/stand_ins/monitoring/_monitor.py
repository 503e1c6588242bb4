"""What is worked out from the stand-ins about a model: its errors, its reasons, and what is new.

Each part is computed when it is first asked for after a refit.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from ..._core.drift import BatchErrors, DriftReport
from ..._core.rows import block_slices
from ..._storage import record
from ..._typing import Array
from ...reading import LEAST_DATE_RANGE, TypedTable, ordinary_range, stacked
from .. import _tuned
from .._rows import MeanColumn, Rows
from ..keeping import ColumnMeans
from ..learning import DAY, Blend, Choice, Inputs, Model, Scaling, Trainer, TrainingSet
from ._drift import Reference
from ._history import TaskRecord
from ._noise import Noise, Residuals

# A rule of thumb: a date that spans under three years in a period tells when rows were made.
_CLOCK_SPAN = 3 * 365 * DAY


@record("served")
class Served(NamedTuple):
    """What a file for serving keeps of all this."""

    noise: Noise | None
    importances: Array | None
    means: tuple[ColumnMeans, ...] = ()


@record("fold_bias")
class FoldBias(NamedTuple):
    """How the errors on real rows compared with those on the shuffled stand-ins of format 3."""

    residual_size: Array | float = 1.0
    contrast: float = 1.0
    """The power on how much noisier one row is than another, which shuffling evened out."""


@dataclass(frozen=True, eq=False)
class Monitor:
    data: TrainingSet
    trainer: Trainer
    choice: Choice | None
    model: Model
    records: tuple[TaskRecord, ...]
    fold_bias: FoldBias

    # Errors

    @cached_property
    def held_out(self) -> Residuals:
        """Of the validation fold, under a fit on the others. Without a fold, of a constant."""
        rows, fold = self.data.rows, self.data.is_validation
        if fold.sum() >= _tuned.LEAST_VALIDATION and (found := self._residuals(~fold, fold)):
            sizes = self.fold_bias.residual_size * self._size_on_real_rows(
                found, np.flatnonzero(fold)
            )
            return found._replace(values=found.values * sizes)
        truth = rows.as_outputs(rows.classes)
        mean = np.broadcast_to(np.average(truth, axis=0, weights=rows.weight), truth.shape)
        return Residuals(rows.table, mean, truth - mean, rows.weight)

    def _size_on_real_rows(self, found: Residuals, fold: Array) -> Array | float:
        """Return how large the errors on real rows are, over those on these stand-ins.

        A teacher's chance errors count against a fit on stand-ins where it has averaged them out,
        and on real rows where it has learned them.
        """
        teachers, rows = self.data.teachers, self.data.rows.take(fold)
        if rows.classes is not None or rows.expected is None:
            return 1.0
        errors = np.average((rows.expected - found.predictions) ** 2, axis=0, weights=rows.weight)
        change = (2 * teachers.share_kept(errors) - 1) * _tuned.VARIANCE_SHARE * teachers.variance
        return np.sqrt(np.maximum(1 + change / np.maximum(found.variance, 1e-300), 0.25))

    @cached_property
    def noise(self) -> Noise:
        table, trainer = self.data.rows.table, self.trainer
        noise = Noise.of(
            self.held_out, table, self._is_clock, trainer.seed, trainer.settings.n_threads
        )
        noise = noise.with_contrast(self.held_out, self.fold_bias.contrast)
        return noise.with_forecasts(
            self.held_out, self._forecasts() if self._is_clock.any() else []
        )

    def _forecasts(self) -> list[Residuals]:
        """Of the latest periods' rows that lay ahead in time, under a fit on the periods before."""
        rows, trials = self.data.rows, []
        days = rows.table.values[:, self._is_clock]
        periods = rows.period
        if (periods == periods[0]).all():
            periods = days[:, 0] > np.nanmedian(days[:, 0])
        for period in np.unique(periods)[1:][-_tuned.TRIAL_FORECASTS :]:
            is_past = periods < period
            lasts = [ordinary_range(each, LEAST_DATE_RANGE)[1] for each in days[is_past].T]
            is_ahead = (periods == period) & (days > lasts).any(axis=1)
            if is_ahead.any() and (found := self._residuals(is_past, is_ahead)):
                trials.append(found)
        return trials

    def _residuals(self, is_learned: Array, is_scored: Array) -> Residuals | None:
        learned, scored = (self.data.take(np.flatnonzero(s)) for s in (is_learned, is_scored))
        classes, rows = self.data.rows.classes, scored.rows
        if not len(learned.rows) or learned.outline != self.data.outline:
            return None
        outputs = self.trainer.fit(learned, self.choice).expected(rows.table, classes)
        return Residuals(rows.table, outputs, rows.as_outputs(classes) - outputs, rows.weight)

    @cached_property
    def _is_clock(self) -> Array:
        rows = self.data.rows
        is_clock, latest = rows.table.is_date, rows.table.values[rows.period == rows.period.max()]
        spans = [np.ptp(ordinary_range(each, LEAST_DATE_RANGE)) for each in latest[:, is_clock].T]
        is_clock[is_clock] = np.less(spans, _CLOCK_SPAN)
        return is_clock

    # Novelty

    def novelty(self, table: TypedTable) -> Array:
        """Return each row's mean distance to its nearest stand-ins."""
        scaling, search = self._neighbours
        known, distances = table.aligned(self.model.header), np.empty(len(table))
        # N-grams and categories that no stand-in has lead away from all of them.
        lost, shares = np.zeros(len(table)), []
        own = {bag.name: np.diff(bag.matrix.indptr) for bag in table.bags}
        for bag in known.bags:
            counts = own.get(bag.name, np.zeros(len(table)))
            shares.append(np.diff(bag.matrix.indptr) / np.maximum(counts, 1))
            lost += _tuned.TEXT_LENGTH**2 * (counts > 0) * 2 * (1 - shares[-1] ** 0.5)
        inputs = Inputs.of(known)
        for block in block_slices(len(table), 4 * len(inputs.sources)):
            squares = search.kneighbors(_points(scaling, inputs.take(block)))[0] ** 2
            distances[block] = np.sqrt(squares + lost[block, None]).mean(axis=1)
        return distances

    @cached_property
    def _neighbours(self) -> tuple[Scaling, Any]:
        rows, sample = self.data.rows, np.sort(self._sample[: _tuned.REFERENCE_ROWS])
        inputs = Inputs.of(rows.table.take(sample))
        is_used = ~self._is_clock[inputs.sources] | (
            inputs.sources != np.arange(len(inputs.sources))
        )
        is_used &= ~MeanColumn.mask(rows.table)[inputs.sources]
        scaling = Scaling.of(
            inputs, is_used & (inputs.varying() | ~rows.table.is_date[inputs.sources])
        )
        search = NearestNeighbors(
            n_neighbors=min(_tuned.NEIGHBOURS, len(sample)), algorithm="brute"
        )
        return scaling, search.fit(_points(scaling, inputs))

    @cached_property
    def _sample(self) -> Array:
        """Rows are drawn by their weight, so those that have decayed no longer count."""
        weight, rng = self.data.rows.weight, np.random.default_rng(self.trainer.seed)
        n_effective = int(np.ceil(weight.sum() ** 2 / np.sum(weight**2) - 1e-6))
        return np.argsort(rng.exponential(size=len(weight)) / weight)[: 2 * n_effective]

    # Reasons

    def background(self) -> TypedTable:
        return self.data.rows.table.take(self._sample[: _tuned.BACKGROUND_ROWS])

    @cached_property
    def importances(self) -> Array:
        """The mean size of each column's contributions to the stand-ins."""
        rows, is_own = self.data.rows, isinstance(self.model.learner, Blend)
        n_rows = _tuned.ROWS_FOR_IMPORTANCE // (1 if is_own else 4)
        table = rows.table.take(self._sample[:n_rows])
        parts = contributions(self.model, table, rows.classes, self.background)
        if rows.has_one_class_per_row:  # what raises all classes alike changes nothing
            parts = parts - parts.mean(axis=1, keepdims=True)
        sizes = np.abs(parts - parts.mean(axis=0)).mean(axis=0)
        if rows.classes is None:
            sizes /= np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
        return sizes.sum(axis=0) / (sizes.sum() or 1)

    # Drift

    def drift_report(
        self, table: TypedTable, truth: Rows | None, target_names: Sequence[Hashable]
    ) -> DriftReport:
        errors, targets, classes = None, {}, self.data.rows.classes
        if truth is not None:
            outputs = self.model.expected(table, classes)
            residuals = truth.as_outputs(classes) - outputs
            errors = BatchErrors(outputs, residuals, self._expected_error(outputs))
            targets = dict(zip(target_names, truth.y.T, strict=True)) if classes is None else {}
        earlier = [each.squared_error for each in self.records[-_tuned.DRIFT_PERIODS :]]
        if errors is not None and np.isnan(earlier).all() and self._is_clock.any():
            earlier = self._errors_of_forecasts
        return self._reference.report(table, errors, targets, earlier)

    @cached_property
    def _errors_of_forecasts(self) -> list[float]:
        return [float(trial.variance.sum()) for trial in self._forecasts()]

    def _expected_error(self, outputs: Array) -> float:
        """A classifier may err as much as on the fold, or as its probabilities on the batch say."""
        on_fold = float(self.held_out.variance.sum())
        if self.data.rows.classes is None:
            return on_fold
        return max(on_fold, float(np.sum(outputs * (1 - outputs), axis=1).mean()))

    @cached_property
    def _reference(self) -> Reference:
        # Means spread out as their sums grow, which is no change in the rows.
        rows, is_mean = self.data.rows, MeanColumn.mask(self.data.rows.table)
        table = rows.table.without({mean.name for mean in MeanColumn.among(rows.table)})
        return Reference(replace(rows, table=table), self.trainer.schema, self._is_clock[~is_mean])


def _points(scaling: Scaling, inputs: Inputs) -> Any:
    """With a column of zeros, as a search needs one, and all others may be constant."""
    X, zeros = scaling(inputs, np.float64), np.zeros((len(inputs.values), 1))
    return sparse.hstack([X, zeros], "csr") if sparse.issparse(X) else np.hstack([X, zeros])


# Each column's contribution to each row's outputs, as an array of (rows, outputs, columns).
#
# The default's trees and LightGBM give Shapley values of their own. Any other estimator is asked
# about rows that turn, column by column, from a stand-in into the row. The mean steps estimate
# those.


def contributions(
    model: Model, table: TypedTable, classes: Array | None, background: Callable[[], TypedTable]
) -> Array:
    """The columns are those of the model's header, and the outputs as in ``Model.scores``."""
    table = table.aligned(model.header)
    parts = model.learner.contributions(table)
    if parts is None:
        ask = model.unclipped if classes is None else lambda rows: model.scores(rows, classes)
        return _by_sampling(ask, table, background())
    if classes is None:
        return parts
    by_column = parts.transpose(0, 2, 1).reshape(-1, parts.shape[1])
    by_class = model.in_classes(model.by_own_class(by_column), classes, 0.0)
    return by_class.reshape(len(table), n_slots_of(table), len(classes)).transpose(0, 2, 1)


def n_slots_of(table: TypedTable) -> int:
    return len(table.names) + len(table.bags)


def _by_sampling(
    ask: Callable[[TypedTable], Array], table: TypedTable, starts: TypedTable
) -> Array:
    """Each order of the columns is also walked backwards, which cancels much of the chance."""
    width, rng, blocks = n_slots_of(table), np.random.default_rng(0), []
    starts = starts.take(
        np.arange(min(len(starts), max(_tuned.EXPLAINING_STEPS // (width + 1), 2)))
    )
    turns = np.array([rng.permutation(width) for _ in range(len(starts))]).reshape(
        len(starts), width
    )
    turns[1::2] = width - 1 - turns[:-1:2]
    has_turned = turns[:, None] < np.arange(width + 1)[:, None]
    for block in block_slices(len(table), 8 * has_turned.size):
        rows = table.take(np.arange(len(table))[block])
        own = len(starts) + np.arange(len(rows))[:, None, None, None]
        sources = np.where(has_turned, own, np.arange(len(starts))[:, None, None])
        mixed = _mixed(stacked([starts, rows]), sources.reshape(-1, width))
        outputs = np.nan_to_num(ask(mixed), neginf=0).reshape(*sources.shape[:3], -1)
        steps = np.take_along_axis(np.diff(outputs, axis=2), turns[None, :, :, None], axis=2)
        blocks.append(steps.mean(axis=1).transpose(0, 2, 1))
    return np.concatenate(blocks)


def _mixed(table: TypedTable, sources: Array) -> TypedTable:
    """Take each cell, and each whole text, from the row that ``sources`` names."""
    count = len(table.names)
    bags = (b._replace(matrix=b.matrix[sources[:, count + n]]) for n, b in enumerate(table.bags))
    values = np.take_along_axis(table.values, sources[:, :count], axis=0)
    return replace(table, values=values, bags=tuple(bags))
