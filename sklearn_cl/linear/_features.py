"""The ``features`` parameter: fitting it at the first call, and letting table features grow."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer

from .._base import Call
from .._utils.remote_rows import RemoteRows
from .._utils.rows import take_rows
from .._utils.sklearn_compat import num_samples
from .._utils.typing import Array, Table
from ..features import (
    ProbeCounts,
    RandomReLUFeatures,
    TextFeatures,
    automatic_features,
    column_probes,
    disowned,
    grown,
    is_growing,
    reads_tables,
    shrunk,
    warn_of_unmeasured_columns,
)

_SAMPLE_ROWS = 1000
# Table features take in this many cells at a time.
_MAX_CELLS = 2**23


def first_features(setting: Any, call: Call) -> Any:
    """Fit a copy of the transformer, seeding from the call whatever the user left unseeded."""
    if setting is None:
        return None
    if isinstance(setting, str):
        setting = automatic_features(take_rows(call.X, call.rows[:_SAMPLE_ROWS]))
    features, rng = disowned(clone(setting)), call.rng("features")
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
