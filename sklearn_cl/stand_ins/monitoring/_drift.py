"""Whether a batch differs from the stand-ins by more than the earlier tasks did from their past."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.drift import Allowance, BatchErrors, DriftReport, ProbeMeans, Probes, compare_batch
from ..._core.rows import block_slices
from ..._typing import Array
from ...reading import FRAME, SPARSE, TEXTS, Schema, TypedTable
from .. import _tuned
from .._rows import Rows

_N_PROBES = 16
# Each task hides its own rare categories. One counts as a probe if a typical task has this many.
_ROWS_OF_COMMON_CATEGORY = 2 * _tuned.ROWS_OF_NAME
# Two sizes differ beyond chance at this many standard errors.
_STANDARD_ERRORS = 4
_LEAST_VALUES = 5


class Sizes(NamedTuple):
    """Of each column, the mean log of the values that are not 0, and of their largest tenth.

    A new unit shifts both alike, while the seasons seldom move both far.
    """

    mean: Array
    spread: Array
    n_values: Array

    @classmethod
    def of(cls, values: Array, multiplicity: int = 1) -> "Sizes":
        sizes = np.full((3, 2, values.shape[1]), np.nan)
        for place, column in enumerate(np.abs(values.T)):
            logs = np.sort(np.log(column[column > 0]))
            for side, part in enumerate([logs, logs[int(0.9 * len(logs)) :]] if len(logs) else ()):
                is_enough = len(part) >= _LEAST_VALUES * multiplicity or not side
                spread = part.std() if is_enough else np.inf
                sizes[:, side, place] = part.mean(), spread, max(len(part) / multiplicity, 1)
        return cls(*sizes)


@dataclass(frozen=True, eq=False)
class Reference:
    """What has been ordinary, by the stand-ins. A probe is a yes-or-no question about a cell."""

    rows: Rows
    schema: Schema
    is_clock: Array

    def report(
        self,
        table: TypedTable,
        errors: BatchErrors | None,
        targets: dict[Hashable, Array],
        earlier_errors: Sequence[float],
    ) -> DriftReport:
        """``targets`` are a regression's, by name."""
        table, means = table.aligned(self.rows.table), self._means
        names = [*means.names[: len(table.names)], *targets]
        is_rescaled = self._is_rescaled(np.column_stack([table.values, *targets.values()]))
        is_rescaled[: len(table.names)] &= ~table.is_category & ~table.is_date
        # Where some columns have changed with the seasons, others may begin to.
        least_gap = _tuned.DRIFT_SHARE * self._gaps.max(initial=0)
        allowance = Allowance(
            np.maximum(_tuned.DRIFT_FACTOR * self._gaps, least_gap),
            _tuned.DRIFT_FACTOR * np.fmax.reduce(earlier_errors, initial=0),
            [name for name, is_named in zip(names, is_rescaled, strict=True) if is_named],
        )
        return compare_batch(len(table), means, self._probes(table), errors, allowance)

    @cached_property
    def _periods(self) -> list[Array]:
        """Mark the rows of each of the latest spans of time: tasks, or parts of the only one."""
        rows, spans = self.rows, self.rows.period
        if (spans == spans[0]).all() and self.is_clock.any():
            days = rows.table.values[:, self.is_clock][:, 0]
            spans = np.searchsorted(np.nanquantile(days, [1 / 3, 2 / 3]), days)
        # Small tasks go together, as they differ mostly by chance.
        before = np.cumsum(counts := np.bincount(spans)) - counts
        spans = np.minimum(before, len(rows) - _tuned.DRIFT_ROWS)[spans] // _tuned.DRIFT_ROWS
        met = np.unique(spans)[-_tuned.DRIFT_PERIODS :]
        return [spans <= met[0], *(spans == span for span in met[1:])]

    @cached_property
    def _gaps(self) -> Array:
        """For each column, the most by which the share of a probe has differed from its past."""
        held, asked, _ = self._counts
        held_before, asked_before = np.cumsum(held, axis=0)[:-1], np.cumsum(asked, axis=0)[:-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = np.abs(held[1:] / asked[1:] - held_before / asked_before)
        return np.fmax.reduce(gaps, axis=(0, 2), initial=0)

    def _is_rescaled(self, values: Array) -> Array:
        """Mark the columns whose size is far beyond every task's, or has leapt from the last's."""
        sizes = self._sizes[..., : values.shape[1]]
        whole, (means, spreads, counts) = Sizes(*sizes[0]), sizes[1:].swapaxes(0, 1)
        lows, highs = np.fmin.accumulate(means), np.fmax.accumulate(means)
        least, seasonal, most = np.log(_tuned.UNIT_FACTORS)
        least = max(least, seasonal * self._gaps.max(initial=0))
        leaps = np.fmax(lows[:-1] - means[1:], means[1:] - highs[:-1])
        allowed = np.minimum(np.fmax.reduce(_tuned.DRIFT_FACTOR * leaps, initial=least), most)
        now = Sizes.of(values)
        # A few values show no spread of their own.
        error = np.fmax(now.spread, whole.spread) / now.n_values**0.5
        chance = _STANDARD_ERRORS * np.hypot(error, np.fmin.reduce(spreads / counts**0.5))
        is_beyond = np.fmax(lows[-1] - now.mean, now.mean - highs[-1]) > np.fmax(allowed, chance)
        has_leapt = np.abs(now.mean - means[-1]) > np.fmax(most, chance)
        # Rows from all tasks together may be far from the last task's.
        near = np.fmax(np.log(_tuned.UNIT_FACTORS[0]), chance)
        has_leapt &= (np.abs(now.mean - whole.mean) > near).any(axis=0)
        # A small mean may come of more values near 0, but then the large ones stay.
        is_alike = np.abs(np.diff(now.mean - means[-1], axis=0))[0] < most
        return (is_beyond | has_leapt).any(axis=0) & (is_alike | is_beyond[1])

    @cached_property
    def _sizes(self) -> Array:
        """Of all rows, and then of each period."""
        rows = self.rows
        values = rows.table.values if rows.classes is not None else np.c_[rows.table.values, rows.y]
        parts = [values, *(values[period] for period in self._periods)]
        return np.array([Sizes.of(part, _tuned.STAND_INS_PER_ROW) for part in parts])

    # Probes

    @cached_property
    def _counts(self) -> Array:
        """For each period: the weight on which each probe held and was asked, and its squares."""
        weights = np.array(self._periods) * self.rows.weight
        counts = np.zeros((3, len(weights), len(self._questions), _N_PROBES + 1))
        for block, place, holds, is_asked in self._probes(self.rows.table):
            weight = weights[:, block]
            counts[:, :, place] += weight @ holds, weight @ is_asked, weight**2 @ is_asked
        return counts

    @cached_property
    def _means(self) -> ProbeMeans:
        held, asked, squares = self._counts.sum(axis=1)
        mean = np.clip(held / np.where(asked > 0, asked, 1), 0, 1)
        n_rows = asked**2 / np.where(squares > 0, squares, 1) / _tuned.STAND_INS_PER_ROW
        given = {column.key: column.name for column in self.schema.columns}
        names = [given.get(name, name) for name in self._questions]
        are_columns = self.schema.container not in {TEXTS, SPARSE}
        return ProbeMeans(names, mean, mean * (1 - mean), n_rows, are_columns)

    @cached_property
    def _questions(self) -> dict[str, Array]:
        """For each column: thresholds, common categories, or n-grams that a third of rows have."""
        rows, questions = self.rows, {}
        least = _ROWS_OF_COMMON_CATEGORY * _tuned.STAND_INS_PER_ROW * len(np.unique(rows.period))
        for place, name in enumerate(rows.table.names):
            column = rows.table.values[:, place]
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if self.is_clock[place] or not len(values):  # a clock always moves
                asked = values[:0]
            elif rows.table.is_category[place]:
                common = np.argsort(-counts, kind="stable")[:_N_PROBES]
                asked = values[common[(counts[common] >= least) & (values[common] >= 0)]]
            else:
                shares = np.linspace(0, 1, _N_PROBES)[1:-1] * counts.sum()
                cuts = np.searchsorted(np.cumsum(counts), shares)
                places = np.unique(np.minimum(cuts, len(values) - 2))
                between = (values[places] + values[places + 1]) / 2
                # Pooling draws the ends in, so the outer thresholds leave room.
                room = (values[-1] - values[0]) / 2 or 1e-9 * abs(values[0]) or 1e-300
                asked = np.r_[values[0] - room, between[places >= 0], values[-1] + room]
            questions[name] = asked
        for bag in rows.table.bags:
            shares = bag.counts / len(rows)
            questions[bag.name] = np.argsort(np.abs(shares - 1 / 3), kind="stable")[:_N_PROBES]
        return questions

    def _probes(self, table: TypedTable) -> Probes:
        """The last probe of a column asks for gaps, unless they only tell that it came late."""
        columns = self.schema.columns if self.schema.container == FRAME else ()
        late = {column.key for column in columns if not column.is_required}
        for block in block_slices(len(table), 4 * _N_PROBES):
            for place, (name, asked) in enumerate(self._questions.items()):
                if place < len(table.names):
                    cells = table.values[block, place, None]
                    is_there = ~np.isnan(cells)
                    answers = cells == asked if table.levels[place] is not None else cells > asked
                else:
                    matrix = table.bags[place - len(table.names)].matrix[block]
                    is_there = np.diff(matrix.indptr)[:, None] > 0
                    answers = matrix[:, asked].toarray() != 0
                holds, is_asked = np.zeros((2, len(answers), _N_PROBES + 1))
                holds[:, : len(asked)], is_asked[:, : len(asked)] = answers, is_there
                holds[:, -1:], is_asked[:, -1] = ~is_there, name not in late
                yield block, place, holds * is_asked, is_asked
