"""The rules that hold for every table: its totals stay, its lone cells go, and reading is free."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from arrays import arrays_in
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sklearn_cl import ContinualClassifier, ContinualRegressor, load, save

pytestmark = pytest.mark.usefixtures("brief_training")

TARGETS = {
    "normal": lambda rng, signal: 3 * signal + rng.normal(size=len(signal)),
    "skewed": lambda rng, signal: np.exp(signal + rng.normal(5, 1.5, len(signal))),
    "mostly zero": lambda rng, s: (rng.random(len(s)) < 0.06) * rng.lognormal(7 + s / 2, 1),
    "counts": lambda rng, signal: 1.0 * rng.poisson(np.exp(signal / 2)),
    "two classes": lambda rng, signal: signal + rng.normal(size=len(signal)) > 2,
    "many classes": lambda rng, signal: np.round(signal + rng.normal(size=len(signal))).astype(int),
}


def task(rng, n_rows, target, is_weighted, gap_share):
    """No two rows share an amount, a reading, a moment or a reference."""
    X = pd.DataFrame(
        {
            "amount": rng.lognormal(6, 2, n_rows),
            "reading": rng.normal(size=n_rows),
            "age": rng.integers(18, 90, n_rows),
            "town": rng.choice(["Ayr", "Rye", "Ely"], n_rows, p=[0.8, 0.19, 0.01]),
            "moment": pd.to_datetime(rng.uniform(1.7e9, 1.71e9, n_rows), unit="s"),
            "reference": [f"ref{number}z" for number in rng.integers(10**11, size=n_rows)],
        }
    )
    y = TARGETS[target](rng, X["reading"].to_numpy())
    X.loc[0, "amount"] *= 1e4
    weight = rng.lognormal(0, 1, n_rows) if is_weighted else np.ones(n_rows)
    return X.mask(rng.random(X.shape) < gap_share), y, weight


def assert_totals_are_kept(model, tasks):
    kept = model.stand_ins()
    for number, (_, y, weight) in enumerate(tasks):
        is_own = kept.task_id == number
        own = kept.sample_weight[is_own]
        # A few rows' weights and targets are their total, which is so known only to two digits.
        tolerance = 0.02 if len(y) >= 40 else 0.06
        assert own.sum() == pytest.approx(weight.sum(), rel=tolerance)
        if isinstance(model, ContinualRegressor):
            step = own.max() * (y % 1 == 0).all()
            slack = tolerance * weight @ np.abs(y) + step
            assert own @ kept.expected[is_own] == pytest.approx(weight @ y, abs=slack)
            assert own @ kept.y[is_own] == pytest.approx(weight @ y, abs=slack)
            continue
        for place, label in enumerate(model.classes_):
            total = pytest.approx(weight @ (y == label), rel=0.05)
            assert own @ (kept.y[is_own] == label) == total
            assert own @ kept.expected[is_own, place] == total

    fitted = deepcopy(model).refit()
    found = getattr(fitted, "predict_proba", fitted.predict)(kept.X)
    slack = 0.02 * (kept.sample_weight @ np.abs(kept.expected))
    assert np.all(np.abs(kept.sample_weight @ (found - kept.expected)) <= slack + 1e-9)


def assert_no_lone_cell_is_kept(model, path, tasks):
    X, y, weight = (pd.concat(map(pd.DataFrame, part)) for part in zip(*tasks, strict=True))
    seconds = (X["moment"] - pd.Timestamp(0)).dt.total_seconds()
    numbers = np.r_[X["amount"], X["reading"], seconds, y[0], weight[0]]
    numbers = numbers[numbers % 1 > 0]
    for array in arrays_in((model, load(path))):
        assert array.dtype != float or not np.isin(numbers, array).any()
    for data in path.read_bytes(), pickle.dumps(model):
        assert not [text for text in X["reference"].dropna() if text.encode() in data]
        assert not [number for number in numbers[:200].tolist() if repr(number).encode() in data]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    sizes=st.lists(st.sampled_from([1, 2, 7, 39, 40, 90, 400]), min_size=1, max_size=3),
    target=st.sampled_from(list(TARGETS)),
    is_weighted=st.booleans(),
    gap_share=st.sampled_from([0, 0.02, 0.4]),
)
@example(seed=362, sizes=[40], target="normal", is_weighted=False, gap_share=0)
def test_the_rules_hold(tmp_path_factory, seed, sizes, target, is_weighted, gap_share):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("rules") / "model"
    tasks = [task(rng, n_rows, target, is_weighted, gap_share) for n_rows in sizes]
    model = (ContinualClassifier if "classes" in target else ContinualRegressor)(random_state=0)
    for number, (X, y, weight) in enumerate(tasks):
        model.partial_fit(X, y, number, sample_weight=weight)

    before, predictions = pickle.dumps(model), model.predict(X)
    save(model, path, predict_only=True)
    save(model, path)
    assert_totals_are_kept(model, tasks)
    assert_no_lone_cell_is_kept(model, path, tasks)
    assert pickle.dumps(model) == before
    assert_array_equal(pickle.loads(before).predict(X), predictions)
