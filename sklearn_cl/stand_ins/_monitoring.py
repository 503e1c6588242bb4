"""How far off a model is, and how strange new rows are. All is worked out from the stand-ins.

Nothing here is stored. Each part is computed when it is first asked for after a refit.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.neighbors import NearestNeighbors

from .._base import BatchErrors, DriftReport, ProbeMeans, Probes, compare_batch
from .._utils.rows import block_slices
from .._utils.typing import Array
from ..reading import FRAME, SPARSE, TEXTS, TypedTable
from . import _tuned
from ._blend import Choice
from ._inputs import DAY, Inputs, Scaling
from ._model import Model, Trainer
from ._rows import Rows
from ._training_set import TrainingSet

_N_PROBES = 16
# Each task hides its own rare categories. One counts as a probe if a typical task has this many.
_ROWS_OF_COMMON_CATEGORY = 10
# A rule of thumb: a date whose spread within a period is under a year tells when rows were made.
_CLOCK_SPREAD = 365 * DAY


class Residuals(NamedTuple):
    values: Array
    weight: Array

    @property
    def variance(self) -> Array:
        return np.average(self.values**2, axis=0, weights=self.weight)

    def reach(self, coverage: float) -> Array:
        """Return for each target the size that this share of new residuals stays below."""
        # As in conformal prediction, a new row is one more among those counted.
        share = min(coverage * (1 + _tuned.ROUNDS / len(self.weight)), 1)
        sizes = np.abs(self.values)
        return np.quantile(sizes, share, axis=0, weights=self.weight, method="inverted_cdf")


@dataclass(frozen=True, eq=False)
class Monitor:
    data: TrainingSet
    trainer: Trainer
    choice: Choice | None
    model: Model

    # Errors

    @cached_property
    def held_out(self) -> Residuals:
        """Of the validation fold, under a fit on the others. Without a fold, of a constant."""
        rows, fold = self.data.rows, self.data.is_validation
        if fold.sum() >= _tuned.LEAST_VALIDATION and (found := self._residuals(~fold, fold)):
            return found._replace(values=found.values * self.data.fold_bias.residual_size)
        truth = _as_outputs(rows, rows.classes)
        return Residuals(truth - np.average(truth, axis=0, weights=rows.weight), rows.weight)

    @cached_property
    def forecasts(self) -> Residuals | None:
        """Of the latest periods' rows that lay ahead in time, under a fit on the periods before."""
        rows, parts = self.data.rows, []
        for period in np.unique(rows.period)[1:][-_tuned.TRIAL_FORECASTS :]:
            is_past = rows.period < period
            is_ahead = (rows.period == period) & self._lies_after(rows.table, is_past)
            if is_ahead.any() and (found := self._residuals(is_past, is_ahead)):
                parts.append(found)
        return Residuals(*map(np.concatenate, zip(*parts, strict=True))) if parts else None

    def reach(self, table: TypedTable, coverage: float) -> Array:
        """Return half the width of each row's interval, for each target."""
        reach = np.tile(self.held_out.reach(coverage), (len(table), 1))
        everything = np.ones(len(self.data.rows), bool)
        is_ahead = self._lies_after(table.aligned(self.model.header), everything)
        if is_ahead.any() and self.forecasts is not None:
            reach[is_ahead] = np.maximum(reach[0], self.forecasts.reach(coverage))
        return reach * self.widening(table)[:, None]

    def widening(self, table: TypedTable) -> Array:
        """Errors are taken to grow with a row's distance, once that is beyond nearly all rows'."""
        return np.maximum(self.novelty(table) / self._usual_novelty, 1)

    def _residuals(self, is_learned: Array, is_scored: Array) -> Residuals | None:
        learned, scored = (self.data.take(np.flatnonzero(s)) for s in (is_learned, is_scored))
        classes = self.data.rows.classes
        if not len(learned.rows) or learned.outline != self.data.outline:
            return None
        outputs = _outputs(self.trainer.fit(learned, self.choice), scored.rows.table, classes)
        return Residuals(_as_outputs(scored.rows, classes) - outputs, scored.rows.weight)

    def _lies_after(self, table: TypedTable, is_learned: Array) -> Array:
        learned = self.data.rows.table.values[is_learned][:, self._is_clock]
        return (table.values[:, self._is_clock] > np.fmax.reduce(learned)).any(axis=1)

    @cached_property
    def _is_clock(self) -> Array:
        rows = self.data.rows
        is_clock, latest = rows.table.is_date, rows.table.values[rows.period == rows.period.max()]
        spreads = np.ma.masked_invalid(latest[:, is_clock]).std(axis=0)
        is_clock[is_clock] = np.ma.filled(spreads, np.inf) < _CLOCK_SPREAD
        return is_clock

    # Novelty

    def novelty(self, table: TypedTable) -> Array:
        """Return each row's mean distance to its nearest stand-ins."""
        scaling, search, _ = self._neighbours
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
    def _neighbours(self) -> tuple[Scaling, Any, Array]:
        rows, rng = self.data.rows, np.random.default_rng(self.trainer.seed)
        # Rows are drawn by their weight, so those that have decayed no longer count as known.
        order = np.argsort(rng.exponential(size=len(rows)) / rows.weight)
        n_effective = int(np.ceil(rows.weight.sum() ** 2 / np.sum(rows.weight**2) - 1e-6))
        sample = np.sort(order[: min(2 * n_effective, _tuned.REFERENCE_ROWS)])
        inputs = Inputs.of(rows.table.take(sample))
        is_used = ~self._is_clock[inputs.sources] | (
            inputs.sources != np.arange(len(inputs.sources))
        )
        scaling = Scaling.of(
            inputs, is_used & (inputs.varying() | ~rows.table.is_date[inputs.sources])
        )
        search = NearestNeighbors(
            n_neighbors=min(_tuned.NEIGHBOURS, len(sample)), algorithm="brute"
        )
        return scaling, search.fit(_points(scaling, inputs)), sample

    @cached_property
    def _usual_novelty(self) -> float:
        """A stand-in's nearest are its own group's, so those are passed over."""
        scaling, search, sample = self._neighbours
        inputs = Inputs.of(self.data.rows.table.take(sample[:: -(-len(sample) // 1000)]))
        count = min(_tuned.ROUNDS * self.trainer.settings.group_size, len(sample))
        distances = search.kneighbors(_points(scaling, inputs), count)[0][:, -1]
        return float(np.quantile(distances, 0.99)) or 1.0

    # Drift

    def drift_report(self, table: TypedTable, truth: Rows | None) -> DriftReport:
        errors = None
        if truth is not None:
            classes = self.data.rows.classes
            outputs = _outputs(self.model, table, classes)
            residuals = _as_outputs(truth, classes) - outputs
            errors = BatchErrors(outputs, residuals, self._expected_error(outputs))
        return compare_batch(len(table), self._reference, self._probes(table), errors)

    def _expected_error(self, outputs: Array) -> float:
        """A classifier may err as much as on the fold, or as its probabilities on the batch say."""
        on_fold = float(self.held_out.variance.sum())
        if self.data.rows.classes is None:
            return on_fold
        return max(on_fold, float(np.sum(outputs * (1 - outputs), axis=1).mean()))

    @cached_property
    def _reference(self) -> ProbeMeans:
        rows, schema = self.data.rows, self.trainer.schema
        held, asked, squares = np.zeros((3, len(self._questions), _N_PROBES + 1))
        for block, place, holds, is_asked in self._probes(rows.table):
            weight = rows.weight[block]
            held[place] += weight @ holds
            asked[place] += weight @ is_asked
            squares[place] += weight**2 @ is_asked
        mean = np.clip(held / np.where(asked > 0, asked, 1), 0, 1)
        n_rows = asked**2 / np.where(squares > 0, squares, 1) / _tuned.ROUNDS
        given = {str(column.name): column.name for column in schema.columns}
        names = [given.get(name, name) for name in self._questions]
        return ProbeMeans(
            names, mean, mean * (1 - mean), n_rows, schema.container not in {TEXTS, SPARSE}
        )

    @cached_property
    def _questions(self) -> dict[str, Array]:
        """For each column: thresholds, common categories, or n-grams that a third of rows have."""
        rows, questions = self.data.rows, {}
        least = _ROWS_OF_COMMON_CATEGORY * _tuned.ROUNDS * len(np.unique(rows.period))
        for place, name in enumerate(rows.table.names):
            column = rows.table.values[:, place]
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if self._is_clock[place] or not len(values):  # a clock always moves
                asked = values[:0]
            elif rows.table.is_category[place]:
                common = np.argsort(-counts, kind="stable")[:_N_PROBES]
                asked = values[common[(counts[common] >= least) & (values[common] >= 0)]]
            else:
                shares = np.linspace(0, 1, _N_PROBES)[1:-1] * counts.sum()
                places = np.unique(
                    np.minimum(np.searchsorted(np.cumsum(counts), shares), len(values) - 2)
                )
                between = (values[places] + values[places + 1]) / 2
                # Pooling draws the ends in, so the outer thresholds leave room.
                room = (values[-1] - values[0]) / 2 or 1e-9 * abs(values[0]) or 1e-300
                asked = np.r_[values[0] - room, between[places >= 0], values[-1] + room]
            questions[name] = asked
        for bag in rows.table.bags:
            shares = np.bincount(bag.matrix.indices, minlength=len(bag.keys)) / len(rows)
            questions[bag.name] = np.argsort(np.abs(shares - 1 / 3), kind="stable")[:_N_PROBES]
        return questions

    def _probes(self, table: TypedTable) -> Probes:
        """The last probe of a column asks for gaps, unless they only tell that it came late."""
        table, schema = table.aligned(self.model.header), self.trainer.schema
        late = {
            str(c.name) for c in schema.columns if schema.container == FRAME and not c.is_required
        }
        for block in block_slices(len(table), 4 * _N_PROBES):
            for place, (name, asked) in enumerate(self._questions.items()):
                if place < len(table.names):
                    cells = table.values[block, place, None]
                    is_there = ~np.isnan(cells)
                    answers = cells == asked if table.levels[place] is not None else cells > asked
                else:
                    matrix = table.bags[place - len(table.names)].matrix[block]
                    is_there, answers = (
                        np.diff(matrix.indptr)[:, None] > 0,
                        matrix[:, asked].toarray() != 0,
                    )
                holds, is_asked = np.zeros((2, len(answers), _N_PROBES + 1))
                holds[:, : len(asked)], is_asked[:, : len(asked)] = answers, is_there
                holds[:, -1:], is_asked[:, -1] = ~is_there, name not in late
                yield block, place, holds * is_asked, is_asked


def _points(scaling: Scaling, inputs: Inputs) -> Any:
    """With a column of zeros, as a search needs one, and all others may be constant."""
    X, zeros = scaling(inputs, np.float64), np.zeros((len(inputs.values), 1))
    return sparse.hstack([X, zeros], "csr") if sparse.issparse(X) else np.hstack([X, zeros])


def _outputs(model: Model, table: TypedTable, classes: Array | None) -> Array:
    """Return values, or probabilities."""
    if classes is None:
        return model.values(table)
    logits = model.scores(table, classes, as_logs=True)
    return softmax(logits, axis=1) if model.label_offsets is None else expit(logits)


def _as_outputs(rows: Rows, classes: Array | None) -> Array:
    y = rows.with_classes(classes).y
    return 1.0 * (y if classes is None or y.ndim == 2 else y[:, None] == np.arange(len(classes)))
