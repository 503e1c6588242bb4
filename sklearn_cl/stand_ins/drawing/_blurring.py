"""The rows of a small call, which has no model of its own to draw from, become blurred copies.

A copy keeps a few cells that matter, with noise, and takes the others from a made-up row like it.
Its target moves by as much as a guide says that this changes. Copies show roughly where their rows
lay, so they are drawn afresh once there are enough of them.
"""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..._core.rows import spaced
from ..._typing import Array
from ...reading import TypedTable, ordinary_range, stacked
from .. import _tuned
from .._rows import Batch, Rows, content_order, joined
from ..learning import Inputs
from ._columns import Domain, Layout, rounded_mean, step_below, to_digits
from ._neighbours import coordinates, normal_scores
from ._people import without_lone_values
from ._targets import rounded_evenly, with_mean
from ._task import without_teacher
from ._teacher import Teacher, fit_teacher
from ._texts import N_LOTS, in_lots


class Guide(NamedTuple):
    """A teacher of earlier stand-ins, which says which columns matter, and by how much."""

    header: TypedTable
    teacher: Teacher
    importance: dict[str, float]
    variance: Array
    """Of the targets that it has learned."""


_GUIDES: WeakKeyDictionary[Batch, Guide | None] = WeakKeyDictionary()


def blurred_copies(
    rows: Rows, recent: Rows | None, last_drawn: Batch | None, known: TypedTable | None, seed: int
) -> Rows:
    """Return a copy of each row.

    ``recent`` are the latest stand-ins, and ``known`` has the categories and n-grams of all.
    """
    order, digest = content_order(rows)
    rows = without_lone_values(rows.take(order), known=known)
    rng, n_rows = np.random.default_rng([seed, digest]), len(rows)
    # The call's rows come first in this, and only its columns count.
    both = rows if recent is None else joined([rows, recent])
    both = replace(both, table=both.table.aligned(_columns_of(rows.table, both.table)))
    if last_drawn is None:
        guide = _guide(both, seed, may_boost=False)
    elif (guide := _GUIDES.get(last_drawn)) is None:
        guide = _GUIDES[last_drawn] = _guide(last_drawn.rows(), seed, may_boost=True)

    lenders = _lenders(both, n_rows, rng)
    table = stacked([both.table.take(np.arange(n_rows)), lenders.table]).aligned(both.table)
    layout = Layout.of(both.table, _tuned.MANY_ROWS)
    usual, lent = layout.parts(both.table), layout.parts(table.take(np.arange(n_rows, len(table))))
    parts = usual[:n_rows]
    is_own = rng.random(parts.shape) < _chances_to_stay(usual, n_rows, layout, guide)
    chosen = _nearest_lenders(parts, lent, is_own, layout, both.y[:n_rows], lenders.y, rng)

    blurred, others = usual[:n_rows].copy(), lent[chosen]
    for place in np.flatnonzero(~layout.is_category).tolist():
        blurred[:, place] = _with_noise(usual[:, place], n_rows, layout.coarsest[place], rng)
    if n_rows >= _tuned.MANY_ROWS:  # names then need not come from a task that may be forgotten
        for place in np.flatnonzero(layout.is_category).tolist():
            is_foreign = ~np.isin(others[:, place], parts[:, place]) & ~np.isnan(others[:, place])
            others[is_foreign, place] = rng.choice(parts[:, place], is_foreign.sum())
    is_own_lot = rng.random((n_rows, N_LOTS)) < _tuned.OWN_SHARE_OF_TEXT
    donors = np.where(is_own_lot, np.arange(n_rows)[:, None], n_rows + chosen[:, None])
    copies = replace(
        table,
        values=layout.cells(np.where(is_own, blurred, others)),
        bags=tuple(in_lots(bag, donors) for bag in table.bags),
    )
    is_even = n_rows >= _tuned.MANY_ROWS and not np.ptp(rows.weight)
    weight = rows.weight if is_even else to_digits(rows.weight, 2)
    y = _moved_targets(rows, copies, weight, both, guide, rng) if rows.classes is None else rows.y
    return replace(rows, table=copies, y=y, weight=weight)


