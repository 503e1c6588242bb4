"""``penalty="sketch"``."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._base import Outlook
from ..._storage import record
from ...curvature import Sketch
from .._settings import RidgeSettings
from ._interface import Context, NewRows
from ._scatter import ScatterMemory


@record("linear.sketch")
@dataclass(frozen=True, eq=False)
class SketchMemory(ScatterMemory[Sketch]):
    """Keeps s random combinations of each task's centred rows."""

    depends_on_row_order = True

    @classmethod
    def start(cls, width: int, settings: RidgeSettings) -> Self:
        return cls(Sketch(), np.zeros(width))

    def absorbed(self, new: NewRows, context: Context) -> Self:
        call, settings = context.call, context.settings
        size, link = settings.factor_rows(context.width), self._link_row(new.summary)
        block = new.jacobian.sketch(size, settings.sketch, call.rng("sketch"), link)
        sketch = self.curvature.absorb((call.position, block))
        if settings.sketch == "count":  # a bucket may hold a single row
            sketch = sketch.rotated(call.position)
        elif settings.damping == "auto":
            sketch = sketch.measured()
        return self._pooled(new.summary, sketch)

    def projected_bytes(self, outlook: Outlook, width: int, settings: RidgeSettings) -> int:
        n_blocks = self.curvature.most_blocks(outlook.n_tasks)
        return 8 * width * (settings.factor_rows(width) * n_blocks + 1)

    def missed_curvature(self, label_shift: float) -> float:
        assert self.mean is not None
        return self.curvature.missed_trace() / len(self.mean)
