"""Type aliases shared across the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A numpy array, sparse matrix, data frame or list, with one row per sample.
Table: TypeAlias = Any
Pair: TypeAlias = tuple[Table, Any]
Seed: TypeAlias = int | np.random.RandomState | None
