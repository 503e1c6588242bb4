"""The interface that every stored form of H shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .._utils.typing import Array

Vectors = TypeVar("Vectors", bound=Any)


class Parts(NamedTuple):
    """H = diag(diagonal) + Σ factorᵀ·factor + Σ grams, for solvers that factorise it."""

    diagonal: Array | float = 0.0
    factors: tuple[Array, ...] = ()
    grams: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Curvature(ABC):
    """A positive semi-definite p × p matrix H that can be multiplied and measured.

    Curvatures are immutable. The forms that an estimator keeps also have ``absorb``,
    ``scaled`` and ``padded``, which return new objects, so a call that fails half-way
    has changed nothing.
    """

    @abstractmethod
    def dot(self, vectors: Vectors) -> Vectors:
        """Return ``vectors @ H`` for an array of shape (..., p).

        Written with operators that numpy and torch share, so that it runs unchanged
        on a device after ``map_arrays``.
        """

    @abstractmethod
    def diagonal(self) -> Array:
        """Return diag(H)."""

    def parts(self) -> Parts:
        """Spell H out for a direct solver."""
        raise NotImplementedError(f"{type(self).__name__} can only be multiplied.")

    def map_arrays(self, convert: Callable[[Array], Any]) -> Self:
        """Return a copy with every array passed through ``convert``."""

        def visit(value: Any) -> Any:
            if getattr(value, "ndim", 0):  # or a tensor
                return convert(value)
            if isinstance(value, Curvature):
                return value.map_arrays(convert)
            return tuple(map(visit, value)) if isinstance(value, tuple) else value

        return replace(self, **{f.name: visit(getattr(self, f.name)) for f in fields(self)})

    @property
    def nbytes(self) -> int:
        """Bytes held in arrays."""
        sizes: list[int] = []
        self.map_arrays(lambda array: sizes.append(array.nbytes))
        return sum(sizes)


class StoredCurvature(Curvature):
    """A curvature that an estimator keeps between calls."""

    @abstractmethod
    def absorb(self, new: Any) -> Self:
        """Add the curvature of new rows, keeping as much of it as this form can."""

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """Return ``factor * H``."""

    def decayed(self, factor: float) -> Self:
        """Return ``factor * H``, less whatever has become negligible."""
        return self.scaled(factor)

    @abstractmethod
    def padded(self, count: int) -> Self:
        """Append ``count`` parameters, those of new outputs."""

    def with_zeros(self, places: Array) -> Self:
        """Insert a parameter before each of these places, on which the old rows do not depend."""
        raise NotImplementedError(f"{type(self).__name__} cannot take new inputs.")

    def stretched(self, factor: float, n_kept: int) -> Self:
        """Multiply the Jacobian's columns by ``factor``, except the last ``n_kept``."""
        raise NotImplementedError(f"{type(self).__name__} cannot be stretched.")


def stretch_columns(array: Array, factor: float, n_kept: int) -> Array:
    stretched = array.copy()
    stretched[..., :-n_kept] *= factor
    return stretched


def pad_columns(array: Array, count: int) -> Array:
    """Append zeros along the last axis."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count)])


def column_squares(rows: Array) -> Array:
    """Return diag(rowsᵀ·rows)."""
    return np.einsum("ij,ij->j", rows, rows)
