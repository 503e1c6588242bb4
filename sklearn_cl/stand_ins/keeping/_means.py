"""Running means of y for ids and unnamed categories, which the estimator gets as number columns.

A row that is learned gets them from the tasks before it, as a row that is predicted will. If its
value has none, they come from other folds of its own call. They never include its own target.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ..._core.hashing import normal_rows
from ..._storage import record
from ..._typing import Array
from ...reading import TypedTable, positions_in
from .. import _tuned
from .._rows import MIXED_OUTPUT, MeanColumn, Rows, content_order, name_hashes, output_name
from ..drawing import is_named, people_of, to_digits
from ._sums import (
    LEAST_BITS,
    SPARE_BITS,
    Evidence,
    IdSums,
    Tally,
    marks_of,
    outputs_of,
    pack_sums,
    shortened,
    summed_by,
)


@record("id_totals")
class Totals(NamedTuple):
    """A column's sums over all periods, for its short hashes of one length."""

    bits: int
    keys: Array
    sums: Array
    """For each key, over all time and of late: the weight, and the sum of each output."""


@record("column_means")
class ColumnMeans(NamedTuple):
    """One column's sums over all periods."""

    column: str
    outputs: tuple[str, ...]
    totals: tuple[Totals, ...]
    overall: Array
    prior: float

    @classmethod
    def of(
        cls,
        column: str,
        tallies: Sequence[Tally],
        outputs: tuple[str, ...],
        decay: float,
        among: Array | None = None,
    ) -> Self:
        """If only the hashes ``among`` will be asked for, the others may be left out."""
        rates = np.array([decay, min(decay, _tuned.DECAY_OF_RECENT)], np.float32)[:, None]
        latest = max((tally.period for tally in tallies), default=0)
        parts = defaultdict[int, list[tuple[Array, Array]]](list)
        overall = np.zeros((2, 1 + len(outputs)))
        for tally in tallies:
            factors, placing = rates ** (latest - tally.period), tally.placing(outputs)
            keys, codes = tally.keys, tally.sums.codes
            if among is not None and 10 * len(among) < len(keys):
                places = np.unique(positions_in(keys, shortened(among, tally.bits)))
                keys, codes = keys[places[places >= 0]], codes[places[places >= 0]]
            sums = tally.sums.distinct.astype(np.float32)[codes] @ placing
            own = parts[tally.bits]
            own.append((keys, sums[:, None] * factors))
            if sum(len(each) for each, _ in own[1:]) >= max(len(own[0][0]), 100_000):
                own[:] = [summed_by(*map(np.concatenate, zip(*own, strict=True)))]  # to save memory
            overall += factors * (tally.overall @ placing)
        totals = tuple(
            Totals(bits, *summed_by(*map(np.concatenate, zip(*own, strict=True))))
            for bits, own in sorted(parts.items())
        )
        prior = Evidence.total([tally.evidence for tally in tallies]).prior
        return cls(column, outputs, totals, overall, prior)

    def sums_of(self, hashes: Array) -> Array:
        """Return an array of (hashes, all time and of late, the weight and each output)."""
        found = np.zeros((len(hashes), *self.overall.shape), np.float32)
        order = np.argsort(hashes)  # as a search in order is far quicker
        for bits, keys, sums in self.totals:
            places = positions_in(keys, shortened(hashes[order], bits))
            found[order[places >= 0]] += sums[places[places >= 0]]
        return found


def total_by_column(tallies: Sequence[Tally], decay: float) -> tuple[ColumnMeans, ...]:
    by_column = IdSums(tuple(tallies)).by_column().items()
    return tuple(ColumnMeans.of(name, own, outputs_of(own), decay) for name, own in by_column)


def look_up_means(table: TypedTable, means: Sequence[ColumnMeans]) -> dict[str, Array]:
    """Return the means of rows that are to be predicted, under their names in a table."""
    found = dict[str, Array]()
    for each in (each for each in means if each.column in table.names):
        hashes, codes = _values_of(table, each.column)
        by_value = _shrunk_means(each.sums_of(hashes), each.overall, each.prior)
        found |= _named_columns(each.column, each.outputs, _by_row(by_value, codes))
    return found


