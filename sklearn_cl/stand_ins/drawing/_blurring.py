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
from ..learning import Inputs, one_blas_thread
from ._columns import Domain, Layout, rounded_mean, step_below, to_digits
from ._facts import draw_facts, split_off_facts
from ._groups import (
    N_LOTS,
    Plan,
    class_codes,
    coordinates,
    draw_anyone,
    draw_inputs,
    mix_texts,
    normal_scores,
)
from ._people import without_lone_values
from ._targets import round_evenly, shift_to_mean
from ._teacher import Teacher, fit_teacher


class Guide(NamedTuple):
    """A teacher of earlier stand-ins, which says which columns matter, and by how much."""

    header: TypedTable
    teacher: Teacher
    importance: dict[str, float]
    variance: Array
    """Of the targets that it has learned."""


# Many small calls follow one drawn batch, so its guide is kept for as long as the batch is.
_GUIDES: WeakKeyDictionary[Batch, Guide | None] = WeakKeyDictionary()


@one_blas_thread()
def blur_rows(
    rows: Rows, recent: Rows | None, last_drawn: Batch | None, known: TypedTable | None, seed: int
) -> Rows:
    """Return a blurred copy of each row.

    ``recent`` are the latest stand-ins, ``last_drawn`` is the latest batch that is no copies, and
    ``known`` has the categories and n-grams of all stand-ins.
    """
    order, digest = content_order(rows)
    rng, n_rows = np.random.default_rng([seed, digest]), len(rows)
    rows = without_lone_values(rows.take(order), known=known)

    # The context is the call's rows and then the recent stand-ins, in the call's columns alone.
    context = rows if recent is None else joined([rows, recent])
    context = replace(context, table=_in_columns_of(rows.table, context.table))
    if last_drawn is None:
        guide = _fit_guide(context, seed, may_boost=False)
    elif (guide := _GUIDES.get(last_drawn)) is None:
        guide = _GUIDES[last_drawn] = _fit_guide(last_drawn.rows(), seed, may_boost=True)

    # Choose the cells that each row keeps, and a made-up row near it that lends the others.
    lenders = _lenders(context, n_rows, rng)
    table = stacked([context.table.take(np.arange(n_rows)), lenders.table]).aligned(context.table)
    layout = Layout.of(context.table, _tuned.MANY_ROWS)
    usual = layout.parts(context.table)
    own, lent = usual[:n_rows], layout.parts(table.take(np.arange(n_rows, len(table))))
    is_kept = rng.random(own.shape) < _chances_to_stay(usual, n_rows, layout, guide)
    chosen = _nearest_lenders(own, lent, is_kept, layout, context.y[:n_rows], lenders.y, rng)

    # Numbers that stay get noise. Texts take each lot of n-grams from the row or from its lender.
    blurred, borrowed = own.copy(), lent[chosen]
    for place in np.flatnonzero(~layout.is_category).tolist():
        blurred[:, place] = _blur_numbers(usual[:, place], n_rows, layout.coarsest[place], rng)
    if n_rows >= _tuned.MANY_ROWS:  # names then need not come from a task that may be forgotten
        for place in np.flatnonzero(layout.is_category).tolist():
            is_foreign = ~np.isin(borrowed[:, place], own[:, place]) & ~np.isnan(borrowed[:, place])
            borrowed[is_foreign, place] = rng.choice(own[:, place], is_foreign.sum())
    is_own_lot = rng.random((n_rows, N_LOTS)) < _tuned.OWN_SHARE_OF_TEXT
    donors = np.where(is_own_lot, np.arange(n_rows)[:, None], n_rows + chosen[:, None])
    bags = tuple(mix_texts(bag, donors) for bag in table.bags)
    table = replace(table, values=layout.cells(np.where(is_kept, blurred, borrowed)), bags=bags)

    is_weight_shared = n_rows >= _tuned.MANY_ROWS and not np.ptp(rows.weight)
    weight = rows.weight if is_weight_shared else to_digits(rows.weight, 2)
    copies = replace(rows, table=table, weight=weight)
    if rows.classes is not None:
        return copies
    return replace(copies, y=_blur_targets(rows, copies, context.y, guide, rng))


def _in_columns_of(own: TypedTable, table: TypedTable) -> TypedTable:
    """Return the table with its categories and n-grams, but only in the columns of ``own``."""
    places, bags = [table.names.index(name) for name in own.names], {bag.name for bag in own.bags}
    header = replace(
        own,
        levels=tuple(table.levels[place] for place in places),
        spellings=tuple(table.spellings[place] for place in places),
        bags=tuple(bag for bag in table.bags if bag.name in bags),
    )
    return table.aligned(header)


def _fit_guide(rows: Rows, seed: int, may_boost: bool) -> Guide | None:
    rows = rows.take(spaced(len(rows), _tuned.ROWS_OF_GUIDE))
    y = rows.y if rows.classes is not None else rows.expected_outputs()
    if len(rows) < _tuned.MANY_ROWS or not np.ptp(1.0 * y, axis=0).any():
        return None
    y = class_codes(rows) if rows.has_one_class_per_row else y
    table = rows.table if rows.classes is None else replace(rows.table, bags=())
    inputs = Inputs.of(table)
    teacher = fit_teacher(inputs, y, rows.weight, seed, may_boost=may_boost)
    sums = np.bincount(inputs.sources, teacher.importance, len(table.names))
    importance = dict(zip(table.names, sums.tolist(), strict=True))
    return Guide(table.take(np.arange(0)), teacher, importance, np.var(y, axis=0))


