"""The store: all stand-ins in batches, and the ids' sums. Each change returns a new store."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..._core.labels import read_labels
from ..._storage import record
from ..._typing import Array
from ...reading import RARE, TypedTable, stacked
from .. import _tuned
from .._rows import RETIRED, Batch, Coded, MeanColumn, Rows, cell_hashes, joined, output_name
from ..drawing import Recipe, blur_rows, draw_stand_ins, validation_fifth
from ._means import SumContext, sum_ids
from ._sums import IdSums
from ._thinning import thin_batches


@record("store")
@dataclass(frozen=True, eq=False)
class Store:
    """All that is kept of the rows. A batch holds drawn stand-ins, or blurred copies."""

    batches: tuple[Batch, ...] = ()
    sums: IdSums = field(default_factory=IdSums)

    @property
    def n_rows(self) -> int:
        return sum(batch.n_rows for batch in self.batches)

    def sum_context(self, decay: float, seed: int) -> SumContext:
        """Gather what ``sum_ids`` needs to know of the earlier calls."""
        recent = _latest_rows(self.batches)
        recent_y = recent.y if recent is not None and recent.classes is None else None
        return SumContext(self.sums, decay, seed, recent_y, _vocabulary_of(self.batches))

    def of_periods(self, is_wanted: Array) -> list[Batch]:
        """Return the copies of the wanted periods, and the batches that were drawn from any."""
        batches = list[Batch]()
        for batch in self.batches:
            if batch.is_blurred:
                batches += _some_copies(batch, is_wanted[batch.period.decoded()])
            elif is_wanted[list(batch.periods)].any():
                batches.append(batch)
        return batches

    # Adding

    def add(self, batches: Sequence[Batch], sums: IdSums, recipe: Recipe) -> Self:
        return type(self)((*self.batches, *batches), self.sums.joined(sums)).thin(recipe)

    def thin(self, recipe: Recipe) -> Self:
        """Keep at most ``max_stand_ins``. Those that stay take over the others' weight."""
        if sum(map(len, self.batches)) <= recipe.max_stand_ins:
            return self
        return replace(self, batches=thin_batches(self.batches, recipe.max_stand_ins, recipe.seed))

    def add_blurred_copies(self, rows: Rows, sums: IdSums, recipe: Recipe) -> Self:
        """Keep a blurred copy of each row of a small call, until there are enough to draw from."""
        batches = list(self.batches)
        last_drawn = next((b for b in reversed(batches) if not b.is_blurred and len(b)), None)
        recent, known = _latest_rows(batches), _vocabulary_of(batches)
        copies = blur_rows(rows, recent, last_drawn, known, recipe.seed)
        rng = np.random.default_rng([recipe.seed, self.n_rows])
        fold = validation_fifth(np.arange(len(copies)), copies, rng)
        # Copies lie together as long as their columns are the same.
        last = batches[-1] if batches and batches[-1].is_blurred else None
        if last is not None and (last.given, last.filled) == (copies.given, copies.table.all_names):
            copies, fold = joined([batches.pop().rows(), copies]), np.r_[last.is_validation, fold]
        others = replace(self, batches=tuple(batches))
        return others.add([_batch_of_copies(copies, fold)], sums, recipe)

    def draw_from_copies(self, pools: Sequence[int | None], recipe: Recipe) -> Self:
        """Draw stand-ins in place of the blurred copies, if there are enough.

        ``pools`` has an entry for each period. Those with equal entries are drawn together.
        """
        blurred = [batch for batch in self.batches if batch.is_blurred]
        n_drawn = self.n_rows - sum(batch.n_rows for batch in blurred)
        sizes = Counter(pools[p] for batch in blurred for p in batch.period.decoded().tolist())
        ready = {pool: size for pool, size in sizes.items() if size >= _tuned.SMALL_CALL}
        if sum(ready.values()) < np.clip(n_drawn, *_tuned.COPIES_TO_DRAW):
            return self

        kept, parts = list[Batch](), defaultdict[int | None, list[Rows]](list)
        for batch in self.batches:
            if not batch.is_blurred:
                kept.append(batch)
                continue
            own = [pools[period] for period in batch.period.decoded().tolist()]
            for pool in dict.fromkeys(each for each in own if each in ready):
                parts[pool].append(batch.rows(np.flatnonzero([each == pool for each in own])))
            kept += _some_copies(batch, np.array([each not in ready for each in own]))
        drawn = [draw_stand_ins(joined(each), recipe, self.n_rows) for each in parts.values()]
        # Periods that can be forgotten only together need no sums of their own.
        numbers = np.arange(len(pools))
        for batch in drawn:
            numbers[list(batch.periods)] = batch.periods[-1]
        return type(self)((*kept, *drawn), self.sums.renumber(numbers)).thin(recipe)

    def draw_from_shuffled(self, recipe: Recipe, decay: float) -> Self:
        """Take the shuffled stand-ins of format 3 for rows, of which about three count as one."""
        store = type(self)(sums=self.sums)
        for batch in self.batches:
            rows, multiplicity = batch.rows(), batch.multiplicity
            if len(rows):  # its categories of a few rows are about to lose their names
                context = store.sum_context(decay, recipe.seed)._replace(multiplicity=multiplicity)
                rows, _, sums = sum_ids(rows, (), context)
                store = replace(store, sums=store.sums.joined(sums))
            if len(rows) / multiplicity >= _tuned.SMALL_CALL:
                new = draw_stand_ins(rows, recipe, self.n_rows, multiplicity)
                new = replace(new, n_rows=batch.n_rows, periods=batch.periods)
                store = replace(store, batches=(*store.batches, new))
                continue
            for period in np.unique(rows.period):  # each is learned as a call of its own would be
                own = rows.take(np.flatnonzero(rows.period == period))
                some = own.take(np.arange(0, len(own), round(multiplicity)))
                some = replace(some, weight=some.weight * own.weight.sum() / some.weight.sum())
                if len(some) < _tuned.SMALL_CALL:
                    store = store.add_blurred_copies(some, IdSums(), recipe)
                else:
                    new = draw_stand_ins(some, recipe, store.n_rows + len(some))
                    store = store.add([new], IdSums(), recipe)
        return store.thin(recipe)

    # Dropping and rewriting

    def drop_periods(self, is_kept: Array) -> Self:
        """Keep the marked periods, and close the gaps in their numbers."""
        batches = self.of_periods(is_kept)
        left = _vocabulary_of([batch for batch in batches if not batch.is_blurred])
        gone = _vocabulary_of([b for b in self.batches if not is_kept[list(b.periods)].all()])
        batches = [_drop_names(b, gone, left) if b.is_blurred else b for b in batches]
        sums = IdSums(tuple(tally for tally in self.sums.tallies if is_kept[tally.period]))
        return type(self)(tuple(batches), sums).renumber(np.cumsum(is_kept) - 1)

    def renumber(self, numbers: Array) -> Self:
        """Give each period its entry in ``numbers``."""
        batches = []
        for batch in self.batches:
            period = batch.period._replace(distinct=numbers[batch.period.distinct])
            if not (np.diff(period.distinct) > 0).all():
                period = Coded.of(period.decoded())
            periods = tuple(sorted(numbers[list(batch.periods)].tolist()))
            batches.append(replace(batch, period=period, periods=periods))
        return type(self)(tuple(batches), self.sums.renumber(numbers))

    def drop_columns(self, names: Collection[str]) -> Self:
        """Erase these columns, with their means and sums."""
        batches = []
        for batch in self.batches:
            means = (mean.name for mean in MeanColumn.among(batch.header) if mean.column in names)
            if doomed := {*means, *(name for name in batch.filled if name in names)}:
                batch = batch.with_table(batch.rows().table.without(doomed))
            batches.append(batch)
        sums = IdSums(tuple(tally for tally in self.sums.tallies if tally.column not in names))
        return type(self)(tuple(batches), sums)

    def replace_ids_by_means(self, id_columns: Collection[str], decay: float, seed: int) -> Self:
        """Take the names out of stand-ins that were drawn before these columns held ids."""
        batches, sums = list(self.batches), self.sums
        for place in np.argsort([batch.periods[-1] for batch in batches], kind="stable"):
            batch = batches[place]
            levels = dict(zip(batch.header.names, batch.header.levels, strict=True))
            named = {name for name in batch.filled if name in id_columns and levels.get(name) != ()}
            if not named:
                continue
            rows = batch.rows()
            table = old = rows.table.as_categories(named)
            if len(rows):
                context = SumContext(sums, decay, seed, multiplicity=batch.multiplicity)
                rows, _, new_sums = sum_ids(replace(rows, table=old), named, context, only_ids=True)
                table, sums = rows.table, sums.joined(new_sums)
            for mean in MeanColumn.among(old):  # values that had no name keep their means
                is_unnamed = old.values[:, old.names.index(mean.column)] == RARE
                had = old.values[is_unnamed, old.names.index(mean.name)]
                table.values[is_unnamed, table.names.index(mean.name)] = had
            batches[place] = batch.with_table(table.blanked(named))
        return type(self)(tuple(batches), sums)

    def relabel(self, mapping: Mapping[Any, Any]) -> Self:
        """``mapping`` has every class. One that it maps to None is retired."""
        outputs = {output_name(o): n if n is None else output_name(n) for o, n in mapping.items()}
        batches = (_relabel_batch(batch, mapping, outputs) for batch in self.batches)
        return type(self)(tuple(batches), self.sums.relabel(outputs))


