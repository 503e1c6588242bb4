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
from .._typing import Array, Table
from ..reading import FRAME, ID, IGNORED, NUMBER, SPARSE, Schema, TypedTable, ids_in, stacked
from . import _tuned
from ._partitions import Summary
from ._rows import RETIRED, Batch, MeanColumn, Rows
from .keeping import (
    ColumnMeans,
    IdSums,
    Recipe,
    Store,
    Summing,
    all_means,
    are_dated,
    arrival_key,
    check_one_kind,
    looked_up,
    period_order,
)
from .learning import (
    Choice,
    Model,
    Presentation,
    Settings,
    Trainer,
    TrainingSet,
    presentation_for,
    side_by_side,
    usual_threads,
)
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
    arrivals: tuple[int, ...] = ()
    """The order in which tasks first came, up to the last time that one was forgotten."""
    chosen_decay: float = 1.0
    """Under ``decay="auto"``."""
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
    def decay(self) -> float:
        return self.chosen_decay if isinstance(self.settings.decay, str) else self.settings.decay

    @property
    def trainer(self) -> Trainer:
        return Trainer(self.schema, self.settings, self.template, self.seed)

    # Learning

    def opened(self, position: int, is_new: bool) -> tuple[Self, int]:
        """Return the state with a period for a call's rows, in its place in time, and that period.

        Late rows of a task join its period. Each call without an id starts one.
        """
        task = self.tasks[position]
        if not is_new and task is not None:
            return self, self.periods.index(position)
        state = replace(
            self,
            periods=(*self.periods, position),
            records=(*self.records, *[TaskRecord()] * is_new),
            n_rows=self.decay * self.n_rows,
            n_unfitted=self.decay * self.n_unfitted,
        )
        if task is None:
            state.check_order()
            return state, len(self.periods)
        placed = state.in_order()
        if placed.has_expired(placed.tasks.index(task)) and not are_dated(self.tasks):
            others = tuple(key for key in self.arrivals if key != arrival_key(task))
            placed = replace(state, arrivals=others)
        return placed, placed.periods.index(placed.tasks.index(task))

    def summing(self) -> Summing:
        return self.store.summing(self.decay, self.seed)

    def with_rows(self, real: Rows) -> Self:
        """Sum up a call's ids, draw its stand-ins, and score the model on it."""
        position, state = self.periods[int(real.period[0])], self.with_id_columns()
        rows, as_asked, sums = real, dict[str, Array](), IdSums()
        if real.table.is_category.any():
            rows, as_asked, sums = state.summing()(real, state.schema.names_of(ID))
        # Earlier calls' copies are drawn first, so the latest call stays as sharp as it came.
        store = state.store.with_copies_drawn(partial(state._mixture_of, position), self.recipe)
        store = replace(store, sums=store.sums.joined(sums))
        is_large = len(rows) >= _tuned.ROWS_FOR_REFIT
        # Drawing leaves a core idle. But the user's estimator may rely on its thread's settings.
        may_share = is_large and self.template is None
        store, record = side_by_side(
            partial(store.added, rows, self.recipe),
            partial(TaskRecord.of, self.model, rows, as_asked),
            may_share and (self.settings.n_threads or usual_threads()) > 1,
        )
        return state._with_call(store, record, position, is_large or self._has_new_class(rows))

    def _mixture_of(self, current: int, period: int) -> int | None:
        """Return the place of the period's task, or None if it may be drawn together with others.

        Such tasks can be forgotten only together, so they must be small, and not in a window.
        """
        position = self.periods[period]
        is_apart = position == current or self.settings.window
        return (
            position if is_apart or self.records[position].n_rows >= _tuned.STANDS_ALONE else None
        )

    def with_summary(self, summary: Summary, period: int) -> Self:
        """Take the stand-ins that workers have drawn."""
        store = self.store.joined(Store(summary.batches, summary.sums), self.recipe)
        state = replace(self, schema=summary.schema)
        return state._with_call(store, summary.record, self.periods[period], is_due=True)

    def with_id_columns(self) -> Self:
        """Let stand-ins have means in place of names, in the columns that have come to hold ids."""
        if not (ids := self.schema.names_of(ID) | self.store.columns_of_many_values):
            return self
        store = self.store.with_ids_as_means(ids, self.decay, self.seed)
        is_due = self.is_refit_due or store.batches != self.store.batches
        return replace(self, schema=self.schema.with_ids(ids), store=store, is_refit_due=is_due)

    def with_schema(self, schema: Schema) -> Self:
        """Erase the columns that are now ignored, and the names in those that now hold ids."""
        if schema is self.schema:
            return self
        store = self.store.without_columns(schema.names_of(IGNORED))
        return replace(self, schema=schema, store=store).with_id_columns()._recounted()

    def drawn_afresh(self) -> Self:
        """Replace the shuffled stand-ins of format 3, and round or drop what else was exact."""
        if self.shuffled is None:
            return self
        state = replace(self, schema=self.schema.with_ids(self._ids_of_format_3())).in_order()
        state = state.with_id_columns()
        return replace(
            state,
            schema=replace(state.schema, masks_texts=True),
            store=state.store.drawn_afresh(self.recipe, self.decay),
            records=tuple(each.rounded() for each in state.records),
            digests=(),
            shuffled=None,
        )._recounted()

    def _ids_of_format_3(self) -> set[str]:
        table = stacked([batch.rows().table for batch in self.store.batches])
        return ids_in(table, self.schema.names_of(NUMBER))

    @property
    def _rows_between_refits(self) -> float:
        return _tuned.GROWTH_BETWEEN_REFITS * (self.n_rows - self.n_unfitted)

    def _with_call(self, store: Store, record: TaskRecord, position: int, is_due: bool) -> Self:
        records = list(self.records)
        records[position] = records[position].joined(record)
        n_unfitted = self.n_unfitted + record.n_rows
        is_due = is_due or n_unfitted >= self._rows_between_refits
        return (
            replace(
                self,
                records=tuple(records),
                store=store,
                n_rows=self.n_rows + record.n_rows,
                n_unfitted=0.0 if is_due else n_unfitted,
                is_refit_due=self.is_refit_due or is_due,
            )
            .with_id_columns()
            .windowed()
        )

    def _has_new_class(self, rows: Rows) -> bool:
        if rows.classes is None or self.model is None:
            return False
        return not set(rows.classes.tolist()) <= set(self.model.classes.tolist())

    # Order in time

    def check_order(self) -> None:
        if self.settings.window or self.settings.decay != 1:
            check_one_kind(self.tasks)

    def in_order(self) -> Self:
        """Sort the tasks and their periods from the oldest to the latest."""
        self.check_order()
        order = period_order(self.tasks, self.periods, self.arrivals)
        if (order == np.arange(len(order))).all():
            return self
        positions = list(dict.fromkeys(self.periods[period] for period in order))
        places = np.argsort(positions)
        return replace(
            self,
            tasks=tuple(self.tasks[position] for position in positions),
            records=tuple(self.records[position] for position in positions),
            periods=tuple(places[np.array(self.periods)[order]].tolist()),
            store=self.store.renumbered(np.argsort(order).__getitem__),
            last_choice=None,
        )

    def has_expired(self, position: int) -> bool:
        return position < len(self.tasks) - (self.settings.window or len(self.tasks))

    def forgetting(self, gone: Collection[int]) -> Self:
        """Drop these tasks, but note their places for when they are learned again."""
        keys = () if are_dated(self.tasks) else map(arrival_key, self.tasks)
        others = of_tasks(self.digests, (self.tasks[position] for position in gone))
        return replace(
            self.without(gone),
            arrivals=tuple(dict.fromkeys([*self.arrivals, *keys])),
            digests=tuple(each for each in self.digests if each not in others),
        )

    def windowed(self) -> Self:
        """Drop the tasks that have left the window. Their digests stay, to tell a repeat."""
        n_old = len(self.tasks) - (self.settings.window or len(self.tasks))
        if n_old <= 0:
            return self
        gone = self.mixed_with(range(n_old))
        last = arrival_key(self.tasks[n_old - 1])
        later = self.arrivals[self.arrivals.index(last) + 1 :] if last in self.arrivals else ()
        state = replace(self.without(gone), arrivals=later)
        if others := [self.tasks[position] for position in sorted(gone) if position >= n_old]:
            warnings.warn(
                f"The small tasks {others} were drawn together with tasks that have left the "
                "window, and are forgotten too.",
                UserWarning,
                stacklevel=2,
            )
        return state

    # Refitting

    def refitted(self) -> Self:
        state, is_wanted = self, np.ones(len(self.periods), bool)
        if self.settings.decay == "auto":
            data = replace(self, chosen_decay=1.0).training_set().weighty()
            state = replace(self, chosen_decay=self.trainer.best_decay(data))
        model, choice = state._fitted(is_wanted, self.last_choice)
        return replace(state, model=model, last_choice=choice, is_refit_due=False, n_unfitted=0.0)

    def training_set(self) -> TrainingSet:
        return self._training_set(self.store.batches, np.ones(len(self.periods), bool))

    def _training_set(self, batches: Sequence[Batch], is_wanted: Array) -> TrainingSet:
        return TrainingSet.of(batches, is_wanted, self.decay, self.settings, self.labels, self.seed)

    def _fitted(self, is_wanted: Array, last: LastChoice | None) -> tuple[Model, LastChoice | None]:
        """Fit on the wanted periods. The choice is that of the last time the rows had doubled."""
        batches = self.store.of_periods(is_wanted)
        data = self._training_set(batches, is_wanted).weighty()
        if self.template is not None:
            return self.trainer.fit(data, None), None
        count, settings = _count_at_last_choice(batches, self.decay), self.settings
        basis = (
            sum(batch.n_rows for batch in batches[:count]),
            *data.outline,
            repr((self.decay, settings.class_weight, settings.monotonic_cst)),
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

    def read(self, X: Table) -> TypedTable:
        """Return rows as the model takes them: in typed cells, with the means of their ids."""
        return self.for_stage(self.schema.read(X), self.model)

    @cached_property
    def presentation(self) -> Presentation | None:
        """How ``stand_ins`` shows its rows. A file for serving knows only its estimator's way."""
        fitted = getattr(self.model.learner, "presentation", None)
        # The calls that wait for a refit may have brought categories and columns.
        if self.served is not None or (fitted is not None and not self.n_unfitted):
            return fitted
        return presentation_for(self.template, self.schema, self.training_set().rows.table)

    def for_stage(self, table: TypedTable, model: Model) -> TypedTable:
        """Add the means that the model, or one of ``stages``, would have had."""
        if not MeanColumn.among(model.header):
            return table
        means = self._means
        if (n_tasks := model.n_tasks) is not None:
            sums = self.store.sums.where(lambda each: self.periods[each.period] < n_tasks)
            means = all_means(sums, self.decay)
        return model.with_means(table, looked_up(table, means))

    @cached_property
    def _means(self) -> tuple[ColumnMeans, ...]:
        return self.served.means if self.served else all_means(self.store.sums, self.decay)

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
            models.append(replace(model, n_tasks=max(position, first) + 1))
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
        """Turn the last axis from the model's columns to the user's, each with its means."""
        header, places = (
            self.model.header,
            {str(c.name): p for p, c in enumerate(self.schema.columns)},
        )
        result = np.zeros((*values.shape[:-1], len(places)))
        for turn, name in enumerate((*header.names, *(bag.name for bag in header.bags))):
            mean = MeanColumn.named(name)
            result[..., places[mean.column if mean else name]] += values[..., turn]
        return result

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
        served = Served(noise, importances, self._means)
        return replace(
            self, served=served, store=Store(), last_choice=None, digests=(), arrivals=()
        )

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
        n_rows = sum(count * self.decay**age for count, age in ages)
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
        store = store.without_columns({each.column for each in store.sums.tallies} - filled)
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
        return (
            replace(
                self,
                schema=self.schema.joined(other.schema),
                columns=self.columns.joined(other.columns)
                if self.columns.is_frame
                else self.columns,
                labels=self.labels and other.labels and self.labels.joined(other.labels),
                tasks=tuple(tasks),
                records=tuple(records),
                digests=joined_digests(self.digests, other.digests, tasks),
                periods=tuple(periods),
                store=self.store.joined(
                    other.store.renumbered(np.array(places).__getitem__), self.recipe
                ),
            )
            .in_order()
            .with_id_columns()
            ._recounted()
        )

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
