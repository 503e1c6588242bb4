import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_cl.datasets import (
    TaskStream,
    make_column_tasks,
    make_gaussian_mixture_tasks,
    make_permuted_tasks,
    make_regression_tasks,
    make_rotated_tasks,
    make_split_tasks,
    make_xor_tasks,
)

X = np.arange(240.0).reshape(60, 4)
Y = np.arange(60) % 5
MAKERS = [
    make_split_tasks,
    lambda X, y: make_permuted_tasks(X, y, 3),
    lambda X, y: make_rotated_tasks(X, y, 3),
    lambda X, y: make_column_tasks(X, y, 1, n_tasks=3, drop=True),
    lambda X, y: TaskStream.from_arrays(X, y, np.arange(60) % 3),
]


def classes_of(stream):
    return [np.unique(y).tolist() for _, y, _ in stream]


def test_a_stream_is_lazy_and_can_be_read_again():
    calls = []
    stream = TaskStream([lambda: calls.append(1) or (X, Y), (X[:2], Y[:2])], ["z", "a"])
    assert (len(stream), stream[1:].task_ids, stream[-1][2], calls) == (2, ["a"], "a", [])
    assert [task for _, _, task in stream] == [task for _, _, task in stream] == ["z", "a"]
    assert_array_equal(stream.stack()[2], [0] * 60 + [1] * 2)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, sparse.csr_array])
def test_containers_are_kept_and_give_the_same_tasks(make, container):
    stacked = pickle.loads(pickle.dumps(make(container(X), pd.Series(Y, index=Y)))).stack()
    assert isinstance(stacked[0], container)
    rows = stacked[0].toarray() if sparse.issparse(stacked[0]) else stacked[0]
    for got, expected in zip((rows, *stacked[1:]), make(X.tolist(), Y).stack(), strict=True):
        assert_array_equal(got, expected)


@pytest.mark.parametrize("make", MAKERS[:-1])
def test_with_data_applies_the_same_rule(make):
    stream = make(X, Y)
    for (rows, _, _), (doubled, _, _) in zip(
        stream, stream.with_data(np.repeat(X, 2, axis=0), np.repeat(Y, 2)), strict=True
    ):
        assert_array_equal(doubled[::2], rows)


def test_split_by_class():
    assert classes_of(make_split_tasks(X, Y)) == [[0, 1], [2, 3], [4]]
    assert classes_of(make_split_tasks(X, Y, 2, relabel=True)) == [[0, 1, 2], [0, 1]]
    rows, labels, _ = make_split_tasks(X, Y, class_groups=[[4, 1]], relabel=True)[0]
    assert_array_equal(rows[labels == 0], X[Y == 4])
    shuffled = classes_of(make_split_tasks(X, Y, 5, random_state=1))
    assert shuffled != sorted(shuffled) == [[0], [1], [2], [3], [4]]
    assert shuffled == classes_of(make_split_tasks(X, Y, 5, random_state=1))


def test_permutations_are_shared_by_default_and_by_with_data():
    wide = np.arange(60.0).reshape(2, 30)
    train = make_permuted_tasks(wide, [0, 1], 3)
    assert_array_equal(train[0][0], wide)
    assert not np.array_equal(train[1][0], train[2][0])
    assert_array_equal(np.sort(train[2][0]), wide)
    assert_array_equal(make_permuted_tasks(wide[:1], [0], 3)[2][0], train[2][0][:1])
    unseeded = make_permuted_tasks(wide, [0, 1], 3, random_state=None)
    assert_array_equal(unseeded.with_data(wide, [0, 1])[2][0], unseeded[2][0])


def test_rotation(rng):
    images = rng.random((3, 2, 5, 5))
    stream = make_rotated_tasks(images, [0, 1, 2], n_tasks=2)
    assert_allclose(stream[0][0], images)
    assert_allclose(stream[1][0], np.rot90(images, axes=(2, 3)))


@pytest.mark.parametrize("library", [pd, pl])
def test_cut_by_values_and_dates(library):
    days = [dt.datetime(2024, month, day, 23) for month, day in [(5, 6), (1, 31), (5, 5), (3, 1)]]
    frame = library.DataFrame({"site": list("baba"), "day": days, "x": [0, 1, 2, 3]})

    def cut(column, **options):
        stream = make_column_tasks(frame, np.arange(4), column, **options)
        return [(str(task), y.tolist()) for _, y, task in stream]

    assert cut("site") == [("a", [1, 3]), ("b", [0, 2])]
    assert cut("day", n_tasks=2) == [("0", [1, 3]), ("1", [0, 2])]
    assert cut("day", period="year") == [("2024-01-01", [0, 1, 2, 3])]
    assert cut("day", period="quarter") == [("2024-01-01", [1, 3]), ("2024-04-01", [0, 2])]
    assert cut("day", period="month")[-1] == ("2024-05-01", [0, 2])
    assert cut("day", period="week")[-2:] == [("2024-04-29", [2]), ("2024-05-06", [0])]
    assert list(make_column_tasks(frame, np.arange(4), "site", drop=True)[0][0].columns) == [
        "day",
        "x",
    ]