def _latest_rows(batches: Sequence[Batch]) -> Rows | None:
    """Return the latest stand-ins up to a budget, the very latest first."""
    parts, room = [], _tuned.RECENT_STAND_INS
    for batch in (each for each in reversed(batches) if len(each)):
        latest = np.argsort(-batch.period.decoded(), kind="stable")[:room]
        parts.append(batch.rows(latest))
        if not (room := room - len(latest)):
            break
    return joined(parts) if parts else None


def _vocabulary_of(batches: Sequence[Batch]) -> TypedTable | None:
    """Return a table with no rows, which has the categories and n-grams of all these batches."""
    return stacked([batch.vocabulary for batch in batches]) if batches else None


def _relabel_batch(
    batch: Batch, mapping: Mapping[Any, Any], outputs: Mapping[str, str | None]
) -> Batch:
    """``outputs`` is ``mapping`` in the spelling of the columns of means."""
    # The means of classes that become one add up.
    means = MeanColumn.among(batch.header)
    if any(outputs.get(mean.output, mean.output) != mean.output for mean in means):
        table, renamed = batch.rows().table, defaultdict[str, Any](float)
        for mean in means:
            if (output := outputs.get(mean.output, mean.output)) is not None:
                column = table.values[:, table.names.index(mean.name)]
                renamed[mean._replace(output=output).name] += column
        batch = batch.with_table(table.without({mean.name for mean in means}).with_numbers(renamed))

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
    classes = read_labels(kept) if kept else batch.classes[:0]
    coded = None if expected is None else Coded.of(expected)
    return replace(batch, y=Coded.of(y), expected=coded, classes=classes)


