"""``save``, ``load`` and pickle keep a model whole."""

import copy
import dataclasses
import datetime as dt
import enum
import io
import pickle
import pickletools
import subprocess
import sys
import uuid
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import joblib
import numpy as np
import pandas as pd
import pytest
import stored_models as stored
import torch
from modules import Transformer, cnn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)
from sklearn.utils import all_estimators
from skorch.callbacks import EpochTimer
from stored_models import IMAGES, MODELS, NET, TABLE, TASK, Y
from torch import nn

import sklearn_cl
from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualNetClassifier,
    ContinualRegressor,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    TaskSequence,
    load,
    save,
)
from sklearn_cl._storage import _formats
from sklearn_cl._storage import _records as _registry
from sklearn_cl._storage._json import known_class


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skcl"


class Centre(BaseEstimator):
    def __init__(self, squash=np.tanh):
        self.squash = squash

    def fit(self, X, y=None):
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return self.squash(X - self.mean_)


class Subclass(ContinualNetClassifier):
    pass


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """On so few rows, LightGBM's threads only wait for each other."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


def answers(name, model):
    """A model's stages. Stand-ins would refit those, so they give what they are fitted to."""
    if not hasattr(model, "stand_ins"):
        return stored.stages(name, model)
    predict, kept = getattr(model, "decision_function", model.predict), model.stand_ins()
    return np.r_[predict(stored.rows(name)).ravel(), kept.expected.ravel(), kept.sample_weight]


@cache
def untouched(name):
    """Return a model, and its answers before and after one more task, with no save between."""
    model = stored.after_two_tasks(name)
    continued = stored.learn_third_task(name, copy.copy(model))
    return model, answers(name, model), answers(name, continued)


def fitted(name):
    return copy.copy(untouched(name)[0])


