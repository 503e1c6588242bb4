"""What a refit gives: the default blend or the user's estimator, behind one set of questions."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax
from threadpoolctl import threadpool_limits

from ..._core.labels import in_one_type
from ..._storage import record
from ..._typing import Array
from ...reading import Schema, TypedTable, positions_in
from .._rows import RETIRED, MeanColumn, Rows
from ._blend import Blend, Choice, Problem, calibrated, choose, fit_blend, posed
from ._boosting import one_blas_thread, usual_threads
from ._decay import best_decay
from ._presentation import header_of
from ._training_set import Settings, TrainingSet
from ._user_estimator import UserFit, fit_user_estimator


@record("refitted_model")
@dataclass(frozen=True, eq=False)
class Model:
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

    def values(self, table: TypedTable) -> Array:
        """Return a column for each target."""
        return np.maximum(self.unclipped(table), self.floors)

    def unclipped(self, table: TypedTable) -> Array:
        if isinstance(self.learner, UserFit):
            return self.learner.predictions(table).astype(float)
        return self.learner.scores(table.aligned(self.header))

    def expected(self, table: TypedTable, classes: Array | None) -> Array:
        """Return values, or probabilities."""
        if classes is None:
            return self.values(table)
        logits = self.scores(table, classes, as_logs=True)
        return softmax(logits, axis=1) if self.label_offsets is None else expit(logits)

    def scores(self, table: TypedTable, classes: Array, *, as_logs: bool = False) -> Array:
        """Return a column for each of the ``classes``, with minus infinity for those not met.

        Under ``as_logs`` they are logits. Otherwise they may be the user's estimator's decisions.
        """
        learner, offsets = self.learner, self.label_offsets
        if isinstance(learner, Blend):
            own = self.by_own_class(self.unclipped(table))
        elif offsets is not None:
            own = learner.label_scores(table, as_logs=as_logs or bool(offsets.any()))
        else:
            own = self._in_class_order(learner, table, as_logs)
        return self.in_classes(own if offsets is None else own + offsets, classes, -np.inf)

    def by_own_class(self, outputs: Array) -> Array:
        """Give each class a column of the learner's outputs, of which two classes have one."""
        is_binary = outputs.shape[1] == 1 and self.label_offsets is None
        outputs = np.column_stack([0 * outputs, outputs]) if is_binary else outputs
        is_ordered = self.outputs is None or isinstance(self.learner, UserFit)
        return outputs if is_ordered else outputs[:, self.outputs]

    def in_classes(self, own: Array, classes: Array, unmet: float) -> Array:
        assert self.classes is not None
        if not len(self.classes):  # all that it has met are retired
            return np.zeros((len(own), len(classes)))
        places = positions_in(*in_one_type(self.classes, classes))
        return np.where(places >= 0, own[:, places], unmet)

    def own_predictions(self, table: TypedTable) -> Array | None:
        """Return the classes that the user's estimator predicts, if it can name no others."""
        is_plain = not self.has_retired and self.label_offsets is None
        return (
            self.learner.predictions(table)[:, 0]
            if is_plain and isinstance(self.learner, UserFit)
            else None
        )

    def _in_class_order(self, learner: UserFit, table: TypedTable, as_logs: bool) -> Array:
        """A resample may have missed a class."""
        assert self.classes is not None
        scores, met = learner.class_scores(table, as_logs=as_logs), learner.classes
        places = {label: place for place, label in enumerate(met.tolist())}
        padded = np.column_stack([scores, np.full(len(scores), -np.inf)])
        return padded[:, [places.get(label, -1) for label in self.classes.tolist()]]


class Trainer(NamedTuple):
    """Fits models by one set of parameters."""

    schema: Schema
    settings: Settings
    template: Any
    """The user's estimator, or None for the default."""
    seed: int

    def choose(self, data: TrainingSet) -> Choice:
        with self._threads(is_blend=True):
            return choose(self._problem(data), data.is_validation, self.settings.progress)

    def best_decay(self, data: TrainingSet) -> float:
        with self._threads(is_blend=True):
            return best_decay(self._problem(data), data.rows.period)

    def fit(self, data: TrainingSet, choice: Choice | None) -> Model:
        rows = data.rows
        floors = np.where(rows.y.min(axis=0) >= 0, 0, -np.inf) if rows.classes is None else -np.inf
        learner: Blend | UserFit
        with self._threads(is_blend=choice is not None):
            if choice is not None:
                problem = self._problem(data)
                learner = fit_blend(problem, choice, self.settings.progress)
                learner = calibrated(learner, problem, data.teachers, floors)
            else:
                arguments = self.schema, rows, _as_given(rows), self._directions(rows)
                for _ in self.settings.progress([type(self.template).__name__], "fit"):
                    learner = fit_user_estimator(
                        self.template, *arguments, self.settings.n_jobs, self.seed
                    )
        has_retired, offsets = rows.has_one_class_per_row and bool((rows.y == RETIRED).any()), None
        if rows.classes is not None and not rows.has_one_class_per_row:
            shares = np.average(rows.y, axis=0, weights=rows.weight)
            is_balanced = (self.settings.class_weight == "balanced") & (shares > 0) & (shares < 1)
            offsets = -logit(np.where(is_balanced, shares, 0.5))
        header = header_of(rows.table)
        means = rows.table.values[:, MeanColumn.mask(header)]
        ranges = np.c_[means.min(axis=0), means.max(axis=0)]
        return Model(
            header, learner, rows.classes, has_retired, data.outputs, offsets, floors, ranges
        )

    def _problem(self, data: TrainingSet) -> Problem:
        rows, y, directions = data.rows, data.rows.y, self._directions(data.rows)
        expected = rows.expected
        if data.outputs is not None:
            y, directions = data.outputs[y], -directions if data.outputs[0] else directions
            if expected is not None:  # whose last column is left out if no row is retired
                expected = expected[:, np.argsort(data.outputs)[np.sum(data.outputs < 0) :]]
                expected = np.asfortranarray(
                    expected / np.maximum(expected.sum(axis=1, keepdims=True), 1e-30)
                )
                expected = expected if expected.shape[1] > 1 else None
        return posed(
            rows.table,
            y,
            expected,
            data.expected_weight,
            directions,
            self.seed,
            self.settings.n_threads or usual_threads(),
        )

    def _directions(self, rows: Rows) -> Array:
        directions = self.settings.directions(self.schema, rows.table)
        if directions.any() and rows.has_one_class_per_row and len(np.unique(rows.y)) > 2:
            raise ValueError(
                "monotonic_cst says how the second of two classes depends on a column, but there "
                "are more, counting retired ones. Leave it out."
            )
        return directions

    def _threads(self, is_blend: bool) -> Any:
        count = self.settings.n_threads
        return (
            one_blas_thread() if is_blend else threadpool_limits(count) if count else nullcontext()
        )


def _as_given(rows: Rows) -> Array:
    """Return y in the user's own labels, and with one column as a vector."""
    if rows.classes is None:
        return rows.y[:, 0] if rows.y.shape[1] == 1 else rows.y
    if not rows.has_one_class_per_row:
        return rows.y.astype(int)
    if not (rows.y == RETIRED).any():
        return rows.classes[rows.y]
    known = rows.classes.tolist()
    last: Any = max(known, default=0)
    spare = last + ("~" if isinstance(last, str) else 1)
    return np.array([*known, spare])[rows.y]
