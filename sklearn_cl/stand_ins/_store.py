"""Keeping stand-ins: when rows are mixed, how the total is bounded, and how they are dropped."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.labels import read_labels
from .._storage import record
from .._typing import Array
from . import _tuned
from ._boosting import one_blas_thread, usual_threads
from ._borrowing import drawn_again, for_remainder
from ._inputs import VALUES, Inputs, Targets
from ._making import make_stand_ins
from ._rows import RETIRED, Batch, Coded, Rows, content_order, joined
from ._task_model import sample_of, small_trees

TOO_FEW_TO_HIDE = 20
"""A model that has met fewer rows keeps them as they are."""


class Recipe(NamedTuple):
    group_size: int
    max_stand_ins: int
    seed: int
    n_threads: int = 0

    @property
    def fewest_to_mix(self) -> int:
        return min(self.group_size, TOO_FEW_TO_HIDE)


@record("store")
@dataclass(frozen=True, eq=False)
class Store:
    batches: tuple[Batch, ...] = ()
    waiting: tuple[Rows, ...] = ()
    """Real rows of small calls. They reach a file only if there is nothing to hide them among."""
    n_met: int = 0
    """The rows met so far, counted up to ``TOO_FEW_TO_HIDE``."""

    def as_batches(self) -> tuple[Batch, ...]:
        """Return the stand-ins, and after them the real rows that wait."""
        return (*self.batches, *map(Batch.of, self.waiting))

    @property
    def n_rows_mixed(self) -> int:
        return sum(batch.n_rows for batch in self.batches)

    def added(
        self, rows: Rows, recipe: Recipe, belong_together: Callable[[int, int], bool], few: float
    ) -> Self:
        """Take a call's rows. Small calls wait, as more rows give each closer neighbours.

        Periods that do not ``belong_together`` are mixed only if each has under ``few`` rows.
        """
        n_met = min(self.n_met + len(rows), TOO_FEW_TO_HIDE)
        if n_met < TOO_FEW_TO_HIDE:
            return replace(self, waiting=(*self.waiting, rows), n_met=n_met)
        enough = _tuned.REFITS_TO_WAIT * few
        alone, full = np.maximum((min(few, _tuned.STANDS_ALONE), enough), recipe.fewest_to_mix)
        runs = _runs((*self.waiting, rows), belong_together, alone, full)
        is_last_needed = not self._lenders and all(
            _count(r) < recipe.fewest_to_mix for r in runs[:-1]
        )
        may_wait = (
            max(len(rows), len(runs[-1])) < _tuned.SMALL_CALL
            and _count(runs[-1]) < np.clip(enough, _tuned.SMALL_CALL, _tuned.MOST_WAITING)
            and not (len(runs) > 1 and is_last_needed)
        )
        store = replace(self, waiting=tuple(runs.pop()) if may_wait else (), n_met=n_met)
        return store._with_runs(runs, recipe)

    def mixed(self, recipe: Recipe) -> Self:
        """Turn the rows that wait into stand-ins too, unless they are all that there is."""
        if self.n_met < TOO_FEW_TO_HIDE or not self.waiting:
            return self
        return replace(self, waiting=())._with_runs([self.waiting], recipe)

    def _with_runs(self, runs: Sequence[Sequence[Rows]], recipe: Recipe) -> Self:
        if not runs:
            return self
        all_rows = [joined(run) for run in runs]
        n_rows = self.n_rows_mixed + sum(map(len, all_rows))
        made = [
            batch_for(each, recipe, n_rows) if len(each) >= recipe.fewest_to_mix else None
            for each in all_rows
        ]
        lenders = [*self._lenders, *filter(None, made)]
        if not lenders:  # a window has dropped all others
            return replace(self, waiting=tuple(call for run in runs for call in run))
        batches = (
            batch or for_remainder(rows, _latest_rows(lenders), recipe.group_size, recipe.seed)
            for batch, rows in zip(made, all_rows, strict=True)
        )
        return replace(self, batches=(*self.batches, *batches)).thinned(recipe)

    @property
    def _lenders(self) -> list[Batch]:
        return [batch for batch in self.batches if batch.own_cells is None and len(batch)]

    def thinned(self, recipe: Recipe) -> Self:
        """Keep at most ``max_stand_ins``. Those that stay take over the others' weight."""
        if sum(map(len, self.batches)) <= recipe.max_stand_ins:
            return self
        return replace(
            self, batches=thinned_batches(self.batches, recipe.max_stand_ins, recipe.seed)
        )

    def mixed_with(self, periods: Collection[int]) -> set[int]:
        """Return these periods, and all others that would have to go with them."""
        doomed = set(periods)
        doomed.update(*(b.periods for b in self.batches if not doomed.isdisjoint(b.periods)))
        if all(doomed.issuperset(batch.periods) for batch in self._lenders):
            doomed.update(*(batch.periods for batch in self.batches))  # they have only borrowed
        return doomed

    def without(self, periods: Collection[int], recipe: Recipe) -> Self:
        """Drop the periods, which ``mixed_with`` has completed. Later ones move up."""
        doomed = np.array(sorted(periods), int)
        store = replace(
            self,
            batches=tuple(b for b in self.batches if b.periods[0] not in periods),
            waiting=tuple(rows for rows in self.waiting if rows.period[0] not in periods),
        ).renumbered(lambda period: period - np.searchsorted(doomed, period))
        if len(store.batches) == len(self.batches) or all(
            b.own_cells is None for b in store.batches
        ):
            return store
        lenders = _latest_rows(store._lenders)
        batches = (drawn_again(b, lenders, recipe.group_size, recipe.seed) for b in store.batches)
        return replace(store, batches=tuple(batches))

    def joined(self, other: Self, recipe: Recipe) -> Self:
        """Both are as ``mixed`` leaves them. So is the result."""
        n_met = min(self.n_met + other.n_met, TOO_FEW_TO_HIDE)
        both = type(self)(self.batches + other.batches, self.waiting + other.waiting, n_met)
        return both.mixed(recipe).thinned(recipe)

    def renumbered(self, new: Callable[[Array], Array]) -> Self:
        batches = (
            replace(
                batch,
                period=batch.period._replace(distinct=new(batch.period.distinct)),
                periods=tuple(new(np.array(batch.periods)).tolist()),
            )
            for batch in self.batches
        )
        waiting = (replace(rows, period=new(rows.period)) for rows in self.waiting)
        return replace(self, batches=tuple(batches), waiting=tuple(waiting))

    def relabelled(self, mapping: Mapping[Any, Any]) -> Self:
        """``mapping`` has every class. One that it maps to None is retired."""

        def renamed(y: Array, classes: Any) -> tuple[Array, Array]:
            names = [mapping[old] for old in classes.tolist()]
            kept = sorted({name for name in names if name is not None})
            new = read_labels(kept) if kept else classes[:0]
            if y.ndim == 2:
                return y[:, [names.index(name) for name in kept]], new
            places = {name: place for place, name in enumerate(kept)}
            return np.array([*(places.get(name, RETIRED) for name in names), RETIRED])[y], new

        batches, waiting = [], []
        for batch in self.batches:
            y, classes = renamed(batch.y.decoded(), batch.classes)
            batches.append(replace(batch, y=Coded.of(y), classes=classes))
        for rows in self.waiting:
            y, classes = renamed(rows.y, rows.classes)
            waiting.append(replace(rows, y=y, classes=classes))
        return replace(self, batches=tuple(batches), waiting=tuple(waiting))