class SumContext(NamedTuple):
    """What it takes of a model to sum up a call's ids, on a Dask worker too."""

    earlier: IdSums
    decay: float
    seed: int
    recent_y: Array | None = None
    """Of a regression's latest stand-ins, which give a few rows their centre and their scale."""
    known: TypedTable | None = None
    """The categories that stand-ins have, which a small call keeps."""
    multiplicity: float = 1.0
    """How many of the rows count as one, where they are stand-ins themselves."""


def sum_ids(
    rows: Rows, id_columns: Collection[str], context: SumContext, only_ids: bool = False
) -> tuple[Rows, dict[str, Array], IdSums]:
    """Sum y for each id of a call, and unless ``only_ids`` for each category too rare for a name.

    Return the rows, the means that they would have had in a prediction before the call, and the
    call's sums. The rows gain columns of means and their ``person``, and their ids become ``RARE``.
    """
    earlier, ids = context.earlier.by_column(), [n for n in rows.table.names if n in id_columns]
    rows = replace(rows, person=people_of(rows.table, ids))
    # For each column that is summed, the values that are: all of an id's, or the unnamed ones.
    columns = dict[str, Array]()
    for place, name in enumerate(rows.table.names):
        if (levels := rows.table.levels[place]) and name in ids:
            columns[name] = np.ones(len(levels), bool)
        elif levels and not only_ids:
            known = context.known if len(rows) < _tuned.SMALL_CALL else None
            is_unnamed = ~is_named(rows, place, context.multiplicity, known)
            if name in earlier or _loses_much(rows, place, is_unnamed):
                columns[name] = is_unnamed

    means, means_before, tallies = dict[str, Array](), dict[str, Array](), []
    if columns:  # neither the folds nor the sums' last digits are to depend on the rows' order
        order, digest = content_order(rows)
        ordered, back = rows.take(order), np.argsort(order)
        rng = np.random.default_rng([context.seed, digest])
    for name, is_wanted in columns.items():
        tally, now, before = _sum_column(ordered, name, is_wanted, context, rng)
        tallies.append(tally)
        means |= {title: column[back] for title, column in now.items()}
        means_before |= {title: column[back] for title, column in before.items()}
    table = rows.table.blanked(ids).with_numbers(means)
    return replace(rows, table=table), means_before, IdSums(tuple(tallies))


def _loses_much(rows: Rows, place: int, is_unnamed: Array) -> bool:
    """Whether a column's unnamed values have many of the rows, or far more of y's variance."""
    is_lost = np.r_[is_unnamed, False][rows.table.codes(place)]
    if not is_lost.any():
        return False
    y = _summed_outputs(rows, (), None)[1]
    squares = np.sum((y - y.mean(axis=0)) ** 2, axis=1)
    share = max(is_lost.mean(), squares[is_lost].sum() / (squares.sum() or 1) - is_lost.mean())
    return bool(share >= _tuned.UNNAMED_SHARE)


