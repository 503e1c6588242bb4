"""How X becomes features: fitting the transformer, and the design matrix features(X).

That matrix only ever exists a block at a time, so each reader of a ``Design`` transforms X again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array
from tqdm.auto import tqdm

from .._core.backend import Call
from .._core.rows import RemoteRows, block_slices, take_rows
from .._core.tables import as_table, check_rows_kept, records_as_frame
from .._sklearn_compat import num_samples
from .._typing import Array, Table
from ..curvature import Curvature, count_buckets, sketch_matrix
from ..features import (
    ProbeCounts,
    RandomReLUFeatures,
    TableFeatures,
    TextFeatures,
    column_probes,
    grow_features,
    reads_tables,
    table_state,
    unfrozen,
    without_owner,
)
from ..reading import holds_texts

_OWN_FEATURES = (RandomReLUFeatures, TableFeatures, TextFeatures)
# A budget: 256 MB in float32. Of a larger call, only the sample that is scored is read twice.
_MAX_HELD_FEATURES = 2**26


@dataclass(frozen=True, eq=False)
class Design:
    """The features of some rows of X: a matrix of shape (len(rows), width)."""

    X: Table
    rows: Array
    features: Any
    """The fitted transformer, or None if X is taken as it is."""
    width: int
    progress_label: str | None = None

    def read(self, block: slice) -> Any:
        """Return the features of ``rows[block]``, as a float array or a float64 CSR array."""
        X = take_rows(self.X, self.rows[block])
        if self.features is not None:
            values = check_array(self.features.transform(X), "csr", input_name="features(X)")
            X = check_rows_kept(self.features, X, values)
        return sparse.csr_array(X, dtype=np.float64) if sparse.issparse(X) else X

    def blocks(
        self, *, keep_sparse: bool = False, min_width: int = 1
    ) -> Iterator[tuple[slice, Any]]:
        """Yield (positions among ``rows``, their features).

        A reader that will not densify says ``keep_sparse``, and gets larger blocks if
        the features are sparse. One that makes many values of each row says ``min_width``.
        """
        slices = list(block_slices(len(self.rows), max(min_width, self.width)))
        if keep_sparse and len(slices) > 1 and sparse.issparse(self.read(slice(1))):
            slices = list(block_slices(len(self.rows), min_width))
        label = self.progress_label
        for block in tqdm(slices, desc=label, unit="block") if label else slices:
            yield block, self.read(block)

    def map_reduce(
        self, apply: Callable[..., Any], join: Callable[..., Any], *values: Array
    ) -> Any:
        """Run ``apply(design, *values)`` on each chunk of remote rows where it lies, and join."""
        features, width = self.features, self.width  # so that X itself is not sent along

        def of_chunk(X: Table, rows: Array, *values: Array) -> Any:
            return apply(Design(X, rows, features, width), *values)

        return self.X.reduce(self.rows, of_chunk, join, *values)

    def cache_foreign_features(self) -> Self:
        """Hold a foreign transformer's features, which may be costly, if they are few enough."""
        is_own = self.features is None or isinstance(unfrozen(self.features), _OWN_FEATURES)
        is_large = len(self.rows) * self.width > _MAX_HELD_FEATURES
        if is_own or is_large or isinstance(self.X, RemoteRows):
            return self
        blocks = [values for _, values in self.blocks()]
        values = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
        return type(self)(values, np.arange(len(self.rows)), None, self.width)


class RankedDraws:
    """Stands in for a generator. The i-th row to ask gets what the ``ranks[i]``-th would have.

    Remote rows must be read as they lie, and yet get the same sketch as rows in memory.
    """

    def __init__(self, rng: np.random.Generator, ranks: Array) -> None:
        self._rng, self._ranks, self._n_served = rng, ranks, 0
        self._by_rank: Array | None = None

    def random(self, n_rows: int) -> Array:
        if self._by_rank is None:
            self._by_rank = self._rng.random(len(self._ranks))
        return self._by_rank[self._next(n_rows)]

    def standard_normal(self, shape: tuple[int, int]) -> Array:
        """All rows' numbers would not fit in memory, so note where each row's begin."""
        bits, values = self._rng.bit_generator, np.empty(shape)
        if self._by_rank is None:
            self._by_rank = np.empty(len(self._ranks), object)
            for rank in range(len(self._ranks)):
                self._by_rank[rank] = bits.state["state"]["state"]
                self._rng.standard_normal(out=values[0])
        state = dict(bits.state)
        for row, start in zip(values, self._by_rank[self._next(len(values))], strict=True):
            state["state"]["state"] = start
            bits.state = state
            self._rng.standard_normal(out=row)
        return values

    def _next(self, n_rows: int) -> Array:
        self._n_served += n_rows
        return self._ranks[self._n_served - n_rows : self._n_served]


