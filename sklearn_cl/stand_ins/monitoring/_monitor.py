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
from ._noise import Noise, Residuals, fit_noise, widen_for_forecasts

# A rule of thumb: a date that spans under three years in a period tells when rows were made.
_CLOCK_SPAN = 3 * 365 * DAY
# A target that the model gets right is still allowed errors of rounding.
_ROUNDING, _TINY = 1e-9, np.finfo(float).tiny ** 0.25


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
    """A fitted model beside the stand-ins that it has learned, which stand for the real rows."""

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
        rows, fold, teachers = self.data.rows, self.data.is_validation, self.data.teachers
        found = self._residuals(~fold, fold) if fold.sum() >= _tuned.LEAST_VALIDATION else None
        if found is None:
            truth = rows.as_outputs(rows.classes)
            mean = np.broadcast_to(np.average(truth, axis=0, weights=rows.weight), truth.shape)
            return Residuals(rows.table, mean, truth - mean, rows.weight)

        # Scale them to the errors on real rows. A teacher's chance errors count against a fit on
        # stand-ins where it has averaged them out, and on real rows where it has learned them.
        sizes = self.fold_bias.residual_size
        if rows.classes is None and rows.expected is not None:
            squares = (rows.expected[fold] - found.predictions) ** 2
            share_kept = teachers.share_kept(np.average(squares, axis=0, weights=found.weight))
            change = (2 * share_kept - 1) * _tuned.VARIANCE_SHARE * teachers.variance
            ratio = 1 + change / np.maximum(found.variance, 1e-300)
            sizes = sizes * np.sqrt(np.maximum(ratio, 0.25))
        return found._replace(values=found.values * sizes)

    @cached_property
    def noise(self) -> Noise:
        table, contrast = self.data.rows.table, self.fold_bias.contrast
        noise = fit_noise(self.held_out, table, self._is_clock, contrast, self.trainer)
        trials = self._forecasts() if self._is_clock.any() else []
        return widen_for_forecasts(noise, self.held_out, trials) if trials else noise

    def _forecasts(self) -> list[Residuals]:
        """Of the latest periods' rows that lay ahead in time, under a fit on the periods before."""
        rows, trials = self.data.rows, []
        days, periods = rows.table.values[:, self._is_clock], rows.period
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
        """Fit on some stand-ins and predict others, unless the former lack a class."""
        learned, scored = (self.data.take(np.flatnonzero(s)) for s in (is_learned, is_scored))
        classes, rows = self.data.rows.classes, scored.rows
        if not len(learned.rows) or learned.outline != self.data.outline:
            return None
        outputs = self.trainer.fit(learned, self.choice).predict_expected(rows.table, classes)
        return Residuals(rows.table, outputs, rows.as_outputs(classes) - outputs, rows.weight)

    @cached_property
    def _is_clock(self) -> Array:
        """Mark the date columns that tell when rows were made, as a date of birth does not."""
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
        lost = np.zeros(len(table))
        n_grams = {bag.name: np.diff(bag.matrix.indptr) for bag in table.bags}
        for bag in known.bags:
            counts = n_grams.get(bag.name, np.zeros(len(table)))
            known_share = np.diff(bag.matrix.indptr) / np.maximum(counts, 1)
            lost += _tuned.TEXT_LENGTH**2 * (counts > 0) * 2 * (1 - known_share**0.5)
        inputs = Inputs.of(known)
        for block in block_slices(len(table), 4 * len(inputs.sources)):
            squares = search.kneighbors(_points(scaling, inputs.take(block)))[0] ** 2
            distances[block] = np.sqrt(squares + lost[block, None]).mean(axis=1)
        return distances

    @cached_property
    def _neighbours(self) -> tuple[Scaling, Any]:
        """Index a sample of the stand-ins, without their means and a clock's own value."""
        table, sample = self.data.rows.table, np.sort(self._sample[: _tuned.REFERENCE_ROWS])
        inputs = Inputs.of(table.take(sample))
        is_date_part = inputs.sources != np.arange(len(inputs.sources))
        is_used = ~self._is_clock[inputs.sources] | is_date_part
        is_used &= ~MeanColumn.mask(table)[inputs.sources]
        scaling = Scaling.of(inputs, is_used & (inputs.varying() | ~table.is_date[inputs.sources]))
        n_neighbours = min(_tuned.NEIGHBOURS, len(sample))
        search = NearestNeighbors(n_neighbors=n_neighbours, algorithm="brute")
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
        """Compare a batch with the stand-ins, and given its ``truth`` its errors with theirs."""
        if truth is None:
            return self._reference.report(table, None, {}, ())
        classes, usual = self.data.rows.classes, self.held_out.variance
        outputs = self.model.predict_expected(table, classes)
        residuals = truth.as_outputs(classes) - outputs
        earlier = [record.squared_errors for record in self.records[-_tuned.DRIFT_PERIODS :]]
        if all(np.isnan(each).all() for each in earlier) and self._is_clock.any():
            earlier = self._errors_of_forecasts

        targets, usual_error = {}, float(usual.sum())
        if classes is not None:  # which may also err as much as the batch's probabilities say
            usual_error = max(usual_error, float(np.sum(outputs * (1 - outputs), axis=1).mean()))
        else:
            targets = dict(zip(target_names, truth.y.T, strict=True))
        if len(targets) > 1:  # each in the unit of its usual error, lest a large one hide the rest
            units = usual + _ROUNDING**2 * np.mean(outputs**2, axis=0) + _TINY
            outputs, residuals = outputs / units**0.5, residuals / units**0.5
            usual_error, earlier = len(targets), [each / units for each in earlier]
        errors = BatchErrors(outputs, residuals, usual_error)
        return self._reference.report(table, errors, targets, [each.sum() for each in earlier])

    @cached_property
    def _errors_of_forecasts(self) -> list[Array]:
        return [trial.variance for trial in self._forecasts()]

    @cached_property
    def _reference(self) -> Reference:
        # Means spread out as their sums grow, which is no change in the rows.
        rows, is_mean = self.data.rows, MeanColumn.mask(self.data.rows.table)
        table = rows.table.without({mean.name for mean in MeanColumn.among(rows.table)})
        return Reference(replace(rows, table=table), self.trainer.schema, self._is_clock[~is_mean])


