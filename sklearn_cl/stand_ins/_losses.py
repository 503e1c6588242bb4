"""What the learners fit, and by which loss."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, log_softmax, logit

from .._utils.typing import Array

VALUES, LABELS, CLASSES = "values", "labels", "classes"


class Targets(NamedTuple):
    kind: str
    """Values take the squared error. Labels, each true or false, and classes take the log loss."""
    y: Array
    """A column for each output, or for classes the number of each row's."""
    weight: Array
    n_outputs: int

    @classmethod
    def of(cls, y: Array, weight: Array) -> Self:
        """Two classes are one label. Classes are numbered from 0, and all have rows."""
        if y.ndim == 1 and y.max() > 1:
            return cls(CLASSES, y, weight, int(y.max()) + 1)
        columns = y.reshape(len(y), -1)
        kind = VALUES if y.dtype.kind == "f" else LABELS
        return cls(kind, columns.astype(float), weight, columns.shape[1])

    def take(self, rows: Array) -> Self:
        return self._replace(y=self.y[rows], weight=self.weight[rows])

    def baseline(self) -> Array:
        """Return the scores that fit best if nothing is known of a row."""
        weight = self.weight / self.weight.sum()
        floor = 0.5 / (len(weight) + 1)
        if self.kind == CLASSES:
            return np.log(np.maximum(np.bincount(self.y, weight, self.n_outputs), floor**2))
        mean = weight @ self.y
        return mean if self.kind == VALUES else logit(np.clip(mean, floor, 1 - floor))

    def loss(self, scores: Array) -> tuple[float, Array]:
        """Return the weighted sum over the rows, and its gradient, both in the scores' type."""
        if self.kind == CLASSES:
            own, logs = (np.arange(len(scores)), self.y), log_softmax(scores, axis=1)
            losses, gradient = -logs[own], np.exp(logs)
            gradient[own] -= 1
        elif self.kind == LABELS:
            y = self.y.astype(scores.dtype)
            losses, gradient = (
                np.sum(np.logaddexp(0, scores) - scores * y, axis=1),
                expit(scores) - y,
            )
        else:
            gradient = scores - self.y.astype(scores.dtype)
            losses = np.sum(gradient**2, axis=1) / 2
        gradient *= self.weight[:, None].astype(scores.dtype)
        return float(self.weight @ losses), gradient