def through_joblib(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    return joblib.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", MODELS)
def test_every_copy_goes_on_bit_for_bit(name, path):
    model, (_, before, continued) = fitted(name), untouched(name)
    pickled = pickle.dumps(model)
    save(model, path)
    assert pickle.dumps(model) == pickled
    copied = through_joblib(copy.deepcopy(model))
    for each in model, copied, load(path, **stored.objects(name)):
        assert vars(each).keys() == vars(model).keys()
        assert repr(each) == repr(model)
        assert_array_equal(answers(name, each), before)
    assert_array_equal(answers(name, stored.learn_third_task(name, copied)), continued)


def test_a_new_process_goes_on_bit_for_bit(tmp_path):
    for name in MODELS:
        save(fitted(name), tmp_path / name)
    code = f"""
import os
from stored_models import *
os.chdir({str(tmp_path)!r})
for name in MODELS:
    cl.save(learn_third_task(name, cl.load(name, **objects(name))), name)
"""
    subprocess.run([sys.executable, "-c", code], cwd=stored.FOLDER.parent, check=True)
    for name in MODELS:
        continued = load(tmp_path / name, **stored.objects(name))
        assert_array_equal(answers(name, continued), untouched(name)[2])


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("predict_only", [False, True])
def test_the_file_gets_a_refit_that_is_due_and_the_model_does_not(is_wrapped, predict_only, path):
    X = np.random.default_rng(0).normal(size=(305, 2))
    model = ContinualRegressor(Ridge(), random_state=0)
    model = TaskSequence(model) if is_wrapped else model
    model.partial_fit(X[:300], X[:300, 0], 0).partial_fit(X[300:], X[300:, 0] + 5, 1)
    before, pickled = model.predict(X), pickle.dumps(model)
    save(model, path, predict_only=predict_only)
    assert pickle.dumps(model) == pickled
    assert_array_equal(model.predict(X), before)
    assert_array_equal(pickle.loads(pickled).predict(X), before)
    assert np.mean(load(path).predict(X) - before) > 0.03


def distinct(models, path):
    """Of models that are saved as the same bytes, one can answer for all."""
    by_content = {}
    for model in models:
        save(model, path)
        by_content[path.read_bytes()] = model
    return by_content.values()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:This Continual.* opens as the")
@pytest.mark.filterwarnings("ignore:This Continual.* was stored by an earlier release")
@pytest.mark.parametrize(
    ("name", "version"),
    [(n, v) for n, first in stored.FIRST_FORMAT.items() for v in range(first, _formats.FORMAT + 1)],
)
def test_files_of_every_format_open_whole(name, version, path):
    folder = stored.FOLDER / f"format-{version}"
    from_file = load(folder / f"{name}.skcl", **stored.objects(name))
    from_pickle = pickle.loads((folder / f"{name}.pickle").read_bytes())
    fresh, models = fitted(name), [from_file, from_pickle]
    assert vars(from_file).keys() == vars(from_pickle).keys() == vars(fresh).keys()
    with np.load(folder / "expected.npz") as expected:
        for model in models if stored.objects(name) else distinct(models, path):
            is_shuffled = version == 3 and hasattr(model, "stand_ins")
            assert model.tasks_ == fresh.tasks_
            # Another processor's rounding may move a drawn value.
            slack = 0.02 * fresh.memory_bytes_ * hasattr(model, "stand_ins")
            assert is_shuffled or abs(model.memory_bytes_ - fresh.memory_bytes_) <= slack
            # The default learner is fitted anew for the earlier stages, here and now.
            stages, first = stored.stages(name, model), -1 if "blend" in name else 0
            assert_allclose(stages[first:], expected[name][first:], atol=1e-5)
            assert_allclose(stages, expected[name], atol=0.02, rtol=0.2)
            continued = stored.stages(name, stored.learn_third_task(name, model))
            if (name, version) == ("net-table", 2):  # it now renews units for the rows to come
                errors = (
                    np.std(each[-1] - stored.Y)
                    for each in (continued, expected[f"{name}, continued"])
                )
                assert next(errors) < 1.05 * next(errors)
            elif is_shuffled:  # and has now been drawn afresh
                last = continued[-1].ravel(), expected[f"{name}, continued"][-1].ravel()
                assert np.corrcoef(last)[0, 1] > 0.8
            elif name != "cnn" or torch.__version__ >= "2.13":  # older ones drop other units out
                assert_allclose(continued, expected[f"{name}, continued"], atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_pickles_name_nothing_private(name):
    pickled = pickle.dumps(fitted(name))
    words = {arg for _, arg, _ in pickletools.genops(pickled) if isinstance(arg, str)}
    assert {word for word in words if "sklearn_cl" in word} == {"sklearn_cl._storage"}


def test_load_knows_all_of_scikit_learns_estimators():
    assert [name for name, cls in all_estimators() if known_class(name) is not cls] == []
    assert known_class("BaseEstimator") is known_class("Path") is None


def test_every_public_estimator_is_registered():
    assert {name for name in sklearn_cl.__all__ if name[0].isupper()} == set(_registry.ESTIMATORS)


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize(
    ("news", "lack"),
    [
        ("format", f"not format {_formats.FORMAT + 1}"),
        ("estimator", "no estimator 'ContinualRidge'"),
        ("record", "no record 'ridge_state'"),
        ("parameter", "other parameters.*'novel'"),
    ],
)
def test_a_model_that_is_too_new_names_both_versions(news, lack, is_pickled, path, monkeypatch):
    model = TaskSequence(ContinualRidge()).fit(TABLE, Y)
    with monkeypatch.context() as later:
        later.setattr("sklearn_cl._core.stateful.__version__", "7.1.0")
        later.setattr("sklearn_cl._storage._files.__version__", "7.1.0")
        if news == "format":
            later.setattr("sklearn_cl._core.stateful.FORMAT", _formats.FORMAT + 1)
            later.setattr("sklearn_cl._storage._files.FORMAT", _formats.FORMAT + 1)
        if news == "parameter":
            params = model.estimator.get_params() | {"novel": 1}
            later.setattr(ContinualRidge, "_stored_params", lambda _: params)
        save(model, path)
        pickled = pickle.dumps(model)
    if news == "estimator":
        monkeypatch.delitem(_registry.ESTIMATORS, "ContinualRidge")
    if news == "record":
        monkeypatch.delitem(_registry.RECORDS, "ridge_state")
    message = f"by sklearn_cl 7.1.0, and this is sklearn_cl {sklearn_cl.__version__}, .*{lack}"
    with pytest.raises(ValueError, match=f"^This model was stored {message}.*Upgrade"):
        pickle.loads(pickled) if is_pickled else load(path)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_search_pickled_in_format_1_scores_and_goes_on():
    search = pickle.loads((stored.FOLDER / "format-1" / "search.pickle").read_bytes())
    best, scores = search.best_estimator_, search.cv_results_["mean_test_average_score"]
    assert best.owner == "help desk"
    assert (
        best.estimator[-1].get_metadata_routing().partial_fit.requests["sample_weight"] == "trust"
    )
    with config_context(enable_metadata_routing=True):
        again = clone(search).fit(TABLE, Y, task_id=TASK)
    assert_allclose(again.cv_results_["mean_test_average_score"], scores)
    for name, scorer in search.scorer_.items():
        assert scorer(best, TABLE, Y, TASK) == again.scorer_[name](again, TABLE, Y, TASK)
    continued = (each.partial_fit(-TABLE, Y, 3) for each in (best, again.best_estimator_))
    assert_allclose(*(each.decision_function(TABLE) for each in continued))


def test_routing_requests_and_the_users_attributes_survive(path):
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        ridge = ContinualRidge().set_fit_request(sample_weight="trust", task_id="month")
        model = TaskSequence(make_pipeline(scaler, ridge)).set_score_request(sample_weight=True)
    model.fit(TABLE, Y).state = "reviewed"
    save(model, path)
    for each in load(path), pickle.loads(pickle.dumps(model)):
        assert each.state == "reviewed"
        for part in lambda m: m, lambda m: m.estimator[0], lambda m: m.estimator_[1]:
            assert str(part(each).get_metadata_routing()) == str(part(model).get_metadata_routing())
    assert "month" in str(load(path).estimator[1].get_metadata_routing())


Shift = enum.Enum("Shift", "early late")
Plant = dataclasses.make_dataclass("Plant", ["name"], frozen=True)


@pytest.mark.parametrize(
    ("task", "other"),
    [
        (Path("may.csv"), Path("june.csv")),
        tuple(enum.StrEnum("Site", "north south")),
        tuple(enum.IntEnum("Level", "low high")),
        (Shift.early, Shift.late),
        (Plant("a"), Plant("b")),
        (1j, 2j),
        (np.datetime64(1, "ns"), np.datetime64(2, "ns")),
        (pd.Timestamp(1, tz="UTC"), pd.Timestamp(2, tz="UTC")),
    ],
    ids=lambda task: type(task).__name__,
)
@pytest.mark.parametrize("name", ["l2", "kfac", "sequence"])
def test_any_id_that_is_learned_is_known_after_loading(name, task, other, path):
    save(clone(MODELS[name]).partial_fit(TABLE, Y, task), path)
    save(load(path), path)
    assert load(path).partial_fit(-TABLE, Y, task).tasks_ == [task]
    assert load(path).partial_fit(-TABLE, Y, other).tasks_ == [task, other]


@pytest.mark.parametrize(
    "task",
    [
        None,
        "März",
        2**70,
        np.inf,
        b"\xff",
        uuid.UUID(int=1),
        dt.date(2020, 2, 29),
        dt.datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")),
        dt.timedelta(days=1),
        dt.time(9),
        pd.Period("2020-02", "M"),
        pd.Interval(0.5, 1.0),
        pd.Interval(pd.Timestamp("2020"), pd.Timestamp("2021")),
    ],
    ids=lambda task: type(task).__name__,
)
def test_task_ids_labels_and_names_come_back(task, path):
    frame, labels = pd.DataFrame(TABLE, columns=["$", "b", "ü"]), np.array(["$", "ß", "c", "d"])[Y]
    save(ContinualRidgeClassifier().fit(frame, labels, task_id=task), path)
    model = load(path).partial_fit(frame[:8], labels[:8], task)
    assert model.tasks_ == [task]
    assert type(model.tasks_[0]) is type(task)
    assert model.classes_.tolist() == ["$", "c", "d", "ß"]
    assert_array_equal(model.feature_names_in_, np.array(frame.columns, object), strict=True)


def test_unusual_parameters_and_unfitted_estimators(path):
    options = {"device": torch.device("cpu"), "max_memory_bytes": np.inf, "lam": np.float32(2)}
    random_state = np.random.RandomState(3)
    save(ContinualMLPClassifier(random_state=random_state, **options), path)
    model = load(path)
    assert {name: getattr(model, name) for name in options} == options
    assert model.random_state.rand() == random_state.rand()
    features = RandomReLUFeatures(4).fit(TABLE)
    save(features, path)
    assert_array_equal(load(path).transform(TABLE), features.transform(TABLE))


FRAME = pd.DataFrame({"x": TABLE[:, 0], "kind": list("abc") * 8, "text": ["aa bb", "cc"] * 12})
COLUMNS = make_column_transformer(
    (SplineTransformer(), FRAME.columns[:1]),
    (OneHotEncoder(), ["kind"]),
    (TfidfVectorizer(), "text"),
)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (ContinualRidge(features=make_pipeline(PCA(2), RBFSampler())), TABLE),
        (ContinualRidge(features=HashingVectorizer(n_features=8)), FRAME["text"]),
        (TaskSequence(make_pipeline(COLUMNS, ContinualRidge())), FRAME),
        (TaskSequence(SGDClassifier(random_state=0)), TABLE),
    ],
)
def test_scikit_learns_estimators_are_stored_as_data(model, X, path):
    save(model.fit(X, Y, task_id=Y // 2), path)
    assert_array_equal(load(path).partial_fit(X, Y).predict(X), model.partial_fit(X, Y).predict(X))


def test_the_users_own_objects_are_asked_for_by_name(path):
    learner = ContinualMLPClassifier(callbacks=[EpochTimer()], **stored.MLP)
    steps = [("own", Centre()), ("f", FunctionTransformer(np.sin)), ("net", learner)]
    model = TaskSequence(Pipeline(steps)).fit(TABLE, Y, task_id=TASK)
    save(model, path)
    wanted = "estimator__own=<Centre>, estimator__f__func=<sin>, estimator__net__callbacks=<list>"
    with pytest.raises(ValueError, match=wanted):
        load(path)
    objects = {"estimator__own": Centre(), "estimator__f__func": np.sin}
    objects["estimator__net__callbacks"] = None
    for loaded in (load(path, **objects), load(path, estimator=Pipeline(steps))):
        assert_array_equal(stored.stages("", loaded), stored.stages("", model))
        assert loaded.partial_fit(TABLE, Y, 3).tasks_ == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="was a Centre, not a PCA"):
        load(path, **objects | {"estimator__own": PCA()})
    with pytest.raises(ValueError, match=r"\['lam'\]"):
        load(path, lam=2, **objects)


def test_a_module_gets_its_frozen_weights_from_the_file(path):
    module = Transformer()
    module.embed.requires_grad_(False)
    tokens = np.arange(24 * 5).reshape(24, 5) % 11
    model = ContinualNetClassifier(module, **NET).fit(tokens, Y, task_id=TASK)
    save(model, path)
    before = torch.get_rng_state()
    loaded = load(path, module=Transformer)
    assert torch.equal(before, torch.get_rng_state())
    assert_array_equal(
        *(each.partial_fit(tokens + 1, Y, 3).decision_function(tokens) for each in (loaded, model))
    )


class Picky(nn.Module):
    """It refuses most made-up rows, and holds a random tensor that torch does not know of."""

    def __init__(self, pool=torch.mean, p=0.5):
        super().__init__()
        self.pool, self.mixing = pool, torch.randn(4, 4)
        self.embed, self.drop, self.head = nn.Embedding(6, 4), nn.Dropout(p), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.drop(self.pool(self.embed(x.long() - 1), 1) @ self.mixing))