def _points(scaling: Scaling, inputs: Inputs) -> Any:
    """Scale the inputs, and add a column of zeros, as a search needs at least one."""
    X, zeros = scaling(inputs, np.float64), np.zeros((len(inputs.values), 1))
    return sparse.hstack([X, zeros], "csr") if sparse.issparse(X) else np.hstack([X, zeros])


def contributions(
    model: Model, table: TypedTable, classes: Array | None, background: Callable[[], TypedTable]
) -> Array:
    """Return an array of (rows, outputs as in ``Model.scores``, columns of the model's header).

    The default's trees and LightGBM give Shapley values of their own. Any other estimator is asked
    about rows that turn, column by column, from a ``background`` stand-in into the row. The mean
    steps estimate those values.
    """
    table = table.aligned(model.header)
    parts = model.learner.contributions(table)
    if parts is None:
        ask = model.raw_outputs if classes is None else lambda rows: model.scores(rows, classes)
        return _by_sampling(ask, table, background())
    if classes is None:
        return parts
    by_column = parts.transpose(0, 2, 1).reshape(-1, parts.shape[1])
    by_class = model.align_classes(model.expand_to_classes(by_column), classes, 0.0)
    return by_class.reshape(len(table), parts.shape[2], len(classes)).transpose(0, 2, 1)


def _by_sampling(
    ask: Callable[[TypedTable], Array], table: TypedTable, starts: TypedTable
) -> Array:
    """Each order of the columns is also walked backwards, which cancels much of the chance."""
    n_cells, rng, blocks = len(table.names), np.random.default_rng(0), []
    width = n_cells + len(table.bags)
    n_starts = min(len(starts), max(_tuned.EXPLAINING_STEPS // (width + 1), 2))
    starts = starts.take(np.arange(n_starts))
    turns = np.array([rng.permutation(width) for _ in range(n_starts)]).reshape(n_starts, width)
    turns[1::2] = width - 1 - turns[:-1:2]
    has_turned = turns[:, None] < np.arange(width + 1)[:, None]
    for block in block_slices(len(table), 8 * has_turned.size):
        pool = stacked([starts, table.take(np.arange(len(table))[block])])
        own = np.arange(n_starts, len(pool))[:, None, None, None]
        sources = np.where(has_turned, own, np.arange(n_starts)[:, None, None])
        # Take each cell, and each whole text, from the row of the pool that its source names.
        of_cells, of_bags = np.hsplit(sources.reshape(-1, width), [n_cells])
        bags = (b.take(of_bags[:, n]) for n, b in enumerate(pool.bags))
        mixed = replace(pool, values=np.take_along_axis(pool.values, of_cells, 0), bags=tuple(bags))
        outputs = np.nan_to_num(ask(mixed), neginf=0).reshape(*sources.shape[:3], -1)
        steps = np.take_along_axis(np.diff(outputs, axis=2), turns[None, :, :, None], axis=2)
        blocks.append(steps.mean(axis=1).transpose(0, 2, 1))
    return np.concatenate(blocks)
