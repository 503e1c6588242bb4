"""A refit, and what it gives: the default blend or the user's estimator, behind one interface.

``Trainer.choose_and_fit`` tells the story.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from ..._core.labels import Labels, in_one_type
from ..._storage import record
from ..._typing import Array
from ...reading import BOOLEAN, EMPTY, NUMBER, Schema, TypedTable, positions_in
from .. import _tuned
from .._rows import RETIRED, Batch, MeanColumn
from ._blend import Blend, Choice, calibrate, choose_candidates, fit_blend
from ._boosting import one_blas_thread
from ._candidates import Problem, best_decay
from ._presentation import header_of
from ._training_set import Settings, TrainingSet
from ._user_estimator import UserFit, fit_user_estimator


@record("last_choice")
class LastChoice(NamedTuple):
    choice: Choice
    basis: tuple[Any, ...]
    """What it was made on. While that stays, choosing again would give the same."""


class Trainer(NamedTuple):
    """Fits models by one set of parameters."""

    schema: Schema
    settings: Settings
    template: Any
    """The user's estimator, or None for the default."""
    seed: int
    decay: float
    labels: Labels | None

    def training_set(self, batches: Sequence[Batch], is_wanted: Array) -> TrainingSet:
        """Put the stand-ins of the periods that ``is_wanted`` marks in one weighted table."""
        return TrainingSet.of(batches, is_wanted, self.decay, self.settings, self.labels, self.seed)

    def choose_and_fit(
        self, batches: Sequence[Batch], is_wanted: Array, last: LastChoice | None
    ) -> tuple["Model", LastChoice | None]:
        """Return a model of the stand-ins, and the choice of learner that it rests on.

        ``is_wanted`` marks the periods to learn. The ``last`` choice is reused while it holds.
        """
        settings, decay = self.settings, self.decay
        data = self.training_set(batches, is_wanted).ready_to_fit()
        if self.template is not None:  # the user's estimator leaves nothing to choose
            return self.fit(data, None), None

        # Choosing costs more than fitting, so it is done on the batches that were there when the
        # rows last doubled. The model is then the same however often it has been refitted.
        count = _count_at_last_choice(batches, decay)
        basis = (
            sum(batch.n_rows for batch in batches[:count]),
            *data.outline,
            repr((decay, settings.class_weight, settings.monotonic_cst)),
        )
        if last is None or last.basis != basis:
            earlier = data
            if count < len(batches):
                earlier = self.training_set(batches[:count], is_wanted)
                earlier = earlier.ready_to_fit() if earlier.rows.weight.any() else data
                earlier = earlier if earlier.outline == data.outline else data
            with one_blas_thread():
                problem = Problem.of(earlier, self._directions(earlier), self.seed)
                fold, n_threads = earlier.is_validation, settings.usable_threads
                choice = choose_candidates(problem, fold, n_threads, settings.progress)
            last = LastChoice(choice, basis)

        # Fit what was chosen on all stand-ins.
        return self.fit(data, last.choice), last

    def fit(self, data: TrainingSet, choice: Choice | None) -> "Model":
        """Fit the chosen blend, or with no choice the user's estimator."""
        rows, settings, directions = data.rows, self.settings, self._directions(data)
        floors = np.where(rows.y.min(axis=0) >= 0, 0, -np.inf) if rows.classes is None else -np.inf
        learner: Blend | UserFit
        if choice is None:
            for _ in settings.progress([type(self.template).__name__], "fit"):
                learner = fit_user_estimator(
                    self.template, self.schema, rows, directions, settings, self.seed
                )
        else:
            with one_blas_thread():
                problem = Problem.of(data, directions, self.seed)
                blend = fit_blend(problem, choice, settings.usable_threads, settings.progress)
                learner = calibrate(blend, problem, data.teachers, floors)

        # Labels share their rows, so they are balanced by an offset on each one's score.
        has_retired, offsets = rows.has_one_class_per_row and bool((rows.y == RETIRED).any()), None
        if rows.classes is not None and not rows.has_one_class_per_row:
            shares = np.average(rows.y, axis=0, weights=rows.weight)
            is_balanced = (settings.class_weight == "balanced") & (shares > 0) & (shares < 1)
            offsets = -logit(np.where(is_balanced, shares, 0.5))
        header = header_of(rows.table)
        means = rows.table.values[:, MeanColumn.mask(header)]
        ranges = np.c_[means.min(axis=0), means.max(axis=0)]
        return Model(
            header, learner, rows.classes, has_retired, data.outputs, offsets, floors, ranges
        )

    def best_decay(self, data: TrainingSet) -> float:
        with one_blas_thread():
            problem = Problem.of(data, self._directions(data), self.seed)
            return best_decay(problem, data.rows.period, self.settings.usable_threads)

    def _directions(self, data: TrainingSet) -> Array:
        """Return the monotonic constraint on each of the table's columns."""
        rows, given = data.rows, self.settings.monotonic_cst
        kinds = {column.key: column.kind for column in self.schema.columns}
        if isinstance(given, tuple):
            if len(given) != len(kinds):
                raise ValueError(
                    f"monotonic_cst has {len(given)} entries, but X has {len(kinds)} columns of "
                    "its own. Give one for each, or a dict by name."
                )
            given = dict(zip(kinds, given, strict=True))
        for name, direction in given.items():
            if name not in kinds:
                raise ValueError(
                    f"monotonic_cst names the column {name!r}, but X has only {list(kinds)}. "
                    "Correct the name, or add the constraint once that column has come."
                )
            if direction and kinds[name] not in {NUMBER, BOOLEAN, EMPTY}:
                raise ValueError(
                    f"monotonic_cst constrains the column {name!r}, which is read as "
                    f"{kinds[name]}. Only numbers and booleans have a direction."
                )
        directions = np.array([given.get(name, 0) for name in rows.table.names], int)
        if directions.any() and rows.has_one_class_per_row and len(np.unique(rows.y)) > 2:
            raise ValueError(
                "monotonic_cst says how the second of two classes depends on a column, but there "
                "are more, counting retired ones. Leave it out."
            )
        return directions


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


