"""Boosted trees. All calls of LightGBM's training are here."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from .._storage import booster_of, packed_booster, record
from .._typing import Array
from . import _tuned
from ._inputs import CLASSES, LABELS, VALUES, Inputs, Targets

_OBJECTIVES = {VALUES: "l2", LABELS: "binary", CLASSES: "multiclass"}
# With fewer cells, a second thread gains little in training, or in predicting.
_CELLS_TO_TRAIN_IN_THREADS = 2_000_000
_CELLS_TO_PREDICT_IN_THREADS = 50_000


def lightgbm() -> Any:
    """It is loaded on first use, as that takes a second which the ridges' users need not wait."""
    return import_module("lightgbm")


@record("trees_member")
@dataclass(frozen=True, eq=False)
class Trees:
    columns: Array
    """The places of the inputs that they read."""
    models: tuple[Array, ...]
    """One for all classes, or one for each target or label."""

    @cached_property
    def boosters(self) -> list[Any]:
        return list(map(booster_of, self.models))

    def scores(self, inputs: Inputs) -> Array:
        return scores_of(self.boosters, inputs.values[:, self.columns])

    def contributions(self, inputs: Inputs) -> Array:
        """Return Shapley values, as an array of (rows, outputs, the inputs and then the bags)."""
        values = inputs.values[:, self.columns]
        own = np.hstack([booster.predict(values, pred_contrib=True) for booster in self.boosters])
        own = own.reshape(len(values), -1, len(self.columns) + 1)
        parts = np.zeros((*own.shape[:2], len(inputs.sources) + len(inputs.bags)))
        parts[:, :, self.columns] = own[:, :, :-1]
        return parts


class Boosted(NamedTuple):
    boosters: list[Any]
    columns: Array
    n_rounds: tuple[int, ...]
    """For each booster, the best number on the validation rows, or else all."""
    importance: Array
    """Each input's gain."""

    def scores(self, inputs: Inputs) -> Array:
        return scores_of(self.boosters, inputs.values[:, self.columns])

    def stored(self) -> Trees:
        return Trees(self.columns, tuple(map(packed_booster, self.boosters)))


def scores_of(boosters: list[Any], values: Array) -> Array:
    options = {"raw_score": True, "num_threads": int(values.size < _CELLS_TO_PREDICT_IN_THREADS)}
    return np.column_stack([booster.predict(values, **options) for booster in boosters])


def boosted(
    inputs: Inputs,
    targets: Targets,
    is_used: Array,
    settings: dict[str, Any],
    n_rounds: int | tuple[int, ...],
    is_validation: Array | None = None,
) -> Boosted:
    """Train on the rows that are not for validation, until the others' loss stops falling."""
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
    rows = slice(None) if is_validation is None else ~is_validation
    boosters, importance = [], np.zeros(len(is_used))
    labels = [targets.y] if targets.kind == CLASSES else targets.y.T
    for y, count in zip(labels, np.resize(n_rounds, len(labels)).tolist(), strict=True):
        data = lightgbm().Dataset(
            values[rows],
            y[rows],
            weight=targets.weight[rows],
            categorical_feature=categories.tolist(),
            params=settings,
        )
        held_out = (
            []
            if is_validation is None
            else [
                data.create_valid(
                    values[is_validation], y[is_validation], targets.weight[is_validation]
                )
            ]
        )
        boosters.append(
            lightgbm().train(settings, data, count, held_out, keep_training_booster=True)
        )
        importance[columns] += boosters[-1].feature_importance("gain")
    counts = tuple(each.best_iteration or each.current_iteration() for each in boosters)
    return Boosted(boosters, columns, counts, importance)


# Sharing the cores out among the candidates of a blend.
#
# One candidate gains little from a second thread, as its steps are small. So they run side by side.

_GUARD = threading.Lock()
_holders: list[Any] = []
_A = TypeVar("_A")
_B = TypeVar("_B")


@cache
def _libraries() -> Any:
    lightgbm()
    return ThreadpoolController()


def usual_threads() -> int:
    """OpenMP's number follows ``OMP_NUM_THREADS`` and a search's workers."""
    counts = (each["num_threads"] for each in _libraries().select(user_api="openmp").info())
    return max(min(max(counts, default=1), _cores()), 1)


@cache
def _cores() -> int:
    return cpu_count(only_physical_cores=False)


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


def side_by_side(
    longer: Callable[[], _A], shorter: Callable[[], _B], has_idle_core: bool
) -> tuple[_A, _B]:
    """The longer job stays in this thread, where an interrupt reaches it."""
    if not has_idle_core:
        return longer(), shorter()
    with one_blas_thread(), ThreadPoolExecutor(1) as pool:
        job = pool.submit(shorter)
        return longer(), job.result()
