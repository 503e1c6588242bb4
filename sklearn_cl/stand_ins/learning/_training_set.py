"""What a refit gets: its parameters, and all stand-ins in one weighted table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from tqdm.auto import tqdm

from ..._core.labels import Labels, plain_label
from ..._storage import record
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from .._rows import RETIRED, Batch, MeanColumn, Rows, joined
from ._boosting import usual_threads
from ._inputs import DAY

# Rows whose weight has decayed below this share are left out of a fit.
_NEGLIGIBLE = 1e-9


@record("refit_settings")
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The parameters of a refit, as they were at the call that asked for it."""

    decay: float | str
    window: int | None
    class_weight: dict[Any, float] | str | None
    monotonic_cst: dict[str, int] | tuple[int, ...]
    group_size: int | str
    max_stand_ins: int
    n_jobs: int | None = field(compare=False)
    verbose: bool = field(compare=False)

    @classmethod
    def of(cls, model: Any) -> Self:
        class_weight = getattr(model, "class_weight", None)
        if isinstance(class_weight, dict):
            class_weight = {plain_label(label): each for label, each in class_weight.items()}
        given = model.monotonic_cst
        is_named = given is None or isinstance(given, Mapping)
        pairs = list((given or {}).items() if is_named else enumerate(given))
        for name, direction in pairs:
            if not isinstance(direction, Integral | float) or direction not in (-1, 0, 1):
                raise ValueError(f"monotonic_cst[{name!r}] must be -1, 0 or 1. Got {direction!r}.")
        directions = {str(name): int(direction) for name, direction in pairs}
        return cls(
            decay=model.decay if model.decay == "auto" else float(model.decay),
            window=model.window and int(model.window),
            class_weight=class_weight or None,
            monotonic_cst=directions if is_named else tuple(directions.values()),
            group_size=model.group_size if model.group_size == "auto" else int(model.group_size),
            max_stand_ins=int(model.max_stand_ins),
            n_jobs=model.n_jobs and int(model.n_jobs),
            verbose=bool(model.verbose),
        )

    @property
    def n_threads(self) -> int:
        """0 leaves it to OpenMP, which follows ``OMP_NUM_THREADS`` and a search's workers."""
        return effective_n_jobs(self.n_jobs) if self.n_jobs else 0

    @property
    def usable_threads(self) -> int:
        return self.n_threads or usual_threads()

    def progress(self, steps: Sequence[Any], what: str) -> Iterable[Any]:
        return tqdm(steps, what, unit="step") if self.verbose else steps


