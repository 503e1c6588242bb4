"""The design matrix features(X), which only ever exists a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array
from tqdm.auto import tqdm

from .._core.backend import Call
from .._core.rows import RemoteRows, block_slices, take_rows
from .._core.tables import check_rows_kept
from .._sklearn_compat import num_samples
from .._typing import Array, Table
from ..curvature import Streamed, count_buckets, sketch_matrix
from ..features import (
    ProbeCounts,
    RandomReLUFeatures,
    TableFeatures,
    TextFeatures,
    automatic_features,
    column_probes,
    grown,
    is_growing,
    reads_tables,
    shrunk,
    unfrozen,
    warn_of_unmeasured_columns,
    without_owner,
)

_OWN_FEATURES = (RandomReLUFeatures, TableFeatures, TextFeatures)
# A budget: 256 MB in float32. Of a larger call, only the sample that is scored is read twice.
_MAX_HELD_FEATURES = 2**26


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

    def encoded_once(self) -> Self:
        """Hold the features if they are few enough and may be costly, as an encoder's are."""
        is_own = self.features is None or isinstance(unfrozen(self.features), _OWN_FEATURES)
        is_large = len(self.rows) * self.width > _MAX_HELD_FEATURES
        if is_own or is_large or isinstance(self.X, RemoteRows):
            return self
        blocks = [values for _, values in self.blocks()]
        values = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
        return type(self)(values, np.arange(len(self.rows)), None, self.width)

    def _read(self, block: slice) -> Any:
        return apply_features(self.features, take_rows(self.X, self.rows[block]))


# Random numbers that follow one order of the rows, for a reader that takes them in another.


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


# A linear model's Jacobian, which is its centred features, read a block at a time.


@dataclass(frozen=True, eq=False)
class LinearJacobian:
    """The rows √w·(x − mean), so that H = JᵀJ is their scatter."""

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

    @property
    def curvature(self) -> Streamed:
        silent = replace(self.design, progress_label=None)

        def blocks() -> Iterator[tuple[Any, Array]]:
            return ((rows, self.weight[block]) for block, rows in silent.blocks(keep_sparse=True))

        return Streamed(blocks, self.mean)

    def dot(self, vector: Array) -> Array:
        return self.curvature.dot(vector)

    def sketch(
        self, size: int, kind: str, rng: np.random.Generator, extra_row: Array | None = None
    ) -> Array:
        """Return S·J, with ``extra_row`` as one more row of J."""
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


def first_features(setting: Any, call: Call) -> Any:
    """Fit a copy of the transformer, seeding from the call whatever the user left unseeded."""
    if setting is None:
        return None
    if isinstance(setting, str):
        setting = automatic_features(take_rows(call.X, call.rows[:_SAMPLE_ROWS]))
    features, rng = without_owner(clone(setting)), call.rng("features")
    for name, value in features.get_params().items():
        if name.rsplit("__")[-1] == "random_state" and value is None:
            features.set_params(**{name: int(rng.integers(2**31))})
    if is_growing(features):
        return next_features(features, call)
    rows = call.rows[:1] if _looks_at_columns_only(features) else call.rows
    features.fit(_gathered(call.X, rows), call.y_of(slice(len(rows))))
    return next_features(features, call)


def next_features(features: Any, call: Call) -> Any:
    """Show table features every row. An even sample comes first, as that one fixes new units."""
    if not reads_tables(features):
        return features
    blocks = _table_blocks(call.X, len(call.rows))
    if not is_growing(features):
        warn_of_unmeasured_columns(features, (_gathered(call.X, call.rows[b]) for b in blocks))
        return features
    for turn, part in enumerate([slice(None, None, len(blocks))] * (len(blocks) > 1) + blocks):
        X, is_preview = _gathered(call.X, call.rows[part]), len(blocks) > 1 and not turn
        features = grown(features, X, call.weight[part], mix=call.mix, is_preview=is_preview)
    return features


def features_without(features: Any, X: Table, rows: Array, counts: ProbeCounts) -> Any:
    return shrunk(features, (_gathered(X, rows[b]) for b in _table_blocks(X, len(rows))), counts)


def count_probes(features: Any, X: Table, rows: Array, weight: Array) -> ProbeCounts:
    """Return what ``drift_report`` needs of a table's columns."""
    counts = ProbeCounts()
    for block in _table_blocks(X, len(rows)) if reads_tables(features) else ():
        counts += ProbeCounts.of(column_probes(features, _gathered(X, rows[block])), weight[block])
    return counts


def _table_blocks(X: Table, n_rows: int) -> list[slice]:
    step = max(_MAX_CELLS // np.prod(X.shape[1:], dtype=int).clip(1), _SAMPLE_ROWS)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _gathered(X: Table, rows: Array) -> Table:
    is_all = len(rows) == num_samples(X) and not isinstance(X, RemoteRows)
    return X if is_all else take_rows(X, rows)


def _looks_at_columns_only(features: Any) -> bool:
    """Whether one row fits the transformer as well as all, which need not then be gathered."""
    return type(features) in {RandomReLUFeatures, TextFeatures} or (
        type(features) is FunctionTransformer and features.inverse_func is None
    )
