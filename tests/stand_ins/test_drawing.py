"""The steps that draw stand-ins, each against a slow and obvious rule, and what they keep."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm, rankdata, zscore
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import make_pipeline

from sklearn_cl import ContinualClassifier, ContinualRegressor
from sklearn_cl.reading import TypedTable
from sklearn_cl.stand_ins import _tuned
from sklearn_cl.stand_ins._rows import Rows
from sklearn_cl.stand_ins.drawing._columns import Domain, smooth_values
from sklearn_cl.stand_ins.drawing._groups import (
    _draw_gaussian,
    _order_within,
    cut_into_groups,
    normal_scores,
)
from sklearn_cl.stand_ins.drawing._targets import deal_classes
from sklearn_cl.stand_ins.drawing._teacher import fit_teacher
from sklearn_cl.stand_ins.keeping._thinning import hardness, thinning_factors
from sklearn_cl.stand_ins.learning import Inputs


def made(X, y, **options):
    """Return the stand-ins of an estimator that takes no time to fit."""
    if np.asarray(y).dtype.kind == "f":
        model = ContinualRegressor(make_pipeline(DummyRegressor()), random_state=0)
    else:
        model = ContinualClassifier(make_pipeline(DummyClassifier()), random_state=0)
    return model.fit(X, y, **options).stand_ins()


def as_rows(X, y):
    names, blank = tuple(map(str, range(X.shape[1]))), (None,) * X.shape[1]
    table = TypedTable(names, X, blank, blank)
    return Rows(table, y[:, None], None, np.ones(len(y)), np.zeros(len(y), int), names)


# Groups


@pytest.mark.parametrize("size", [3, 6, 16])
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


def test_the_quick_sort_equals_the_obvious_one(rng):
    member = np.repeat(np.arange(50), rng.integers(1, 12, 50))
    values = rng.choice(np.float32([-1e30, -2.5, -0.0, 0, 1e-40, 1, 7, np.inf]), len(member))
    assert_array_equal(_order_within(values, member), np.lexsort((values, member)))


def test_normal_scores_share_ties_and_keep_gaps(rng):
    column = rng.integers(6, size=40)
    found = normal_scores(np.c_[np.r_[column, np.nan], np.ones(41)])
    assert_allclose(found[:40, 0], zscore(norm.ppf((rankdata(column) - 0.5) / 40)), atol=1e-6)
    assert np.isnan(found[40, 0])
    assert not found[:, 1].any()


@pytest.mark.parametrize("shape", [(12, 4), (4, 6)])
def test_a_group_is_drawn_with_its_leading_directions_and_its_variances(rng, shape):
    root = rng.normal(size=shape)
    values, vectors = np.linalg.eigh(covariance := root.T @ root)
    expected = vectors[:, -2:] * values[-2:] @ vectors[:, -2:].T
    np.fill_diagonal(expected, np.diag(covariance))
    drawn = _draw_gaussian(root[None].astype(np.float32), 2, 200_000, rng)[0]
    assert_allclose(np.cov(drawn.T), expected, atol=0.02 * covariance.max())


def test_columns_go_on_varying_together(rng):
    X = rng.normal(size=(900, 15))
    X = np.hstack([X, X + 0.1 * rng.normal(size=X.shape)])
    kept = made(X, np.zeros(900, int)).X
    assert np.diag(np.corrcoef(kept.T), 15).min() > 0.75


# Columns


def test_smooth_values_keep_the_distribution_and_the_shared_values_but_no_other(rng):
    real = np.r_[np.zeros(300), np.full(40, 19.99), rng.lognormal(3, 1, 660)]
    drawn = smooth_values(real, 3000, Domain.of(real, 8), 8)
    assert (np.sum(drawn == 0), np.sum(drawn == 19.99)) == (900, 120)
    assert not np.isin(real[340:], drawn).any()
    levels = [0.4, 0.5, 0.75, 0.9]
    assert_allclose(np.quantile(drawn, levels), np.quantile(real, levels), rtol=0.06)
    assert drawn.mean() == pytest.approx(real.mean(), rel=0.03)


def test_each_row_gives_three_stand_ins_and_a_fifth_are_for_validation(rng):
    X = pd.DataFrame(rng.integers(0, 9, (600, 8))).add_prefix("x")
    stand_ins = made(X, rng.integers(0, 2, 600))
    assert_allclose(stand_ins.sample_weight, np.full(1800, 1 / 3), rtol=0.01)
    assert stand_ins.is_validation.mean() == pytest.approx(0.2, abs=0.005)
    kept, real = (each.apply(pd.Series.value_counts).sort_index() for each in (stand_ins.X, X))
    assert_allclose(kept / 3, real, atol=2)


def test_dates_keep_their_place_weekday_hour_and_distances(rng):
    days = pd.bdate_range("2025-01-01", "2025-12-31")
    ordered = rng.choice(days, 900) + pd.to_timedelta(rng.uniform(9, 17, 900), "h")
    X = pd.DataFrame({"ordered": ordered, "x": rng.normal(size=900)})
    X["sent"] = X["ordered"] + pd.to_timedelta(rng.uniform(1, 5, 900), "h")
    X["paid"] = X["ordered"] + pd.to_timedelta(rng.choice([14, 30], 900), "D")
    kept = made(X, X["x"].to_numpy()).X
    assert not kept["ordered"].isin(X["ordered"]).any()
    assert abs(kept["ordered"].mean() - X["ordered"].mean()) < pd.Timedelta("4D")
    assert kept["ordered"].between("2024-12-25", "2026-01-08").all()
    assert (kept["ordered"].dt.day_of_week < 5).mean() > 0.99
    assert kept["ordered"].dt.hour.between(9, 17).all()
    assert (kept["sent"] - kept["ordered"]).between(*pd.to_timedelta(["55min", "305min"])).all()
    assert set((kept["paid"] - kept["ordered"]).dt.round("s").dt.days) == {14, 30}


def test_no_stand_in_is_made_of_one_row(rng):
    X = rng.integers(0, 10, (500, 12))
    shared = (made(X, np.arange(500) % 2).X[:, None] == X).sum(axis=2)
    assert shared.max() <= 9


# Targets


def test_targets_follow_the_cells_and_counts_stay_counts(rng):
    X = rng.normal(size=(1000, 10))
    stand_ins = made(X, np.round(np.clip(2 * X[:, 0] + 2 * X[:, 1], -4, 4)))
    assert set(stand_ins.y) == set(range(-4, 5))
    assert np.corrcoef(stand_ins.y, stand_ins.X[:, 0] + stand_ins.X[:, 1])[0, 1] > 0.9


def test_y_has_the_tasks_noise_where_it_was_and_averages_to_what_is_expected(rng):
    X = rng.uniform(size=(3000, 3))
    y = 4 * X[:, 1] + rng.normal(size=3000) * np.where(X[:, 0] > 0.5, 1, 0.3)
    kept = made(X, y)
    noise, is_noisy = kept.y - kept.expected, kept.X[:, 0] > 0.5
    assert noise[is_noisy].std() == pytest.approx(1, rel=0.15)
    assert noise[~is_noisy].std() == pytest.approx(0.3, abs=0.15)
    assert abs(pd.Series(noise).groupby(pd.qcut(kept.expected, 10).codes).mean()).max() < 0.03


def test_a_target_that_was_mostly_zero_and_never_negative_stays_so(rng):
    X = rng.normal(size=(3000, 3))
    y = (rng.random(3000) < np.where(X[:, 0] > 0, 0.15, 0.03)) * rng.lognormal(6, 1, 3000)
    kept = made(X, y)
    assert min(kept.y.min(), kept.expected.min()) >= 0
    assert np.mean(kept.y == 0) == pytest.approx(np.mean(y == 0), abs=0.03)
    assert kept.y[kept.X[:, 0] > 0].mean() > 2 * kept.y[kept.X[:, 0] < 0].mean()


def test_classes_are_dealt_as_their_chances_say(rng):
    chances, weight = rng.dirichlet([1, 2, 0.2], 3000), rng.uniform(0.5, 2, 3000)
    dealt = np.eye(3)[deal_classes(chances, weight, rng)]
    assert_allclose(weight @ dealt, weight @ chances, atol=2)
    for own, wanted in zip(dealt.T, chances.T, strict=True):
        runs = np.argsort(wanted).reshape(5, -1)
        assert_allclose(own[runs].mean(axis=1), wanted[runs].mean(axis=1), atol=0.03)


def test_labels_keep_their_shares_and_go_together(rng):
    X, hidden = rng.normal(size=(1500, 3)), rng.normal(size=1500)
    y = np.c_[X[:, 0] + hidden > 1, X[:, 1] + hidden > 0, X[:, 2] > 2].astype(int)
    kept = made(X, y)
    assert_allclose(kept.y.mean(axis=0), y.mean(axis=0), rtol=0.02)
    assert_allclose(kept.expected.mean(axis=0), y.mean(axis=0), rtol=0.02)
    assert np.corrcoef(kept.y.T)[0, 1] > 0.3 * np.corrcoef(y.T)[0, 1]


def test_a_weight_stays_with_its_target(rng):
    X, is_wrong = rng.normal(size=(600, 2)), np.arange(600) % 2 == 0
    stand_ins = made(X, X[:, 0] + 50 * is_wrong, sample_weight=np.where(is_wrong, 1e-6, 1))
    assert abs(np.average(stand_ins.y, weights=stand_ins.sample_weight)) < 0.2


@pytest.mark.parametrize("kind", [ContinualClassifier, ContinualRegressor])
@pytest.mark.parametrize("case", ["constant y", "no usable column", "one heavy row", "wide"])
def test_a_task_that_no_teacher_can_learn_is_ordinary_input(rng, kind, case):
    X = pd.DataFrame(rng.normal(size=(60, 200 if case == "wide" else 3))).add_prefix("x")
    y = np.ones(60) if case == "constant y" else np.arange(60) % 2.0
    if case == "no usable column":
        X = pd.DataFrame({"same": 1.0, "gaps": np.nan, "id": [f"n{n}" for n in range(60)]})
    weight = np.r_[np.full(59, 1e-12), 1] if case == "one heavy row" else np.ones(60)
    model = kind(random_state=0).fit(X, y, sample_weight=weight)
    found = model.predict(X) if kind is ContinualRegressor else model.predict_proba(X)[:, -1]
    mean = np.average(y, weights=weight)
    assert np.average(found, weights=weight) == pytest.approx(mean, abs=0.1)


# Rare facts


@pytest.mark.parametrize("size", [1, 2])
def test_a_class_of_a_row_or_two_keeps_its_share_and_its_telling_cell_alone(rng, size):
    X = rng.integers(0, 40, (600, 12)).astype(float)
    X[:size, 3] = 987.654
    kept = made(X, (np.arange(600) < size).astype(int))
    small = kept.X[kept.y == 1]
    assert kept.sample_weight[kept.y == 1].sum() == pytest.approx(size)
    assert_allclose(small[:, 3], 987.654, rtol=0.02)
    assert not (small[:, 3] == 987.654).any()
    assert (small[:, None] == X[:size]).sum(axis=2).max() <= 3


def test_a_class_of_under_a_group_keeps_its_mean(rng):
    X, y = rng.normal(size=(600, 6)), (np.arange(600) < 7).astype(int)
    X[:7] += [1, -1, 1, -1, 1, -1]
    kept = made(X, y)
    assert_allclose(kept.X[kept.y == 1].mean(axis=0), X[:7].mean(axis=0), atol=0.15)


def test_a_rare_flag_keeps_its_share_and_its_effect(rng):
    X = np.c_[rng.normal(size=(1000, 3)), np.arange(1000) < 2]
    kept = made(X, X[:, 0] + 40 * X[:, 3] + rng.normal(size=1000))
    has_flag = kept.X[:, 3] == 1
    assert kept.sample_weight[has_flag].sum() == pytest.approx(2)
    assert_allclose(kept.expected[has_flag] - kept.X[has_flag, 0], 40, atol=3)
    assert kept.expected[~has_flag].max() < 6


# Samples


def test_thinning_keeps_the_limit_the_rare_strata_and_the_weight(rng):
    strata = np.repeat([0, 1, 2], [5000, 900, 30])
    factors = thinning_factors(strata, np.ones(len(strata)), 1000, rng)
    assert_allclose(np.bincount(strata, factors > 0), [485, 485, 30], atol=1)
    assert np.count_nonzero(factors) == 1000
    assert_allclose(np.bincount(strata, factors), [5000, 900, 30], rtol=0.01)


def test_small_models_sample_all_of_a_task_whose_equal_rows_lie_together(monkeypatch):
    monkeypatch.setattr(_tuned, "TEACHER_ROWS", 300)
    monkeypatch.setattr(_tuned, "ROWS_FOR_HARDNESS", 300)
    x = np.repeat([0.0, 1, 2, 3], 500)
    rows = as_rows(x[:, None], x % 2)
    inputs = Inputs.of(rows.table)
    assert_allclose(fit_teacher(inputs, rows.y, rows.weight, 0).predict(inputs), rows.y, atol=0.01)
    assert np.ptp(hardness(rows)) == 0


def test_that_sample_finds_the_column_of_a_rare_class(monkeypatch, rng):
    monkeypatch.setattr(_tuned, "TEACHER_ROWS", 100)
    X, y = rng.normal(size=(3000, 4)), np.zeros(3000, int)
    X[1:25, 2], y[1:25] = 9, 1
    rows = replace(as_rows(X, y), y=y)
    importance = fit_teacher(Inputs.of(rows.table), y, rows.weight, 0).importance
    assert importance[2] > 0.9 * importance.sum() > 0
