"""What a model of stand-ins has learned, and each step from one such state to the next."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .._core.classifier import margins
from .._core.hashing import joined_digests, of_tasks
from .._core.labels import Labels
from .._core.state import TaskState
from .._core.task_ids import find_task
from .._storage import record
from .._typing import Array
from ..reading import FRAME, SPARSE, Schema, TypedTable, stacked
from . import _tuned
from ._partitions import Summary
from ._rows import RETIRED, Batch, Rows
from .keeping import Recipe, Store
from .learning import Choice, Model, Settings, Trainer, TrainingSet, side_by_side, usual_threads
from .monitoring import FoldBias, Monitor, Noise, Served, TaskRecord, contributions

_ONE_WHOLE = "A wide sparse matrix is read as one whole, and not column by column."


@record("last_choice")
class LastChoice(NamedTuple):
    choice: Choice
    basis: tuple[Any, ...]
    """What it was made on. While that stays, choosing again would give the same."""


@record("stand_in_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class StandInState(TaskState):
    """The model follows from the stand-ins, the parameters and the seed alone."""

    copied_from: ClassVar = {"model": "estimator", "template": "estimator"}

    schema: Schema
    settings: Settings
    seed: int
    template: Any = None
    """A seeded clone of the user's estimator."""
    labels: Labels | None = None
    n_targets: int | None = None
    periods: tuple[int, ...] = ()
    """Each period's place in ``tasks``."""
    store: Store = field(default_factory=Store)
    records: tuple[TaskRecord, ...] = ()
    """One for each task."""
    served: Served | None = None
    """Only in a file for serving, which has no stand-ins."""
    last_choice: LastChoice | None = None
    n_rows: float = 0.0
    n_unfitted: float = 0.0
    """After decay, the rows so far, and those since a refit was last due."""
    is_refit_due: bool = False
    """It is, only in the middle of a call."""
    shuffled: FoldBias | None = None
    """Only in a model of format 3, until its stand-ins are drawn afresh."""

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            self.settings.group_size,
            self.settings.max_stand_ins,
            self.seed,
            self.settings.n_threads,
        )

    @property
    def trainer(self) -> Trainer:
        return Trainer(self.schema, self.settings, self.template, self.seed)

    # Learning

    def next_period(self, position: int, is_new: bool) -> int:
        """Late rows of a task join its period. Each call without an id starts one."""
        is_start = is_new or self.tasks[position] is None
        return len(self.periods) if is_start else self.periods.index(position)

    def with_rows(self, rows: Rows, position: int) -> Self:
        state = self._in_period(int(rows.period[0]), position)
        # Earlier calls' copies are drawn first, so the latest call stays as sharp as it came.
        store = self.store.with_copies_drawn(partial(state._mixture_of, position), self.recipe)
        is_large = len(rows) >= _tuned.ROWS_FOR_REFIT
        # Drawing leaves a core idle. But the user's estimator may rely on its thread's settings.
        may_share = is_large and self.template is None
        store, record = side_by_side(
            partial(store.added, rows, self.recipe),
            partial(TaskRecord.of, self.model, rows),
            may_share and (self.settings.n_threads or usual_threads()) > 1,
        )
        return state._with_call(
            store, record, position, is_large or self._has_new_class(rows)
        ).windowed()

    def _mixture_of(self, current: int, period: int) -> int | None:
        """Return the place of the period's task, or None if it may be drawn together with others.

        Such tasks can be forgotten only together, so they must be small, and not in a window.
        """
        position = self.periods[period]
        is_apart = position == current or self.settings.window
        return (
            position if is_apart or self.records[position].n_rows >= _tuned.STANDS_ALONE else None
        )

    def with_summary(self, summary: Summary, period: int, position: int) -> Self:
        """Take the stand-ins that workers have drawn."""
        store = self.store.joined(Store(summary.batches), self.recipe)
        state = replace(self, schema=summary.schema)._in_period(period, position)
        return state._with_call(store, summary.record, position, is_due=True).windowed()

    def drawn_afresh(self) -> Self:
        """Replace the shuffled stand-ins of format 3, and round or drop what else was exact."""
        if self.shuffled is None:
            return self
        return replace(
            self,
            schema=replace(self.schema, masks_texts=True),
            store=self.store.drawn_afresh(self.recipe),
            records=tuple(each.rounded() for each in self.records),
            digests=(),
            shuffled=None,
        )._recounted()

    def _in_period(self, period: int, position: int) -> Self:
        """If the period is new, the rows so far decay."""
        if period < len(self.periods):
            return self
        return replace(
            self,
            periods=(*self.periods, position),
            n_rows=self.settings.decay * self.n_rows,
            n_unfitted=self.settings.decay * self.n_unfitted,
        )

    @property
    def _rows_between_refits(self) -> float:
        return _tuned.GROWTH_BETWEEN_REFITS * (self.n_rows - self.n_unfitted)

    def _with_call(self, store: Store, record: TaskRecord, position: int, is_due: bool) -> Self:
        records = [*self.records, *[TaskRecord()] * (position == len(self.records))]
        records[position] = records[position].joined(record)
        n_unfitted = self.n_unfitted + record.n_rows
        is_due = is_due or n_unfitted >= self._rows_between_refits
        return replace(
            self,
            records=tuple(records),
            store=store,
            n_rows=self.n_rows + record.n_rows,
            n_unfitted=0.0 if is_due else n_unfitted,
            is_refit_due=self.is_refit_due or is_due,
        )

    def _has_new_class(self, rows: Rows) -> bool:
        if rows.classes is None or self.model is None:
            return False
        return not set(rows.classes.tolist()) <= set(self.model.classes.tolist())

    def windowed(self) -> Self:
        n_old = len(self.tasks) - (self.settings.window or len(self.tasks))
        if n_old <= 0:
            return self
        gone = self.mixed_with(range(n_old))
        state = self.without(gone)
        if others := [self.tasks[position] for position in sorted(gone) if position >= n_old]:
            warnings.warn(
                f"The small tasks {others} were drawn together with tasks that have left the "
                "window, and are forgotten too.",
                UserWarning,
                stacklevel=2,
            )
        return state

    def refitted(self) -> Self:
        model, choice = self._fitted(np.ones(len(self.periods), bool), self.last_choice)
        return replace(self, model=model, last_choice=choice, is_refit_due=False, n_unfitted=0.0)

    def training_set(self) -> TrainingSet:
        return self._training_set(self.store.batches, np.ones(len(self.periods), bool))

    def _training_set(self, batches: Sequence[Batch], is_wanted: Array) -> TrainingSet:
        return TrainingSet.of(batches, is_wanted, self.settings, self.labels, self.seed)

    def _fitted(self, is_wanted: Array, last: LastChoice | None) -> tuple[Model, LastChoice | None]:
        """Fit on the wanted periods. The choice is that of the last time the rows had doubled."""
        batches = self.store.of_periods(is_wanted)
        data = self._training_set(batches, is_wanted).weighty()
        if self.template is not None:
            return self.trainer.fit(data, None), None
        count, settings = _count_at_last_choice(batches, self.settings.decay), self.settings
        basis = (
            sum(batch.n_rows for batch in batches[:count]),
            *data.outline,
            repr((settings.decay, settings.class_weight, settings.monotonic_cst)),
        )
        if last is None or last.basis != basis:
            earlier = data
            if count < len(batches):
                earlier = self._training_set(batches[:count], is_wanted)
                earlier = earlier.weighty() if earlier.rows.weight.any() else data
            is_alike = earlier.outline == data.outline
            last = LastChoice(self.trainer.choose(earlier if is_alike else data), basis)
        return self.trainer.fit(data, last.choice), last

    # Looking at it

    @property
    def stages(self) -> tuple[Model, ...]:
        self.check_whole("each stage")
        return self._stages

    @cached_property
    def _stages(self) -> tuple[Model, ...]:
        models, choice = [], None
        # Thinning may have left the first tasks no stand-ins.
        first = min(
            self.periods[period] for b in self.store.batches for period in b.period.distinct
        )
        for position in range(len(self.tasks) - 1):
            model, choice = self._fitted(np.array(self.periods) <= max(position, first), choice)
            models.append(model)
        return (*models, self.model)

    @cached_property
    def monitor(self) -> Monitor:
        self.check_whole("this")
        choice = self.last_choice.choice if self.last_choice else None
        data = self.training_set().weighty()
        # While a refit is put off, the model does not know the latest columns and categories.
        data = replace(
            data, rows=replace(data.rows, table=data.rows.table.aligned(self.model.header))
        )
        return Monitor(
            data, self.trainer, choice, self.model, self.records, self.shuffled or FoldBias()
        )

    @property
    def noise(self) -> Noise:
        return self.served.noise if self.served and self.served.noise else self.monitor.noise

    @property
    def history(self) -> list[dict[str, Any]]:
        return [
            {"task": task, "n_rows": each.n_rows} | each.scores(self.labels is not None)
            for task, each in zip(self.tasks, self.records, strict=True)
        ]

    @property
    def importances(self) -> Array:
        if self.schema.container == SPARSE:
            raise AttributeError(f"It has no feature_importances_. {_ONE_WHOLE}")
        own: Any = self.served.importances if self.served else self.monitor.importances
        return self._by_own_column(own)

    def explained(self, table: TypedTable) -> Array:
        """Return an array of (rows, outputs, the user's columns and then the baseline)."""
        if self.schema.container == SPARSE:
            raise ValueError(f"explain needs a frame, an array or texts. {_ONE_WHOLE}")
        labels, model = self.labels, self.model
        parts = contributions(model, table, labels.classes if labels else None, self._background)
        if labels is None:
            outputs = model.unclipped(table)
        else:
            outputs = margins(model.scores(table, labels.classes), labels.is_multilabel)
            parts = np.diff(parts, axis=1) if outputs.ndim == 1 else parts
        baseline = outputs.reshape(len(table), -1) - parts.sum(axis=2)
        return np.dstack([self._by_own_column(parts), baseline])

    def _background(self) -> TypedTable:
        self.check_whole("explain, with any estimator but the default or LightGBM,")
        return self.monitor.background()

    def _by_own_column(self, values: Array) -> Array:
        """Turn the last axis from the model's columns to the user's."""
        header = self.model.header
        places = {n: p for p, n in enumerate((*header.names, *(bag.name for bag in header.bags)))}
        padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
        return padded[..., [places.get(str(column.name), -1) for column in self.schema.columns]]

    def check_whole(self, method: str) -> None:
        if self.served is not None:
            raise ValueError(
                f"This model was saved with predict_only=True, so it has no stand-ins, and "
                f"{method} needs them. Load a file that was saved without that."
            )

    def for_serving(self) -> Self:
        if self.served is not None:
            return self
        noise = self.monitor.noise if self.labels is None else None
        importances = None if self.schema.container == SPARSE else self.monitor.importances
        served = Served(noise, importances)
        return replace(self, served=served, store=Store(), last_choice=None, digests=())

    @classmethod
    def dispensable(cls, plain: dict[str, Any]) -> tuple[str, ...]:
        """If a file cannot hold or give these, they are made anew from the stand-ins."""
        return ("template",) if plain["served"] else ("model", "template")

    # Changing what it holds

    def mixed_with(self, positions: Collection[int]) -> set[int]:
        """Return these tasks, and all others that would have to go with them."""
        gone = set(positions)
        while True:
            periods = [period for period, task in enumerate(self.periods) if task in gone]
            if gone >= (more := {self.periods[p] for p in self.store.mixed_with(periods)}):
                return gone
            gone |= more

    def without(self, gone: Collection[int]) -> Self:
        """Drop these tasks, which ``mixed_with`` has completed, and all that only they had."""
        if len(gone) == len(self.tasks):
            raise ValueError(
                "That would leave no rows. To start from none, use sklearn.base.clone."
            )
        doomed = {period for period, task in enumerate(self.periods) if task in gone}
        kept = [position for position in range(len(self.tasks)) if position not in gone]
        periods = np.searchsorted(kept, [task for task in self.periods if task not in gone])
        return (
            replace(
                self,
                tasks=tuple(self.tasks[position] for position in kept),
                digests=of_tasks(self.digests, (self.tasks[position] for position in kept)),
                records=tuple(self.records[position] for position in kept),
                periods=tuple(periods.tolist()),
                store=self.store.without(doomed),
            )
            ._recounted()
            ._pruned()
        )

    def _recounted(self) -> Self:
        """Return the state ready for a fresh choice and a refit, after its rows have changed."""
        ages = ((b.n_rows, len(self.periods) - 1 - b.periods[-1]) for b in self.store.batches)
        n_rows = sum(count * self.settings.decay**age for count, age in ages)
        return replace(self, n_rows=float(n_rows), last_choice=None, is_refit_due=True)

    def _pruned(self) -> Self:
        """Drop the classes and columns that no task has."""
        batches, store, labels = self.store.batches, self.store, self.labels
        given, filled = (
            {n for b in batches for n in getattr(b, side)} for side in ("given", "filled")
        )
        kept = stacked([batch.header for batch in batches])
        schema, columns = self.schema.restricted(given, filled, kept), self.columns
        if schema.container == FRAME and columns is not None:
            columns = columns.restricted(given)
        if labels is not None:
            met = {label for batch in batches for label in batch.met_classes}
            names = labels.by_output.tolist()
            is_kept = np.array([name in met or labels.is_declared for name in names])
            if labels.is_multilabel and not isinstance(names[0], str):  # they go by position
                is_kept = np.cumsum(is_kept[::-1])[::-1] > 0
            if not is_kept.any():
                raise ValueError(
                    "That would leave no class. To start anew, use sklearn.base.clone."
                )
            labels = labels.of_outputs(np.flatnonzero(is_kept))
            store = store.relabelled(
                {n: n if k else None for n, k in zip(names, is_kept, strict=True)}
            )
        return replace(self, schema=schema, columns=columns, labels=labels, store=store)

    def relabelled(self, labels: Labels) -> Self:
        """``labels`` has the old outputs under their new names and roles."""
        assert self.labels is not None
        roles = zip(labels.by_output.tolist(), labels.output_roles, strict=True)
        names = [None if role == RETIRED else name for name, role in roles]
        store = self.store.relabelled(dict(zip(self.labels.by_output.tolist(), names, strict=True)))
        return replace(
            self, labels=labels.of_outputs(labels.first_outputs), store=store
        )._recounted()

    def joined(self, other: Self) -> Self:
        """Return the state of both models' rows. A task that both have is one."""
        if (self.shuffled is None) != (other.shuffled is None):
            return self.drawn_afresh().joined(other.drawn_afresh())
        tasks, periods, places = list(self.tasks), list(self.periods), []
        for task in (other.tasks[position] for position in other.periods):
            if is_new := (position := find_task(tuple(tasks), task)) == len(tasks):
                tasks.append(task)
            if is_new or task is None:
                periods.append(position)
            places.append(len(periods) - 1 if task is None else periods.index(position))
        records = [*self.records, *[TaskRecord()] * (len(tasks) - len(self.tasks))]
        for task, theirs in zip(other.tasks, other.records, strict=True):
            position = find_task(tuple(tasks), task)
            records[position] = records[position].joined(theirs)
        assert self.columns is not None
        assert other.columns is not None
        self._check_same_targets(other)
        if self.schema.container != FRAME:
            self.columns.check_same(other.columns)
        return replace(
            self,
            schema=self.schema.joined(other.schema),
            columns=self.columns.joined(other.columns) if self.columns.is_frame else self.columns,
            labels=self.labels and other.labels and self.labels.joined(other.labels),
            tasks=tuple(tasks),
            records=tuple(records),
            digests=joined_digests(self.digests, other.digests, tasks),
            periods=tuple(periods),
            store=self.store.joined(
                other.store.renumbered(np.array(places).__getitem__), self.recipe
            ),
        )._recounted()

    def _check_same_targets(self, other: Self) -> None:
        are_named = self.target_names and other.target_names and len(self.target_names) > 1
        ours, theirs = (s.target_names if are_named else s.n_targets for s in (self, other))
        if ours != theirs:
            raise ValueError(f"The models differ in their targets: {ours!r} and {theirs!r}.")


def _count_at_last_choice(batches: Sequence[Batch], decay: float) -> int:
    """Count the batches up to the last that doubled the rows, or brought a class or a column."""
    count, n_old, n_new, latest, known = 0, 0.0, 0.0, 0, set[Any]()
    for number, batch in enumerate(batches, 1):
        factor, latest = decay ** max(batch.periods[-1] - latest, 0), max(batch.periods[-1], latest)
        n_old, n_new = factor * n_old, factor * n_new + batch.n_rows
        brought = {("column", name) for name in batch.filled}
        brought.update(("class", label) for label in batch.met_classes)
        if n_old + n_new >= _tuned.GROWTH_BETWEEN_CHOICES * n_old or not brought <= known:
            count, n_old, n_new, known = number, n_old + n_new, 0.0, known | brought
    return count
