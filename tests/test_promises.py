"""Promises of the README that no test of a single part would see broken."""

import gc
import sys
import weakref
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd
import pytest
from budgets import brief_stand_ins
from lightgbm import LGBMRegressor
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor

from sklearn_cl import ContinualRegressor

TOWNS = {"Ayr": 0, "Rye": 1, "Ely": -1, "Hull": 2}


def month(number, n_rows):
    """Each month has older customers and one more town. No line fits y."""
    rng = np.random.default_rng([number, n_rows])
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["age", "paid", "owed"])
    X["age"] += number
    X["town"] = rng.choice(list(TOWNS)[: number + 2], n_rows)
    y = np.sin(X["age"]) + X["town"].map(TOWNS) + 2 * (X["paid"] * X["owed"] > 0)
    return X, y.to_numpy() + rng.normal(0, 0.3, n_rows)


def test_stand_ins_are_about_as_accurate_as_a_refit_on_all_rows():
    def pooled(n_rows):
        frames, targets = zip(*(month(number, n_rows) for number in range(3)), strict=True)
        return pd.concat(frames).astype({"town": "category"}), np.concatenate(targets)

    model, (X, y) = ContinualRegressor(random_state=0), pooled(1000)
    for number in range(3):
        model.partial_fit(*month(number, 400), number)
    refitted = LGBMRegressor(n_jobs=1, verbose=-1).fit(*pooled(400))
    assert r2_score(y, model.predict(X)) > r2_score(y, refitted.predict(X)) - 0.03
    # The late towns are known by name, and not only through the means of unnamed categories.
    assert set(TOWNS) <= set(model.stand_ins().X["town"])


def numbers_in_memory(model):
    """Return the floats in all arrays that the model or any global of the library refers to."""
    waiting = [model, *(m for name, m in sys.modules.items() if name.startswith("sklearn_cl"))]
    seen, found = set(), []
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, np.ndarray):  # whose contents the collector does not list
            found += [each.ravel()] if each.dtype == float else []
            waiting += [each.base, *each.flat] if each.dtype == object else [each.base]
        elif isinstance(each, ModuleType | type | FunctionType):
            home = each.__name__ if isinstance(each, ModuleType) else str(each.__module__)
            waiting += gc.get_referents(each) if home.startswith("sklearn_cl") else []
        else:
            waiting += gc.get_referents(each)
    return np.concatenate(found)


@pytest.mark.parametrize("estimator", [None, KNeighborsRegressor()], ids=["default", "neighbours"])
def test_no_row_stays_in_memory_after_a_call(estimator):
    model = ContinualRegressor(estimator, random_state=0)
    for number, n_rows in enumerate([300, 5, 60]):
        X, y = month(number, n_rows)
        cells, frame = np.r_[X["age"], X["paid"], X["owed"], y], weakref.ref(X)
        with brief_stand_ins():
            model.partial_fit(X, y, number).predict(X)
        assert np.isin(cells, numbers_in_memory([model, X, y])).all(), "the search misses rows"
        del X
        assert not np.isin(cells, numbers_in_memory(model)).any()
        if frame() is not None:
            gc.collect()
        assert frame() is None