def test_a_module_gets_its_plain_attributes_from_the_file(path):
    X = 1 + np.arange(24 * 5).reshape(24, 5) % 6
    model = ContinualNetClassifier(Picky, **NET).fit(X, Y)
    save(model, path)
    loaded = load(path, module=lambda: Picky(p=0.1))
    assert_array_equal(*(m.partial_fit(X[::-1], Y).decision_function(X) for m in (loaded, model)))
    with pytest.raises(ValueError, match="other outputs"):
        load(path, module=lambda: Picky(torch.amax))


def test_a_swapped_function_is_noticed(path):
    model = ContinualRidge(features=FunctionTransformer(np.sin)).fit(TABLE, Y)
    save(model, path)
    with pytest.warns(UserWarning, match="was sin, and is now cos"):
        load(path, features__func=np.cos)
    with pytest.raises(TypeError, match="both cos and sin"):
        save(model.set_params(features__func=np.cos), path)


def test_a_transformer_gets_defaults_for_parameters_that_came_later(path):
    model = ContinualRidge(features=PCA(2)).fit(TABLE, Y)
    expected = model.predict(TABLE)
    del model.features_.whiten
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PCA, "whiten", False, raising=False)
        save(model, path)
    assert_array_equal(load(path).predict(TABLE), expected)


