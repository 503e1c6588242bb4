"""Untidy input gives the clean result, and extreme input a right result or a clear error."""

import enum
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from learners import CLASSIFIERS, ON_STAND_INS, REGRESSORS, TASK, X, Y, learn, name_of, outputs
from modules import lazy_mlp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

from sklearn_cl import (
    ContinualClassifier,
    ContinualNetClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    TaskSequence,
)
from sklearn_cl._core.stateful import takes_new_columns

pytestmark = pytest.mark.usefixtures("brief_training")

MODELS = [make(random_state=0) for make in CLASSIFIERS + REGRESSORS]
MODELS.append(ContinualNetClassifier(lazy_mlp, max_epochs=3, random_state=0, device="cpu"))
ON_NUMBERS = [model for model in MODELS if not takes_new_columns(model)]
FRAME = pd.DataFrame(X.astype(int), columns=list("abcde"))


def briefly(model):
    """Return a clone whose net, if it has one, takes four steps on each task of 20 rows."""
    is_net = hasattr(model, "max_epochs")
    return clone(model).set_params(**{"max_epochs": 2, "batch_size": 10} if is_net else {})


@pytest.fixture(params=MODELS + [make(random_state=0) for make in ON_STAND_INS], ids=name_of)
def model(request):
    return briefly(request.param)


@pytest.fixture(params=MODELS, ids=name_of)
def penalised(request):
    return briefly(request.param)


def test_frames_of_mixed_kinds_and_memmaps(model, tmp_path):
    clean = X.copy()
    clean[:, 3] = clean[:, 3] > 2
    frame = pd.DataFrame(clean, columns=FRAME.columns, index=np.arange(60)[::-1])
    kinds = {"a": "category", "b": "Int8", "c": "Float32", "d": "boolean", "e": "uint8"}
    np.save(tmp_path / "X", clean)
    if takes_new_columns(model):  # to which a category is no number
        del kinds["a"]
    expected = outputs(clone(model).fit(clean, Y, task_id=TASK), clean)
    for rows in (
        frame.astype(kinds),
        pl.DataFrame(clean, schema=list("abcde")).cast({"b": pl.Int8, "d": pl.Boolean}),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        clean.astype(">f8"),
        clean.astype(object),
    ):
        assert_allclose(outputs(model.fit(rows, Y, task_id=TASK), rows), expected, atol=1e-4)


def test_booleans_are_zeros_and_ones(model):
    expected = outputs(clone(model).fit(1.0 * (X > 2), Y, task_id=TASK), 1.0 * (X > 2))
    assert_allclose(outputs(model.fit(X > 2, Y, task_id=TASK), X > 2), expected, atol=1e-4)


def test_containers_of_labels_and_ids(model):
    expected = outputs(clone(model).fit(X, Y, task_id=TASK))
    nullable, categorical = (partial(pd.Series, dtype=dtype) for dtype in ("Int64", "category"))
    for convert in list, np.float32, pl.Series, nullable, categorical:
        found = outputs(model.fit(X, convert(Y), task_id=convert(TASK)))
        assert_array_equal(found, expected, err_msg=repr(convert))
        assert model.tasks_ == [0, 1, 2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (FRAME[list("bacde")], "same order"),
        (FRAME.rename(columns={"a": "z"}), "- z"),
        (FRAME.astype("Int64").mask(FRAME == 5), "NaN"),
        (FRAME.replace(5, np.inf), "infinity"),
        (FRAME.assign(c=pd.Categorical(["u", "v"] * 30)), r"'c'.*OneHotEncoder"),
        (FRAME.assign(c="u").astype({"c": object}), r"'c'.*OneHotEncoder"),
        (FRAME.assign(c=pd.Timestamp("2020")), r"'c'.*OneHotEncoder"),
        (pl.DataFrame(FRAME.to_dict("list")).with_columns(c=pl.lit("u")), r"'c'.*OneHotEncoder"),
    ],
)
@pytest.mark.parametrize("model", ON_NUMBERS, ids=lambda model: type(model).__name__)
def test_bad_frames_change_nothing(model, rows, message):
    model = briefly(model)
    before = pickle.dumps(model.fit(FRAME, Y))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(rows, Y, 1)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "options",
    [{"lam": np.nan}, {"lam": -1}, {"decay": 2}, {"sketch": "dense"}, {"damping": np.inf}],
    ids=str,
)
def test_bad_parameters_are_refused_before_training(penalised, options, monkeypatch):
    monkeypatch.setattr(type(penalised), "_learn_tasks", lambda *_: pytest.fail("it trained"))
    with pytest.raises(ValueError, match=next(iter(options))):
        penalised.set_params(**options).fit(X, Y)


