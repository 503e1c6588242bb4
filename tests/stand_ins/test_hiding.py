"""Values that one row alone has are in no file, no pickle and no table of stand-ins."""

import pickle
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from arrays import arrays_in
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_cl import ContinualClassifier, ContinualRegressor, TaskSequence, load, merge, save
from sklearn_cl.reading import ngram_hashes

pytestmark = pytest.mark.usefixtures("brief_training")

NUMBER, WEIGHT, TARGET = 512.3456789, 1.23456789, 3.14159265
NAME, WORD, DATE = "Zebulon", "xylophonic", pd.Timestamp("2025-01-14 15:09:26")
CODES = [f"code{i}" for i in range(10)]
CLASSIFIERS = [ContinualClassifier(each, random_state=0) for each in (None, KNeighborsClassifier())]
every_classifier = pytest.mark.parametrize("model", CLASSIFIERS, ids=["default", "neighbours"])


def applications(n_rows, seed):
    """Every code is shared, so that only their combination tells a row."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 10, (n_rows, 10)), columns=CODES).assign(
        amount=rng.uniform(0, 1000, n_rows),
        name=rng.choice(["Ann", "Bob"], n_rows),
        day=pd.Timestamp("2025") + pd.to_timedelta(rng.integers(0, 28, n_rows), "D"),
        note=rng.choice(["wants a loan for a new car", "needs money for the old roof"], n_rows),
    )
    return X, np.where(X["amount"] > 500, "high", "low").astype(object)


def planted(X):
    X = X.copy()
    X.loc[0, ["amount", "name", "day", "note"]] = (
        NUMBER,
        NAME,
        DATE,
        f"wants a {WORD} loan for a car",
    )
    return X


def assert_hidden(model, path, numbers=(NUMBER, WEIGHT, TARGET)):
    save(model, path)
    ngram = ngram_hashes([WORD])[1][1]
    seconds = (DATE - pd.Timestamp(0)).total_seconds()
    secrets = [NAME.encode(), NAME.encode("utf-32-le"), WORD.encode(), ngram.tobytes()]
    for number in *numbers, seconds, seconds / 86_400:
        secrets += [
            np.float64(number).tobytes(),
            np.array(number, ">f8").tobytes(),
            repr(number).encode(),
        ]
    stand_ins = model.stand_ins()
    for data in path.read_bytes(), pickle.dumps(model), pickle.dumps(stand_ins):
        assert [secret for secret in secrets if secret in data] == []
    for array in arrays_in((model, load(path), stand_ins)):
        if array.dtype.kind == "f":
            assert not np.isclose(array.reshape(-1, 1), NUMBER, rtol=1e-7, atol=0).any()


def assert_row_is_absent(model, row):
    """No stand-in has nearly all its codes, nor has a row of any stored matrix."""
    codes = row[CODES].to_numpy(float)
    kept = model.stand_ins().X
    tables = [kept[CODES].to_numpy(float) if hasattr(kept, "columns") else kept[:, :10].toarray()]
    stored = getattr(model.estimator_, "_fit_X", None)
    if stored is not None:
        tables.append(stored[:, :10].toarray() if sparse.issparse(stored) else stored[:, :10])
    assert all(0 < (table == codes).sum(axis=1).max() <= 8 for table in tables)


def test_the_search_for_secrets_finds_those_that_many_rows_share(tmp_path):
    X, y = applications(100, 0)
    for column, value in ("amount", NUMBER), ("name", NAME):
        model = clone(CLASSIFIERS[1]).fit(
            X.assign(**{column: X[column].mask(y == "low", value)}), y
        )
        with pytest.raises(AssertionError):
            assert_hidden(model, tmp_path / "model")


@every_classifier
def test_lone_values_and_a_class_of_one_row(model, tmp_path):
    X, y = applications(300, 0)
    X, y[0] = planted(X), "unique"
    model = clone(model).fit(X, y, sample_weight=np.r_[WEIGHT, np.ones(299)])
    assert_hidden(model, tmp_path / "model")
    assert_row_is_absent(model, X.iloc[0])
    assert "unique" in model.classes_
    assert_array_equal(
        model.predict_proba(X[:1]), model.predict_proba(X[:1].assign(name="Quentin"))
    )


@cache
def after_may(model):
    return clone(model).partial_fit(*applications(300, 0), "may")


@every_classifier
@pytest.mark.parametrize("n_rows", [1, 2, 6, 39, 40])
@pytest.mark.parametrize("task", ["may", "june"])
def test_a_small_call(model, n_rows, task, tmp_path):
    model = copy(after_may(model))
    X, y = applications(n_rows, 1)
    model.partial_fit(X := planted(X), y, task, sample_weight=np.r_[WEIGHT, np.ones(n_rows - 1)])
    assert_hidden(model, tmp_path / "model")
    assert_row_is_absent(model, X.iloc[0])
    assert model.stand_ins().sample_weight.sum() == pytest.approx(299 + n_rows + WEIGHT, abs=0.3)


@pytest.mark.parametrize("estimator", [None, KNeighborsRegressor()])
@pytest.mark.parametrize("n_rows", [1, 300])
def test_a_lone_target(estimator, n_rows, tmp_path):
    model, X = ContinualRegressor(estimator, random_state=0), applications(300, 0)[0]
    model.partial_fit(X, X["amount"] / 100, "may")
    X = planted(applications(n_rows, 1)[0])
    model.partial_fit(X, np.r_[TARGET, X["amount"][1:] / 100], "june").predict_interval(X)
    assert_hidden(model, tmp_path / "model")


@pytest.mark.parametrize("n_rows", [1, 2, 3, 9, 19, 39])
@pytest.mark.parametrize("kind", [ContinualClassifier, ContinualRegressor])
def test_a_model_of_very_few_rows(kind, n_rows, tmp_path):
    X, y = applications(n_rows, 0)
    y = y if kind is ContinualClassifier else np.r_[TARGET, X["amount"][1:] / 100]
    model = kind(random_state=0).fit(planted(X), y, sample_weight=np.r_[WEIGHT, [1] * (n_rows - 1)])
    assert_hidden(model, tmp_path / "model")


def test_sites_of_few_rows_are_hidden_once_merged(tmp_path):
    sites = [applications(12, seed) for seed in (0, 1)]
    sites[0] = planted(sites[0][0]), sites[0][1]
    models = [clone(CLASSIFIERS[0]).fit(*site, task_id=n) for n, site in enumerate(sites)]
    assert_hidden(merge(models), tmp_path / "model")


def test_a_task_sequence_keeps_no_snapshot_of_the_first_few_rows(tmp_path):
    X, y = applications(300, 0)
    model = TaskSequence(make_pipeline(FunctionTransformer(), CLASSIFIERS[1]))
    model.fit(planted(X), y, task_id=np.arange(300) > 9)
    assert len(list(model.staged_predict(X))) == 2
    assert_hidden(model, tmp_path / "model")


@every_classifier
def test_a_lone_word_among_texts(model, tmp_path):
    texts, labels = applications(100, 0)[0]["note"].tolist(), [0, 1] * 50
    model = clone(model).fit([f"{WORD} {texts[0]}", *texts[1:]], labels)
    assert_hidden(model, tmp_path / "model")
    assert_array_equal(*(model.predict_proba([f"{word} loan"]) for word in ("xylph", "qqqqq")))


def test_long_numbers_and_addresses_in_texts_are_placeholders_however_many_share_them():
    card, address = "4929173355018846", "zebulon@mail.example"
    texts = [f"refund card {card} please", f"please write to {address}", "card please"] * 20
    model = clone(CLASSIFIERS[0]).fit(texts, [0, 1, 2] * 20)
    others = ["refund card 70123 please", "please write to a.b@desk.example"]
    assert_array_equal(model.predict_proba(others), model.predict_proba(texts[:2]))
    secrets = set(ngram_hashes([f"{card} zebulon"])[1][1].tolist())
    kept = {key for each in arrays_in(model) if each.dtype == np.uint64 for key in each.tolist()}
    assert secrets.isdisjoint(kept)
    assert set(ngram_hashes(["refund"])[1][1].tolist()) <= kept


@pytest.mark.parametrize(("n_texts", "is_kept"), [(4, False), (5, True)])
def test_an_ngram_needs_five_texts(n_texts, is_kept):
    texts = [f"{WORD} loan"] * n_texts + ["loan"] * 60
    data = pickle.dumps(clone(CLASSIFIERS[1]).fit(texts, [0] * len(texts)))
    assert (ngram_hashes([WORD])[1][1].tobytes() in data) == is_kept


def test_a_lone_entry_of_a_wide_sparse_matrix(tmp_path):
    X = sparse.random_array((200, 1000), density=0.02, format="lil", random_state=0)
    X[:, 7], X[:, 8] = 0, np.linspace(400, 600, 200)[:, None]
    X[0, 7] = X[1, 8] = NUMBER
    model = clone(CLASSIFIERS[0]).fit(X.tocsr(), [0, 1] * 100)
    assert_hidden(model, tmp_path / "model")
    assert model.stand_ins().X.shape == (600, 1000)
    assert model.stand_ins().X[:, [7]].nnz == 0


def test_the_order_of_stand_ins_shows_no_groups():
    X = np.random.default_rng(0).normal(size=(600, 3)) + np.arange(600)[:, None] // 60 * [9, 0, 0]
    kept = ContinualClassifier(KNeighborsClassifier()).fit(X, np.zeros(600, int)).stand_ins().X
    assert abs(np.corrcoef(kept[1:, 0], kept[:-1, 0])[0, 1]) < 0.15


def test_a_row_that_only_a_few_share_is_not_copied(rng):
    X = pd.DataFrame(rng.integers(10, size=(600, 12))).add_prefix("x")
    X.iloc[:4] = X.iloc[0]
    model = ContinualRegressor(LinearRegression(), random_state=0).fit(X, X.sum(axis=1))
    assert not (X.iloc[0] == model.stand_ins().X).all(axis=1).any()
