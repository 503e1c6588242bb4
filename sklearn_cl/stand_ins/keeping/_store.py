"""Keeping stand-ins: what becomes of each call, how the total is bounded, and how tasks go."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._core.labels import read_labels
from ..._storage import record
from ..._typing import Array
from ...reading import RARE, VALUES_OF_ID, TypedTable, stacked
from .. import _tuned
from .._rows import RETIRED, Batch, Coded, MeanColumn, Rows, cell_hashes, joined, output_name
from ..drawing import blurred_copies, drawn_stand_ins, validation_fifth
from ..learning import one_blas_thread, usual_threads
from ._means import Summing
from ._sums import IdSums
from ._thinning import thinned_batches


class Recipe(NamedTuple):
    group_size: int | str
    max_stand_ins: int
    seed: int
    n_threads: int = 0


@record("store")
@dataclass(frozen=True, eq=False)
class Store:
    batches: tuple[Batch, ...] = ()
    sums: IdSums = field(default_factory=IdSums)

    @property
    def n_rows(self) -> int:
        return sum(batch.n_rows for batch in self.batches)

    def summing(self, decay: float, seed: int) -> Summing:
        recent = self._recent()
        recent_y = recent.y if recent is not None and recent.classes is None else None
        return Summing(self.sums, decay, seed, recent_y, self._names())

    def added(self, rows: Rows, recipe: Recipe) -> Self:
        """Take a call's rows: draw stand-ins for them, or if they are few, keep blurred copies."""
        if len(rows) >= _tuned.SMALL_CALL:
            batch = batch_for(rows, recipe, self.n_rows + len(rows))
            return replace(self, batches=(*self.batches, batch)).thinned(recipe)

        drawn = [batch for batch in self.batches if not batch.is_blurred and len(batch)]
        with one_blas_thread():
            last_drawn = drawn[-1] if drawn else None
            copies = blurred_copies(rows, self._recent(), last_drawn, self._names(), recipe.seed)
        rng = np.random.default_rng([recipe.seed, self.n_rows])
        batches, fold = list(self.batches), validation_fifth(np.arange(len(copies)), copies, rng)
        # Copies lie together as long as their columns are the same.
        last = batches[-1] if batches and batches[-1].is_blurred else None
        if last is not None and (last.given, last.filled) == (copies.given, copies.filled):
            copies, fold = joined([batches.pop().rows(), copies]), np.r_[last.is_validation, fold]
        return replace(self, batches=(*batches, _batch_of_copies(copies, fold))).thinned(recipe)

    def with_copies_drawn(self, mixture_of: Callable[[int], Hashable], recipe: Recipe) -> Self:
        """Draw stand-ins in place of the copies, if there are enough.

        Periods may be drawn together if ``mixture_of`` gives them the same name.
        """
        sizes = defaultdict[Hashable, int](int)
        blurred = [batch for batch in self.batches if batch.is_blurred]
        n_drawn = self.n_rows - sum(batch.n_rows for batch in blurred)
        enough = np.clip(n_drawn, *_tuned.COPIES_TO_DRAW)
        if sum(map(len, blurred)) < enough:
            return self
        for batch in blurred:
            counts = np.bincount(batch.period.codes).tolist()
            for period, count in zip(batch.period.distinct.tolist(), counts, strict=True):
                sizes[mixture_of(period)] += count
        ready = {name: size for name, size in sizes.items() if size >= _tuned.SMALL_CALL}
        if sum(ready.values()) < enough:
            return self

        batches, mixtures = list[Batch](), defaultdict[Hashable, list[Rows]](list)
        for batch in self.batches:
            names = (
                list(map(mixture_of, batch.period.decoded().tolist())) if batch.is_blurred else []
            )
            for name in dict.fromkeys(name for name in names if name in ready):
                mixtures[name].append(batch.rows().take(np.flatnonzero([n == name for n in names])))
            is_left = np.array([name not in ready for name in names])
            batches += _some_copies(batch, is_left) if names else [batch]
        drawn = [batch_for(joined(parts), recipe, self.n_rows) for parts in mixtures.values()]
        # Periods that can be forgotten only together need no sums of their own.
        lasts = {period: batch.periods[-1] for batch in drawn for period in batch.periods}
        sums = self.sums.renumbered(np.vectorize(lambda each: lasts.get(each, each), [int]))
        return type(self)((*batches, *drawn), sums).thinned(recipe)

    def drawn_afresh(self, recipe: Recipe, decay: float) -> Self:
        """Take the shuffled stand-ins of format 3 for rows, of which about three count as one."""
        store = type(self)(sums=self.sums)
        for batch in self.batches:
            rows, copies = batch.rows(), max(len(batch) / batch.n_rows, 1)
            if len(rows):  # its categories of a few rows are about to lose their names
                summing = store.summing(decay, recipe.seed)._replace(copies=copies)
                rows, _, sums = summing(rows, ())
                store = replace(store, sums=store.sums.joined(sums))
            if len(rows) / copies >= _tuned.SMALL_CALL:
                new = batch_for(rows, recipe, self.n_rows, copies)
                new = replace(new, n_rows=batch.n_rows, periods=batch.periods)
                store = replace(store, batches=(*store.batches, new))
                continue
            for period in np.unique(rows.period):
                own = rows.take(np.flatnonzero(rows.period == period))
                some = own.take(np.arange(0, len(own), round(copies)))
                weight = some.weight * own.weight.sum() / some.weight.sum()
                store = store.added(replace(some, weight=weight), recipe)
        return store.thinned(recipe)

    def thinned(self, recipe: Recipe) -> Self:
        """Keep at most ``max_stand_ins``. Those that stay take over the others' weight."""
        if sum(map(len, self.batches)) <= recipe.max_stand_ins:
            return self
        return replace(
            self, batches=thinned_batches(self.batches, recipe.max_stand_ins, recipe.seed)
        )

    def of_periods(self, is_wanted: Array) -> list[Batch]:
        """Return the copies of the wanted periods, and the batches that were drawn from any."""
        batches = list[Batch]()
        for batch in self.batches:
            if batch.is_blurred:
                batches += _some_copies(batch, is_wanted[batch.period.decoded()])
            elif is_wanted[list(batch.periods)].any():
                batches.append(batch)
        return batches

    def mixed_with(self, periods: Collection[int]) -> set[int]:
        """Return these periods, and all others that have been drawn together with one of them."""
        mixtures = (set(batch.periods) for batch in self.batches if not batch.is_blurred)
        return set(periods).union(*(each for each in mixtures if not each.isdisjoint(periods)))

    def without(self, periods: Collection[int]) -> Self:
        """Drop the periods, which ``mixed_with`` has completed. Later ones move up."""
        doomed, last = np.array(sorted(periods), int), max(b.periods[-1] for b in self.batches)
        batches = self.of_periods(~np.isin(np.arange(last + 1), doomed))
        left = type(self)(tuple(batch for batch in batches if not batch.is_blurred))
        gone = type(self)(tuple(b for b in self.batches if not set(periods).isdisjoint(b.periods)))
        batches = [
            _without_names(batch, gone._names(), left._names()) if batch.is_blurred else batch
            for batch in batches
        ]
        store = type(self)(tuple(batches), self.sums.without(periods))
        return store.renumbered(lambda period: period - np.searchsorted(doomed, period))

    def joined(self, other: Self, recipe: Recipe) -> Self:
        return type(self)(self.batches + other.batches, self.sums.joined(other.sums)).thinned(
            recipe
        )

    def renumbered(self, new: Callable[[Array], Array]) -> Self:
        batches = (
            replace(
                batch,
                period=batch.period.mapped(new),
                periods=tuple(sorted(new(np.array(batch.periods)).tolist())),
            )
            for batch in self.batches
        )
        return type(self)(tuple(batches), self.sums.renumbered(new))

    def without_columns(self, names: Collection[str]) -> Self:
        """Erase these columns, with their means and sums."""
        batches = []
        for batch in self.batches:
            means = (mean.name for mean in MeanColumn.among(batch.header) if mean.column in names)
            if doomed := {*means, *(name for name in batch.filled if name in names)}:
                batch = batch.with_table(batch.rows().table.without(doomed))
            batches.append(batch)
        return type(self)(tuple(batches), self.sums.where(lambda each: each.column not in names))

    @property
    def columns_of_many_values(self) -> set[str]:
        """Those whose sums show them to hold ids, though no single call has."""
        by_column = self.sums.by_column().items()
        return {n for n, own in by_column if sum(t.evidence.n_new for t in own) >= VALUES_OF_ID}

    def with_ids_as_means(self, id_columns: Collection[str], decay: float, seed: int) -> Self:
        """Take the names out of stand-ins that were drawn before these columns held ids."""
        batches, sums = list(self.batches), self.sums
        for place in np.argsort([batch.periods[-1] for batch in batches], kind="stable"):
            header = (batch := batches[place]).header
            is_blank = dict(zip(header.names, (own == () for own in header.levels), strict=True))
            named = {n for n in batch.filled if n in id_columns and not is_blank.get(n)}
            if not named:
                continue
            rows = batch.rows()
            table = old = rows.table.as_categories(named)
            if len(rows):
                summing = Summing(sums, decay, seed, None, None, max(len(batch) / batch.n_rows, 1))
                summed = summing(replace(rows, table=old), named, only_ids=True)
                table, sums = summed.rows.table, sums.joined(summed.sums)
            for mean in MeanColumn.among(old):  # values that had no name keep their means
                is_unnamed = old.values[:, old.names.index(mean.column)] == RARE
                had = old.values[is_unnamed, old.names.index(mean.name)]
                table.values[is_unnamed, table.names.index(mean.name)] = had
            batches[place] = batch.with_table(table.without_names(named))
        return type(self)(tuple(batches), sums)

    def relabelled(self, mapping: Mapping[Any, Any]) -> Self:
        """``mapping`` has every class. One that it maps to None is retired."""
        batches = []
        outputs = {output_name(o): n if n is None else output_name(n) for o, n in mapping.items()}
        for batch in self.batches:
            batch = _with_means_renamed(batch, outputs)
            assert batch.classes is not None
            names = [mapping[old] for old in batch.classes.tolist()]
            kept = sorted({name for name in names if name is not None})
            y, expected = batch.y.decoded(), batch.expected and batch.expected.decoded()
            if y.ndim == 2:
                columns = [names.index(name) for name in kept]
                y, expected = y[:, columns], None if expected is None else expected[:, columns]
            else:
                places = {name: place for place, name in enumerate(kept)}
                new = np.array([*(places.get(name, RETIRED) for name in names), RETIRED])
                y = new[y]
                if expected is not None:
                    expected = expected @ np.eye(len(kept) + 1, dtype=expected.dtype)[new]
            batches.append(
                replace(
                    batch,
                    y=Coded.of(y),
                    expected=None if expected is None else Coded.of(expected),
                    classes=read_labels(kept) if kept else batch.classes[:0],
                )
            )
        return type(self)(tuple(batches), self.sums.relabelled(outputs))

    def _recent(self) -> Rows | None:
        """Return the latest stand-ins up to a budget, the very latest first."""
        parts, room = [], _tuned.RECENT_STAND_INS
        for batch in (each for each in reversed(self.batches) if len(each)):
            latest = np.argsort(-batch.period.decoded(), kind="stable")[:room]
            parts.append(batch.rows(latest))
            if not (room := room - len(latest)):
                break
        return joined(parts) if parts else None

    def _names(self) -> TypedTable | None:
        """Return a table with no rows, which has the categories and n-grams of all stand-ins."""
        return stacked([batch.names for batch in self.batches]) if self.batches else None


