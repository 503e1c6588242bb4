"""The record of each task: its rows, and how the model did on them before it learned them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._core.rows import spaced
from ..._storage import record
from ..._typing import Array
from .._rows import Rows, content_order
from ..drawing import rounded, step_below, to_digits
from ..learning import Model

# A budget: a larger call is scored on a sample.
_MOST_ROWS = 50_000
_LEAST_ROWS = 20
_LEAST_CHANCE = 1e-15
_DIGITS = 3


@record("task_record")
class TaskRecord(NamedTuple):
    """One task's entry in ``history_``, as sums that add up over its calls."""

    n_rows: int = 0
    sums: Any = 0.0
    """Over the rows that were scored, with a column for each target or one for classes.

    They are of the weights, and weighted: of the squared errors, and of y and y² or else of the
    log losses and the right predictions.
    """
    origin: Any = 0.0
    """From where y is measured in those, so that their squares lose no digits."""

    def joined(self, other: "TaskRecord") -> "TaskRecord":
        """Return the record of both sets of rows."""
        n_rows = self.n_rows + other.n_rows
        if not (np.any(self.sums) and np.any(other.sums)):
            return (self if np.any(self.sums) else other)._replace(n_rows=n_rows)
        (weight, errors, total, squares), gap = other.sums, other.origin - self.origin
        moved = [weight, errors, total + gap * weight, squares + gap * (2 * total + gap * weight)]
        return self._replace(n_rows=n_rows, sums=self.sums + moved)

    def rounded(self) -> "TaskRecord":
        """Round the sums, or whoever knows all rows but one could work that one out."""
        if not np.any(self.sums):
            return self
        weight, means = self.sums[0], self.sums / self.sums[0]
        origin = self.origin
        if np.ndim(origin):  # a regression's, whose mean then goes into the origin
            means[3] -= means[2] ** 2
            mean, spread = origin + means[2], np.sqrt(np.maximum(means[3], 0))
            step = step_below(np.where(spread > 0, spread / 30, np.abs(mean) / 100))
            origin, means[2] = rounded(mean, step), 0
        sums = to_digits(weight, _DIGITS) * to_digits(means, _DIGITS)
        return self._replace(sums=sums, origin=origin)

    @property
    def squared_errors(self) -> Array:
        """The mean over the rows: for each target, or summed over the classes' probabilities."""
        return self.sums[1] / self.sums[0] if np.any(self.sums) else np.full(1, np.nan)

    def scores(self, has_classes: bool) -> dict[str, float]:
        if not np.any(self.sums):
            return {"score": np.nan, "loss": np.nan}
        errors, first, second = self.sums[1:] / self.sums[0]
        if has_classes:
            return {"score": float(second[0]), "loss": float(first[0])}
        variances = second - first**2
        shares = np.divide(errors, variances, out=1.0 * (errors > 0), where=variances > 0)
        return {"score": float(1 - shares.mean()), "loss": float(errors.mean())}


def score_rows(model: Model | None, rows: Rows, means: Mapping[str, Array]) -> TaskRecord:
    """Score a model on real rows that it has yet to learn, given the ``means`` of their ids."""
    n_rows = len(rows)
    if model is None or n_rows < _LEAST_ROWS:  # the errors of a few rows would give them away
        return TaskRecord(n_rows)
    rows = replace(rows, table=model.with_means(rows.table, means))
    if n_rows > _MOST_ROWS:
        rows = rows.take(content_order(rows)[0][spaced(n_rows, _MOST_ROWS)])
    try:
        return TaskRecord(n_rows, *_error_sums(model, rows)).rounded()
    except ValueError:  # a Pipeline's encoder may refuse a category that it has yet to learn
        return TaskRecord(n_rows)


def _error_sums(model: Model, rows: Rows) -> tuple[Array, Array | float]:
    """Return the exact ``sums`` and ``origin`` of a record."""
    weight = rows.weight
    if rows.classes is None:
        origin = np.average(rows.y, axis=0, weights=weight)
        y, errors = rows.y - origin, (rows.y - model.predict_values(rows.table)) ** 2
        return weight @ np.array([np.ones_like(y), errors, y, y**2]), origin
    assert model.classes is not None
    classes = np.union1d(model.classes, rows.classes)
    chances, truth = model.predict_expected(rows.table, classes), rows.as_outputs(classes)
    if rows.has_one_class_per_row:
        of_truth = np.sum(chances * truth, axis=1, keepdims=True)
        is_right = chances.argmax(axis=1) == truth.argmax(axis=1)
    else:
        of_truth = np.where(truth, chances, 1 - chances)
        is_right = ((chances > 0.5) == truth).all(axis=1)
    losses = -np.log(np.maximum(of_truth, _LEAST_CHANCE)).mean(axis=1)
    by_row = [np.ones(len(rows)), np.sum((truth - chances) ** 2, axis=1), losses, is_right]
    return (np.array(by_row) @ weight)[:, None], 0.0
