"""The interface that every form of H shares, and the forms that are never stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .._typing import Array

Vectors = TypeVar("Vectors", bound=Any)


class Parts(NamedTuple):
    """H = diag(diagonal) + Σ factorᵀ·factor + Σ grams, for solvers that factorise it."""

    diagonal: Array | float = 0.0
    factors: tuple[Array, ...] = ()
    grams: tuple[Array, ...] = ()

    @property
    def width(self) -> int:
        return int((*self.factors, *self.grams)[0].shape[1])


@dataclass(frozen=True, eq=False)
class Curvature(ABC):
    """A positive semi-definite p × p matrix H that can be multiplied and measured.

    Curvatures are immutable. The forms that an estimator keeps also have ``plus``,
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
    def plus(self, new: Any) -> Self:
        """Add the curvature of new rows, keeping as much of it as this form can."""

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """Return ``factor * H``."""

    def decayed(self, factor: float) -> Self:
        """Return ``factor * H``, less whatever has become negligible."""
        return self.scaled(factor)

    def padded(self, count: int) -> Self:
        """Append ``count`` parameters, those of new outputs.

        This and ``with_zeros`` suit a form whose arrays all have a column for each parameter.
        """
        return self.map_arrays(lambda each: np.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, count)]))

    def with_zeros(self, places: Array) -> Self:
        """Insert a parameter before each of these places, on which the old rows do not depend."""
        return self.map_arrays(lambda each: np.insert(each, places, 0, axis=-1))

    def stretched(self, factor: float, n_kept: int) -> Self:
        """Multiply the Jacobian's columns by ``factor``, except the last ``n_kept``."""
        raise NotImplementedError(f"{type(self).__name__} cannot be stretched.")


def stretch_columns(array: Array, factor: float, n_kept: int) -> Array:
    stretched = array.copy()
    stretched[..., :-n_kept] *= factor
    return stretched


def column_squares(rows: Array) -> Array:
    """Return diag(rowsᵀ·rows)."""
    return np.einsum("ij,ij->j", rows, rows)


@dataclass(frozen=True, eq=False)
class Sum(Curvature):
    """H = Σ terms."""

    terms: tuple[Curvature, ...]

    def dot(self, vectors: Vectors) -> Vectors:
        product = self.terms[0].dot(vectors)
        for term in self.terms[1:]:
            product += term.dot(vectors)
        return product

    def diagonal(self) -> Array:
        return reduce(np.add, (term.diagonal() for term in self.terms))

    def parts(self) -> Parts:
        parts = [term.parts() for term in self.terms]
        return Parts(
            diagonal=sum(part.diagonal for part in parts),
            factors=tuple(factor for part in parts for factor in part.factors),
            grams=tuple(gram for part in parts for gram in part.grams),
        )


@dataclass(frozen=True, eq=False)
class Kronecker(Curvature):
    """One layer's H = (outputs + damping·I) ⊗ inputs, on its weights flattened output by output."""

    shape: tuple[int, int]
    outputs: Curvature | None
    """None stands for zero."""
    inputs: Curvature
    damping: float = 0.0

    def dot(self, vectors: Vectors) -> Vectors:
        moved = self.inputs.dot(vectors.reshape(*vectors.shape[:-1], *self.shape))
        product = moved * self.damping
        if self.outputs is not None:
            product += self.outputs.dot(moved.mT).mT
        return product.reshape(vectors.shape)

    def diagonal(self) -> Array:
        outputs = np.zeros(self.shape[0]) if self.outputs is None else self.outputs.diagonal()
        return np.kron(outputs + self.damping, self.inputs.diagonal())