def batch_for(rows: Rows, recipe: Recipe, n_all_rows: int, copies: float = 1.0) -> Batch:
    """A task that would pass its share of the limit gets fewer stand-ins."""
    share = int(recipe.max_stand_ins * len(rows) / copies / n_all_rows)
    with one_blas_thread():
        return drawn_stand_ins(
            rows,
            recipe.group_size,
            max(share, _tuned.STAND_INS_PER_ROW * _tuned.ROWS_FOR_REFIT),
            recipe.seed,
            copies=copies,
            n_threads=recipe.n_threads or usual_threads(),
        )


def _with_means_renamed(batch: Batch, outputs: Mapping[str, str | None]) -> Batch:
    """The means of classes that become one add up."""
    means = MeanColumn.among(batch.header)
    if all(outputs.get(mean.output, mean.output) == mean.output for mean in means):
        return batch
    table, renamed = batch.rows().table, defaultdict[str, Any](float)
    for mean in means:
        if (output := outputs.get(mean.output, mean.output)) is not None:
            renamed[mean._replace(output=output).name] += table.values[
                :, table.names.index(mean.name)
            ]
    return batch.with_table(table.without({mean.name for mean in means}).with_numbers(renamed))


def _batch_of_copies(copies: Rows, is_validation: Array) -> Batch:
    """Their order follows from their cells, and not from the calls in which they came."""
    order = np.argsort(cell_hashes(copies.table.compacted()), kind="stable")
    return Batch.of(copies.take(order), is_validation[order], is_blurred=True)