def _columns_of(own: TypedTable, both: TypedTable) -> TypedTable:
    """Return the header of ``both``, without the columns that ``own`` lacks."""
    places, bags = [both.names.index(name) for name in own.names], {bag.name for bag in own.bags}
    return replace(
        own,
        levels=tuple(both.levels[place] for place in places),
        spellings=tuple(both.spellings[place] for place in places),
        bags=tuple(bag for bag in both.bags if bag.name in bags),
    )


def _guide(rows: Rows, seed: int, may_boost: bool) -> Guide | None:
    rows = rows.take(spaced(len(rows), _tuned.ROWS_OF_GUIDE))
    y = rows.y if rows.classes is not None else rows.expected_outputs()
    if len(rows) < _tuned.MANY_ROWS or not np.ptp(1.0 * y, axis=0).any():
        return None
    y = np.unique(y, return_inverse=True)[1] if rows.has_one_class_per_row else y
    table = rows.table if rows.classes is None else replace(rows.table, bags=())
    inputs = Inputs.of(table)
    teacher = fit_teacher(inputs, y, rows.weight, seed, may_boost=may_boost)
    sums = np.bincount(inputs.sources, teacher.importance, len(table.names))
    importance = dict(zip(table.names, sums.tolist(), strict=True))
    return Guide(table.take(np.arange(0)), teacher, importance, np.var(y, axis=0))


def _lenders(both: Rows, n_rows: int, rng: np.random.Generator) -> Rows:
    """Return made-up rows of each class of the call: recent stand-ins, or else fresh ones."""
    classes = both.y if both.has_one_class_per_row else np.zeros(len(both), int)
    met, counts = np.unique(classes[n_rows:], return_counts=True)
    is_served = np.isin(classes, met[counts >= _tuned.MANY_ROWS])
    lenders = both.take(n_rows + np.flatnonzero(is_served[n_rows:]))
    if is_served[:n_rows].all():
        return lenders
    # Very few rows show too little of what anyone looks like.
    rows = np.arange(len(both) if n_rows < _tuned.MANY_ROWS else n_rows)[: _tuned.SMALL_CALL]
    fresh = both.take(rows)
    if len(rows) < _tuned.ROWS_FOR_MEAN:
        bags = tuple(bag._replace(matrix=0 * bag.matrix) for bag in fresh.table.bags)
        fresh = replace(
            fresh, table=replace(fresh.table, values=np.nan * fresh.table.values, bags=bags)
        )
    else:
        fresh = without_teacher(fresh, rng)
    if both.has_one_class_per_row:
        fresh = fresh.take(np.flatnonzero(~np.isin(fresh.y, lenders.y)))
    return joined([lenders, fresh])


def _chances_to_stay(usual: Array, n_rows: int, layout: Layout, guide: Guide | None) -> Array:
    """Return each part's chance to stay in a copy. ``usual`` starts with the call's rows."""
    names = [
        *layout.header.names,
        *(layout.header.names[d.place] for d in layout.dates for _ in "wh"),
    ]
    known = guide.importance if guide else {}
    weights = np.sqrt([known.get(name, max(known.values(), default=1)) for name in names])
    shares = weights / weights.sum() if weights.any() else np.ones(len(names)) / max(len(names), 1)
    # No cell is left out for good, or a column that comes to matter could never show that.
    shares = (1 - _tuned.EVEN_SHARE) * shares + _tuned.EVEN_SHARE / max(len(names), 1)
    chances = max(_tuned.OWN_CELLS, _tuned.OWN_SHARE * len(names)) * shares
    if len(usual) < n_rows + _tuned.MANY_ROWS:
        return chances

    # The recent rows must not lend a column in which the call is unlike them, such as a date.
    for place, is_category in enumerate(layout.is_category):
        own, theirs = usual[:n_rows, place], usual[n_rows:, place]
        if is_category or np.isnan(theirs).all():
            is_new = ~np.isin(np.nan_to_num(own, nan=-2), np.nan_to_num(theirs, nan=-2))
            has_moved = is_new.mean() > 0.5
        else:
            offsets = own[~np.isnan(own)] - np.nanmean(theirs)
            error = np.nanstd(theirs) * np.sqrt(len(offsets) * (1 + 3 * len(offsets) / len(theirs)))
            has_moved = abs(offsets.sum()) > _tuned.DECISIVE * error
        chances[place] += has_moved
    return chances


