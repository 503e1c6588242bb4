"""Columns, labels and ids keep their identity from call to call, or the call is refused."""

import datetime as dt
import enum
import io
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learners import EVERY_ESTIMATOR, X, Y, name_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier, TaskSequence, load, save
from sklearn_cl._core.stateful import takes_new_columns

pytestmark = pytest.mark.usefixtures("brief_training")

CLASSIFIERS = [model for model in EVERY_ESTIMATOR if is_classifier(model)]
REGRESSORS = [model for model in EVERY_ESTIMATOR if is_regressor(model)]
BOTH_WAYS = [
    lambda transformer: TaskSequence(make_pipeline(transformer, ContinualRidge())),
    lambda transformer: ContinualRidge(features=transformer),
]


def one_hot(*columns):
    return make_column_transformer((OneHotEncoder(handle_unknown="ignore"), list(columns)))


@pytest.mark.parametrize("model", EVERY_ESTIMATOR, ids=name_of)
def test_numbered_columns_in_another_order(model):
    model = clone(model).fit(pd.DataFrame(X), Y)
    for rename in int, str:
        moved = pd.DataFrame(X)[[1, 0, 2, 3, 4]].rename(columns=rename)
        if takes_new_columns(model):
            assert_array_equal(model.predict(moved), model.predict(pd.DataFrame(X)))
            continue
        for call in partial(model.partial_fit, y=Y), model.predict:
            with pytest.raises(ValueError, match="same order"):
                call(moved)


@pytest.mark.parametrize("model", REGRESSORS, ids=name_of)
def test_targets_in_another_order(model):
    model = clone(model).fit(X[:9], pd.DataFrame({"a": Y, "b": -Y})[:9])
    with pytest.raises(ValueError, match="columns of y"):
        model.partial_fit(X, pl.DataFrame({"b": -Y, "a": Y}))


@pytest.mark.parametrize("make", BOTH_WAYS)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([10, 20], ["10", "7B"]),
        (["10", "7B"], [10, 20]),
        ([True, False], ["True", "maybe"]),
        ([2**60 + 1, 2**60 + 2], [float(2**60), None]),
        (["2020-01-01", "2020-01-02"], [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 2)]),
    ],
)
def test_a_retyped_column_is_refused_by_name_unless_it_is_not_read(
    make, frame, first, later, tmp_path
):
    old, new = (frame({"shop": values, "size": [1, 2]}) for values in (first, later))
    save(make(one_hot("shop")).fit(old, [0, 1]), tmp_path / "model")
    model = load(tmp_path / "model")
    before = pickle.dumps(model)
    for call in partial(model.partial_fit, y=[0, 1]), model.predict:
        with pytest.raises(ValueError, match=r"Column 'shop'.*dtype="):
            call(new)
    assert pickle.dumps(model) == before
    other = make(one_hot("size")).fit(old, [0, 1])
    assert_array_equal(other.predict(new), other.predict(old))


@pytest.mark.parametrize("make", BOTH_WAYS)
def test_a_transformer_that_retypes_by_itself_is_trusted(make):
    model = make(make_pipeline(FunctionTransformer(lambda X: X.astype(str)), one_hot("shop")))
    model.fit(pd.DataFrame({"shop": [10, 20]}), [0, 1])
    found = model.predict(pd.DataFrame({"shop": ["10", "20", "7B"]}))
    assert_array_equal(found[:2], model.predict(pd.DataFrame({"shop": [10, 20]})))


@pytest.mark.parametrize("make", BOTH_WAYS)
def test_arrays_and_frames_without_their_task_column_are_guarded_too(make):
    model = make(OneHotEncoder(handle_unknown="ignore")).fit([[10], [20]], [0, 1])
    with pytest.raises(ValueError, match="Column 0"):
        model.predict([["10"], ["7B"]])
    model = TaskSequence(make_pipeline(one_hot("shop"), ContinualRidge()), task_column="month")
    model.fit(pd.DataFrame({"month": [1, 1], "shop": [10, 20]}), [0, 1])
    with pytest.raises(ValueError, match="Column 'shop'"):
        model.predict(pd.DataFrame({"shop": ["10", "7B"]}))


@pytest.mark.parametrize("make", BOTH_WAYS)
def test_dates_keep_their_first_zone_and_unit(make):
    def clock(frame):
        return np.c_[frame["at"].dt.hour, frame["at"].astype("int64") / 1e15]

    at = pd.Series(pd.date_range("2020", periods=9, freq="5h", tz="Europe/Paris", unit="us"))
    model = make(FunctionTransformer(clock)).fit(at.to_frame("at"), np.arange(9))
    moved = at.dt.tz_convert("Asia/Tokyo").dt.as_unit("s")
    assert_array_equal(model.predict(moved.to_frame("at")), model.predict(at.to_frame("at")))
    with pytest.raises(ValueError, match="Column 'at'"):
        model.predict(at.dt.tz_localize(None).to_frame("at"))


CELLS = {
    "shop": st.sampled_from(["10", "20", "7B", ""]),
    "open": st.sampled_from(["True", "False"]),
    "size": st.sampled_from(["1", "2", "2.5"]),
    "label": st.sampled_from(["1", "2", "other"]),
    "month": st.sampled_from(["1", "2", "extra"]),
}


def shop_columns(frame):
    """Spell a row out as an encoder would: a value of another type is another value."""
    shops = frame["shop"].to_list()
    known = [[value == shop for shop in ("10", "20", "7B")] for value in shops]
    return np.c_[known, frame["open"].to_list(), frame["size"].to_list()].astype(float)


