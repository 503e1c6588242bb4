"""The steps that make stand-ins, each against a slow and obvious rule."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata, zscore
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import make_pipeline

from sklearn_cl import ContinualClassifier, ContinualRegressor
from sklearn_cl.reading import TypedTable
from sklearn_cl.stand_ins import _tuned
from sklearn_cl.stand_ins._borrowing import for_remainder
from sklearn_cl.stand_ins._grouping import _order_within, cut_into_groups, ranks
from sklearn_cl.stand_ins._pooling import _pooled_dates, pooled
from sklearn_cl.stand_ins._rows import Rows
from sklearn_cl.stand_ins._shuffling import Groups
from sklearn_cl.stand_ins._store import hardness, thinning_factors
from sklearn_cl.stand_ins._task_model import task_model

NUMBERS = st.one_of(st.integers(-8, 8), st.floats(-1e6, 1e6), st.floats(-1e100, 1e100))


def made(X, y, **options):
    """Return the stand-ins of an estimator that takes no time to fit."""
    is_number = np.asarray(y).dtype.kind == "f"
    kind, last = (
        (ContinualRegressor, DummyRegressor)
        if is_number
        else (ContinualClassifier, DummyClassifier)
    )
    return kind(make_pipeline(last()), random_state=0).fit(X, y, **options).stand_ins()


@given(st.lists(st.tuples(NUMBERS, st.integers(0, 2)), min_size=1, max_size=60), st.booleans())
def test_pools_hide_every_lone_value_and_keep_the_shared(pairs, keeps_mean):
    values, groups = np.array([v for v, _ in pairs], float), np.array([g for _, g in pairs])
    result = pooled(values, groups, keeps_mean=keeps_mean)
    for group in set(groups):
        before, after = values[groups == group], result[groups == group]
        if len(before) < 3:
            assert np.isnan(after).all()
            continue
        old, new = Counter(before), Counter(after)
        assert min(new.values()) >= 3
        assert not [value for value in new if 0 < old[value] < 3]
        assert all(a == b for a, b in zip(before, after, strict=True) if old[a] >= 3)
        assert (np.diff(after[np.argsort(before)]) >= 0).all()


def test_a_pool_takes_a_round_number_that_an_outlier_does_not_move():
    groups = np.zeros(4, int)
    assert_array_equal(pooled(np.array([1231.7, 1248.2, 1259.9, 9e9]), groups), [1250] * 4)
    assert_array_equal(pooled(np.array([41.0, 42, 43, 44]), groups), [42.5] * 4)


def test_pooled_targets_keep_their_sum(rng):
    claims = rng.lognormal(0, 2, 400)
    assert_allclose(pooled(claims, np.zeros(400, int), keeps_mean=True).sum(), claims.sum(), 0.02)


@pytest.mark.parametrize("step", ["D", "h", "37min"])
def test_dates_that_all_differ_keep_their_weekday_and_hour(step):
    dates = pd.date_range("2025-01-01", periods=1000, freq=step)
    seconds = (dates - pd.Timestamp(0)).total_seconds().to_numpy()
    hidden = pd.to_datetime(_pooled_dates(seconds), unit="s")
    assert not hidden.isin(dates).any()
    assert_array_equal(hidden.day_of_week, dates.day_of_week)
    assert_array_equal(hidden.hour, dates.hour)
    assert abs(hidden - dates).max() < pd.Timedelta("36D")


@pytest.mark.parametrize("size", [3, 6, 10])
def test_groups_are_small_and_lie_within_their_part(rng, size):
    parts = rng.integers(0, 3, 700)
    points = rng.normal(size=(700, 4)).astype(np.float32) * (parts[:, None] > 0)
    groups = cut_into_groups(points, parts, size, rng)
    counts = Counter(groups)
    assert size <= min(counts.values()) <= max(counts.values()) < 2 * size
    assert len(set(zip(groups, parts, strict=True))) == len(counts)


def test_groups_are_the_clusters_where_there_are_any(rng):
    cluster = np.arange(120) // 6
    points = 100 * cluster[:, None] * [1, 2] + rng.normal(size=(120, 2))
    groups = cut_into_groups(points.astype(np.float32), np.zeros(120, int), 6, rng)
    assert len(set(zip(groups, cluster, strict=True))) == 20


def test_each_row_gives_three_stand_ins_and_a_fifth_are_for_validation(rng):
    X = pd.DataFrame(rng.integers(0, 9, (600, 8))).add_prefix("x")
    y = rng.integers(0, 2, 600)
    stand_ins = made(X, y)
    assert_array_equal(stand_ins.sample_weight, np.full(1800, 1 / 3))
    assert stand_ins.is_validation.mean() == pytest.approx(0.2, abs=0.005)
    for label in 0, 1:  # shuffling keeps each class's cells, but for the few copies drawn again
        kept, real = stand_ins.X[stand_ins.y == label], X[y == label]
        kept, real = (each.apply(pd.Series.value_counts).sort_index() for each in (kept, real))
        assert_allclose(kept / 3, real, atol=2)


def test_the_fold_shares_no_row_with_the_rest(rng):
    """Each trio of rows has a name of its own, whose cells show where those rows went."""
    X = pd.DataFrame(
        {"trio": [f"t{i // 3}" for i in range(600)]}
        | dict(zip("abcdef", rng.normal(size=(6, 600)), strict=True))
    )
    stand_ins = made(X, np.zeros(600, int))
    in_fold = stand_ins.X["trio"][stand_ins.is_validation].value_counts()
    assert np.mean(in_fold % 3 == 0) > 0.95
    assert set(in_fold) >= {0, 3, 6}


def test_columns_go_on_varying_together(rng):
    """Among 30 columns, a plain shuffle within groups would lose most of this."""
    X = rng.normal(size=(900, 15))
    X = np.hstack([X, X + 0.1 * rng.normal(size=X.shape)])
    kept = made(X, np.zeros(900, int)).X
    assert np.diag(np.corrcoef(kept.T), 15).min() > 0.85


def test_targets_follow_the_cells_and_counts_stay_counts(rng):
    X = rng.normal(size=(1000, 10))
    stand_ins = made(X, np.round(np.clip(2 * X[:, 0] + 2 * X[:, 1], -4, 4)))
    assert set(stand_ins.y) == set(range(-4, 5))
    assert np.corrcoef(stand_ins.y, stand_ins.X[:, 0] + stand_ins.X[:, 1])[0, 1] > 0.95


def test_a_weight_stays_with_its_target(rng):
    X, is_wrong = rng.normal(size=(600, 2)), np.arange(600) % 2 == 0
    stand_ins = made(X, X[:, 0] + 50 * is_wrong, sample_weight=np.where(is_wrong, 1e-6, 1))
    assert abs(np.average(stand_ins.y, weights=stand_ins.sample_weight)) < 0.2


def test_no_stand_in_equals_a_unique_row(rng):
    X = pd.DataFrame(rng.integers(0, 6, (500, 5)))
    unique = set(map(tuple, X.drop_duplicates(keep=False).to_numpy()))
    copies = [row for row in map(tuple, made(X, np.arange(500) % 2).X.to_numpy()) if row in unique]
    assert len(unique) > 400
    assert len(copies) < 5


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_small_class_gives_at_most_half_the_cells_of_one_row(rng, size):
    X = rng.integers(0, 40, (600, 12))
    stand_ins = made(X, (np.arange(600) < size).astype(int))
    small = stand_ins.X[stand_ins.y == 1]
    shared = (small[:, None] == X[:size]).sum(axis=2)
    assert len(small) == 3 * size
    assert 2 <= shared.max() <= 6 + 1  # one more may agree by chance
    assert shared.max(axis=1).min() <= 6


def test_thinning_keeps_the_limit_the_rare_strata_and_the_weight(rng):
    strata = np.repeat([0, 1, 2], [5000, 900, 30])
    factors = thinning_factors(strata, np.ones(len(strata)), 1000, rng)
    assert_allclose(np.bincount(strata, factors > 0), [485, 485, 30], atol=1)
    assert np.count_nonzero(factors) == 1000
    assert_allclose(np.bincount(strata, factors), [5000, 900, 30], rtol=0.01)


def test_quick_sorts_equal_the_obvious_ones():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 12, 50)
    member = np.repeat(np.arange(50), sizes)
    values = rng.choice(np.float32([-1e30, -2.5, -0.0, 0, 1e-40, 1, 7, np.inf]), len(member))
    expected = np.lexsort((values, member))
    assert_array_equal(_order_within(values, member), expected)
    assert_array_equal(Groups.of(member, 0 * member).order(values), expected)


def test_ranks_share_ties_and_put_gaps_first():
    columns = np.random.default_rng(0).integers(6, size=(40, 2))
    found = ranks(np.c_[np.where(columns, columns, np.nan), np.ones(40)])
    assert_allclose(found, np.c_[zscore(rankdata(columns, axis=0)), np.zeros(40)], atol=1e-6)


def as_rows(X, y):
    names, blank = tuple(map(str, range(X.shape[1]))), (None,) * X.shape[1]
    table = TypedTable(names, X, blank, blank)
    return Rows(table, y[:, None], None, np.ones(len(y)), np.zeros(len(y), int), names)


def test_small_models_sample_all_of_a_task_whose_equal_rows_lie_together(monkeypatch):
    monkeypatch.setattr(_tuned, "TASK_ROWS", 300)
    x = np.repeat([0.0, 1, 2, 3], 500)
    rows = as_rows(x[:, None], x % 2)
    assert np.abs(task_model(rows).residuals).max() < 0.01
    assert np.ptp(hardness(rows)) == 0


def test_that_sample_finds_the_column_of_a_rare_class(monkeypatch, rng):
    monkeypatch.setattr(_tuned, "TASK_ROWS", 100)
    X, y = rng.normal(size=(3000, 4)), np.zeros(3000, int)
    X[1:25, 2], y[1:25] = 9, 1
    model = task_model(replace(as_rows(X, y), y=y, classes=np.arange(2)))
    assert model.importance[2] > 0.99 * model.importance.sum() > 0


def test_borrowing_leaves_the_rows_that_wait_alone(rng):
    X = rng.normal(size=(33, 4))
    few = as_rows(X[30:].copy(), X[30:, 0])
    batch = for_remainder(few, as_rows(X[:30], X[:30, 0]), group_size=6, seed=0)
    assert_array_equal(few.table.values, X[30:])
    assert np.isin(batch.pooled_values, X[:30]).all()