def _sum_column(
    rows: Rows, column: str, is_wanted: Array, context: SumContext, rng: np.random.Generator
) -> tuple[Tally, dict[str, Array], dict[str, Array]]:
    """Sum the values that ``is_wanted`` marks.

    Return their tally, the rows' means for learning, and their means before the call.
    """
    # The call's own sums: for each value, the weight and then the weighted sum of each output.
    tallies = [tally for tally in context.earlier.tallies if tally.column == column]
    hashes, codes = _values_of(rows.table, column)
    counts = np.bincount(codes[codes >= 0], minlength=len(hashes))
    is_narrow = len(rows) < _tuned.SMALL_CALL or int(np.sum(counts > 0)) < _tuned.FEW_VALUES
    counts *= is_wanted
    outputs, y = _summed_outputs(rows, outputs_of(tallies), context.recent_y if is_narrow else None)
    # In this unit, weights say as much as so many equal rows would.
    weight = rows.weight / rows.weight.max()
    weight *= weight.sum() / np.sum(weight**2) / context.multiplicity
    terms = weight[:, None] * np.c_[np.ones(len(y)), y]
    summed = np.where(np.r_[is_wanted, False][codes], codes, -1)
    own, overall = _sums_by(summed, terms, len(hashes)), terms.sum(axis=0)

    # The same values' sums up to this period.
    period = int(rows.period.max())
    before = [tally for tally in tallies if tally.period <= period]
    past = ColumnMeans.of(column, before, outputs, context.decay, hashes)
    old = past.sums_of(hashes)

    # A new value of one row is summed only where such values come back, as a sample of them tells.
    is_lone, is_new = (counts > 0) & (counts <= context.multiplicity), old[:, 0, 0] == 0
    level = max((tally.level for tally in tallies), default=0)
    sample = np.unique(np.concatenate([np.empty(0, np.uint32), *(each.marks for each in tallies)]))
    n_returned = np.sum(positions_in(sample, marks_of(hashes[counts > 0], level)) >= 0) * 2.0**level
    agreement = _agreement(terms, summed, own, old[:, 0], past.overall[0])
    found = Evidence(0.0, float(is_lone.sum()), float(n_returned), *agreement)
    evidence = Evidence.total([found, *(tally.evidence for tally in tallies)])
    lone_values_return = evidence.n_returned > _tuned.RETURNING_SHARE * evidence.n_lone
    is_summed = (counts > 0) & (~is_lone | ~is_new | lone_values_return)
    n_new = float(np.sum(is_summed & is_new))
    bits = max(int(np.ceil(np.log2(evidence.n_new + n_new + 1))) + SPARE_BITS, LEAST_BITS)
    tally = Tally(
        **pack_sums(shortened(hashes[is_summed], bits), own[is_summed], overall),
        column=column,
        period=period,
        bits=bits,
        outputs=outputs,
        evidence=found._replace(n_new=n_new),
        marks=np.unique(marks_of(hashes[is_lone], level)),
        level=level,
    )
    if not len(tally) and not any(map(len, tallies)):
        return tally, {}, {}

    # The means come from the past, and for a new value from the other folds of this call.
    means_before = _by_row(_shrunk_means(old, past.overall, past.prior), codes)
    means = _by_row(_shrunk_means(old, past.overall, evidence.prior), codes)
    if len(first := np.flatnonzero(np.r_[is_new & (counts > 1), False][codes])):
        folds = rng.permutation(len(first)) % _tuned.FOLDS
        cells = np.unique(codes[first] * _tuned.FOLDS + folds, return_inverse=True)[1]
        others = own[codes[first]] - _sums_by(cells, terms[first], len(first))[cells]
        means[first] = _shrunk_means(others, overall, evidence.prior)[:, None]
    # A common value's exact mean would tell which task a stand-in is from.
    usual = (overall + past.overall[0])[1:] / (overall + past.overall[0])[0]
    spread = 1 if rows.classes is None else np.sqrt(np.abs(usual) * (1 - np.abs(usual)))
    blur = _tuned.BLUR_OF_MEANS * np.minimum(counts / _tuned.ROWS_FOR_BLUR, 1)
    means += _by_row(blur[:, None, None], codes) * spread * rng.standard_normal(means.shape)
    # The first class's share follows from the others'.
    start = int(rows.has_one_class_per_row and not outputs[0].startswith(MIXED_OUTPUT))
    return (
        tally,
        _named_columns(column, outputs[start:], means[:, :, start:]),
        _named_columns(column, outputs[start:], means_before[:, :, start:]),
    )


