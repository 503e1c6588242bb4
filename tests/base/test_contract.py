"""The call contract, which every learner keeps."""

import datetime as dt
import pickle
import subprocess
import sys
from copy import copy
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from learners import CLASSIFIERS, ON_STAND_INS, REGRESSORS, TASK, X, Y, after, learn, outputs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_cl import ContinualRidge

pytestmark = pytest.mark.usefixtures("brief_training")

PENALISED = ["ridge-c", "net-c", "ridge-r", "net-r"]


@pytest.fixture(params=CLASSIFIERS + REGRESSORS + ON_STAND_INS, ids=[*PENALISED, "c", "r"])
def model(request):
    return request.param(random_state=0)


@pytest.fixture(params=CLASSIFIERS + REGRESSORS, ids=PENALISED)
def penalised(request):
    return request.param(random_state=0)


@pytest.fixture(params=[*CLASSIFIERS, ON_STAND_INS[0]], ids=["ridge", "net", "stand-ins"])
def classifier(request):
    return request.param(random_state=0)


@pytest.fixture(params=[*REGRESSORS, ON_STAND_INS[1]], ids=["ridge", "net", "stand-ins"])
def regressor(request):
    return request.param(random_state=0)


def test_fit_resets_then_equals_one_partial_fit_per_task(model, rng):
    by_call = clone(model)
    for task in range(3):
        learn(by_call, task)
    order = rng.permutation(60)
    model.fit(X[:9, :2], Y[:9], task_id="other").fit(X[order], Y[order], task_id=TASK[order])
    assert model.tasks_ == [0, 1, 2]
    assert_allclose(outputs(model), outputs(by_call), atol=1e-10)
    assert_allclose(outputs(clone(model).partial_fit(X, Y, TASK)), outputs(by_call), atol=1e-10)


def test_lam_zero_equals_no_penalty(penalised):
    penalties = ["l2", "layerwise", "ewc", "sketch", "exact"]
    penalties.append("kfac" if hasattr(penalised, "optimizer") else "lowrank")
    penalised.set_params(alpha=0.5)
    expected = outputs(clone(penalised).set_params(penalty="none").fit(X, Y, task_id=TASK))
    for penalty in penalties:
        penalised.set_params(penalty=penalty, sketch_size=3)
        unprotected = outputs(penalised.set_params(lam=0).fit(X, Y, task_id=TASK))
        assert_allclose(unprotected, expected, rtol=0, atol=1e-12)
        assert not np.allclose(
            outputs(penalised.set_params(lam=1).fit(X, Y, task_id=TASK)), expected
        )
    penalised.set_params(penalty="exact", decay=0.0)
    assert_allclose(outputs(penalised.fit(X, Y, task_id=TASK)), expected, atol=1e-8)


def test_weights_equal_repeated_rows_across_tasks(penalised, rng):
    counts = rng.integers(0, 4, 60)
    repeated = rng.permutation(np.repeat(np.arange(60), counts))
    weighted = clone(penalised).fit(X, Y, task_id=TASK, sample_weight=counts)
    penalised.fit(X[repeated], Y[repeated], task_id=TASK[repeated])
    assert_allclose(outputs(penalised), outputs(weighted), atol=1e-9)


def test_class_weights_are_sample_weights(classifier):
    weighted = clone(classifier).fit(X, Y, task_id=TASK, sample_weight=np.where(Y == 7, 4, 1))
    classifier.set_params(class_weight={7: 4, 1000: 2}).fit(X, Y, task_id=TASK)
    if hasattr(classifier, "stand_ins"):  # whose drawing follows the rows' own weights
        kept = classifier.stand_ins(), weighted.stand_ins()
        assert_allclose(*(np.bincount(each.y, each.sample_weight) for each in kept))
    else:
        assert_allclose(outputs(classifier), outputs(weighted), atol=1e-9)


def test_a_sketch_grows_with_tasks_and_not_with_calls(penalised):
    penalised.set_params(penalty="sketch", sketch_size=4)
    sizes = []
    for step, task_id in enumerate(["a", "a", None, None, "a", "b"]):
        sizes.append(penalised.partial_fit(X + step, Y, task_id).memory_bytes_)
    assert penalised.tasks_ == ["a", None, "b"]
    assert sizes[0] == sizes[1] < sizes[2] == sizes[3] == sizes[4] < sizes[5]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([10, 2, 10.0, 2], [2, 10]),
        (["b", "b", "a", "a"], ["b", "a"]),
        (pd.Series(["b", "b", "a", "a"], dtype="category", index=[7, 5, 3, 1]), ["b", "a"]),
        (pd.Categorical(["a", "b", "a", "b"], ["b", "c", "a"], ordered=True), ["b", "a"]),
        (pl.Series(["a", "b", "a", "b"], dtype=pl.Enum(["b", "a"])), ["b", "a"]),
        (pd.DataFrame({"t": pd.Categorical([1, 1, 2, 2], [2, 1], ordered=True)}), [2, 1]),
        (pd.Series([3, 1, 3, 1], dtype="Int64"), [1, 3]),
        (np.array(["2021", "2020"] * 2, "M8[D]"), [dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        (np.array(["2021", "2020"] * 2, "M8[ns]"), [dt.datetime(y, 1, 1) for y in (2020, 2021)]),
        (
            pd.PeriodIndex(["2020-02", "2020-01"] * 2, freq="M"),
            [*pd.period_range("2020", None, 2, "M")],
        ),
    ],
)
def test_order_of_tasks(ids, expected):
    assert ContinualRidge().fit(X[:4], Y[:4], task_id=ids).tasks_ == expected


