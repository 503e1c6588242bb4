"""The design matrix features(X), which only ever exists a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from tqdm.auto import tqdm

from ..._utils.rows import block_slices, take_rows
from ..._utils.tables import check_rows_kept
from ..._utils.typing import Array, Table


def apply_features(features: Any, X: Table) -> Any:
    """Return the features of a block of rows, as a float array or a float64 CSR array."""
    if features is not None:
        values = check_array(features.transform(X), accept_sparse="csr", input_name="features(X)")
        X = check_rows_kept(features, X, values)
    return sparse.csr_array(X, dtype=np.float64) if sparse.issparse(X) else X


@dataclass(frozen=True, eq=False)
class Design:
    """The features of some rows of X."""

    X: Table
    rows: Array
    features: Any
    width: int
    progress_label: str | None = None

    def blocks(
        self, *, keep_sparse: bool = False, min_width: int = 1
    ) -> Iterator[tuple[slice, Any]]:
        """Yield (positions among ``rows``, their features).

        A reader that will not densify says ``keep_sparse``, and gets larger blocks if
        the features are sparse. One that makes many values of each row says ``min_width``.
        """
        slices = list(block_slices(len(self.rows), max(min_width, self.width)))
        if keep_sparse and len(slices) > 1 and sparse.issparse(self._read(slice(1))):
            slices = list(block_slices(len(self.rows), min_width))
        label = self.progress_label
        for block in tqdm(slices, desc=label, unit="block") if label else slices:
            yield block, self._read(block)

    def _read(self, block: slice) -> Any:
        return apply_features(self.features, take_rows(self.X, self.rows[block]))
