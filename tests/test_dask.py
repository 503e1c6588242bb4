"""The ridges and stand-ins on Dask collections, on a real cluster of two worker processes."""

import os
import pickle

import dask
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_cl import (
    ContinualClassifier,
    ContinualRegressor,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    TableFeatures,
    TaskSequence,
)
from sklearn_cl._core.rows import RemoteRows
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
X, WEIGHT = 100 + RNG.normal(size=(90, 6)), RNG.integers(0, 4, 90)
Y, TASK = X[:, :3].argmax(axis=1), np.arange(90) % 2


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    # By default each process keeps watching itself, at about the cost of these tests.
    unwatched = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "2s",
        "distributed.admin.system-monitor.interval": "60s",
        "distributed.scheduler.active-memory-manager.start": False,
        "distributed.scheduler.work-stealing": False,
    }
    with (
        dask.config.set(unwatched),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def remote(values=X):
    return da.from_array(values, chunks=((7, 1, 40, 42), 4)[: values.ndim])


@pytest.mark.parametrize(
    "model",
    [
        *(ContinualRidge(penalty=name) for name in ("none", "l2", "layerwise", "ewc")),
        ContinualRidge(alpha="auto", decay=0.5),
        ContinualRidge(penalty="sketch", sketch_size=3),
        ContinualRidge(features=StandardScaler(), fit_intercept=False),
        ContinualRidgeClassifier(sketch_size=2),
        ContinualRidgeClassifier(features=RandomReLUFeatures(200)),
    ],
    ids=repr,
)
def test_same_result_as_locally(model):
    model = clone(model).set_params(random_state=0)
    method = "decision_function" if hasattr(model, "class_weight") else "predict"
    expected = getattr(model.fit(X, Y, task_id=TASK, sample_weight=WEIGHT), method)(X)
    model.fit(remote(), remote(Y), task_id=remote(TASK), sample_weight=remote(WEIGHT))
    assert_allclose(getattr(model, method)(remote()), expected, atol=1e-7)


def test_rows_and_features_stay_on_the_workers(tmp_path, monkeypatch):
    def noting(rows):
        (tmp_path / f"{os.getpid()} {len(rows)}").touch()
        return rows

    fetched, fetch = [], RemoteRows.__getitem__
    monkeypatch.setattr(RemoteRows, "__getitem__", lambda *a: fetched.append(1) or fetch(*a))
    model = ContinualRidge(features=FunctionTransformer(noting)).fit(remote(), Y)
    calls = [tuple(map(int, file.name.split())) for file in tmp_path.iterdir()]
    assert {n for pid, n in calls if pid != os.getpid()} == {1, 7, 40, 42}
    assert [n for pid, n in calls if pid == os.getpid()] == [1]
    fetched.clear()
    model.partial_fit(remote(), Y, 1)
    assert not fetched


def test_very_wide_rows_are_streamed_to_the_same_result(monkeypatch):
    expected = ContinualRidge(sketch_size=6).fit(X, Y).coef_
    monkeypatch.setattr("sklearn_cl.linear._sums.MAX_DENSE_ORDER", 0)
    monkeypatch.setattr("sklearn_cl.linear._sums._MAX_HELD_VALUES", 0)
    assert_allclose(ContinualRidge(sketch_size=6).fit(remote(), Y).coef_, expected, atol=1e-6)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [{"penalty": name} for name in ("none", "l2", "layerwise", "ewc", "lowrank", "exact", "sketch")]
    + [{"penalty": "sketch", "sketch": "count"}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_each_chunk_is_read_a_few_times(options, container, is_streamed, monkeypatch):
    rng, reads = np.random.default_rng(0), []
    rows = rng.integers(3, size=(240, 4)) * (1 + 1e-12 * rng.integers(2, size=(240, 1)))
    y, task = rows.sum(axis=1).round(), np.arange(240) // 120

    def read(block_id):
        reads.append(block_id[0])
        return container(rows[30 * block_id[0] :][:30])

    meta = container(np.zeros((0, 0)))
    chunks = da.map_blocks(read, chunks=((30,) * 8, (4,)), dtype=float, meta=meta)
    monkeypatch.setattr("sklearn_cl._core.rows._MAX_BLOCK_ROWS", 7)
    if is_streamed:
        monkeypatch.setattr("sklearn_cl.linear._sums.MAX_DENSE_ORDER", 0)
        monkeypatch.setattr("sklearn_cl.linear._sums._MAX_HELD_VALUES", 0)
    model = ContinualRidge(sketch_size=2, random_state=0, **options)
    expected = clone(model).fit(rows, y, task_id=task).predict(rows)
    with dask.config.set(scheduler="sync"):
        model.fit(chunks, y, task_id=task)
    assert np.bincount(reads).max() <= 4
    assert_allclose(model.predict(rows), expected, atol=1e-6)


def test_bad_arrays_change_nothing():
    model = ContinualRidge().fit(remote(), Y)
    before = pickle.dumps(model)
    for rows, message in [
        (remote(np.where(X.max() == X, np.nan, X)), "NaN"),
        (remote()[:, :5], "5 features"),
        (remote()[remote(Y) >= 0], "compute_chunk_sizes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, Y)
    assert pickle.dumps(model) == before


def test_a_search_runs_on_the_workers():
    scoring = {"score": make_continual_scorer("average_score")}
    search = GridSearchCV(
        TaskSequence(ContinualRidgeClassifier()),
        {"estimator__lam": [0, 1]},
        cv=TaskKFold(2),
        scoring=scoring,
        refit="score",
    )
    with config_context(enable_metadata_routing=True):
        local = clone(search).fit(X, Y, task_id=TASK).cv_results_["mean_test_score"]
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream() as tasks:
            search.set_params(n_jobs=2).fit(X, Y, task_id=TASK)
    assert_allclose(search.cv_results_["mean_test_score"], local)
    assert any("fit_and_score" in str(task["key"]) for task in tasks.data)


def sales(n_rows):
    """The dates are day first, which only the last rows show. Those alone have a discount."""
    rng, is_late = np.random.default_rng(n_rows), np.arange(n_rows) > 0.8 * n_rows
    frame = pd.DataFrame(
        {
            "town": rng.choice(["Ayr", "Rye", "Ely"], n_rows),
            "area": rng.uniform(30, 150, n_rows),
            "sold": np.where(is_late, "25/01/2025", "03/01/2025"),
            "discount": np.where(is_late, rng.integers(5, size=n_rows), np.nan),
        }
    )
    return frame, frame["area"] * 2 + 50 * (frame["town"] == "Rye") + rng.normal(size=n_rows)


@pytest.fixture
def nothing_is_fetched(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("Rows came to the client.")

    monkeypatch.setattr(RemoteRows, "_chunk", refuse)
    for kind in dd.DataFrame, da.Array:
        monkeypatch.setattr(kind, "compute", refuse)


@pytest.mark.usefixtures("nothing_is_fetched")
@pytest.mark.parametrize("kind", ["frame", "array", "sparse", "texts"])
def test_small_partitions_give_the_stand_ins_of_the_computed_rows(kind):
    frame, y = sales(600)
    numbers = frame[["area", "discount"]].fillna(0).to_numpy()
    rows = {
        "frame": frame,
        "array": numbers,
        "sparse": sparse.csr_array(np.tile(numbers, 150)),
        "texts": "a house in " + frame["town"],
    }[kind]
    if kind in {"frame", "texts"}:
        parts = dd.from_pandas(rows, npartitions=5)
    else:
        parts = da.from_array(rows, chunks=(170, -1), asarray=False)
    local, far = (
        ContinualClassifier(LogisticRegression(solver="liblinear"), random_state=0)
        .partial_fit(each, y > 200, "may")
        .partial_fit(each, y > 210, "june")
        for each in (rows, parts)
    )
    assert far.column_kinds_ == local.column_kinds_
    assert far.history_[1] == local.history_[1]
    assert_allclose(far.predict_proba(rows), local.predict_proba(rows))


@pytest.mark.usefixtures("nothing_is_fetched")
def test_each_large_partition_gets_its_own_stand_ins(monkeypatch):
    monkeypatch.setattr("sklearn_cl.stand_ins._tuned.ROWS_OF_PIECE", 400)
    frame, y = sales(2000)
    parts, model = dd.from_pandas(frame, npartitions=4), ContinualRegressor(LinearRegression())
    model.set_params(random_state=0).partial_fit(parts, y, "may").partial_fit(parts, y + 1, "june")
    kept = model.stand_ins()
    assert [batch.n_rows for batch in model._state.store.batches] == [500] * 8
    assert np.ptp(kept.X["sold"]) == 22
    assert not kept.X["area"].isin(frame["area"]).any()
    assert kept.sample_weight.sum() == pytest.approx(4000)
    assert model.history_[1]["n_rows"] == 2000
    assert min(model.history_[1]["score"], model.score(frame, y)) > 0.99
    assert len(model.forget("may").stand_ins().X) == 6000


def test_a_bad_partition_changes_nothing_and_a_tiny_call_waits():
    frame, y = sales(600)
    model = ContinualRegressor(LinearRegression(), random_state=0).fit(frame, y, task_id="may")
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="'area' of X is read as number"):
        model.partial_fit(dd.from_pandas(frame.assign(area="large"), npartitions=3), y, "june")
    with pytest.raises(ValueError, match="lacks the column 'area'"):
        model.partial_fit(dd.from_pandas(frame.drop(columns="area"), npartitions=3), y, "june")
    assert pickle.dumps(model) == before
    model.partial_fit(dd.from_pandas(frame[:3], npartitions=2), y[:3], "june")
    assert [each["n_rows"] for each in model.history_] == [600, 3]


def joined_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, 2)), columns=["a", "b"])
    frame = frame.assign(y=frame.a, key=frame.index % 150, task=1 * (frame.b > 0), weight=1.0)
    keys = dd.from_pandas(pd.DataFrame({"key": range(150)}), 3)
    return frame, dd.from_pandas(frame, 4).merge(keys, on="key", broadcast=False)


REORDERED = {
    "joined": lambda frame, joined: joined,
    "indexed": lambda frame, joined: dd.from_pandas(frame, 4).set_index("key"),
    "sampled": lambda frame, joined: dd.from_pandas(frame, 4).map_partitions(
        pd.DataFrame.sample, frac=1, meta=frame[:0]
    ),
}


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
@pytest.mark.parametrize(
    ("model", "how", "scheduler"),
    [
        # Each way to reorder, and each family's way to read the rows.
        (ContinualRidge(), "joined", "cluster"),
        (ContinualRidge(), "joined", "threads"),
        (ContinualRidge(), "indexed", "threads"),
        (ContinualRidge(), "sampled", "threads"),
        (ContinualRegressor(LinearRegression()), "joined", "threads"),
        (TaskSequence(ContinualRidge()), "joined", "threads"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_rows_keep_their_targets_in_any_order(model, how, scheduler):
    settings = {"scheduler": "threads", "dataframe.shuffle.method": "disk"}
    with dask.config.set(settings if scheduler == "threads" else {}):
        frame, joined = joined_frame()
        lazy = REORDERED[how](frame, joined)
        model = clone(model).fit(
            lazy[["a", "b"]], lazy["y"], task_id=lazy["task"], sample_weight=lazy["weight"]
        )
        assert model.score(frame[["a", "b"]], frame["y"]) > 0.98
        assert model.score(lazy[["a", "b"]], lazy["y"], lazy["weight"]) > 0.98


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
def test_targets_that_cannot_follow_a_shuffle_are_refused():
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        frame, lazy = joined_frame()
        for rows, y in (lazy[["a"]], lazy["y"].compute()), (lazy[["a"]].values, lazy["y"].values):
            with pytest.raises(ValueError, match=r"order of its rows changes.*persist\(\)"):
                ContinualRidge().fit(rows, y)
        both = lazy[["a", "y"]].to_dask_array(lengths=True)
        assert (
            ContinualRidge().fit(both[:, :1], both[:, 1]).score(frame[["a"]].values, frame.y) > 0.99
        )


@pytest.mark.parametrize(
    "model",
    [
        ContinualRegressor(LinearRegression()),
        ContinualRidge(features=TableFeatures(200), random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_no_rows_and_a_first_chunk_of_gaps_are_ordinary(model, monkeypatch):
    monkeypatch.setattr("sklearn_cl.stand_ins._tuned.ROWS_OF_PIECE", 300)
    frame = joined_frame()[0].assign(town=lambda X: np.where(X.b > 0, "Ayr", "Rye"))
    frame["day"] = pd.Timestamp("2024") + pd.to_timedelta(frame.key, "D")
    frame.loc[:299, ["town", "b", "day"]] = None
    frame["y"] += 3 * (frame.town == "Ayr")
    lazy, columns = dd.from_pandas(frame, 4), ["a", "b", "town", "day"]
    for task, part in enumerate([lazy[lazy.a > 99], lazy, lazy[lazy.a > 99], lazy[lazy.key < 0.5]]):
        model.partial_fit(part[columns], part["y"], task)
    assert model.tasks_ == [1, 3]
    assert model.score(frame[columns], frame["y"]) > 0.9
