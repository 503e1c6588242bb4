"""Boosted trees. All calls of LightGBM's training are here."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count
from scipy import sparse
from threadpoolctl import ThreadpoolController

from ..._storage import booster_of, packed_booster, record
from ..._typing import Array
from ...reading import TypedTable
from .. import _tuned
from ._inputs import CLASSES, LABELS, VALUES, Inputs, Targets

_OBJECTIVES = {VALUES: "l2", LABELS: "cross_entropy", CLASSES: "multiclass"}
# With fewer cells, a second thread gains little in training, or in predicting.
_CELLS_TO_TRAIN_IN_THREADS = 2_000_000
_CELLS_TO_PREDICT_IN_THREADS = 50_000


def lightgbm() -> Any:
    """It is loaded on first use, as that takes a second which the ridges' users need not wait."""
    return import_module("lightgbm")


@record("trees_member")
@dataclass(frozen=True, eq=False)
class Trees:
    """Boosted trees, packed as a model stores them."""

    columns: Array
    """The places of the inputs that they read."""
    models: tuple[Array, ...]
    """One for all classes, or one for each target or label."""
    offsets: Array | float = 0.0

    @cached_property
    def boosters(self) -> list[Any]:
        return list(map(booster_of, self.models))

    def scores(self, inputs: Inputs) -> Array:
        return self.offsets + _raw_scores(self.boosters, inputs.values[:, self.columns])

    def contributions(self, inputs: Inputs) -> Array:
        """Return Shapley values, as an array of (rows, outputs, the inputs and then the bags)."""
        values = inputs.values[:, self.columns]
        own = np.hstack([booster.predict(values, pred_contrib=True) for booster in self.boosters])
        own = own.reshape(len(values), -1, len(self.columns) + 1)
        parts = np.zeros((*own.shape[:2], len(inputs.sources) + len(inputs.bags)))
        parts[:, :, self.columns] = own[:, :, :-1]
        return parts


class Boosted(NamedTuple):
    """Trees as they come from training. ``stored`` gives the form that a model keeps."""

    boosters: list[Any]
    columns: Array
    n_rounds: tuple[int, ...]
    """For each booster, the best number on the validation rows, or else all."""
    importance: Array
    """Each input's gain."""
    offsets: Array | float

    def scores(self, inputs: Inputs) -> Array:
        return self.offsets + _raw_scores(self.boosters, inputs.values[:, self.columns])

    def stored(self) -> Trees:
        return Trees(self.columns, tuple(map(packed_booster, self.boosters)), self.offsets)


def _raw_scores(boosters: list[Any], values: Array) -> Array:
    options = {"raw_score": True, "num_threads": int(values.size < _CELLS_TO_PREDICT_IN_THREADS)}
    return np.column_stack([booster.predict(values, **options) for booster in boosters])


def fit_trees(
    inputs: Inputs,
    targets: Targets,
    is_used: Array,
    settings: dict[str, Any],
    n_rounds: int | tuple[int, ...],
    is_validation: Array | None = None,
    start: Array | None = None,
) -> Boosted:
    """Train on the rows that are not for validation, until the others' loss stops falling.

    ``is_used`` marks the inputs to read, and ``settings`` are LightGBM's. If there are scores of
    (rows, outputs) to ``start`` from, the trees give what is to be added to those.
    """
    columns = np.flatnonzero(is_used)
    values, categories = inputs.values[:, columns], np.flatnonzero(inputs.is_category[columns])
    settings = {"objective": _OBJECTIVES[targets.kind], "deterministic": True} | settings
    settings |= {"num_class": targets.n_outputs if targets.kind == CLASSES else 1, "verbosity": -1}
    is_small = values.size < _CELLS_TO_TRAIN_IN_THREADS
    if is_small:
        settings["num_threads"] = 1
    # Summing row by row is a third quicker if a tree reads all columns, but only summing column by
    # column gives the same trees for any number of threads.
    if is_small and "feature_fraction" not in settings:
        settings |= {"force_row_wise": True, "is_enable_sparse": False}
    else:
        settings["force_col_wise"] = True
    if is_validation is not None:
        settings["early_stopping_round"] = _tuned.PATIENCE
        settings["early_stopping_min_delta"] = _tuned.LEAST_GAIN
    rows: Any = slice(None) if is_validation is None else ~is_validation
    metric = None
    offsets: Array | float = 0.0
    if targets.chances is not None:  # LightGBM's own loss for several classes takes only labels
        offsets = targets.baseline()
        settings |= {"objective": _soft_objective(targets.take(rows), offsets), "metric": "None"}
        if is_validation is not None:
            metric = _soft_metric(targets.take(is_validation), offsets)

    # One booster has all classes. Each target or label gets its own.
    boosters, importance = [], np.zeros(len(is_used))
    outputs: list[Any] = [slice(None)] if targets.kind == CLASSES else [*range(targets.n_outputs)]
    for output, count in zip(outputs, np.resize(n_rounds, len(outputs)).tolist(), strict=True):
        y = targets.y if targets.kind == CLASSES else targets.y[:, output].copy()
        data = lightgbm().Dataset(
            values[rows],
            y[rows],
            weight=targets.weight[rows],
            init_score=None if start is None else start[rows, output].copy(),
            categorical_feature=categories.tolist(),
            params=settings,
        )
        held_out = []
        if is_validation is not None:
            own = values[is_validation], y[is_validation], targets.weight[is_validation]
            held_out.append(data.create_valid(*own))
        booster = lightgbm().train(
            settings, data, count, held_out, feval=metric, keep_training_booster=True
        )
        boosters.append(booster)
        importance[columns] += booster.feature_importance("gain")
    counts = tuple(each.best_iteration or each.current_iteration() for each in boosters)
    return Boosted(boosters, columns, counts, importance, offsets)