@pytest.mark.filterwarnings("ignore:task_id looks like")
@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(*CELLS.values()), min_size=2, max_size=8),
    cuts=st.sets(st.integers(0, 6), min_size=1, max_size=3),
    readers=st.lists(st.sampled_from([pd.read_csv, pl.read_csv]), min_size=4, max_size=4),
    is_sequence=st.booleans(),
)
def test_a_csv_cut_anywhere_gives_the_same_model_or_a_clear_error(rows, cuts, readers, is_sequence):
    lines = ["7B,True,1,other,extra", *map(",".join, rows)]

    def learned(chunks):
        features = FunctionTransformer(shop_columns)
        model = ContinualRidgeClassifier(features=features)
        if is_sequence:
            model = TaskSequence(make_pipeline(features, ContinualRidgeClassifier()))
        for read, chunk in zip(readers, chunks, strict=False):
            frame = read(io.StringIO("\n".join([",".join(CELLS), *chunk])))
            months = pd.Categorical(frame["month"].to_list(), ordered=True)
            model.partial_fit(frame[["shop", "open", "size"]], frame["label"], months)
        return model

    whole, refusal = learned([lines]), None
    try:
        cut = learned(np.split(lines, sorted({2 + cut % (len(rows) - 1) for cut in cuts})))
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert any(word in refusal for word in ("Column 'shop'", "labels one type", "ids one type"))
    else:
        probe = pd.DataFrame({"shop": ["10", "20", "7B"], "open": True, "size": 1.5})
        assert_allclose(cut.decision_function(probe), whole.decision_function(probe), atol=1e-9)
        assert sorted(map(str, cut.tasks_)) == sorted(whole.tasks_)


Kind = enum.Enum("Kind", {"a": "ant", "b": "bee"}, type=str)
LARGE = np.array([2**63 + 1, 2**63 + 2], "u8")


@pytest.mark.parametrize("model", CLASSIFIERS, ids=name_of)
@pytest.mark.parametrize(
    ("first", "later", "classes"),
    [
        (LARGE, np.array([1, 2]), [1, 2, *LARGE.tolist()]),
        (np.array([1, 2], "i1"), LARGE.tolist(), [1, 2, *LARGE.tolist()]),
        ([1.0, 2.0], [2**60 + 1, 2**60 + 2], [1, 2, 2**60 + 1, 2**60 + 2]),
        (np.array([1, 2], "u1"), [300.0, -1.0], [-1, 1, 2, 300]),
        ([Kind.a, Kind.b], ["bee", "cow"], ["ant", "bee", "cow"]),
    ],
)
def test_distinct_labels_stay_distinct(model, first, later, classes):
    model = clone(model).partial_fit(X[:2], first).partial_fit(X[2:4], later)
    assert model.classes_.tolist() == classes


@pytest.mark.parametrize("model", CLASSIFIERS, ids=name_of)
@pytest.mark.parametrize(
    ("first", "later"),
    [(LARGE, [-1, 1]), ([2**60 + 1, 1], [float(2**60), 1.0]), ([1, 2], [2**60 + 1, 1.0])],
)
def test_labels_that_would_merge_are_refused(model, first, later):
    with pytest.raises(ValueError, match="labels"):
        clone(model).partial_fit(X[:2], first).partial_fit(X[2:4], later)


@pytest.mark.parametrize("later", [["1", "2"], [1, 3]])
def test_a_foreign_classifiers_labels_are_guarded(later):
    model = TaskSequence(SGDClassifier()).partial_fit(X[:2], [1, 2], classes=[1, 2])
    with pytest.raises(ValueError, match=r"another type|outside classes"):
        model.partial_fit(X[:2], later)


NOON = pd.Timestamp("2020-05-01 12:00", tz="Europe/Paris")
TWICE = pd.date_range("2020-10-25 00:30", periods=2, freq="h", tz="UTC").tz_convert("Europe/Paris")


def tasks_after(*ids):
    model = ContinualRidge()
    for task in ids:
        model.partial_fit(X[:2], Y[:2], task)
    return model.tasks_


@pytest.mark.parametrize(
    "ids",
    [
        (
            NOON,
            NOON.tz_convert("UTC"),
            pl.Series([NOON.to_pydatetime()] * 2),
            pd.Series([NOON] * 2),
        ),
        (dt.timedelta(days=1), pd.Timedelta("1D"), np.full(2, 86400 * 10**9, "m8[ns]")),
        (0.1, np.float32(0.1), np.full(2, 0.1, "f4")),
        (pd.Timestamp(5), np.datetime64(5, "ns")),
        (TWICE[1], TWICE[1].tz_convert("UTC")),
    ],
)
def test_one_id_in_several_forms(ids):
    assert len(tasks_after(*ids)) == 1


@pytest.mark.parametrize(
    "pair",
    [
        pd.to_datetime([1, 2]),
        pd.to_datetime([0, 1], utc=True),
        pd.to_timedelta([1, 2]),
        TWICE,
        [2**60 + 1, 2**60 + 2],
    ],
)
def test_distinct_ids_stay_distinct(pair):
    assert len(tasks_after(*pair)) == len(tasks_after(pd.Series(pair))) == 2


@pytest.mark.parametrize(
    "pair",
    [
        ("007", 7),
        (2**60 + 1, float(2**60)),
        ("2020-05-01", pd.Timestamp("2020-05-01")),
        (dt.date(2020, 5, 1), "2020-05-01 00:00:00"),
        (pd.Period("2020-05"), dt.date(2020, 5, 1)),
        (NOON, NOON.tz_localize(None)),
        (NOON, NOON.tz_convert(None)),
        (Path("may"), "may"),
        (b"may", "may"),
    ],
)
def test_ids_that_look_alike_are_refused(pair):
    with pytest.raises(ValueError, match="differs only in type"):
        tasks_after(*pair)