# Batches of blurred copies


def _batch_of_copies(copies: Rows, is_validation: Array) -> Batch:
    """Their order follows from their cells, and not from the calls in which they came."""
    order = np.argsort(cell_hashes(copies.table.compacted()), kind="stable")
    return Batch.of(copies.take(order), is_validation[order], is_blurred=True)


def _some_copies(batch: Batch, is_kept: Array) -> list[Batch]:
    """Return a batch of the marked copies, or none if there are none."""
    if is_kept.all():
        return [batch]
    kept = np.flatnonzero(is_kept)
    return [_batch_of_copies(batch.rows(kept), batch.is_validation[kept])] if len(kept) else []


def _drop_names(batch: Batch, gone: TypedTable | None, left: TypedTable | None) -> Batch:
    """Take out of copies the rare categories and n-grams that only the tasks that go had shared.

    ``gone`` has the names of the batches that go, and ``left`` those of the drawn ones that stay.
    """
    if gone is None:
        return batch

    def shared(header: TypedTable | None, name: str) -> set[Any]:
        if header is not None and name in header.names:
            return set(header.levels[header.names.index(name)] or ())
        bags = () if header is None else header.bags
        return {key for bag in bags if bag.name == name for key in bag.keys.tolist()}

    rows = batch.rows()
    table, bags = rows.table, []
    for name, levels, column in zip(table.names, table.levels, table.values.T, strict=True):
        doubtful = shared(gone, name) - shared(left, name)
        for code, level in enumerate(levels or ()):
            if level in doubtful and np.sum(column == code) < _tuned.ROWS_OF_NAME:
                column[column == code] = RARE
    for bag in table.bags:
        doubtful = shared(gone, bag.name) - shared(left, bag.name)
        is_doubtful = np.array([key in doubtful for key in bag.keys.tolist()], bool)
        is_rare = bag.counts < _tuned.TEXTS_OF_NGRAM
        bags.append(bag.with_keys(bag.keys[~(is_doubtful & is_rare)]))
    rows = replace(rows, table=replace(table, bags=tuple(bags)))
    return _batch_of_copies(rows, batch.is_validation)
