"""``penalty="exact"``."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._base import Outlook
from ..._storage import record
from ...curvature import Exact
from .._settings import RidgeSettings
from .._tuned import ROWS_PER_COLUMN
from ..sums import LinearModel
from ._interface import Context, NewRows, Quadratic
from ._scatter import ScatterMemory

# Up to this many rows, a factor is kept whatever the width, as it is cheap to work with.
_FEW_ROWS = 512


@record("linear.exact")
@dataclass(frozen=True, eq=False)
class ExactMemory(ScatterMemory[Exact]):
    """Keeps all of the scatter, and so forgets nothing."""

    is_exact = True

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Exact.empty(width), np.zeros(width))

    def absorbed(self, new: NewRows, context: Context) -> Self:
        old, scatter = self.curvature, new.summary.scatter
        assert isinstance(scatter, Exact)
        n_rows = len(old.matrix) + len(scatter.matrix) + 1
        parts = [old, scatter, Exact(self._link_row(new.summary))]
        rows = np.vstack([part.matrix for part in parts if part.is_factor])
        if n_rows < _most_rows(context.width, context.settings):
            return self._pooled(new.summary, Exact(rows).rotated())
        gram = rows.T @ rows
        for part in (part for part in parts if not part.is_factor):
            gram += part.matrix
        return self._pooled(new.summary, Exact(gram, is_factor=False))

    def rise(self, before: LinearModel, after: LinearModel) -> float:
        return Quadratic((self.curvature,), self.mean, self.weight).rise(before, after)

    def projected_bytes(self, outlook: Outlook, width: int, settings: RidgeSettings) -> int:
        n_rows = len(self.curvature.matrix) + outlook.n_rows + outlook.n_tasks
        return 8 * width * ((n_rows if n_rows < _most_rows(width, settings) else width) + 1)


def _most_rows(width: int, settings: RidgeSettings) -> float:
    """From this many rows on, their products are kept, which choosing α would otherwise redo."""
    share = ROWS_PER_COLUMN if settings.alpha == "auto" else 1
    return min(max(share * width, _FEW_ROWS + 1), width)
