"""Curvatures that treat every parameter on its own: "l2", "layerwise" and "ewc"."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._storage import record
from .._typing import Array
from ._base import Curvature, Parts, StoredCurvature, Vectors, stretch_columns


@record("identity")
@dataclass(frozen=True, eq=False)
class Identity(StoredCurvature):
    """H = scale·I. New rows reset the scale to one, so it is not summed over tasks."""

    size: int
    scale: float = 1.0

    def dot(self, vectors: Vectors) -> Vectors:
        return vectors * self.scale

    def diagonal(self) -> Array:
        return np.full(self.size, self.scale)

    def parts(self) -> Parts:
        return Parts(diagonal=self.scale)

    def plus(self, new: object) -> Self:
        return replace(self, scale=1.0)

    def scaled(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def padded(self, count: int) -> Self:
        return replace(self, size=self.size + count)

    def with_zeros(self, places: Array) -> Self:
        return self.padded(len(places))

    def stretched(self, factor: float, n_kept: int) -> Self:
        """It does not come from a Jacobian."""
        return self


@record("diagonal")
@dataclass(frozen=True, eq=False)
class Diagonal(StoredCurvature):
    """H = diag(values)."""

    values: Array

    def dot(self, vectors: Vectors) -> Vectors:
        return vectors * self.values

    def diagonal(self) -> Array:
        return self.values

    def parts(self) -> Parts:
        return Parts(diagonal=self.values)

    def plus(self, new: Curvature) -> Self:
        return replace(self, values=self.values + new.diagonal())

    def scaled(self, factor: float) -> Self:
        return replace(self, values=self.values * factor)

    def stretched(self, factor: float, n_kept: int) -> Self:
        return replace(self, values=stretch_columns(self.values, factor**2, n_kept))


@record("layerwise")
@dataclass(frozen=True, eq=False)
class Layerwise(StoredCurvature):
    """The mean of diag(H) over each layer's weights, and over its biases.

    A layer is ``(n_outputs, n_inputs, has_bias)``, and its parameters stand output by
    output, each bias after its weights. ``means`` has a (weights, biases) row per layer.
    """

    layers: tuple[tuple[int, int, bool], ...]
    means: Array

    def dot(self, vectors: Vectors) -> Vectors:
        return vectors * self.diagonal()

    def diagonal(self) -> Array:
        return np.concatenate(
            [
                np.tile(np.repeat(means, [n_inputs, has_bias]), n_outputs)
                for (n_outputs, n_inputs, has_bias), means in zip(
                    self.layers, self.means, strict=True
                )
            ]
        )

    def parts(self) -> Parts:
        return Parts(diagonal=self.diagonal())

    def plus(self, new: Curvature) -> Self:
        means = self.means.copy()
        remaining = new.diagonal()
        for row, (n_outputs, n_inputs, has_bias) in zip(means, self.layers, strict=True):
            layer, remaining = np.split(remaining, [n_outputs * (n_inputs + has_bias)])
            layer = layer.reshape(n_outputs, -1)
            row += layer[:, :n_inputs].mean(), layer[:, -1].mean() if has_bias else 0.0
        return replace(self, means=means)

    def scaled(self, factor: float) -> Self:
        return replace(self, means=self.means * factor)

    def padded(self, count: int) -> Self:
        """New outputs join the last layer, and share its means."""
        n_outputs, n_inputs, has_bias = self.layers[-1]
        last = (n_outputs + count // (n_inputs + has_bias), n_inputs, has_bias)
        return replace(self, layers=(*self.layers[:-1], last))

    def with_zeros(self, places: Array) -> Self:
        """New inputs join the first layer, and share its means."""
        n_outputs, n_inputs, has_bias = self.layers[0]
        first = (n_outputs, n_inputs + len(places) // n_outputs, has_bias)
        return replace(self, layers=(first, *self.layers[1:]))

    def stretched(self, factor: float, n_kept: int) -> Self:
        """The columns that are kept must be those of the last layer."""
        return replace(self, means=stretch_columns(self.means.T, factor**2, 1).T)