class Teachers(NamedTuple):
    """The mean ``TeacherErrors`` of all tasks, by which a fit to their stand-ins is too sure."""

    optimism: float
    variance: Array
    """For each target, or in all for classes and labels."""
    n_effective: float
    """The effective number of teachers, over which their chance errors average out."""

    @classmethod
    def of(cls, batches: Sequence[Batch], totals: Array) -> Self:
        """``totals`` has each batch's weight."""
        shares, optimism, variance = totals / (totals.sum() or 1), 0.0, np.zeros(1)
        for batch, share in zip(batches, shares, strict=True):
            if (errors := batch.teacher_errors) is not None:
                optimism += share * errors.optimism
                own = errors.variance if batch.classes is None else errors.variance.sum()
                variance = variance + share * own
        return cls(optimism, variance, 1 / float(shares @ shares or 1))

    def share_kept(self, squared_error: Array | float) -> Array:
        """Return the share of their chance errors that a fit has, from its error on stand-ins."""
        averaged = squared_error / np.maximum(_tuned.VARIANCE_SHARE * self.variance, 1e-300)
        return np.maximum(1 - averaged, 1 / self.n_effective)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """All stand-ins in one table, weighed by age and class, without what only marks a task."""

    rows: Rows
    is_validation: Array
    teachers: Teachers
    expected_weight: Array
    """The weight that goes with ``rows.expected``, and not with the class that chance has dealt."""
    outputs: Array | None = None
    """The default learner's output for each class, and last for retired rows. They follow the
    stand-ins' order, so that renaming classes changes nothing else."""

    @classmethod
    def of(
        cls,
        batches: Sequence[Batch],
        is_wanted: Array,
        decay: float,
        settings: Settings,
        labels: Labels | None,
        seed: int,
    ) -> Self:
        """``is_wanted`` has an entry for each period."""
        rows = joined([batch.rows() for batch in batches])
        fold = np.concatenate([batch.is_validation for batch in batches])
        in_batch = np.repeat(np.arange(len(batches)), list(map(len, batches)))

        # Weigh by age, which counts from the latest period that thinning has left stand-ins.
        later = np.cumsum(is_wanted[::-1])[::-1]
        ages = later - later[rows.period[is_wanted[rows.period]].max(initial=0)]
        weight = rows.weight * (decay ** np.maximum(ages, 0) * is_wanted)[rows.period]
        rows = replace(rows, weight=weight)
        teachers = Teachers.of(batches, np.bincount(in_batch, weight, len(batches)))

        # Weigh by class: y by the class that was dealt, and ``expected`` by all that it expects.
        factors = None if labels is None else _class_weights(rows, settings, labels)
        if factors is not None:
            rows = replace(rows, weight=weight * factors[rows.y])
            if rows.expected is None:
                weight = rows.weight
            else:
                expected = rows.expected * factors.astype(np.float32)
                totals = expected.sum(axis=1)
                rows = replace(rows, expected=expected / np.maximum(totals, 1e-30)[:, None])
                # Rows whose own class has no weight are left out, so the others stand for them.
                weight = weight * totals if factors.all() else rows.weight

        if labels is not None:
            table = _blur_task_markers(rows, batches, np.random.default_rng(seed))
            rows = replace(rows, table=table)
        if (is_mean := MeanColumn.mask(rows.table)).any():
            # Where nothing was known of a value, it has the overall mean.
            means = np.nan_to_num(rows.table.values[:, is_mean])
            rows.table.values[:, is_mean] = 0 if _brings_classes_in_turn(rows, in_batch) else means
        return cls(rows, fold, teachers, weight).take(np.flatnonzero(is_wanted[rows.period]))

    @property
    def outline(self) -> tuple[Any, ...]:
        """A choice of learner serves only for rows of the same outputs and number of columns."""
        rows, outputs = self.rows, () if self.outputs is None else self.outputs.tolist()
        n_outputs = len(np.unique(rows.y)) if rows.has_one_class_per_row else rows.y.shape[1]
        return n_outputs, len(rows.table.names), len(rows.table.bags), *outputs

    def take(self, rows: Array) -> Self:
        if len(rows) == len(self.rows):
            return self
        return replace(
            self,
            rows=self.rows.take(rows),
            is_validation=self.is_validation[rows],
            expected_weight=self.expected_weight[rows],
        )

    def ready_to_fit(self) -> Self:
        """Drop rows of negligible weight, and classes that have no others. Set ``outputs``."""
        weight = self.rows.weight
        if not weight.any():
            raise ValueError(
                "Every row has weight zero, so there is nothing to fit. Give some row a positive "
                "sample_weight and class_weight."
            )
        kept = self.take(np.flatnonzero(weight > _NEGLIGIBLE * weight.max()))
        rows = kept.rows
        if rows.classes is None or not rows.has_one_class_per_row:
            return kept
        rows = rows.with_classes(rows.classes[np.unique(rows.y[rows.y != RETIRED])])
        codes, firsts = np.unique(rows.y, return_index=True)
        outputs = np.full(len(codes) + (codes[0] != RETIRED), -1)
        outputs[codes] = np.argsort(np.argsort(firsts))
        return replace(kept, rows=rows, outputs=outputs)


def _class_weights(rows: Rows, settings: Settings, labels: Labels) -> Array | None:
    """Return a factor for each class, and last 1 for retired rows, unless there are none."""
    assert rows.classes is not None
    if isinstance(settings.class_weight, dict):
        by_output = labels.weights(settings.class_weight)
        factors = by_output[labels.encode(rows.classes)] if len(rows.classes) else np.empty(0)
        return np.r_[factors, 1]
    if settings.class_weight is None or not rows.has_one_class_per_row:
        return None
    totals = np.bincount(rows.y - RETIRED, rows.weight, len(rows.classes) + 1)[1:]
    even = totals.sum() / max(np.count_nonzero(totals), 1)
    return np.r_[even / np.where(totals > 0, totals, 1), 1]