def _nearest_lenders(
    parts: Array,
    lent: Array,
    is_own: Array,
    layout: Layout,
    y: Array,
    lenders_y: Array,
    rng: np.random.Generator,
) -> Array:
    """Draw for each row a lender of its class that is near it in the cells that it keeps."""
    both, is_category = np.vstack([parts, lent]), layout.is_category
    scores = normal_scores(both[:, ~is_category])
    points, sources = coordinates(both, is_category, scores, np.ones(len(is_category)), ())
    (own, theirs), mask = np.split(points, [len(parts)]), is_own[:, sources]
    distances = (
        mask @ (theirs**2).T
        - 2 * (mask * own) @ theirs.T
        + rng.random((len(own), len(theirs))) / 1e3
    )
    if y.ndim == 1:
        distances[y[:, None] != lenders_y] = np.inf
    count = np.minimum(np.isfinite(distances).sum(axis=1), _tuned.MANY_ROWS)
    return np.argsort(distances, axis=1)[np.arange(len(own)), rng.integers(count)]


def _with_noise(column: Array, n_rows: int, coarsest: float, rng: np.random.Generator) -> Array:
    """Blur the first ``n_rows`` numbers, by how far apart the column's values lie around each."""
    own, ascending = column[:n_rows], np.sort(column[~np.isnan(column)])
    if not len(ascending):
        return own
    first, last = (np.searchsorted(ascending, own, side) for side in ("left", "right"))
    is_shared = last - first >= max(_tuned.MANY_ROWS, _tuned.COMMON_SHARE * len(ascending))
    reach = max(int(_tuned.BLUR / 2.5 * len(ascending)), 1)
    above, below = ascending[np.clip([last - 1 + reach, first - reach], 0, len(ascending) - 1)]
    spread = np.clip(ascending, *ordinary_range(ascending)).std()
    size = np.clip((above - below) / 2, _tuned.BLUR * spread / 8, _tuned.BLUR * spread)
    # A far value is known only roughly, and so is one that has no others beside it.
    distance = np.abs(own - (ascending[len(ascending) // 2] if spread else 0))
    size = np.fmax(size, np.minimum(distance * (0.02 if spread else _tuned.BLUR), 10 * coarsest))
    noisy = np.nan_to_num(own + size * rng.standard_normal(n_rows))
    tidy = Domain.of(ascending, _tuned.MANY_ROWS).tidied(
        noisy, step_below(np.nan_to_num(size)), rng
    )
    return np.where(is_shared | np.isnan(own), own, tidy)


def _moved_targets(
    rows: Rows,
    copies: TypedTable,
    weight: Array,
    both: Rows,
    guide: Guide | None,
    rng: np.random.Generator,
) -> Array:
    y, sizes = rows.y.copy(), both.y.std(axis=0)
    if guide is not None:
        before, after = (
            guide.teacher.predict(Inputs.of(t.aligned(guide.header))) for t in (rows.table, copies)
        )
        errors = np.average((rows.y - before) ** 2, axis=0, weights=weight)
        # A guide of other rows, or of a month in a wrong unit, has no say.
        y += (after - before) * (errors < guide.variance)
        sizes = np.minimum(sizes, errors**0.5)
    y += _tuned.BLUR * sizes * rng.standard_normal(y.shape)
    for target, mean in enumerate(rounded_mean(rows.y, rows.weight)):
        usual, own = both.y[:, target], rows.y[:, target]
        is_set = (own != 0) | (np.mean(usual == 0) < _tuned.OFTEN_ZERO)
        domain = Domain.of(usual if is_set.all() else usual[usual != 0], _tuned.MANY_ROWS)
        values = np.zeros(len(y))
        if is_set.any():
            mean *= weight.sum() / weight[is_set].sum()
            moved = with_mean(y[is_set, target], weight[is_set], mean, domain.low, domain.high)
            values[is_set] = rounded_evenly(moved, weight[is_set], domain, rng)
        y[:, target] = values
    return y