def test_dates_are_cut_in_local_time():
    frame = pd.DataFrame({"day": pd.to_datetime(["2024-01-31 23:00"]).tz_localize("Etc/GMT+5")})
    assert make_column_tasks(frame, [0], "day", period="month").task_ids == [dt.date(2024, 1, 1)]


def test_train_test_split_is_a_stratified_partition():
    train, test = make_permuted_tasks(X, Y, 3).train_test_split(test_size=10)
    for (rows, _, _), (held_out, labels, _) in zip(train, test, strict=True):
        assert_array_equal(np.bincount(labels), 2)
        assert_array_equal(np.sort(np.r_[rows, held_out], axis=None), X.ravel())
        assert set(held_out.min(axis=1)) == set(test[0][0].min(axis=1))


def test_sizes_may_differ_per_task():
    stream = make_permuted_tasks(X, Y, 3).subsample([5, 60, 20])
    assert [len(y) for _, y, _ in stream] == [5, 60, 20]
    assert_array_equal(stream[0][0], stream[0][0])
    assert_array_equal(stream[0][0][:, 0] // 4 % 5, stream[0][1])


def test_xor_clusters():
    stream = make_xor_tasks(3, 4000, 8, mean_norm=2, noise=0.1)
    means = stream.definition["means"]
    assert_allclose(means.reshape(6, 8) @ means.reshape(6, 8).T, 4 * np.eye(6), atol=1e-12)
    for part in stream.train_test_split(0.5):
        for (rows, y, _), (minus, plus) in zip(part, means, strict=True):
            centres = np.where(y[:, None] == 1, plus, minus)
            signs = np.sign(np.sum(rows * centres, axis=1, keepdims=True))
            assert_allclose([signs.mean(), y.mean()], 0, atol=0.08)
            assert_allclose(np.std(rows - signs * centres), 0.1, rtol=0.03)


def test_gaussian_mixtures():
    stream = make_gaussian_mixture_tasks(2, 5000, 3, noise=0.3)
    for (rows, y, _), mean in zip(stream, stream.definition["means"], strict=True):
        assert_allclose(np.linalg.norm(mean), 1)
        assert_allclose(y @ rows / len(y), mean, atol=0.02)
        assert_allclose(np.std(rows - np.outer(y, mean)), 0.3, rtol=0.03)


def test_linear_tasks():
    stream = make_regression_tasks(n_samples=[3000, 5000], coefs=[[1, 2], [0, -1]], noise=0.2)
    for (rows, y, _), coef in zip(stream, [[1, 2], [0, -1]], strict=True):
        assert_allclose(np.cov(rows.T), np.eye(2), atol=0.06)
        assert_allclose(np.std(y - rows @ coef), 0.2, rtol=0.04)
    assert not np.allclose(stream[0][0], stream[1][0][:3000])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: TaskStream([]), "at least one"),
        (lambda: TaskStream([(X, Y, 0)]), "pair"),
        (lambda: TaskStream([(X, Y)] * 2, [0, 0]), "each of the 2 tasks once"),
        (lambda: make_split_tasks(X, Y[1:]), "inconsistent"),
        (lambda: make_split_tasks(X, Y, 6), "5 classes"),
        (lambda: make_split_tasks(X, Y, class_groups=[[0, 9]]), r"names \[9\]"),
        (lambda: make_split_tasks(X, Y).with_data(X[:2], Y[:2])[1], "Task 1 has no rows"),
        (lambda: make_split_tasks(X, Y).subsample([1, 2]), "one per task"),
        (lambda: make_split_tasks(X, Y).subsample(50)[0], "fewer than"),
        (lambda: make_permuted_tasks(X, Y).with_data(X[:, :3], Y)[0], "rows of 4 values"),
        (lambda: make_rotated_tasks(X[:, :3], Y), "image_shape"),
        (lambda: make_column_tasks(X, Y, "day"), "no column names"),
        (lambda: make_column_tasks(X, Y, 0, period="month"), "dates"),
        (lambda: make_column_tasks(X * 0, Y, 0, n_tasks=2), "equal values"),
        (lambda: make_xor_tasks(3, n_features=5), "orthogonal"),
        (lambda: make_xor_tasks().with_data(X, Y), "train_test_split"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
