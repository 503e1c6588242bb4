"""Type aliases shared across the package, and the types of optional libraries."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A numpy array, sparse matrix, data frame or list, with one row per sample.
Table: TypeAlias = Any
Pair: TypeAlias = tuple[Table, Any]
Seed: TypeAlias = int | np.random.RandomState | None


def imported_class(path: str) -> Any:
    """Return a class such as "torch.Tensor", or () if its library has not been imported.

    Nothing is an instance of (), and whoever holds an instance has imported the library.
    """
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(module), name, ())
