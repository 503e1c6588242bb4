"""Reading rows in blocks, from memory or from the workers of a Dask cluster.

Targets and weights are held whole: some tens of bytes a row, and 8 more for each output.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from importlib import import_module
from typing import Any, Self
from uuid import uuid4

import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils import check_array

from .._sklearn_compat import safe_indexing
from .._typing import Array, Table
from .items import ItemRows, is_tensor, take_item_targets, tensor_as_array

# Large enough for BLAS to run at full speed, small enough not to show in peak memory.
_BLOCK_VALUES = 2**24
_MAX_BLOCK_ROWS = 8192


def block_slices(n_rows: int, width: int) -> Iterator[slice]:
    """Cut rows of the given width into blocks of bounded size."""
    step = min(max(_BLOCK_VALUES // max(width, 1), 1), _MAX_BLOCK_ROWS)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def spaced(n_rows: int, most: int) -> Array:
    """Sample at even steps. Unlike the first rows, that is fair where like rows lie together."""
    return np.arange(count := min(n_rows, most)) * n_rows // max(count, 1)


def take_rows(X: Table, rows: Array | slice) -> Table:
    """Select rows by position."""
    is_plain = isinstance(X, np.ndarray | RemoteRows | ItemRows) or sparse.issparse(X)
    return X[rows] if is_plain else safe_indexing(X, rows)


def to_dense(block: Any, dtype: DTypeLike) -> Array:
    """Return a block of rows as a C-ordered array, which may be the caller's own."""
    return np.ascontiguousarray(block.toarray() if sparse.issparse(block) else block, dtype=dtype)


def with_small_indices(matrix: Any) -> Any:
    """Several of scikit-learn's estimators take only 32-bit indices."""
    matrix = sparse.csr_array(matrix)
    parts = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_matrix(parts, shape=matrix.shape)