def _summed_outputs(
    rows: Rows, known: tuple[str, ...], recent_y: Array | None
) -> tuple[tuple[str, ...], Array]:
    """Return the outputs, which start with those ``known``, and an array of (rows, outputs).

    Targets are standardised within the call and any ``recent_y``, so that one wild month spoils no
    later one. Past a few outputs, each adds a code of its own to a few mixed ones.
    """
    if rows.classes is None:
        names, y, weight = list(map(str, range(rows.y.shape[1]))), rows.y, rows.weight
        if recent_y is not None:
            share = max(len(y) / len(recent_y), 1) * weight.mean()
            y, weight = np.r_[y, recent_y], np.r_[weight, [share] * len(recent_y)]
        centre = np.average(y, axis=0, weights=weight)
        spread = np.sqrt(np.average((y - centre) ** 2, axis=0, weights=weight))
        y = (rows.y - centre) / np.where(spread > 1e-12 * np.abs(centre), spread, np.inf)
    else:
        names, y = list(map(output_name, rows.classes.tolist())), rows.y
    outputs = tuple(dict.fromkeys([*known, *names]))
    mixed = tuple(f"{MIXED_OUTPUT}{turn + 1}" for turn in range(_tuned.MOST_MEANS))
    if len(outputs) > _tuned.MOST_MEANS:
        outputs = tuple(dict.fromkeys([*known, *mixed]))
    coding = np.array([[name == output for output in outputs] for name in names], float)
    coding = coding.reshape(len(names), len(outputs))
    if len(rest := np.flatnonzero(~coding.any(axis=1))):
        codes = np.sign(normal_rows(name_hashes([names[each] for each in rest]), len(mixed)))
        coding[rest[:, None], [outputs.index(each) for each in mixed]] = codes
    return outputs, _by_row(coding, y) if y.ndim == 1 else y @ coding


def _shrunk_means(sums: Array, overall: Array, prior: float) -> Array:
    """Return by how much the outputs exceed their overall mean, shrunk towards 0."""
    usual = overall[..., 1:] / np.maximum(overall[..., :1], 1e-30)
    return (sums[..., 1:] - sums[..., :1] * usual) / (sums[..., :1] + prior)


def _values_of(table: TypedTable, column: str) -> tuple[Array, Array]:
    """Return the hashes of a column's values, and each row's place among them, or -1."""
    place = table.names.index(column)
    return name_hashes(table.levels[place] or ()), table.codes(place)


def _by_row(by_value: Array, codes: Array) -> Array:
    """Index by the codes. Rows of the code -1 get zeros."""
    return np.concatenate([by_value, np.zeros((1, *by_value.shape[1:]))])[codes]


def _named_columns(column: str, outputs: Sequence[str], means: Array) -> dict[str, Array]:
    """Split an array of (rows, all time and of late, outputs) into a table's columns."""
    return {
        MeanColumn(column, bool(is_recent), output).name: means[:, is_recent, place]
        for place, output in enumerate(outputs)
        for is_recent in (0, 1)
    }


def _sums_by(codes: Array, terms: Array, n_codes: int) -> Array:
    """Sum the rows of ``terms`` by their codes. Rows of the code -1 are left out."""
    return np.column_stack([np.bincount(codes + 1, each, n_codes + 1)[1:] for each in terms.T])


def _agreement(
    terms: Array, codes: Array, own: Array, old: Array, old_overall: Array
) -> tuple[float, float]:
    """Return ``Evidence``'s sums over the pairs that a call's rows make, with earlier ones too."""
    weight, overall = terms[:, :1], terms.sum(axis=0) + old_overall
    usual = overall[1:] / overall[0]
    offsets = terms[:, 1:] - weight * usual
    variance = np.sum(offsets**2 / np.maximum(weight, 1e-300)) / weight.sum()
    if len(terms) < _tuned.SMALL_CALL:  # whose own variance is mostly chance
        variance = max(variance, float(np.sum(np.where(usual > 0, usual * (1 - usual), 0))))
    if variance <= 0:
        return 0.0, 0.0
    squares = _sums_by(codes, np.c_[weight**2, np.sum(offsets**2, axis=1)], len(own))
    new, past = (each[:, 1:] - each[:, :1] * usual for each in (own, old))
    products = np.sum(new * (new + 2 * past), axis=1) - squares[:, 1]
    pairs = own[:, 0] * (own[:, 0] + 2 * old[:, 0]) - squares[:, 0]
    # A value counts by its rows, and not by their square.
    shares = 1 / np.maximum(own[:, 0] + old[:, 0], 1)
    agreement, n_pairs = to_digits(np.array([shares @ products / variance, shares @ pairs]), 3)
    return float(agreement), float(n_pairs)
