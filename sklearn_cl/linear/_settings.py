"""The closed form's parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.checks import describe
from .._core.memory import MemorySettings
from ._tuned import DEFAULT_FACTOR_VALUES, DEFAULT_SKETCH_SIZE


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeSettings(MemorySettings):
    fit_intercept: bool
    features: Any

    def structure(self) -> dict[str, str]:
        return super().structure() | {
            "fit_intercept": describe(self.fit_intercept),
            "features": describe(self.features),
        }

    @property
    def pools_rows(self) -> bool:
        """Whether old rows count just as new ones do, given the exact penalty."""
        return self.lam == 1 and self.damping in {0, "auto"}

    def factor_rows(self, width: int) -> int:
        """Return s, the number of rows in a sketch or a low-rank factor."""
        default = np.clip(DEFAULT_FACTOR_VALUES // width, 1, DEFAULT_SKETCH_SIZE)
        return int(self.sketch_size or default)