def turns_within(groups: Array) -> Array:
    """Return for each row how many earlier ones are of its group."""
    order = np.argsort(groups, kind="stable")
    turns = np.empty(len(order), np.intp)
    turns[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return turns


# Dask arrays and frames as rows that stay on the workers. Dask is imported only if X is one.


def is_dask(X: Any) -> bool:
    return _is_dask_array(X) or type(X).__module__.startswith(("dask.dataframe", "dask_expr"))


def gathered(values: Any) -> Any:
    """Bring a Dask collection, or a tensor on any device, into this process's memory."""
    if is_tensor(values):
        return tensor_as_array(values)
    return values.compute() if is_dask(values) else values


def gather_arguments(X: Any, y: Any, *by_row: Any) -> tuple[Any, ...]:
    """Like ``together``, but X may be a Dataset, whose items give the targets if y is None."""
    return together(*take_item_targets(X, y), *by_row)


def together(X: Any, *by_row: Any) -> tuple[Any, ...]:
    """Return X, and its rows' targets, ids and weights in memory, all in one order of the rows.

    Arrays and frames in memory pass through as they are. But after a join or a shuffle, each
    computation of a Dask collection gives its rows in another order. Such an X is computed once,
    with the others, and then stays in Dask's memory.
    """
    given = [each for each in by_row if is_dask(X) and (is_dask(each) or np.ndim(each))]
    shuffles = _shuffles(X) if given else set()
    if not shuffles and not (any(map(is_dask, given)) and _is_random(X)):
        lazy = [each for each in by_row if is_dask(each)]
        computed = iter(import_module("dask").compute(*lazy) if lazy else ())
        return X, *(next(computed) if is_dask(each) else gathered(each) for each in by_row)
    if not all(is_dask(each) and _shuffles(each) == shuffles for each in given):
        raise ValueError(
            "X has been joined, sorted or shuffled in Dask, so the order of its rows changes each "
            "time it is computed, and y, task_id or sample_weight does not share that step. Take "
            "them all as columns of one Dask frame, or call persist() on that frame first."
        )
    # Optimised one by one, each would get a shuffle of its own.
    chunks = [np.ravel(each.to_delayed(optimize_graph=False)).tolist() for each in (X, *given)]
    kept = import_module("dask").persist(*chunks, optimize_graph=False)
    X, *others = map(_assembled, (X, *given), kept)
    computed = iter(import_module("dask").compute(*others))
    return X, *(next(computed) if is_dask(each) else each for each in by_row)


def _shuffles(collection: Any) -> set[str]:
    """Return the names of the steps in its graph that deal rows out to other partitions."""
    graph = np.ravel(collection.to_delayed(optimize_graph=False))[0].dask
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    # The steps that write a shuffle's pieces to disk are named anew in each graph.
    return {name for name in names if re.search("shuffle(?!-partition)|p2p", name)}


def _is_random(X: Any) -> bool:
    """The user's own function may reorder rows too, which two runs of a partition show."""
    dask = import_module("dask")
    digest = dask.delayed(dask.base.tokenize)(np.ravel(X.to_delayed())[0])
    return bool(digest.compute() != digest.compute())


def _assembled(like: Any, chunks: list[Any]) -> Any:
    """Return a Dask collection of the same kind as ``like``, made of these delayed chunks."""
    if not _is_dask_array(like):
        return import_module("dask.dataframe").from_delayed(chunks, like._meta, verify_meta=False)
    places = np.ndindex(*like.numblocks)
    graph = {key: task for chunk in chunks for key, task in chunk.dask.items()}
    name = f"kept-{like.name}-{uuid4().hex}"
    graph |= {(name, *place): chunk.key for place, chunk in zip(places, chunks, strict=True)}
    return import_module("dask.array").Array(graph, name, like.chunks, meta=like._meta)


def header_of(X: Any) -> Any:
    """Return a frame in memory that has the columns of a Dask frame, and anything else as it is."""
    return X._meta if is_dask(X) and not _is_dask_array(X) else X


def example_of(X: Any) -> Any:
    """Return made-up rows with a Dask collection's columns and types, or anything else as it is."""
    if not _is_dask_array(X):
        return X._meta_nonempty if is_dask(X) else X
    row = np.full((1, *X.shape[1:]), "" if X.dtype.kind in "OU" else 0, X.dtype)
    return sparse.csr_array(row) if sparse.issparse(X._meta) else row


class RemoteRows:
    """A Dask array or frame in chunks of whole rows. Indexing it fetches those rows.

    Rows that are asked for in ascending order cost one read of each chunk.
    """

    def __init__(self, X: Any, *, must_be_finite: bool) -> None:
        if _is_dask_array(X):
            X = X.rechunk({1: -1}) if X.ndim == 2 and not np.isnan(X.shape).any() else X
            self.header, sizes, row_shape = None, X.chunks[0] if X.ndim else (), X.shape[1:]
            chunks = X.to_delayed().ravel()
        else:
            self.header, sizes = header_of(X), X.map_partitions(len).compute()
            chunks, row_shape = X.to_delayed(), self.header.shape[1:]
        self.shape = (np.sum(sizes).item(), *row_shape)
        is_flat = not row_shape and not must_be_finite and X.dtype.kind not in "biuf"
        if not (len(row_shape) == 1 or is_flat) or not np.prod(self.shape) > 0:
            raise ValueError(
                f"X must have rows and columns of known number, but has shape {self.shape}. If the "
                "sizes of a Dask array are unknown, call X.compute_chunk_sizes() first."
            )
        self.dtype = np.dtype(
            float if must_be_finite else object if self.header is not None else X.dtype
        )
        prepare = import_module("dask").delayed(_checked if must_be_finite else _by_row)
        self._chunks, self._ends = list(map(prepare, chunks)), np.cumsum(np.asarray(sizes))
        self._fetched: tuple[int, Any] = (-1, None)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Array | slice) -> Any:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        parts = list(self._by_chunk(rows))
        blocks = [_taken(self._chunk(chunk), within) for chunk, _, within in parts]
        if len(blocks) == 1:
            return blocks[0]
        order = np.argsort(np.concatenate([positions for _, positions, _ in parts]))
        return _taken(_stacked(blocks), order)

    def persisted(self) -> Self:
        """Return rows whose chunks stay in the workers' memory, for a reader of many passes."""
        kept = copy(self)
        kept._chunks = list(import_module("dask").persist(*self._chunks))
        return kept

    def reduce(
        self,
        rows: Array,
        summarise: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        *by_row: Array,
    ) -> Any:
        """Merge ``summarise(chunk, its rows, *their values)`` over the chunks, on the workers."""
        delayed = import_module("dask").delayed
        function = delayed(summarise)
        parts = [
            function(self._chunks[chunk], within, *(values[positions] for values in by_row))
            for chunk, positions, within in self._by_chunk(rows)
        ]
        while len(parts) > 1:
            pairs = [parts[i : i + 2] for i in range(0, len(parts), 2)]
            parts = [delayed(merge)(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return parts[0].compute()

    def pieces(self, rows: Array, least: int) -> list[Array]:
        """Cut the positions in ``rows`` between chunks, into runs of at least so many rows."""
        ends = [0]
        for end in np.searchsorted(rows, self._ends).tolist():
            if end - ends[-1] >= least and len(rows) - end >= least:
                ends.append(end)
        return np.split(np.arange(len(rows)), ends[1:])

    def on_workers(self, jobs: Iterable[tuple[Callable[[Any], Any], Array]]) -> tuple[Any, ...]:
        """Return what each function makes of its ascending rows, which only a worker gets."""
        dask = import_module("dask")
        take, stack = dask.delayed(_taken), dask.delayed(_stacked)
        return dask.compute(
            *(
                dask.delayed(function)(
                    stack([take(self._chunks[c], within) for c, _, within in self._by_chunk(rows)])
                )
                for function, rows in jobs
            )
        )

    def _chunk(self, number: int) -> Any:
        if self._fetched[0] != number:  # readers take small blocks, one after another
            self._fetched = number, self._chunks[number].compute()
        return self._fetched[1]

    def _by_chunk(self, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each chunk that is needed, the positions in ``rows``, and the rows within it."""
        chunks = np.searchsorted(self._ends, rows, side="right")
        order = np.argsort(chunks, kind="stable")
        needed, starts = np.unique(chunks[order], return_index=True)
        for chunk, positions in zip(needed.tolist(), np.split(order, starts[1:]), strict=True):
            yield chunk, positions, rows[positions] - (self._ends[chunk - 1] if chunk else 0)


def _is_dask_array(X: Any) -> bool:
    return type(X).__module__.startswith("dask.array")


def _is_pandas(chunk: Any) -> bool:
    return is_pandas_like_dataframe(chunk) or is_pandas_like_series(chunk)


def _taken(chunk: Any, rows: Array) -> Any:
    return chunk.iloc[rows] if _is_pandas(chunk) else chunk[rows]


def _stacked(blocks: list[Any]) -> Any:
    if _is_pandas(blocks[0]):
        # Unlike pandas, Dask keeps a categorical type where the chunks differ in their categories.
        return import_module("dask.dataframe.dispatch").concat(blocks)
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def _by_row(chunk: Any) -> Any:
    return chunk.tocsr() if sparse.issparse(chunk) else chunk


def _checked(chunk: Any) -> Any:
    return check_array(chunk, accept_sparse="csr", ensure_min_samples=0, input_name="X")