def _lenders(context: Rows, n_rows: int, rng: np.random.Generator) -> Rows:
    """Return made-up rows of each class of the call: recent stand-ins, or else fresh ones."""
    has_classes = context.has_one_class_per_row
    classes = context.y if has_classes else np.zeros(len(context), int)
    recent_classes, counts = np.unique(classes[n_rows:], return_counts=True)
    has_lenders = np.isin(classes, recent_classes[counts >= _tuned.MANY_ROWS])
    lenders = context.take(n_rows + np.flatnonzero(has_lenders[n_rows:]))
    if has_lenders[:n_rows].all():
        return lenders

    # Fresh ones are drawn as a task's are, but with no teacher. A call of very few rows shows too
    # little of what anyone looks like, so recent stand-ins help. Without those, gaps are lent.
    n_used = len(context) if n_rows < _tuned.MANY_ROWS else n_rows
    rows = context.take(np.arange(min(n_used, _tuned.SMALL_CALL)))
    layout = Layout.of(rows.table, _tuned.MANY_ROWS)
    plan = Plan(layout, _tuned.GROUP_SIZE, _tuned.STAND_INS_PER_ROW)
    if len(rows) < _tuned.ROWS_FOR_MEAN:
        bags = tuple(bag._replace(matrix=0 * bag.matrix) for bag in rows.table.bags)
        gaps = replace(rows.table, values=np.nan * rows.table.values, bags=bags)
        fresh = replace(rows, table=gaps)
    elif not has_classes:
        fresh = draw_anyone(rows, plan, rng)
    else:
        facts, fresh = split_off_facts(rows, plan)
        if len(fresh):
            fresh, _ = draw_inputs(fresh, class_codes(fresh), None, plan, rng)
        if len(facts.sizes):
            fresh = joined([fresh, draw_facts(facts, rows, fresh, None, plan, rng)])
    if has_classes:
        fresh = fresh.take(np.flatnonzero(~np.isin(fresh.y, lenders.y)))
    return joined([lenders, fresh])


def _chances_to_stay(usual: Array, n_rows: int, layout: Layout, guide: Guide | None) -> Array:
    """Return each part's chance to stay in a copy. ``usual`` starts with the call's rows."""
    names = list(layout.header.names)
    for date in layout.dates:  # its weekday and its hour
        names += [names[date.place]] * 2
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
            has_moved = abs(offsets.sum()) > _tuned.DECISIVE_Z * error
        chances[place] += has_moved
    return chances


def _nearest_lenders(
    parts: Array,
    lent: Array,
    is_kept: Array,
    layout: Layout,
    y: Array,
    lenders_y: Array,
    rng: np.random.Generator,
) -> Array:
    """Draw for each row a lender of its class that is near it in the ``parts`` that it keeps."""
    both, is_category = np.vstack([parts, lent]), layout.is_category
    scores = normal_scores(both[:, ~is_category])
    points, sources = coordinates(both, is_category, scores, np.ones(len(is_category)), ())
    (own, theirs), mask = np.split(points, [len(parts)]), is_kept[:, sources]
    distances = mask @ (theirs**2).T - 2 * (mask * own) @ theirs.T
    distances = distances + rng.random(distances.shape) / 1e3  # which breaks ties
    if y.ndim == 1:
        distances[y[:, None] != lenders_y] = np.inf
    count = np.minimum(np.isfinite(distances).sum(axis=1), _tuned.MANY_ROWS)
    return np.argsort(distances, axis=1)[np.arange(len(own)), rng.integers(count)]


def _blur_numbers(column: Array, n_rows: int, coarsest: float, rng: np.random.Generator) -> Array:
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
    domain = Domain.of(ascending, _tuned.MANY_ROWS)
    noisy = domain.round_at_random(noisy, step_below(np.nan_to_num(size)), rng)
    return np.where(is_shared | np.isnan(own), own, noisy)


def _blur_targets(
    rows: Rows, copies: Rows, context_y: Array, guide: Guide | None, rng: np.random.Generator
) -> Array:
    """Return the copies' values of y: moved as their cells were, with noise, and rounded."""
    y, weight, sizes = rows.y.copy(), copies.weight, context_y.std(axis=0)
    if guide is not None:
        before = guide.teacher.predict(Inputs.of(rows.table.aligned(guide.header)))
        after = guide.teacher.predict(Inputs.of(copies.table.aligned(guide.header)))
        errors = np.average((rows.y - before) ** 2, axis=0, weights=weight)
        # A guide of other rows, or of a month in a wrong unit, has no say.
        y += (after - before) * (errors < guide.variance)
        sizes = np.minimum(sizes, errors**0.5)
    y += _tuned.BLUR * sizes * rng.standard_normal(y.shape)
    # The call keeps its mean, and a target that is often 0 keeps its zeros.
    for target, mean in enumerate(rounded_mean(rows.y, rows.weight)):
        usual = context_y[:, target]
        is_moved = (rows.y[:, target] != 0) | (np.mean(usual == 0) < _tuned.OFTEN_ZERO)
        domain = Domain.of(usual if is_moved.all() else usual[usual != 0], _tuned.MANY_ROWS)
        y[~is_moved, target] = 0
        if is_moved.any():
            mean *= weight.sum() / weight[is_moved].sum()
            moved = shift_to_mean(y[is_moved, target], weight[is_moved], mean, domain)
            y[is_moved, target] = round_evenly(moved, weight[is_moved], domain, rng)
    return y