@dataclass(frozen=True, eq=False)
class LinearJacobian(Curvature):
    """A linear model's Jacobian J, whose rows are √w·(x − mean), and their scatter H = JᵀJ.

    Each product reads the rows again, so they may be too many and too wide to sum up. Sparse rows
    stay sparse: the mean is taken off the products, not off the rows.
    """

    design: Design
    weight: Array
    mean: Array
    ranks: Array | None = None
    """Each row's turn to draw random numbers, if that is not the order of reading."""

    @classmethod
    def centred(cls, design: Design, weight: Array) -> Self:
        share = weight / weight.sum()
        parts = (share[block] @ rows for block, rows in design.blocks(keep_sparse=True))
        return cls(design, weight, sum(parts, np.zeros(design.width)))

    def dot(self, vectors: Any) -> Any:
        columns = np.ascontiguousarray(np.atleast_2d(vectors).T)
        offsets = self.mean @ columns
        product, totals = np.zeros_like(columns), np.zeros_like(offsets)
        for block, rows in replace(self.design, progress_label=None).blocks(keep_sparse=True):
            along = (rows @ columns - offsets) * self.weight[block, None]
            product += rows.T @ along
            totals += along.sum(axis=0)
        product -= np.outer(self.mean, totals)
        return product.T.reshape(vectors.shape)

    def diagonal(self) -> Array:
        squares = np.zeros_like(self.mean)
        for block, rows in replace(self.design, progress_label=None).blocks(keep_sparse=True):
            weight = self.weight[block]
            if sparse.issparse(rows):
                squares += weight @ rows.power(2)
                squares += self.mean * (weight.sum() * self.mean - 2 * (weight @ rows))
            else:
                squares += weight @ (rows - self.mean) ** 2
        return np.maximum(squares, 0)

    def sketch(
        self, size: int, kind: str, rng: np.random.Generator, extra_row: Array | None = None
    ) -> Array:
        """Return S·J, of shape (size, width), with ``extra_row`` as one more row of J."""
        buckets = count_buckets(len(self.weight) + 1, size, rng) if kind == "count" else None
        sketch = np.zeros((size, self.design.width))
        if extra_row is not None:
            last = None if buckets is None else buckets[-1:]
            sketch += sketch_matrix(np.ones(1), size, rng, last) @ extra_row
        draws: Any = rng if self.ranks is None else RankedDraws(rng, self.ranks)
        if buckets is not None and self.ranks is not None:
            buckets = buckets[self.ranks]
        for block, rows in self.design.blocks(keep_sparse=True):
            places = None if buckets is None else buckets[block]
            S = sketch_matrix(self.weight[block], size, draws, places)
            if sparse.issparse(rows):
                sketch += S @ rows - np.outer(S.sum(axis=1), self.mean)
            else:
                sketch += S @ (rows - self.mean)
        return sketch


# The ``features`` parameter: fitting it at the first call, and letting table features grow.

_SAMPLE_ROWS = 1000
# Table features take in this many cells at a time.
_MAX_CELLS = 2**23


def fit_features(setting: Any, call: Call) -> Any:
    """Fit a copy of the transformer, seeding from the call whatever the user left unseeded."""
    if setting is None:
        return None
    if isinstance(setting, str):
        sample = as_table(records_as_frame(take_rows(call.X, call.rows[:_SAMPLE_ROWS])))
        setting = TextFeatures() if holds_texts(sample) else TableFeatures()
    features, rng = without_owner(clone(setting)), call.rng("features")
    for name, value in features.get_params().items():
        if name.rsplit("__")[-1] == "random_state" and value is None:
            features.set_params(**{name: int(rng.integers(2**31))})
    if not isinstance(features, TableFeatures):
        # Where one row fits the transformer as well as all do, they need not be gathered.
        is_stateless = type(features) is FunctionTransformer and features.inverse_func is None
        needs_one_row = is_stateless or type(features) in {RandomReLUFeatures, TextFeatures}
        rows = call.rows[:1] if needs_one_row else call.rows
        features.fit(_gather(call.X, rows), call.y_of(slice(len(rows))))
    return update_features(features, call)


def update_features(features: Any, call: Call) -> Any:
    """Return table features that have met the call's rows. Any others stay as they are."""
    if not reads_tables(features):
        return features
    tables = read_tables(call.X, call.rows)
    if not isinstance(features, TableFeatures):  # they are frozen
        table_state(features).encoder.warn_of_unmeasured(X for _, X in tables)
        return features
    if (n_blocks := ceil(len(call.rows) / _rows_per_table(call.X))) > 1:
        # An even sample comes first, as the first rows that a column has fix its units.
        sample, weight = _gather(call.X, call.rows[::n_blocks]), call.weight[::n_blocks]
        features = grow_features(features, sample, weight, call.mix, is_preview=True)
    for block, X in tables:
        features = grow_features(features, X, call.weight[block], call.mix)
    return features


def count_probes(features: Any, X: Table, rows: Array, weight: Array) -> ProbeCounts:
    """Return what ``drift_report`` needs of a table's columns."""
    counts = ProbeCounts()
    for block, table in read_tables(X, rows) if reads_tables(features) else ():
        counts += ProbeCounts.of(column_probes(features, table), weight[block])
    return counts


def read_tables(X: Table, rows: Array) -> Iterator[tuple[slice, Table]]:
    """Yield (positions among ``rows``, those rows of X as they are), in blocks of bounded size."""
    step = _rows_per_table(X)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        yield block, _gather(X, rows[block])


def _rows_per_table(X: Table) -> int:
    return max(_MAX_CELLS // np.prod(X.shape[1:], dtype=int).clip(1), _SAMPLE_ROWS)


def _gather(X: Table, rows: Array) -> Table:
    is_all = len(rows) == num_samples(X) and not isinstance(X, RemoteRows)
    return X if is_all else take_rows(X, rows)
