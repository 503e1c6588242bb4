"""A sum of curvatures, for one that is used once and not stored."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from .._utils.typing import Array
from ._base import Curvature, Parts, Vectors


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