def test_one_date_in_several_types_is_one_task():
    model = ContinualRidge()
    for day in (dt.date(2020, 1, 1), np.datetime64("2020-01-01", "ns"), pd.Timestamp("2020")):
        model.partial_fit(X[:10], Y[:10], day)
    assert model.tasks_ == [dt.date(2020, 1, 1)]


def test_late_labels_are_sorted_and_columns_follow(classifier):
    rows = np.repeat(np.eye(3) * 4, 10, axis=0) + np.random.default_rng(0).random((30, 3))
    labels = np.repeat([5, 9, 7], 10)
    if hasattr(classifier, "max_epochs"):
        classifier.set_params(max_epochs=60)
    classifier.partial_fit(rows[:20], labels[:20], 0).partial_fit(rows[20:], labels[20:], 1)
    assert_array_equal(classifier.classes_, [5, 7, 9])
    assert_array_equal(classifier.predict(rows), labels)
    for method in ("decision_function", "predict_proba"):
        if hasattr(classifier, method):
            columns = getattr(classifier, method)(rows).argmax(axis=1)
            assert_array_equal(columns, np.repeat([0, 2, 1], 10))


def test_label_types_across_calls(classifier):
    text = clone(classifier).partial_fit(X[:2], ["a", "b"]).partial_fit(X[2:3], ["a long one"])
    assert text.classes_.tolist() == ["a", "a long one", "b"]
    classifier.partial_fit(X[:2], [1, 2]).partial_fit(X[2:4], [1.0, 3.0])
    assert_array_equal(classifier.classes_, np.array([1, 2, 3]), strict=True)


def test_declared_classes(classifier):
    learn(classifier, 0, classes=[9, 5, 7])
    assert outputs(classifier).shape == (60, 3)
    with pytest.raises(ValueError, match=r"\[1\], outside classes"):
        learn(classifier, 2)
    with pytest.raises(ValueError, match=r"leaves out \[7, 9\]"):
        learn(classifier, 2, classes=[1, 5])
    assert_array_equal(learn(classifier, 2, classes=[1, 5, 7, 9]).classes_, [1, 5, 7, 9])


def test_a_first_call_of_one_row(model):
    model.partial_fit(X[:1], Y[:1], "first")
    assert_allclose(model.predict(X), 5, rtol=0.2)
    assert np.isfinite(outputs(learn(model, 1))).all()


def test_several_targets(regressor):
    targets = np.c_[Y, -Y, X[:, 0]]
    assert regressor.fit(X, targets, task_id=TASK).predict(X).shape == (60, 3)
    with pytest.raises(ValueError, match="2 targets, but earlier calls had 3"):
        regressor.partial_fit(X, targets[:, :2])


def test_stages_are_the_outputs_after_each_task(model):
    running, model = clone(model), after(model, 3)
    snapshots = [copy(learn(running, task)) for task in range(3)]
    for method in ("predict", "decision_function", "predict_proba"):
        if not hasattr(model, method):
            continue
        stages = list(getattr(model, f"staged_{method}")(X))
        assert len(stages) == 3
        for snapshot, stage in zip(snapshots, stages, strict=True):
            expected = getattr(snapshot, method)(X)
            if method == "predict":
                assert_array_equal(stage, expected)
                continue
            met = np.isin(model.classes_, snapshot.classes_)
            if expected.ndim == 2:
                assert_array_equal(stage[:, met], expected)
            if method == "predict_proba":
                assert not stage[:, ~met].any()
            assert (stage[:, ~met] < stage[:, met].min(axis=1, keepdims=True)).all()


