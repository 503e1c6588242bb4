"""``merge``, ``unlearn`` and ``relabel``, against models that were fitted on the rows left."""

import pickle
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from frames import learned, pooled, quarter, year
from hypothesis import given, settings
from hypothesis import strategies as st
from learners import table_classifier, table_regressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    TableFeatures,
    TaskSequence,
    TextFeatures,
    load,
    merge,
    save,
)

X = np.random.default_rng(0).normal(2, size=(60, 5))
Y = X[:, 0] ** 2 + np.random.default_rng(1).normal(size=60)
CLASSES = np.array(list("abc") * 10 + list("cd") * 15)
YEAR = year(80)
FROZEN = FrozenEstimator(TableFeatures(150, random_state=0).fit(quarter(2, seed=5)[0]))


def assert_close(a, b):
    assert_allclose(a, b, rtol=0, atol=1e-8)


@dataclass(eq=False)
class Row:
    x: np.ndarray
    label: str | None
    """None is a retired class."""
    task: int
    given: float
    weight: float


def columns_of(rows, *names):
    return ([getattr(row, name) for row in rows] for name in names)


class Book:
    """A model, and the rows that it should equal a ridge on."""

    def __init__(self, model):
        self.model, self.rows = model, []

    def learn(self, rng, task, width):
        count = rng.integers(1, 9)
        inputs = rng.normal(1, size=(count, width))
        letters = rng.choice(list("abcde")[: task % 100 + 2], count)
        labels, given = [f"{each}{task // 3 % 2}" for each in letters], rng.uniform(0.5, 2, count)
        self.model.partial_fit(inputs, labels, task, sample_weight=given)
        for row in self.rows:
            row.weight *= self.model.decay
        self.rows += map(Row, inputs, labels, [task] * count, given, given)

    def unlearn(self, rng, retired):
        free = [row for row in self.rows if row.label not in [None, *retired]]
        if gone := [row for row in free if rng.random() < 0.4][: len(free) - 1]:
            inputs, labels, tasks, given = columns_of(gone, "x", "label", "task", "given")
            self.model.unlearn(np.stack(inputs), labels, tasks, sample_weight=given)
            self.rows = [row for row in self.rows if row not in gone]

    def relabel(self, rng):
        first, *others = classes = self.model.classes_.tolist()
        mapping = {old: [first, f"{old}'", None, old][rng.integers(4)] for old in others}
        self.model.relabel(mapping)
        for row in self.rows:
            row.label = mapping.get(row.label, row.label)
        return [old for old in classes if mapping.get(old, old) is None]

    def check(self):
        inputs, labels, tasks, weight = columns_of(self.rows, "x", "label", "task", "weight")
        model, classes, inputs = self.model, sorted(set(labels) - {None}), np.stack(inputs)
        assert model.classes_.tolist() == classes
        assert sorted(model.tasks_) == sorted(set(tasks))
        targets = np.where(np.array(labels, object)[:, None] == classes, 1.0, -1.0)
        ridge = Ridge(model.alpha, fit_intercept=model.fit_intercept, solver="svd")
        ridge.fit(inputs, targets, sample_weight=weight)
        expected = ridge.predict(inputs + 0.5).reshape(len(inputs), -1)
        expected = np.diff(expected)[:, 0] / 2 if len(classes) == 2 else expected
        assert_close(model.decision_function(inputs + 0.5), expected)


