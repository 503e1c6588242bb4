"""Letting a forked child use OpenMP, as under a server that loads a model and then forks.

GNU OpenMP keeps a pool of threads, which a child does not inherit and then waits for without end.
LightGBM, XGBoost, torch and scikit-learn's boosting all use it. So the pool is let go before each
fork, and parent and child each start a new one when they next need it.
"""

import os
import sys
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_PAUSE_SOFT = 1
_without_pause: list[Any] = []


@lru_cache(maxsize=1)
def _openmp_libraries(n_modules: int) -> list[Any]:
    """The search is slow, and only an import brings a new library, so it waits for one."""
    return ThreadpoolController().select(prefix="libgomp").lib_controllers


def _release_threads() -> None:
    _without_pause.clear()
    for library in _openmp_libraries(len(sys.modules)):
        if hasattr(library.dynlib, "omp_pause_resource_all"):
            library.dynlib.omp_pause_resource_all(_PAUSE_SOFT)
        else:
            _without_pause.append(library)


def _keep_to_one_thread() -> None:
    """Before GCC 9, the pool cannot be let go, and the child has to do without it."""
    for library in _without_pause:
        library.set_num_threads(1)


def allow_forking() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_release_threads, after_in_child=_keep_to_one_thread)