def test_snapshots_under_partial_fit(penalised):
    with pytest.raises(NotFittedError):
        penalised.staged_predict(X)
    with pytest.raises(ValueError, match="keep_snapshots=True"):
        clone(penalised).partial_fit(X, Y, TASK).staged_predict(X)
    first = learn(penalised.set_params(keep_snapshots=True), 0).predict(X)
    learn(learn(penalised, 1), 2, task_id=0)
    assert_array_equal(list(penalised.staged_predict(X)), [first, penalised.predict(X)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.full((60, 5), np.inf)}, "infinit"),
        ({"X": X * 1e200}, "overflow|diverged"),
        ({"X": X[:, :4]}, "4 features"),
        ({"X": X[:0], "y": Y[:0]}, "0 sample"),
        ({"y": np.where(TASK, Y, np.nan)}, "NaN"),
        ({"y": Y[:59]}, "inconsistent numbers"),
        ({"task_id": TASK[:59]}, "one id per row"),
        ({"task_id": ["a", "b"] * 30}, "ordered=True"),
        ({"task_id": [1, "a"] * 30}, "no order"),
        ({"task_id": [1, None] * 30}, "missing"),
        ({"task_id": np.where(TASK, 1, np.nan)}, "missing"),
        ({"task_id": "0"}, "only in type"),
        ({"task_id": "0.0"}, "only in type"),
        ({"sample_weight": -np.ones(60)}, "Negative"),
        ({"sample_weight": np.ones(59)}, "one weight per row"),
    ],
)
def test_bad_input_changes_nothing(model, changes, message):
    model = after(model, 1)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(**{"X": X + 1, "y": Y, "task_id": 1} | changes)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["5", "9"], "another type"), ([0.5, 1.5], "continuous"), (["a", None], "missing")],
)
def test_bad_labels_change_nothing(classifier, labels, message):
    classifier = after(classifier, 1)
    before = pickle.dumps(classifier)
    with pytest.raises(ValueError, match=message):
        classifier.partial_fit(X[:2], labels, 1)
    assert pickle.dumps(classifier) == before


@pytest.mark.parametrize("class_weight", [{"5": 2}, {5: -1}, {5: np.nan}])
def test_bad_class_weights(classifier, class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        classifier.set_params(class_weight=class_weight).fit(X, Y)
    with pytest.raises(NotFittedError):
        classifier.predict(X)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_interrupt_after_two_of_three_tasks_changes_nothing(model, monkeypatch, method):
    model = after(model, 1)
    before, real = pickle.dumps(model), type(model)._start_task

    def interrupted(self, state, task, *rest):
        if task.id == 2:
            raise KeyboardInterrupt
        return real(self, state, task, *rest)

    monkeypatch.setattr(type(model), "_start_task", interrupted)
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method)(X + 1, Y, task_id=TASK)
    assert pickle.dumps(model) == before


def test_only_structural_parameters_are_frozen(penalised):
    learn(learn(penalised, 0).set_params(lam=3.0, decay=0.9, alpha=0.1), 1)
    with pytest.raises(ValueError, match=r"penalty was .* is now 'l2'"):
        learn(penalised.set_params(penalty="l2"), 2)
    assert penalised.fit(X, Y).memory_bytes_ == 0


@pytest.mark.parametrize("penalty", ["exact", "sketch"])
def test_a_curvature_that_would_not_fit_is_refused(penalised, penalty):
    with pytest.raises(ValueError, match=r"would take [\d,]+ bytes.*Use penalty="):
        penalised.set_params(penalty=penalty, max_memory_bytes=100).fit(X, Y)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        sparse.csr_array,
        sparse.csc_matrix,
        partial(np.asarray, dtype=np.uint8),
        partial(np.asarray, dtype=np.float16),
        partial(np.asarray, dtype=np.float32),
        partial(pd.DataFrame, dtype="Int64"),
        pl.DataFrame,
    ],
)
def test_containers_and_types_give_the_same_result(model, convert):
    expected = outputs(after(model, 2))
    model.fit(convert(X[:40]), Y[:40], task_id=TASK[:40])
    assert_allclose(outputs(model, convert(X)), expected, atol=1e-4)


def test_a_pickled_model_goes_on_learning_identically(model):
    other = pickle.loads(pickle.dumps(learn(model.set_params(random_state=None), 0)))
    assert_array_equal(outputs(learn(other, 1)), outputs(learn(model, 1)))
    assert b"torch" not in pickle.dumps(model)


def test_global_random_state_and_the_callers_arrays_are_untouched(model):
    def state():
        return pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    arrays = X.copy(), Y.astype(float), TASK.copy(), np.full(60, 2.0)
    for array in arrays:
        array.setflags(write=False)
    before = state()
    model.set_params(random_state=None)
    model.fit(*arrays[:2], task_id=arrays[2], sample_weight=arrays[3]).predict(arrays[0])
    assert state() == before


def test_progress_bars_show_only_under_verbose(model, capsys):
    learn(model, 0)
    assert capsys.readouterr() == ("", "")
    learn(model.set_params(verbose=1), 1)
    assert "task 1: 100%" in capsys.readouterr().err


def test_the_closed_form_imports_neither_torch_nor_matplotlib():
    code = (
        "import sys, sklearn_cl, sklearn_cl.datasets\n"
        "sklearn_cl.ContinualRidge().fit([[0], [1]], [0, 1])\n"
        "sys.exit('torch' in sys.modules or 'matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