@record("refitted_model")
@dataclass(frozen=True, eq=False)
class Model:
    """What a refit gives. It predicts from a typed table, whichever learner it holds."""

    header: TypedTable
    """The columns, categories and n-grams that it knows."""
    learner: Blend | UserFit
    classes: Array | None = None
    """Sorted. Retired rows are one more class after these, which is never predicted."""
    has_retired: bool = False
    outputs: Array | None = None
    """As in ``TrainingSet``."""
    label_offsets: Array | None = None
    """For a multilabel target: what ``class_weight="balanced"`` adds to each label's score."""
    floors: Array | float = -np.inf
    """0 for each target that was never negative."""
    ranges_of_means: Array | None = None
    """The least and the greatest value that each of the header's means had among the stand-ins."""
    n_tasks: int | None = None
    """For an earlier stage, the tasks whose sums it may use."""

    def with_means(self, table: TypedTable, means: Mapping[str, Array]) -> TypedTable:
        """Give the table the means that the model knows, by their names. An absent one is 0.

        They stay within the stand-ins' range, as a column that hardly varied would be blown up.
        """
        if self.ranges_of_means is None:
            return table
        nothing, own = np.zeros(len(table)), MeanColumn.among(self.header)
        return table.with_numbers(
            {
                mean.name: np.clip(means.get(mean.name, nothing), low, high)
                for mean, (low, high) in zip(own, self.ranges_of_means, strict=True)
            }
        )

    def predict_values(self, table: TypedTable) -> Array:
        """Return a regression's predictions as (rows, targets), none of them below its floor."""
        return np.maximum(self.raw_outputs(table), self.floors)

    def raw_outputs(self, table: TypedTable) -> Array:
        """Return the learner's own (rows, outputs): values with no floor, or a blend's logits."""
        if isinstance(self.learner, UserFit):
            return self.learner.predictions(table).astype(float)
        return self.learner.scores(table.aligned(self.header))

    def predict_expected(self, table: TypedTable, classes: Array | None) -> Array:
        """Return a regression's values, or else the probability of each of the ``classes``."""
        if classes is None:
            return self.predict_values(table)
        logits = self.scores(table, classes, as_logs=True)
        return softmax(logits, axis=1) if self.label_offsets is None else expit(logits)

    def scores(self, table: TypedTable, classes: Array, *, as_logs: bool = False) -> Array:
        """Return a column for each of the ``classes``, with minus infinity for those not met.

        Under ``as_logs`` they are logits. Otherwise they may be the user's estimator's decisions.
        """
        learner, offsets = self.learner, self.label_offsets
        if isinstance(learner, Blend):
            own = self.expand_to_classes(self.raw_outputs(table))
        elif offsets is not None:
            own = learner.label_scores(table, as_logs=as_logs or bool(offsets.any()))
        else:  # a resample may have missed a class
            assert self.classes is not None
            own = learner.class_scores(table, as_logs=as_logs)
            places = {label: place for place, label in enumerate(learner.classes.tolist())}
            padded = np.column_stack([own, np.full(len(own), -np.inf)])
            own = padded[:, [places.get(label, -1) for label in self.classes.tolist()]]
        return self.align_classes(own if offsets is None else own + offsets, classes, -np.inf)

    def expand_to_classes(self, outputs: Array) -> Array:
        """Give each class a column of the learner's outputs, of which two classes have one."""
        is_binary = outputs.shape[1] == 1 and self.label_offsets is None
        outputs = np.column_stack([0 * outputs, outputs]) if is_binary else outputs
        is_ordered = self.outputs is None or isinstance(self.learner, UserFit)
        return outputs if is_ordered else outputs[:, self.outputs]

    def align_classes(self, own: Array, classes: Array, unmet: float) -> Array:
        """Turn a column for each of its own classes into one for each of these."""
        assert self.classes is not None
        if not len(self.classes):  # all that it has met are retired
            return np.zeros((len(own), len(classes)))
        places = positions_in(*in_one_type(self.classes, classes))
        return np.where(places >= 0, own[:, places], unmet)

    def own_predictions(self, table: TypedTable) -> Array | None:
        """Return the classes that the user's estimator predicts, if it can name no others."""
        if isinstance(self.learner, Blend) or self.has_retired or self.label_offsets is not None:
            return None
        return self.learner.predictions(table)[:, 0]
