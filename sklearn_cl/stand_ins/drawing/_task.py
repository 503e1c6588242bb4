"""From one task's rows to its stand-ins. ``drawn_stand_ins`` tells the story."""

from dataclasses import replace

import numpy as np

from ..._core.rows import spaced, turns_within
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from .._rows import Batch, Rows, TeacherErrors, content_order, joined
from ..learning import Inputs, Targets
from ._columns import Domain, Layout, rounded, rounded_mean, step_below, to_digits
from ._facts import Fact, cells_of_facts, rare_facts
from ._groups import Plan, drawn_inputs
from ._people import without_lone_values
from ._targets import (
    dealt_classes,
    joint_draws,
    noisy_values,
    picked,
    rounded_evenly,
    with_mean,
    with_shares,
)
from ._teacher import Teacher, fit_teacher, has_trees


def drawn_stand_ins(
    rows: Rows,
    group_size: int | str,
    limit: int,
    seed: int,
    *,
    copies: float = 1.0,
    n_threads: int = 1,
) -> Batch:
    """Return up to three stand-ins for each row, and about ``limit`` at most.

    So many ``copies`` of a row count as one. The result follows from the rows' content and the
    seed, and not from the rows' order.
    """
    order, digest = content_order(rows)
    rows, rng = without_lone_values(rows.take(order), copies), np.random.default_rng([seed, digest])
    n_rounds = min(-(-limit // len(rows)), max(round(_tuned.STAND_INS_PER_ROW / copies), 1))
    plan = Plan(int(_group_size(group_size, rows.table) * copies), n_rounds, copies)
    layout = Layout.of(rows.table, plan.many)

    facts = rare_facts(rows, layout, plan)
    ordinary = _without_facts(rows, facts)
    teacher = _teacher_of(ordinary, layout, plan, seed, n_threads)
    made, errors, groups = ordinary, None, np.empty(0, int)
    if len(ordinary):
        made, groups = _from_groups(_thinned(ordinary, limit), teacher, layout, plan, rng)
        made, errors = _with_targets(made, ordinary, teacher, layout, plan, rng)
    if facts:
        anyone = made if 2 * len(ordinary) >= len(rows) else _anyone(rows, layout, plan, rng)
        of_facts = _of_facts(facts, rows, anyone.table, teacher, layout, plan, rng)
        made = joined([made, of_facts])

    # Shuffled texts share their n-grams with the others of their group, so groups stay together.
    keys = groups if rows.table.bags else np.arange(len(groups))
    for fact in facts:  # and so do those of a row or two, which have the same telling cells
        is_spread = fact.part is None and len(fact.rows) >= _tuned.ROWS_FOR_MEAN * copies
        keys = np.r_[keys, -1 - len(keys) - is_spread * np.arange(n_rounds * len(fact.rows))]
    is_validation = validation_fifth(keys, made, rng)
    order, _ = content_order(made)  # in the order in which they were drawn, they would show groups
    return Batch.of(
        made.take(order),
        is_validation[order],
        n_rows=round(len(rows) / copies),
        periods=tuple(np.unique(rows.period).tolist()),
        teacher_errors=errors,
    )


def without_teacher(rows: Rows, rng: np.random.Generator) -> Rows:
    """Return made-up rows like these, class by class, with no regard to any other target."""
    plan = Plan(_tuned.GROUP_SIZE, _tuned.STAND_INS_PER_ROW)
    layout = Layout.of(rows.table, plan.many)
    if not rows.has_one_class_per_row:
        return _anyone(rows, layout, plan, rng)
    facts = rare_facts(rows, layout, plan)
    made = ordinary = _without_facts(rows, facts)
    if len(ordinary):
        made, _ = _from_groups(ordinary, None, layout, plan, rng)
    anyone = made if 2 * len(ordinary) >= len(rows) else _anyone(rows, layout, plan, rng)
    if not facts:
        return made
    return joined([made, _of_facts(facts, rows, anyone.table, None, layout, plan, rng)])


def validation_fifth(keys: Array, rows: Rows, rng: np.random.Generator) -> Array:
    """Mark a random fifth of each class. Rows of the same key go together."""
    _, firsts, units = np.unique(keys, return_index=True, return_inverse=True)
    classes = rows.y[firsts] if rows.has_one_class_per_row else np.zeros(len(firsts))
    turns = np.argsort(np.argsort(classes + rng.random(len(firsts))))
    return ((turns + rng.integers(5)) % 5 == 0)[units]


def quotas(counts: Array, limit: int) -> Array:
    """Return how many of each stratum stay, if the largest are cut down to one size."""
    ascending = np.sort(counts)
    levels = (limit - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)
    return np.minimum(counts, levels[np.argmax(levels < ascending)])


def _group_size(wanted: int | str, table: TypedTable) -> float:
    """A group's statistics grow with the columns, so a wide table needs larger groups."""
    if not isinstance(wanted, str):
        return wanted
    if table.bags and not table.names:
        return _tuned.GROUP_SIZE_OF_TEXTS
    growth = np.clip(len(table.names) / _tuned.COLUMNS_OF_GROUP, 1, _tuned.MOST_GROUP_GROWTH**2)
    return _tuned.GROUP_SIZE * float(growth) ** 0.5


def _without_facts(rows: Rows, facts: list[Fact]) -> Rows:
    if not facts:
        return rows
    return rows.take(np.setdiff1d(np.arange(len(rows)), np.concatenate([f.rows for f in facts])))


def _thinned(rows: Rows, limit: int) -> Rows:
    """Keep at most ``limit`` rows, and rare classes whole. They get the others' weight later."""
    if len(rows) <= limit:
        return rows
    strata = _strata(rows)
    counts, turns = np.bincount(strata), turns_within(strata)
    shares = (np.maximum(quotas(counts, limit), 1) / counts)[strata]
    return rows.take(
        np.flatnonzero(np.floor((turns + 1) * shares + 1e-9) > np.floor(turns * shares + 1e-9))
    )


def _strata(rows: Rows) -> Array:
    if rows.has_one_class_per_row:
        return np.unique(rows.y, return_inverse=True)[1]
    return np.zeros(len(rows), int)


def _inputs(rows: Rows, layout: Layout) -> Inputs:
    return Inputs.of(layout.for_teacher(rows.table, rows.period))


def _teacher_of(
    rows: Rows, layout: Layout, plan: Plan, seed: int, n_threads: int
) -> Teacher | None:
    """There is none where y is constant, or where a line would be all that tells classes apart."""
    if len(rows) < 2 or not np.ptp(1.0 * rows.y, axis=0).any():
        return None
    inputs, y = _inputs(rows, layout), rows.y
    if rows.has_one_class_per_row:
        y = _strata(rows)
        if not has_trees(inputs, 1 if y.max() == 1 else y.max() + 1):
            return None
    return fit_teacher(inputs, y, rows.weight, seed, copies=plan.copies, n_threads=n_threads)


def _from_groups(
    rows: Rows, teacher: Teacher | None, layout: Layout, plan: Plan, rng: np.random.Generator
) -> tuple[Rows, Array]:
    importance, fitted = np.zeros(len(layout.is_category)), np.empty((len(rows), 0))
    if teacher is not None:
        importance = layout.importance_of_parts(teacher.importance)
        fitted = teacher.predict(_inputs(rows, layout))
        fitted = fitted[:, np.argsort(-fitted.std(axis=0), kind="stable")[: _tuned.TEACHER_OUTPUTS]]
    return drawn_inputs(rows, layout, _strata(rows), importance, fitted, plan, rng)


def _anyone(rows: Rows, layout: Layout, plan: Plan, rng: np.random.Generator) -> Rows:
    """Draw from all rows, whatever their class."""
    rows = rows.take(spaced(len(rows), _tuned.ROWS_FOR_ANYONE))
    nothing = np.zeros(len(layout.is_category)), np.empty((len(rows), 0))
    return drawn_inputs(rows, layout, np.zeros(len(rows), int), *nothing, plan, rng)[0]


def _with_targets(
    made: Rows,
    real: Rows,
    teacher: Teacher | None,
    layout: Layout,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[Rows, TeacherErrors | None]:
    """Give the stand-ins their weight, what the teacher expects of them, and a y."""
    real_strata, strata = _strata(real), _strata(made)
    ends = np.cumsum(np.bincount(real_strata))[:-1]
    by_stratum = np.split(real.weight[np.argsort(real_strata, kind="stable")], ends)
    totals = np.array([len(own) * _mean_weight(own) for own in by_stratum])
    made = replace(made, weight=_with_totals(to_digits(made.weight, 2), strata, totals))
    if teacher is None:  # each keeps the class of its group, or the one y that all rows have
        if made.classes is None:
            made = replace(made, y=np.tile(rounded_mean(real.y, real.weight), (len(made), 1)))
        return made, None

    inputs = _inputs(made, layout)
    expected = teacher.predict(inputs)
    variance = teacher.chance_variance(inputs.take(spaced(len(made), _tuned.ROWS_FOR_VARIANCE)))
    errors = TeacherErrors(float(to_digits(teacher.optimism, 2)), to_digits(variance, 2))
    made = replace(made, expected=expected)
    if real.has_one_class_per_row:
        return _with_classes(made, np.unique(real.y), totals, rng), errors
    tested = real.take(teacher.tested)
    if real.classes is not None:
        return _with_labels(made, real, tested.y - teacher.unseen, rng), errors

    y, learned = np.empty(expected.shape), _inputs(tested, layout)
    draws = joint_draws(expected, tested.y - teacher.unseen, rng)
    for target, mean in enumerate(rounded_mean(real.y, real.weight)):
        domain = Domain.of(real.y[:, target], plan.many)
        own = with_mean(expected[:, target], made.weight, mean, domain.low, domain.high)
        y[:, target] = noisy_values(
            own,
            made.weight,
            inputs,
            draws[:, target],
            Targets.of(tested.y[:, [target]], tested.weight),
            teacher.unseen[:, target],
            learned,
            variance[target],
            plan.many,
            rng,
        )
        expected[:, target] = _stored_values(own)
    return replace(made, y=y, expected=expected), errors


def _with_classes(made: Rows, met: Array, totals: Array, rng: np.random.Generator) -> Rows:
    """Deal out the classes that the task has ``met``, so that each gets its total weight."""
    assert made.classes is not None
    chances, shares = made.expected_outputs(), totals / totals.sum()
    chances = np.c_[1 - chances, chances] if chances.shape[1] == 1 else chances
    # The class of a stand-in's group knows what a teacher of few rows has missed.
    chances = (1 - _tuned.SHARE_OF_GROUP) * chances
    chances[np.arange(len(made)), _strata(made)] += _tuned.SHARE_OF_GROUP
    chances = with_shares(chances, made.weight, shares, are_labels=False)
    dealt = dealt_classes(chances, made.weight, rng)
    weight = _with_totals(made.weight, dealt, totals)
    expected = np.zeros((len(made), len(made.classes) + 1))
    expected[:, met] = with_shares(chances, weight, shares, are_labels=False)
    return replace(made, y=met[dealt], weight=weight, expected=expected)


def _with_labels(made: Rows, real: Rows, residuals: Array, rng: np.random.Generator) -> Rows:
    """Give each label its share, and let labels go together as the teacher's ``residuals`` do."""
    shares, weight = np.average(real.y, axis=0, weights=real.weight), made.weight
    shares = np.where(shares < 0.5, to_digits(shares, 3), 1 - to_digits(1 - shares, 3))
    expected = with_shares(made.expected_outputs(), weight, shares, are_labels=True)
    draws, y = joint_draws(expected, residuals, rng), np.empty(expected.shape, bool)
    for label, share in enumerate(shares):
        y[:, label] = picked(expected[:, label], draws[:, label], weight, share * weight.sum())
        y[np.argmax(expected[:, label]), label] |= share > 0 and not y[:, label].any()
    return replace(made, y=y, expected=expected)


def _mean_weight(weight: Array) -> float:
    return float(rounded_mean(weight[:, None], np.ones(len(weight)))[0])


def _with_totals(weight: Array, strata: Array, totals: Array) -> Array:
    return to_digits(weight * (totals / np.bincount(strata, weight))[strata], 12)


def _stored_values(expected: Array) -> Array:
    """Few distinct values take little room."""
    spread = np.abs(expected - np.median(expected)).mean()
    if not spread:
        return expected
    return rounded(
        expected, step_below(np.minimum(spread, np.abs(expected)) / _tuned.STEPS_OF_EXPECTED)
    )


def _of_facts(
    facts: list[Fact],
    rows: Rows,
    anyone: TypedTable,
    teacher: Teacher | None,
    layout: Layout,
    plan: Plan,
    rng: np.random.Generator,
) -> Rows:
    """Return the stand-ins of the facts, one fact after another."""
    counts = np.array([len(fact.rows) for fact in facts]) * plan.n_rounds
    table = cells_of_facts(facts, rows.table, anyone, layout, counts, plan, rng)
    made = rows.take(np.concatenate([np.tile(fact.rows, plan.n_rounds) for fact in facts]))
    is_even = len(rows) >= plan.many and not np.ptp(rows.weight)
    weight = made.weight if is_even else to_digits(made.weight, 2)
    if rows.classes is not None:
        return replace(made, table=table, weight=weight / plan.n_rounds, expected=None)

    def by_fact(values: Array, weight: Array) -> Array:
        starts = np.cumsum(counts) - counts
        sums = np.add.reduceat(weight[:, None] * values, starts)
        return np.repeat(sums / np.add.reduceat(weight, starts)[:, None], counts, axis=0)

    weight = by_fact(made.weight[:, None], np.ones(len(made)))[:, 0]
    weight = made.weight if is_even else to_digits(weight, 2)
    centre, effect = np.median(rows.y, axis=0), by_fact(made.y, made.weight)
    size = np.fmin(np.abs(effect), np.abs(effect - centre) + np.abs(rows.y - centre).mean(axis=0))
    expected = rounded(effect, step_below(size / _tuned.STEPS_OF_MEAN))
    stand_ins = replace(made, table=table, weight=weight / plan.n_rounds)
    if teacher is not None:  # their other cells are anyone's, and so is what those add to y
        expected = expected + teacher.predict(_inputs(stand_ins, layout))
        expected -= by_fact(teacher.predict(_inputs(made, layout)), made.weight)
    y = np.empty(expected.shape)
    for target, column in enumerate(expected.T):
        domain = Domain.of(rows.y[:, target], plan.many)
        column[:] = _stored_values(np.clip(column, domain.low, domain.high))
        y[:, target] = rounded_evenly(column, weight, domain, rng)
    return replace(stand_ins, y=y, expected=expected)