@settings(max_examples=60)
@given(
    steps=st.lists(st.sampled_from(["learn", "unlearn", "relabel", "merge", "save"]), max_size=10),
    width=st.sampled_from([3, 40]),
    decay=st.sampled_from([1, 0.7]),
    fit_intercept=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_sequence_equals_a_refit(steps, width, decay, fit_intercept, seed, tmp_path_factory):
    rng, retired = np.random.default_rng(seed), []
    book = Book(ContinualRidgeClassifier(alpha=0.3, decay=decay, fit_intercept=fit_intercept))
    for task, step in enumerate(["learn", *steps, "learn"]):
        if step == "unlearn":
            book.unlearn(rng, retired)
        elif step == "relabel":
            retired += book.relabel(rng)
        elif step == "save":
            save(book.model, path := tmp_path_factory.getbasetemp() / "book")
            book.model = load(path)
        elif step == "merge" and decay == 1:
            other = Book(clone(book.model))
            other.learn(rng, task + 100, width)
            book.model = merge([book.model, other.model][:: rng.choice([1, -1])])
            book.rows += other.rows
        else:
            book.learn(rng, task, width)
        book.check()


@pytest.mark.parametrize("alpha", [0.0, 1.0, "auto"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("features", [None, RandomReLUFeatures(20)])
def test_regressors_merge_and_unlearn_with_their_uncertainty(alpha, fit_intercept, features):
    options = {"alpha": alpha, "fit_intercept": fit_intercept, "features": features}
    model, y = ContinualRidge(random_state=0, **options), np.column_stack([Y, X[:, 1] * X[:, 2]])
    inputs = X - 2 * (features is not None)
    whole, first, second = (clone(model).fit(inputs[p], y[p]) for p in np.s_[:, :35, 35:])
    for models in [first, second], [second, first]:
        assert_close(*(m.predict(inputs, return_std=True) for m in (merge(models), whole)))
    whole.unlearn(inputs[35:], y[35:])
    assert_close(*(m.predict(inputs, return_std=True) for m in (whole, first)))


def test_sparse_rows_and_class_weights_are_unlearned():
    model = ContinualRidgeClassifier(class_weight={"c": 3})
    whole = clone(model).fit(X, CLASSES).unlearn(sparse.csr_array(X[:20]), CLASSES[:20])
    assert_close(whole.coef_, model.fit(X[20:], CLASSES[20:]).coef_)


def test_sites_with_their_own_categories_merge(tmp_path):
    sites = [
        (frame.assign(town=frame["town"] + str(n)), y > 1) for n, (frame, y) in enumerate(YEAR[2:])
    ]
    models = [
        table_classifier(features=FROZEN).partial_fit(*rows, n) for n, rows in enumerate(sites)
    ]
    save(models[1], tmp_path / "site")
    before = pickle.dumps(models[0])
    joint, (frame, y) = merge([models[0], load(tmp_path / "site")]), pooled(sites)
    whole = table_classifier(features=FROZEN).fit(frame, y)
    assert_allclose(joint.decision_function(frame), whole.decision_function(frame), atol=1e-3)
    assert pickle.dumps(models[0]) == before
    assert not joint.drift_report(frame[::3]).drifted
    assert joint.partial_fit(*sites[0], 2).tasks_ == [0, 1, 2]


@pytest.mark.parametrize("is_sequence", [False, True])
def test_copies_with_their_own_late_columns_merge_and_unlearn(is_sequence):
    model = table_regressor(features=TableFeatures(150), alpha=1.0, random_state=0)
    if is_sequence:
        model = TaskSequence(make_pipeline(TableFeatures(150, random_state=0), ContinualRidge()))
    (a, y_a), (b, y_b) = YEAR[2], YEAR[3]
    a, b = (a.drop(columns="agent"), y_a), (b.drop(columns="rating"), y_b)
    sites = [learned(clone(model), [*YEAR[:2], own]) for own in (a, b)]
    # Both have learned the first two quarters, which are to count once.
    with pytest.raises(ValueError, match=r"same rows of the tasks \[0, 1\]"):
        merge(sites)
    joint = merge([sites[0], sites[1].unlearn(*pooled(YEAR[:2]))])
    frame = pooled(YEAR)[0]
    whole = learned(clone(model), [*YEAR[:2], a, b])
    assert_allclose(joint.predict(frame), whole.predict(frame), atol=1e-6)


def test_texts_merge_and_unlearn():
    texts, labels = ["lost card", "refund me", "card stolen", "new address"], list("crca")
    model = table_classifier(features=TextFeatures(300), random_state=0)
    whole, first, second = (clone(model).fit(texts[p], labels[p]) for p in np.s_[:, :3, 3:])
    assert_allclose(merge([first, second]).coef_, whole.coef_, atol=1e-8)
    assert_allclose(whole.unlearn(texts[3:], labels[3:]).coef_, first.coef_, atol=1e-8)


def ridge(rows=X, y=Y, **options):
    return ContinualRidge(**options).fit(rows, y, task_id=np.arange(60) // 30)


def on_table(number, **options):
    return table_regressor(features=TableFeatures(20), **options).fit(*YEAR[number])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [ridge(), ridge(alpha=2)], "differ in alpha: 1.0 and 2"),
        (lambda: [ridge(), ridge(X[:, :4])], "columns: 5 and 4"),
        (lambda: [ridge(), ridge(y=X)], "number of targets: 1 and 5"),
        (lambda: [ridge(pd.DataFrame(X)), ridge(pd.DataFrame(X).iloc[:, ::-1])], "same order"),
        (lambda: [ridge(decay=0.5)] * 2, "decay=1"),
        (lambda: [ridge(decay=0.5).set_params(decay=1.0), ridge()], "decay=1 throughout"),
        (lambda: [ridge(lam=2).set_params(lam=1), ridge()], "lam other than 1"),
        (lambda: [ridge(penalty="sketch") for _ in "ab"], "exact sums.*'sketch'"),
        (lambda: [ridge(features=RandomReLUFeatures(5)) for _ in "ab"], "random_state"),
        (lambda: [on_table(n, random_state=0) for n in (2, 3)], "'area'.*units.*FrozenEstimator"),
        (lambda: [on_table(2, random_state=n) for n in (0, 1)], "seeds"),
        (lambda: [ridge(), ContinualRidgeClassifier().fit(X, CLASSES)], "cannot merge"),
        (lambda: [ContinualRidgeClassifier().fit(X, y) for y in (CLASSES, Y > 3)], "another type"),
        (lambda: [ContinualMLPClassifier()], "stand-ins or exact sums"),
        (lambda: [ridge(), ContinualRidge()], "not fitted"),
        (list, "one or more"),
        (
            lambda: [
                TaskSequence(make_pipeline(StandardScaler(), ContinualRidge())).fit(X + n, Y)
                for n in (0, 1)
            ],
            "StandardScaler.*FrozenEstimator",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_merge_names_what_differs(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        merge(make())


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (ridge(), (X[:1] + 50, Y[:1]), "reach farther"),
        (ridge(features=RandomReLUFeatures(200)), (X[:1] + 0.1, Y[:1]), "reach farther"),
        (ridge(features=RandomReLUFeatures(200)).unlearn(X[:1], Y[:1]), (X[:1], Y[:1]), "once"),
        (ridge(), (X[:1], Y[:1] + 1000), "Check y"),
        (ridge(), (X[:1], Y[:1], 7), "no task 7"),
        (ridge(), (X[:40], Y[:40], 0), "more than all rows of the task 0"),
        (ridge(), (X, Y), "leave no rows"),
        (ridge(), (X[:2], Y[:3]), "inconsistent"),
        (ridge(decay=0.5), (X[:1], Y[:1]), "Pass the task_id"),
        (ContinualRidge(decay=0.5).fit(X, Y).partial_fit(X, Y), (X[:1], Y[:1]), "does not fix"),
        (ridge(penalty="lowrank"), (X[:1], Y[:1]), "exact sums"),
        (ridge(damping=0.1), (X[:1], Y[:1]), "damping"),
        (ContinualRidgeClassifier().fit(X, CLASSES), (X[:1], ["z"]), r"no class \['z'\]"),
        (ContinualRidgeClassifier().fit(X, CLASSES), (X[:11], ["a"] * 11), r"\['a'\] never had"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unlearn_refuses_and_changes_nothing(model, arguments, message):
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.unlearn(*arguments)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("wrap", [clone, TaskSequence])
def test_snapshots_do_not_bring_rows_back(wrap):
    model = wrap(ContinualRidge()).fit(X, Y, task_id=np.arange(60) // 20).unlearn(X[:5], Y[:5])
    with pytest.raises(ValueError, match="unlearn drop them"):
        model.staged_predict(X)


def test_rows_of_a_retired_class_can_be_unlearned():
    model, is_a = ContinualRidgeClassifier().fit(X, CLASSES), CLASSES == "a"
    model.relabel({"a": None}).unlearn(X[is_a], CLASSES[is_a])
    assert_close(model.coef_, clone(model).fit(X[~is_a], CLASSES[~is_a]).coef_)


def test_merged_classes_of_a_table_equal_a_refit():
    frame, y = pooled(YEAR[2:])
    bands, model = np.digitize(y, [0, 1, 3]), table_classifier(features=FROZEN)
    merged = clone(model).fit(frame, bands).relabel({0: "low", 1: "mid", 2: "mid", 3: "top"})
    model.fit(frame, np.array(["low", "mid", "mid", "top"])[bands])
    assert_allclose(merged.decision_function(frame), model.decision_function(frame), atol=0.05)
    assert_array_equal(merged.classes_, model.classes_)


def test_unlearning_finds_the_class_weight_under_an_enum():
    kind = Enum("Kind", {"A": "a", "B": "b"})
    model = ContinualRidgeClassifier(class_weight={kind.A: 5.0})
    expected = clone(model).fit(X[6:], CLASSES[6:]).coef_
    assert_close(model.fit(X, CLASSES).unlearn(X[:6], CLASSES[:6]).coef_, expected)


def test_merging_the_names_of_files_says_to_load_them():
    with pytest.raises(TypeError, match="load"):
        merge(["north.skcl", "south.skcl"])


@pytest.mark.parametrize("blank", [None, 3.0, "absent"])
def test_frozen_features_name_the_columns_that_they_miss_and_can_catch_up(blank):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    old = X[["a"]] if blank == "absent" else X.assign(b=blank)
    features = TableFeatures(100, random_state=0).fit(old[:20])
    first = table_regressor(features=FrozenEstimator(deepcopy(features)))
    first.fit(old[:100], X["a"][:100])
    y = X["a"] + X["b"] - (blank if blank == 3.0 else 0)
    with pytest.warns(UserWarning, match=r"\['b'\] of X .* ignored.*merge the two"):
        deepcopy(first).partial_fit(X[100:300], y[100:300])
    second = table_regressor(features=FrozenEstimator(features.partial_fit(X[:20])))
    both = merge([first, second.fit(X[100:300], y[100:300])])
    assert both.score(X[300:], y[300:]) > 0.9


@pytest.mark.parametrize("bad", [1, 3])
def test_intervals_recover_when_a_bad_month_is_unlearned(bad):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5, 500, 3))
    y = X.sum(axis=2) + rng.normal(size=(5, 500))
    y[bad] *= 100
    model = ContinualRidge(random_state=0)
    for month in range(4):
        model.partial_fit(X[month], y[month], month)
    low, high = model.unlearn(X[bad], y[bad], bad).predict_interval(X[4]).T
    assert np.mean(high - low) == pytest.approx(2 * 1.645, rel=0.05)


def test_probabilities_recover_in_the_call_after_bad_labels_are_unlearned():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(7, 1000, 3))
    y = X[..., 0] > 0
    clean = ContinualRidgeClassifier(random_state=0).fit(np.vstack(X[:4]), y[:4].ravel())
    mended = deepcopy(clean).partial_fit(X[4], ~y[4], 1).unlearn(X[4], ~y[4], 1)
    found, expected = (
        log_loss(y[6], model.partial_fit(X[5], y[5], 2).predict_proba(X[6]))
        for model in (mended, clean)
    )
    assert found < expected + 0.03


def test_no_rows_of_text_are_refused_as_no_rows():
    texts = pd.Series(["lost card", "new card", "a refund"])
    model = table_classifier(features=TextFeatures(64)).fit(texts, [0, 0, 1])
    with pytest.raises(ValueError, match="0 sample"):
        model.unlearn(texts[:0], [])