def _runs(
    calls: Sequence[Rows], belong_together: Callable[[int, int], bool], alone: float, full: float
) -> list[list[Rows]]:
    """Cut the calls into the runs that are each mixed as one.

    A task of ``alone`` rows has its own run, and a run of ``full`` rows takes no further task.
    """
    tasks = [[calls[0]]]
    for before, call in pairwise(calls):
        if not belong_together(before.period[0], call.period[0]):
            tasks.append([])
        tasks[-1].append(call)
    runs, size = [list(tasks[0])], _count(tasks[0])
    for last, task in pairwise(tasks):
        if size >= full or max(_count(last), _count(task)) >= alone:
            runs, size = [*runs, []], 0
        runs[-1] += task
        size += _count(task)
    return runs


def _count(run: Sequence[Rows]) -> int:
    return sum(map(len, run))


def _latest_rows(lenders: Sequence[Batch]) -> Rows:
    """The latest batches, up to a budget, so that borrowing does not grow with the history."""
    totals = np.cumsum([len(batch) for batch in reversed(lenders)])
    return joined([b.rows() for b in lenders[-1 - int(np.sum(totals < _tuned.LENDERS)) :]])


def batch_for(rows: Rows, recipe: Recipe, n_all_rows: int) -> Batch:
    """A task that would pass its share of the limit gets fewer rounds, and then fewer rows."""
    n_rows = len(rows)
    limit = max(
        recipe.max_stand_ins * n_rows // n_all_rows, _tuned.STAND_INS_PER_ROW * _tuned.SMALL_CALL
    )
    with one_blas_thread():
        rows = thinned_rows(rows, limit, recipe.seed) if n_rows > limit else rows
        batch = make_stand_ins(
            rows,
            min(recipe.group_size, len(rows)),
            recipe.seed,
            min(-(-limit // len(rows)), _tuned.STAND_INS_PER_ROW),
            recipe.n_threads or usual_threads(),
        )
    if n_rows > limit:  # the hard rows have had their preference
        batch = replace(batch, priority=Coded.of(np.full(len(batch), n_rows / len(batch))))
    return replace(batch, n_rows=n_rows)


# Thinning: choosing the rows or stand-ins that stay, and giving them the others' weight.
#
# A uniform sample spends most of its places on rows that any model gets right. So a row stays with
# a chance that grows with its error under a small model, and its weight is divided by that chance.
# Every weighted sum then keeps its expectation, and the sums that a learner uses vary less.


def thinned_rows(rows: Rows, limit: int, seed: int) -> Rows:
    """Keep ``limit`` of a task's real rows."""
    rows, rng = rows.take(content_order(rows)[0]), np.random.default_rng(seed)
    strata = _strata(rows.y, rows.classes)
    factors = thinning_factors(
        np.unique(strata, return_inverse=True)[1], hardness(rows), limit, rng
    )
    return replace(rows, weight=rows.weight * factors).take(np.flatnonzero(factors))


def thinned_batches(batches: Sequence[Batch], limit: int, seed: int) -> tuple[Batch, ...]:
    """Keep ``limit`` of all stand-ins."""
    ends, priorities = np.cumsum(list(map(len, batches))), list(map(_priority, batches))
    strata = np.concatenate([_strata(batch.y.decoded(), batch.classes) for batch in batches])
    factors = thinning_factors(
        np.unique(strata, return_inverse=True)[1],
        np.concatenate([priority.decoded() for priority in priorities]),
        limit,
        np.random.default_rng([seed, ends[-1]]),
        np.repeat(np.arange(len(batches)), np.diff(ends, prepend=0)),
    )
    return tuple(
        replace(batch, priority=priority).reweighed(own)
        for batch, priority, own in zip(
            batches, priorities, np.split(factors, ends[:-1]), strict=True
        )
    )


def _priority(batch: Batch) -> Coded:
    """It is worked out at a batch's first thinning, from its own stand-ins alone."""
    if batch.priority is not None:
        return batch.priority
    return Coded.of(hardness(batch.rows()) * batch.n_rows / max(len(batch), 1))


def hardness(rows: Rows) -> Array:
    """Return the size of each row's gradient under a small model, with a mean of 1."""
    even = np.ones(len(rows))
    if len(rows) < _tuned.LEAST_ROWS_FOR_HARDNESS or not np.ptp(1.0 * rows.y, axis=0).any():
        return even
    y = np.unique(rows.y, return_inverse=True)[1] if rows.has_one_class_per_row else rows.y
    inputs, targets = Inputs.of(rows.table), Targets.of(y, even)
    if targets.kind == VALUES:
        targets = targets._replace(y=(y - y.mean(axis=0)) / (y.std(axis=0) + 1e-300))
    sample = sample_of(targets)
    trees = small_trees(inputs.take(sample), targets.take(sample), _tuned.HARDNESS_ROUNDS)
    if trees is None:
        return even
    squares = np.sum(targets.loss(trees.scores(inputs))[1] ** 2, axis=1)
    sizes = np.sqrt(squares / (squares.mean() or 1) + _tuned.LEAST_HARDNESS**2)
    # Few levels give few distinct weights, which are then stored in a byte each.
    levels = 2 ** np.round(np.log2(sizes))
    return levels / levels.mean()


def _strata(y: Array, classes: Array | None) -> Array:
    """Name each row's class. With several labels, its rarest one counts."""
    if classes is None:
        return np.zeros(len(y), bool)
    if y.ndim == 2:
        y = np.argmin(
            np.c_[np.where(y, y.sum(axis=0), np.inf), np.full(len(y), len(y) + 1)], axis=1
        )
    return np.r_[classes.astype(str), [""]][y]


def thinning_factors(
    strata: Array,
    priorities: Array,
    limit: int,
    rng: np.random.Generator,
    batches: Array | None = None,
) -> Array:
    """Return a factor on each row's weight, which is 0 for all but ``limit`` of them.

    The largest strata are cut down to one size. Within each, a row stays with a chance in
    proportion to its entry in ``priorities``.
    """
    counts = np.bincount(strata)
    ascending = np.sort(counts)
    levels = (limit - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)
    quotas = np.minimum(counts, levels[np.argmax(levels < ascending)])
    chances = np.zeros(len(strata))
    for _ in range(3):  # what a row cannot take, being certain already, goes to the others
        is_open = chances < 1
        left = quotas - np.bincount(strata, ~is_open)
        scale = left / np.maximum(np.bincount(strata, priorities * is_open), 1e-300)
        chances = np.where(is_open, np.minimum(priorities * scale[strata], 1), 1)
    order = rng.permutation(len(strata))
    keys = [priorities, strata] if batches is None else [priorities, batches, strata]
    order = order[np.lexsort([key[order] for key in keys])]
    # Even steps along the summed chances give each stratum, and each batch in it, its due share.
    hits = np.floor(np.cumsum(chances[order]) + rng.uniform(0.01, 0.99))
    factors = np.zeros(len(strata))
    factors[order] = np.diff(hits, prepend=0) / chances[order]
    return factors
