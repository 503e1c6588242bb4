"""Sharing the cores out among the candidates of a blend.

One candidate gains little from a second thread, as its steps are small. So they run side by side.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from ._boosting import lightgbm

_GUARD = threading.Lock()
_holders: list[Any] = []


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