@pytest.mark.parametrize(("labels", "message"), [(["a", np.nan], "missing"), ([1, "1"], "mixes")])
def test_lists_of_labels_are_not_coerced(labels, message):
    with pytest.raises(ValueError, match=message):
        clone(MODELS[0]).fit(X, labels * 30)


def test_nullable_labels_keep_their_kind():
    assert clone(MODELS[0]).fit(X, pd.Series(Y, dtype="Int64")).classes_.dtype.kind == "i"


def test_reordered_targets_and_numbered_columns_are_refused():
    rows, targets = pd.DataFrame(X), FRAME[["a", "b"]]
    model = ContinualRidge().fit(rows, targets).partial_fit(rows, targets)
    with pytest.raises(ValueError, match="columns of y"):
        model.partial_fit(rows, targets[["b", "a"]])
    with pytest.raises(ValueError, match="columns of X"):
        model.predict(rows[[1, 0, 2, 3, 4]])


def test_rates_and_epochs_may_change_between_tasks():
    for model in (clone(MODELS[1]), TaskSequence(MODELS[1])):
        prefix = "estimator__" if isinstance(model, TaskSequence) else ""
        before = outputs(learn(model, 0))
        model.set_params(**{f"{prefix}learning_rate": 1e-12, f"{prefix}max_epochs": 7})
        assert_allclose(outputs(model.partial_fit(X[:20] + 1, Y[:20], 1)), before, atol=1e-6)
        assert getattr(model, "estimator_", model).history_[-1]["epoch"] == 7


EXTREMES = {
    "huge": X * 1e8,
    "tiny": X * 1e-8,
    "far": X + 1e6,
    "constant and duplicate": np.c_[X, np.full(60, 3.0), X],
    "all constant": np.ones_like(X),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_input_never_gives_silent_nans(penalised, name):
    own = "kfac" if hasattr(penalised, "optimizer") else "lowrank"
    penalties = ["l2", "ewc", "sketch", "exact", own]
    if hasattr(penalised, "hidden_layer_sizes") and name in {"huge", "tiny", "far"}:
        penalties = ["sketch"]  # a perceptron standardises X before any penalty sees it
    rows, is_early = EXTREMES[name], TASK < 2
    for penalty in penalties:
        model = clone(penalised).set_params(penalty=penalty, sketch_size=3)
        for lam, part in (1, is_early), (1e12, ~is_early):
            try:
                model.set_params(lam=lam).partial_fit(rows[part], Y[part], TASK[part])
                outcome = np.isfinite(outputs(model, rows)).all()
            except ValueError as error:
                outcome = isinstance(model, ContinualNetClassifier) and "scale X" in str(error)
            assert outcome, (penalty, lam)
            assert is_classifier(model) or np.isfinite(model.estimated_forgetting_)


@pytest.mark.parametrize("name", EXTREMES)
def test_the_exact_closed_form_is_right_on_extreme_input(name):
    rows = EXTREMES[name]
    expected = Ridge(solver="svd").fit(rows, Y).predict(rows)
    assert_allclose(ContinualRidge().fit(rows, Y, task_id=TASK).predict(rows), expected, atol=1e-6)


def test_a_huge_sketch_is_refused_with_a_setting_that_fits(penalised):
    with pytest.raises(ValueError, match=r"bytes.*sketch_size=\d+, or raise max_memory_bytes"):
        penalised.set_params(penalty="sketch", sketch_size=10**12).fit(X, Y)


Verdict = enum.Enum("Verdict", {"NO": "no", "YES": "yes"})
IS_HIGH = np.arange(60) >= 30


@pytest.mark.parametrize(
    "y",
    [
        [Verdict.YES if each else Verdict.NO for each in IS_HIGH],
        IS_HIGH.astype(object),
        (7 * IS_HIGH).astype(object),
        pd.array(IS_HIGH, "boolean"),
        pd.Series(IS_HIGH * 2**62, dtype="Int64"),
        pd.Categorical(np.where(IS_HIGH, "b", "a")),
        pd.DataFrame({"low": np.where(IS_HIGH, "no", "yes"), "high": IS_HIGH}),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("on_stand_ins", [False, True])
def test_score_takes_every_kind_of_label_that_fit_does(y, on_stand_ins):
    rows = 9.0 * IS_HIGH[:, None] + np.arange(60)[:, None] % 3
    model = ContinualClassifier(GaussianNB()) if on_stand_ins else ContinualRidgeClassifier()
    reordered = y[["high", "low"]] if isinstance(y, pd.DataFrame) else y
    assert model.fit(rows, y).score(rows, reordered) == 1
    assert model.score(rows[::-1], reordered) == 0