def with_tanh():
    module = cnn()
    module[5] = nn.Tanh()
    return module


@pytest.mark.parametrize(
    "other", [with_tanh, lambda: cnn(8), lambda: cnn()[:8], Transformer, "cnn"]
)
def test_another_module_is_refused(other, path):
    save(ContinualNetClassifier(cnn, **NET).fit(IMAGES, Y), path)
    with pytest.raises(ValueError, match="not the module that the model was saved with"):
        load(path, module=other)


def test_a_changed_structure_is_still_noticed_after_loading(path):
    save(ContinualRidge().fit(TABLE, Y).set_params(penalty="l2"), path)
    with pytest.raises(ValueError, match="penalty was 'auto'"):
        load(path).partial_fit(TABLE, Y)
    assert load(path).set_params(penalty="auto").partial_fit(TABLE, Y, 1).tasks_ == [None, 1]


def test_what_cannot_be_stored_is_named_and_nothing_is_written(path):
    path.write_text("old")
    subclass = Subclass(cnn, module__channels=1, **NET).fit(IMAGES, Y)
    for model, message in [
        (ContinualRidge(features=KNeighborsTransformer()).fit(TABLE, Y), "features___tree.*KDTree"),
        (make_pipeline(ContinualRidge()), "TaskSequence"),
        (subclass, "subclass with pickle"),
    ]:
        with pytest.raises(TypeError, match=message):
            save(model, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
    unpickled = pickle.loads(pickle.dumps(subclass))
    assert type(unpickled) is Subclass
    assert unpickled.get_params() == subclass.get_params()
    assert_array_equal(unpickled.decision_function(IMAGES), subclass.decision_function(IMAGES))