def _blur_task_markers(
    rows: Rows, batches: Sequence[Batch], rng: np.random.Generator
) -> TypedTable:
    """Blur each column that would tell old classes from new ones by when they came."""
    table, sizes = rows.table, list(map(len, batches))
    values, bags = table.values, list(table.bags)
    filled, given = [set(b.filled) for b in batches], [set(b.given) for b in batches]
    for place, name in enumerate(table.all_names):
        is_filled = np.array([name in each for each in filled])
        if is_filled.all():
            continue
        # Gaps in a column that has had values, and is still passed, are real ones.
        is_present = is_filled | (np.cumsum(is_filled) > 0) & [name in each for each in given]
        has_it = np.repeat(is_present, sizes)
        if has_it.all() or not (has_it.any() and _separates_classes(rows, has_it)):
            continue
        # The rows that lack the column take its cells from random rows that have it.
        random_rows = rng.choice(np.flatnonzero(has_it), len(rows))
        donors = np.where(has_it, np.arange(len(rows)), random_rows)
        if place < len(table.names):
            values[:, place] = values[donors, place]
        else:
            turn = place - len(table.names)
            bags[turn] = bags[turn]._replace(matrix=sparse.csr_array(bags[turn].matrix[donors]))

    for place in np.flatnonzero(table.is_date).tolist():
        moments = values[:, place]
        is_latest = _in_latest_period(moments, rows.period)
        if is_latest is not None and _separates_classes(rows, is_latest):
            # Each row gets the week of another, and keeps its weekday and its hour.
            weeks, within = np.divmod(moments[~np.isnan(moments)], 7 * DAY)
            moments[~np.isnan(moments)] = rng.permutation(weeks) * 7 * DAY + within
    return replace(table, values=values, bags=tuple(bags))


def _brings_classes_in_turn(rows: Rows, in_batch: Array) -> bool:
    """Whether many stand-ins come from tasks that lack the classes of most rows before them.

    Their means then speak of other classes than their own, and show only when they came.
    """
    if rows.classes is None or not rows.has_one_class_per_row:
        return False
    counts = sparse.coo_array((np.ones(len(rows)), (in_batch, rows.y - RETIRED))).toarray()
    before = np.cumsum(counts, axis=0) - counts
    is_unlike = 2 * np.sum(before * (counts == 0), axis=1) > before.sum(axis=1)
    return bool(5 * counts[is_unlike].sum() > len(rows))


def _in_latest_period(moments: Array, periods: Array) -> Array | None:
    """Mark the period of the latest dates, if few of the other periods' dates reach into it."""
    there = ~np.isnan(moments)
    if not there.any():
        return None
    counts = np.bincount(periods[there])
    ranks = np.argsort(np.argsort(moments[there])) + 1
    is_latest = periods == np.argmax(np.bincount(periods[there], ranks) / np.maximum(counts, 1))
    own, others = moments[there & is_latest], moments[there & ~is_latest]
    is_clock = len(others) and np.mean(others > np.median(own)) < 0.25 * len(own) / there.sum()
    return is_latest if is_clock else None


def _separates_classes(rows: Rows, is_inside: Array) -> bool:
    """Whether some class is all but absent from these rows, where chance would have put many."""
    y = rows.y
    if rows.has_one_class_per_row:
        inside = np.bincount(y[is_inside] - RETIRED, minlength=y.max() + 2)
        outside = np.bincount(y[~is_inside] - RETIRED, minlength=y.max() + 2)
    else:
        inside, outside = y[is_inside].sum(axis=0), y[~is_inside].sum(axis=0)
    expected = outside * is_inside.sum() / max((~is_inside).sum(), 1)
    is_absent = (expected >= _tuned.EXPECTED_STAND_INS) & (inside < _tuned.ABSENT_SHARE * expected)
    return bool(is_absent.any())
