"""Ids predict through their running means, and are never kept."""

import pickle
import uuid
from copy import copy
from functools import cache
from unittest.mock import patch

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from arrays import arrays_in
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_cl import ContinualClassifier, ContinualRegressor, load, merge, save
from sklearn_cl.stand_ins import _tuned, typed_query
from sklearn_cl.stand_ins._queries import current_means
from sklearn_cl.stand_ins._rows import MeanColumn
from sklearn_cl.stand_ins.drawing._people import among_many_people

pytestmark = pytest.mark.usefixtures("brief_training")

BOOSTING = {"n_estimators": 30, "learning_rate": 0.3, "n_jobs": 1, "verbose": -1}
EFFECTS = np.random.default_rng(99).normal(size=(3000, 2))


def month(seed, n_shops=300, n_rows=900):
    """Shops account for four fifths of the variance."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(n_shops, size=n_rows)
    X = pd.DataFrame({"shop": [f"s{each}" for each in shop], "x": rng.normal(size=n_rows)})
    return X, 2 * EFFECTS[shop, 0] + X["x"].to_numpy() * 0.8 + 0.5 * rng.normal(size=n_rows)


def linear(**settings):
    return ContinualRegressor(LinearRegression(), random_state=0, **settings)


def learned(model, seeds=range(4), rows=month):
    for seed in seeds:
        model.partial_fit(*rows(seed), seed)
    return model


@cache
def _after(months):
    return learned(after(*months[:-1]), months[-1:]) if months else linear()


def after(*months):
    """Return a copy of a linear model that has learned these months, which is fitted only once."""
    return copy(_after(months))


def means(model, X):
    table = typed_query(model, X)
    return table.values[:, MeanColumn.mask(table)]


def stored(model, folder, **options):
    save(model, folder / "model", **options)
    return (folder / "model").read_bytes()


# Which columns hold ids

SERIALS = np.random.default_rng(0).integers(10**15, size=40)
KINDS = {
    "e-mail": [f"Ann.{each}@mail.example" for each in range(40)],
    "uuid": [str(uuid.UUID(int=int(each) ** 2)) for each in SERIALS],
    "phone": [f"+44 7700 {each % 10**6:06}" for each in SERIALS],
    "phone in brackets": [f"(212) 555-{each % 10**4:04}" for each in SERIALS],
    "phone with a zero": [f"07700{each % 10**6:06}" for each in SERIALS],
    "phone as an integer": 447 * 10**9 + SERIALS % 10**9,
    "card": [f"4929 {e % 10**4:04} {e // 7 % 10**4:04} {e // 9 % 10**4:04}" for e in SERIALS],
    "card as digits": [str(4 * 10**15 + each) for each in SERIALS],
    "card as an integer": 4 * 10**15 + SERIALS,
    "iban": [f"GB29 NWBK 6016 {each % 10**4:04} 9268 19" for each in SERIALS],
    "account": [f"ACC-{each % 10**8:08}" for each in SERIALS],
    "account as an integer": 31_000_000 + SERIALS % 10**6,
    "accounts in a row": 10**9 + 1 + np.arange(40),
}


@pytest.mark.parametrize("rows_each", [1, 3, 12, 50])
def test_planted_ids_are_nowhere(rows_each, tmp_path):
    X = pd.DataFrame(KINDS).loc[np.arange(40).repeat(rows_each)].reset_index(drop=True)
    rng, model = np.random.default_rng(0), ContinualClassifier(random_state=0)
    for task in range(3 if rows_each < 10 else 2):  # the ids of few rows are summed only later
        model.partial_fit(X.assign(x=rng.normal(size=len(X))), rng.random(len(X)) < 0.4, task)
    unnoticed = {name for name, kind in model.column_kinds_.items() if kind != "id"}
    assert unnoticed == ({"x", "account as an integer"} if rows_each == 1 else {"x"})

    kept = model.stand_ins()
    cells = ",".join(column.drop_duplicates().to_csv(index=False) for _, column in kept.X.items())
    blobs = [stored(model, tmp_path, predict_only=each) for each in (True, False)]
    blobs += [pickle.dumps(model), pickle.dumps(kept), cells.encode()]
    numbers = X.select_dtypes("number").to_numpy().ravel()
    secrets = {str(cell).encode() for cell in X.to_numpy().ravel()}
    secrets |= {each.lower().replace(b" ", b"") for each in secrets}
    secrets |= {each.tobytes() for each in (*numbers, *numbers.astype(float))}
    assert [secret for secret in secrets for blob in blobs if secret in blob] == []
    for array in arrays_in(load(tmp_path / "model")):
        assert array.dtype.kind not in "iuf" or not np.isin(numbers, array).any()


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (1_700_000_000 + SERIALS % 10**7, "number"),  # Unix times
        (1_700_000_000_000 + SERIALS % 10**10, "number"),
        (20250101 + SERIALS % 28, "number"),
        (np.round(np.exp(np.linspace(14, 22, 40))), "number"),  # revenues
        (10**7 + SERIALS % 9000 * 10**4, "number"),  # prices
        (10**8 + SERIALS / 10**8, "number"),
        ([f"{12_000_000 + each % 10**6:,}.50".replace(",", " ") for each in SERIALS], "number"),
        ([f"2025-01-{each % 28 + 1:02}" for each in SERIALS], "date"),
        ([f"{each % 3 + 1}0000-{each % 3 + 1}9999" for each in SERIALS], "category"),
        ([f"202{each % 3}-202{each % 3 + 1}" for each in SERIALS], "category"),
    ],
)
def test_amounts_times_and_ranges_are_no_ids(values, kind):
    X = pd.DataFrame({"cell": np.repeat(values, 3)})
    assert linear().fit(X, np.arange(120)).column_kinds_ == {"cell": kind}


@pytest.mark.parametrize(("ending", "kind"), [("", "category"), (" 1234", "id")])
def test_a_long_masked_cell_is_read_at_once(ending, kind):
    X = pd.DataFrame({"cell": ["*" * 200 + ending] * 50})
    assert linear().fit(X, np.arange(50)).column_kinds_ == {"cell": kind}


def test_an_address_among_ordinary_categories_is_not_named():
    X = pd.DataFrame({"contact": ["none", "post", "call", "ann@mail.example"] * 50})
    model = ContinualRegressor(random_state=0).fit(X, np.arange(200) % 4)
    assert model.column_kinds_ == {"contact": "category"}
    assert set(model.stand_ins().X["contact"]) == {"none", "post", "call", "rare"}
    assert model.predict(X[3:4]) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(("n_rows", "is_named"), [(9, False), (10, True)])
def test_a_category_needs_ten_rows_for_a_name(n_rows, is_named):
    X = pd.DataFrame({"town": ["Ayr"] * 200 + ["Zell"] * n_rows})
    assert (b"Zell" in pickle.dumps(linear().fit(X, np.arange(len(X))))) == is_named


def test_categories_that_turn_out_to_be_ids_lose_their_names_and_keep_their_effect():
    model = linear().partial_fit(*month(0, n_shops=20), 0)
    assert model.column_kinds_["shop"] == "category"
    assert b"s17" in pickle.dumps(model)
    X, y = month(1)
    is_new = ~X["shop"].isin([f"s{each}" for each in range(20)])
    model.partial_fit(X[is_new], y[is_new], 1)
    assert model.column_kinds_["shop"] == "id"
    assert b"s17" not in pickle.dumps(model)
    assert model.score(*month(2, n_shops=20)) > 0.85


def test_hundreds_of_values_over_many_small_calls_are_ids():
    model = learned(linear(), range(20), lambda seed: month(seed, n_rows=30))
    assert model.column_kinds_["shop"] == "id"


@pytest.mark.parametrize("has_classes", [False, True])
def test_amounts_that_look_like_accounts_get_a_warning(has_classes, rng):
    numbers = rng.integers(12_000_000, 90_000_000, 40)
    region = rng.integers(40, size=300)
    X = pd.DataFrame({"people": numbers[region]})

    def fit(y, **settings):
        if has_classes:
            return ContinualClassifier(LogisticRegression(), **settings).fit(X, y > np.median(y))
        return linear(**settings).fit(X, y)

    with pytest.warns(UserWarning, match="'people' is read as ids.*divide them") as caught:
        fit(X["people"] / 1e6)
    assert caught[0].filename == __file__
    # Real accounts differ too, but not by the size of their numbers.
    assert fit(EFFECTS[region, 0]).column_kinds_ == {"people": "id"}
    assert fit(X["people"] / 1e6, id_columns=["people"]).column_kinds_ == {"people": "id"}


def test_a_misspelt_column_to_erase_gets_a_warning_at_every_call():
    model = linear().partial_fit(*month(0), 0).set_params(ignore_columns=["SHOP"])
    for call in model.refit, lambda: model.partial_fit(*month(1), 1):
        with pytest.warns(UserWarning, match="'SHOP' is listed in ignore_columns.*mean 'shop'"):
            call()


def test_an_unknown_id_column_is_refused():
    with pytest.raises(ValueError, match=r"id_columns lists 'shops'.*Did you mean 'shop'"):
        linear(id_columns=["shops"]).fit(*month(0))
    model = after(0)
    state = model.set_params(id_columns="till")._state
    for call in model.refit, lambda: model.partial_fit(*month(1), 1):
        with pytest.raises(ValueError, match="id_columns lists 'till'"):
            call()
    assert model._state is state


# What the means are


def test_means_match_a_plain_computation():
    model, (X, _) = learned(linear(decay=0.8)), month(9)
    history = pd.concat(
        frame.assign(z=(y - y.mean()) / y.std(), age=3 - seed)
        for seed, (frame, y) in enumerate(map(month, range(4)))
    )
    # A value of one row is summed only once such values have been seen to come back.
    is_lone = history.groupby(["age", "shop"])["z"].transform("size") == 1
    history = history[~(is_lone & (history["age"] == 3))]
    prior = current_means(model._state)[0].prior
    assert prior == pytest.approx((0.8**2 + 0.5**2) / 4, rel=0.3)
    for found, decay in zip(means(model, X).T, (0.8, _tuned.DECAY_OF_RECENT), strict=True):
        weight = decay ** history["age"]
        sums = history.assign(z=history["z"] * weight, n=weight).groupby("shop")[["z", "n"]].sum()
        wanted = X["shop"].map(sums["z"] / (sums["n"] + prior)).fillna(0)
        # Sums are rounded, and a hash in a thousand collides.
        assert np.quantile(np.abs(found - wanted), 0.99) < 0.04


def test_a_rows_own_target_is_not_in_its_mean():
    rng = np.random.default_rng(0)
    model = learned(linear(), range(3), lambda seed: (month(seed)[0], rng.normal(size=900)))
    kept = model.stand_ins()
    for task in range(3):
        own = kept.task_id == task
        assert abs(np.corrcoef(kept.X["shop mean"][own], kept.y[own])[0, 1]) < 0.15


def test_strangers_and_gaps_get_the_overall_mean():
    model = after(0, 1, 2, 3)
    X = pd.DataFrame({"shop": ["never met", None], "x": 0})
    assert_array_equal(means(model, X), 0)
    assert model.predict(X) == pytest.approx([2 * EFFECTS[:300, 0].mean()] * 2, abs=0.2)


def test_the_order_and_the_types_of_the_rows_have_no_say():
    def retyped(seed, convert):
        X, y = month(seed)
        order = np.random.default_rng(len(convert.__name__)).permutation(len(X))
        return X.assign(shop=X["shop"].str[1:].astype(int).astype(convert)).iloc[order], y[order]

    models = [
        learned(linear(id_columns="shop"), range(2), lambda seed, c=convert: retyped(seed, c))
        for convert in (int, str, float)
    ]
    for model in models:
        assert_allclose(model.predict(retyped(5, int)[0]), models[0].predict(retyped(5, int)[0]))
        assert model.score(*retyped(5, str)) > 0.8


PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough"),
    LinearRegression(),
)


@pytest.mark.parametrize("estimator", [None, LGBMRegressor(**BOOSTING), PIPELINE])
def test_ids_predict_and_are_explained_and_served(estimator, tmp_path):
    model, (X, y) = learned(ContinualRegressor(estimator, random_state=0)), month(9)
    assert model.score(X, y) > 0.85
    assert list(model.stand_ins().X) == ["shop", "x", "shop mean", "shop recent mean"]
    reasons = model.explain(X[:30])
    assert list(reasons) == ["shop", "x", "baseline"]
    assert reasons["baseline"].std() < 1e-3
    assert model.feature_importances_[0] > 0.6
    assert model.history_[-1]["score"] > 0.8
    assert not model.drift_report(X, y).drifted
    for predict_only in False, estimator is not PIPELINE:
        stored(model, tmp_path, predict_only=predict_only)
        assert_allclose(load(tmp_path / "model").predict(X), model.predict(X))


def test_an_array_gets_its_means_as_last_columns():
    def rows(seed):
        X, y = month(seed)
        return np.c_[X["shop"].str[1:].astype(int), X["x"]], y

    model = learned(linear(id_columns=[0]), rows=rows)
    assert model.score(*rows(9)) > 0.88


@pytest.mark.parametrize("as_given", [pd.DataFrame, np.asarray])
def test_a_model_reads_the_means_of_its_own_stand_ins(as_given):
    model = ContinualRegressor(random_state=0)
    learned(model, range(2), lambda seed: (as_given(month(seed)[0]), month(seed)[1]))
    kept = model.stand_ins()
    assert model.score(kept.X, kept.expected) > 0.9


def test_a_table_of_nothing_but_ids():
    def rows(seed):
        a, b = np.random.default_rng(seed).integers(250, size=(2, 1500))
        return pd.DataFrame({"a": a, "b": b}), EFFECTS[a, 0] + EFFECTS[b, 1]

    model = ContinualRegressor(id_columns=["a", "b"], random_state=0)
    assert learned(model, range(3), rows).score(*rows(9)) > 0.85
    assert model.fit(*rows(0)).score(*rows(9)) > 0.6


@pytest.mark.parametrize("n_classes", [2, 4, 12])
def test_several_classes(n_classes):
    def rows(seed):
        X = month(seed)[0]
        return X, X["shop"].str[1:].astype(int) % n_classes

    model = learned(ContinualClassifier(LogisticRegression(), random_state=0), range(3), rows)
    assert model.score(*rows(9)) > 0.85
    assert model.stand_ins().X.shape[1] == 2 + 2 * {2: 1, 4: 3, 12: 8}[n_classes]


def test_relabelled_classes_keep_their_means():
    def rows(seed, names=("ant", "bee", "cat", "dog")):
        X = month(seed)[0]
        return X, np.array(names)[X["shop"].str[1:].astype(int) % 4]

    model = learned(ContinualClassifier(LogisticRegression(), random_state=0), range(2), rows)
    model.relabel({"bee": "wasp", "cat": "pet", "dog": "pet"})
    assert b"bee" not in pickle.dumps(model)
    model.partial_fit(*rows(2, names := ("ant", "wasp", "pet", "pet")), 2)
    assert model.score(*rows(9, names)) > 0.97


def test_classes_that_come_in_turn_are_not_told_by_their_means():
    X, _ = month(0, n_rows=3000)
    y = np.digitize(X["x"], [-0.5, 0.5])
    model = ContinualClassifier(LGBMClassifier(**BOOSTING), random_state=0)
    assert model.fit(X[:2400], y[:2400], task_id=y[:2400]).score(X[2400:], y[2400:]) > 0.95


def test_several_targets_and_labels():
    def rows(seed):
        X = month(seed)[0]
        return X, EFFECTS[X["shop"].str[1:].astype(int)] * [1, 1000]

    model = learned(linear(), rows=rows)
    assert model.score(*rows(9)) > 0.95
    assert "shop recent mean of 1" in model.stand_ins().X
    labels = ContinualClassifier(LogisticRegression(), random_state=0)
    learned(labels, rows=lambda seed: (rows(seed)[0], 1 * (rows(seed)[1] > 0)))
    assert labels.score(rows(9)[0], 1 * (rows(9)[1] > 0)) > 0.95


def test_light_rows_count_little_in_a_mean():
    model = linear()
    for seed in range(3):
        X, y = month(seed, n_rows=1800)
        is_junk = np.arange(len(y)) % 2 == 0
        model.partial_fit(X, np.where(is_junk, -y, y), seed, sample_weight=1e3 - 999 * is_junk)
    assert model.score(*month(9)) > 0.85


def test_one_row_for_each_store_and_month():
    def rows(seed):
        noise = np.random.default_rng(seed).normal(size=80)
        return pd.DataFrame({"store": [f"no. {i}" for i in range(80)]}), 9 * EFFECTS[:80, 0] + noise

    assert learned(linear(), range(8), rows).score(*rows(9)) > 0.93


def test_values_that_never_come_back_are_not_summed():
    def rows(seed):
        X, y = month(seed, n_rows=2000)
        return X.assign(shop=[f"order {seed}-{i}" for i in X.index]), y

    model = learned(linear(), range(3), rows)
    tallies = model._state.store.sums.tallies
    assert sum(map(len, tallies)) == 0
    assert sum(tally.nbytes for tally in tallies) <= 4 * _tuned.LONE_SAMPLE
    assert "shop mean" not in model.stand_ins().X
    without = learned(linear(ignore_columns="shop"), range(3), rows)
    assert model.memory_bytes_ < 1.05 * without.memory_bytes_


# Keeping them


def test_forgetting_leaves_none_of_a_tasks_sums(tmp_path):
    X, y = month(7)
    strangers = X.assign(shop=X["shop"] + "b")
    model = after(0).partial_fit(strangers, y, "other")
    assert np.mean(means(model, strangers) != 0) > 0.8
    learned(model, [1]).forget("other")
    stored(model, tmp_path)
    assert np.mean(means(load(tmp_path / "model"), strangers) != 0) < 0.01
    sizes = (list(map(len, m._state.store.sums.tallies)) for m in (model, after(0, 1)))
    assert next(sizes) == next(sizes)


def test_a_wild_month_spoils_no_later_one():
    wild = after(0).partial_fit(month(1)[0], 100 * month(1)[1], 1)
    score = learned(wild, [2, 3, 4]).forget(1).score(*month(9))
    assert score > after(0, 2, 3, 4).score(*month(9)) - 0.01


def test_a_window_drops_old_sums():
    X, y = month(7)
    model = linear(window=2).partial_fit(strangers := X.assign(shop=X["shop"] + "b"), y, "old")
    assert np.mean(means(learned(model, [0]), strangers) != 0) > 0.8
    assert np.mean(means(learned(model, [1]), strangers) != 0) < 0.01


def test_an_earlier_stage_has_only_the_earlier_sums():
    X, _ = month(9)
    stages = list(after(0, 1, 2).staged_predict(X))
    assert_allclose(stages[1], after(0, 1).predict(X))


def test_merged_sites_pool_their_sums():
    sites = [after(0, 1), after(2, 3)]
    scores = [model.score(*month(9)) for model in (*sites, merge(sites))]
    assert scores[-1] > max(*scores[:2], 0.88)


def test_dask_sums_on_its_workers():
    model = linear()
    with patch.object(_tuned, "ROWS_OF_PIECE", 900):
        for seed in range(2):
            X, y = month(seed, n_rows=1800)
            model.partial_fit(dd.from_pandas(X, npartitions=2), y, seed)
    assert len(model._state.store.batches) == 4
    assert model.column_kinds_["shop"] == "id"
    assert model.score(*month(9)) > 0.85


def test_past_the_limit_the_oldest_sums_are_thinned():
    with patch.object(_tuned, "MOST_SUMS", 700):
        model = learned(linear())
    sizes = list(map(len, model._state.store.sums.tallies))
    assert (sizes[0], sum(sizes)) == (0, 700)
    assert sizes[2:] == list(map(len, after(0, 1, 2, 3)._state.store.sums.tallies))[2:]


def test_the_sums_of_small_tasks_are_joined_when_their_stand_ins_are():
    model = learned(linear(), range(40), lambda seed: month(seed, n_shops=50, n_rows=20))
    assert len(model._state.store.sums.tallies) < 20
    assert model.refit().score(*month(99, n_shops=50)) > 0.85


# One customer's rows are one person


def test_what_few_people_share_is_not_kept():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "email": [f"p{each}@mail.example" for each in range(30)],
            "salary": rng.uniform(2e4, 9e4, 30).round(2),
            "job": ["Zookeeper"] * 4 + ["clerk"] * 26,
            "born": pd.Timestamp("1960") + pd.to_timedelta(rng.integers(15_000, size=30), "D"),
        }
    )
    X = people.loc[people.index.repeat(40)]
    model = ContinualRegressor(random_state=0).fit(X, X["salary"] / 7)
    kept = model.stand_ins()
    assert not np.isin(kept.X["salary"], people["salary"]).any()
    assert not np.isin(kept.y, people["salary"] / 7).any()
    assert kept.X["born"].isin(people["born"]).mean() < 0.1
    assert set(kept.X["job"]) == {"clerk", "rare"}


def test_groups_are_dealt_among_five_people_of_their_class(rng):
    person, groups = np.arange(1600) // 40, np.arange(1600) // 16
    strata = person // 20
    dealt = among_many_people(groups, person, strata, rng)
    assert_array_equal(np.bincount(dealt), 16)
    assert_array_equal(dealt // 50, strata)
    assert pd.Series(person).groupby(dealt).nunique().mean() > 5
    assert pd.Series(person).groupby(dealt).agg(np.ptp).max() < 16
    assert_array_equal(among_many_people(groups, np.arange(1600), strata, rng), groups)


# Columns that are listed later


@pytest.mark.parametrize("change", ["refit", "partial_fit"])
def test_a_column_that_is_ignored_later_is_erased(change, tmp_path):
    def rows(seed):
        X, y = month(seed)
        faith = np.where(X["x"] > 0, "Zoroastrian", "none")
        return X.assign(faith=faith, note="a long remark on the weather of today"), y

    model = learned(linear(id_columns="shop", categorical_columns="faith"), range(2), rows)
    assert b"Zoroastrian" in stored(model, tmp_path)
    model.set_params(ignore_columns=["faith", "shop", "note"])
    model.refit() if change == "refit" else model.partial_fit(*rows(2), 2)
    assert b"Zoroastrian" not in stored(model, tmp_path)
    assert list(model.stand_ins().X) == ["x"]
    assert model._state.store.sums.tallies == ()
    assert model.predict(pd.DataFrame({"x": [0, 1]})) @ [-1, 1] == pytest.approx(0.8, abs=0.2)
    with pytest.raises(ValueError, match="may grow, but not shrink"):
        model.set_params(ignore_columns=["shop", "note"]).refit()


def test_a_column_that_is_declared_an_id_later_loses_its_names():
    model = learned(linear(), range(2), lambda seed: month(seed, n_shops=20))
    assert b"s17" not in pickle.dumps(model.set_params(id_columns="shop").refit())
    assert model.score(*month(9, n_shops=20)) > 0.88