def _some_copies(batch: Batch, is_kept: Array) -> Sequence[Batch]:
    """Return a batch of these copies, or none if there are none."""
    if is_kept.all() or not is_kept.any():
        return [batch] if is_kept.all() else []
    kept = np.flatnonzero(is_kept)
    return [_batch_of_copies(batch.rows(kept), batch.is_validation[kept])]


def _without_names(batch: Batch, gone: TypedTable | None, left: TypedTable | None) -> Batch:
    """Take out of copies the categories and n-grams that they may have only from tasks that go."""
    if gone is None:
        return batch
    rows = batch.rows()
    table = rows.table

    def levels_of(header: TypedTable | None, name: str) -> set[str]:
        known = {} if header is None else dict(zip(header.names, header.levels, strict=True))
        return set(known.get(name) or ())

    def keys_of(header: TypedTable | None, name: str) -> Array:
        bags = () if header is None else header.bags
        return next((bag.keys for bag in bags if bag.name == name), np.empty(0, np.uint64))

    for place in np.flatnonzero(table.is_category):
        name, column = table.names[place], table.values[:, place]
        doubtful = levels_of(gone, name) - levels_of(left, name)
        for code, level in enumerate(table.levels[place] or ()):
            if level in doubtful and np.sum(column == code) < _tuned.ROWS_OF_NAME:
                column[column == code] = RARE
    bags = []
    for bag in table.bags:
        is_doubtful = np.isin(bag.keys, keys_of(gone, bag.name)) & ~np.isin(
            bag.keys, keys_of(left, bag.name)
        )
        is_rare = np.bincount(bag.matrix.indices, minlength=len(bag.keys)) < _tuned.TEXTS_OF_NGRAM
        bags.append(bag.with_keys(bag.keys[~(is_doubtful & is_rare)]))
    rows = replace(rows, table=replace(table, bags=tuple(bags)))
    return _batch_of_copies(rows, batch.is_validation)
