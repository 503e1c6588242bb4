"""Dask arrays as rows that stay on the workers. Dask is imported only if X is one."""

from collections.abc import Callable, Iterator
from copy import copy
from importlib import import_module
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .typing import Array


def is_dask_array(X: Any) -> bool:
    return type(X).__module__.startswith("dask.array")


class RemoteRows:
    """A Dask array in chunks of whole rows. Indexing it fetches those rows.

    Rows that are asked for in ascending order cost one read of each chunk.
    """

    def __init__(self, X: Any, *, must_be_finite: bool) -> None:
        if X.ndim != 2 or np.isnan(X.shape).any() or not X.size:
            raise ValueError(
                f"A Dask array must have rows and columns of known number, but X has shape "
                f"{X.shape}. If sizes are unknown, call X.compute_chunk_sizes() first."
            )
        X = X.rechunk({1: -1})
        self._array = X.map_blocks(_checked, meta=X._meta) if must_be_finite else X
        self.shape, self.dtype = X.shape, X.dtype
        self._ends = np.cumsum(X.chunks[0])
        self._fetched: tuple[int, Any] = (-1, None)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array | slice) -> Any:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        parts = list(self._by_chunk(rows))
        blocks = [self._chunk(chunk)[within] for chunk, _, within in parts]
        if len(blocks) == 1:
            return blocks[0]
        stacked = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
        return stacked[np.argsort(np.concatenate([positions for _, positions, _ in parts]))]

    def persisted(self) -> Self:
        """Return rows whose chunks stay in the workers' memory, for a reader of many passes."""
        kept = copy(self)
        kept._array = self._array.persist()
        return kept

    def reduce(
        self,
        rows: Array,
        summarise: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *by_row: Array,
    ) -> Any:
        """Merge ``summarise(chunk, its rows, *their values)`` over the chunks, on the workers."""
        delayed, chunks = import_module("dask").delayed, self._array.to_delayed().ravel()
        function = delayed(summarise)
        parts = [
            function(
                delayed(_by_row)(chunks[chunk]), within, *(values[positions] for values in by_row)
            )
            for chunk, positions, within in self._by_chunk(rows)
        ]
        while len(parts) > 1:
            pairs = [parts[i : i + 2] for i in range(0, len(parts), 2)]
            parts = [delayed(merge)(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return parts[0].compute()

    def _chunk(self, number: int) -> Any:
        if self._fetched[0] != number:  # readers take small blocks, one after another
            self._fetched = number, _by_row(self._array.blocks[number].compute())
        return self._fetched[1]

    def _by_chunk(self, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each chunk that is needed, the positions in ``rows``, and the rows within it."""
        chunks = np.searchsorted(self._ends, rows, side="right")
        order = np.argsort(chunks, kind="stable")
        needed, starts = np.unique(chunks[order], return_index=True)
        for chunk, positions in zip(needed.tolist(), np.split(order, starts[1:]), strict=True):
            yield chunk, positions, rows[positions] - (self._ends[chunk - 1] if chunk else 0)


def _by_row(chunk: Any) -> Any:
    return chunk.tocsr() if sparse.issparse(chunk) else chunk


def _checked(block: Any) -> Any:
    return check_array(block, accept_sparse="csr", ensure_min_samples=0, input_name="X")