def _soft_objective(targets: Targets, offsets: Array) -> Callable[..., tuple[Array, Array]]:
    """Return a plain function, as LightGBM would deep-copy any other with all its rows."""
    weight, count = targets.weight.astype(np.float32)[:, None], targets.n_outputs

    def derivatives(scores: Array, _: Any) -> tuple[Array, Array]:
        """Return the gradient of the log loss, and its curvature as LightGBM scales that."""
        chances = np.add(scores, offsets, dtype=np.float32)  # in LightGBM's order, class by class
        np.exp(chances - chances.max(axis=1, keepdims=True), out=chances)
        chances /= chances.sum(axis=1, keepdims=True)
        curvature = chances * (1 - chances) * (weight * count / (count - 1))
        return (chances - targets.ideal_outputs()) * weight, curvature

    return derivatives


def _soft_metric(targets: Targets, offsets: Array) -> Callable[..., tuple[str, float, bool]]:
    def mean_loss(scores: Array, _: Any) -> tuple[str, float, bool]:
        loss, _ = targets.loss(np.add(scores, offsets, dtype=np.float32))
        return "loss", loss / targets.weight.sum(), False

    return mean_loss


def default_lightgbm(table: TypedTable, y: Array, learned: Array, seed: int) -> Array:
    """Return for all rows what LightGBM predicts, as it comes, once it has learned some of them.

    ``y`` has the number of each row's class, or a column of values or booleans for each output.
    """
    X = table.values
    if table.bags:
        X = sparse.csr_matrix(sparse.hstack([X, *(bag.matrix for bag in table.bags)]))
    settings: dict[str, Any] = {"verbosity": -1, "seed": seed, "deterministic": True}
    if y.ndim == 1 and y.max() > 1:
        settings |= {"objective": "multiclass", "num_class": y.max() + 1}
    else:
        settings["objective"] = "l2" if y.dtype.kind == "f" else "binary"
    categories, columns = np.flatnonzero(table.is_category).tolist(), []
    for own in y.reshape(len(y), -1).T:
        data = lightgbm().Dataset(
            X[learned], 1.0 * own[learned], categorical_feature=categories, params=settings
        )
        columns.append(lightgbm().train(settings, data).predict(X))
    outputs = np.column_stack(columns)
    return np.c_[1 - outputs, outputs] if y.ndim == 1 and y.max() <= 1 else outputs


# Threads. One fit gains little from a second, as its steps are small, so fits run side by side.

_GUARD = threading.Lock()
_cores = cache(cpu_count)
_holders: list[Any] = []


@cache
def _libraries() -> Any:
    lightgbm()
    return ThreadpoolController()


def usual_threads() -> int:
    """OpenMP's number follows ``OMP_NUM_THREADS`` and a search's workers."""
    counts = (each["num_threads"] for each in _libraries().select(user_api="openmp").info())
    return max(min(max(counts, default=1), _cores()), 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first to come sets it, and the last lifts it."""
    with _GUARD:
        _holders.append(_holders[0] if _holders else _libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _GUARD:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
