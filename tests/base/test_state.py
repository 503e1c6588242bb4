"""One immutable state: readers see the old model or the new one, and writers take turns."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from learners import EVERY_ESTIMATOR, TASK, X, Y, after, learn, name_of, objects_of, outputs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from skorch.callbacks import Callback

from sklearn_cl import ContinualRidge, RandomReLUFeatures, TaskSequence, load, save
from sklearn_cl._core.state import fitted

pytestmark = pytest.mark.usefixtures("brief_training")


@pytest.fixture(params=EVERY_ESTIMATOR, ids=name_of)
def model(request):
    return clone(request.param)


def test_a_reader_in_the_middle_of_a_call_sees_the_old_model(model, monkeypatch, tmp_path):
    model = after(model, 1)
    old, real, seen = outputs(model), type(model)._start_task, []

    def read():
        save(model, tmp_path / "model")
        copies = load(tmp_path / "model", **objects_of(model)), pickle.loads(pickle.dumps(model))
        return [(each.tasks_, outputs(each)) for each in (model, *copies)]

    def read_between_tasks(self, state, task, *rest):
        if task.id == 2:
            with ThreadPoolExecutor(1) as other_thread:
                seen.extend(other_thread.submit(read).result(timeout=60))
        return real(self, state, task, *rest)

    monkeypatch.setattr(type(model), "_start_task", read_between_tasks)
    model.partial_fit(X[TASK > 0], Y[TASK > 0], TASK[TASK > 0])
    assert len(seen) == 3
    for tasks, values in seen:
        assert tasks == [0]
        assert_array_equal(values, old)
    assert model.tasks_ == [0, 1, 2]


def test_a_callback_may_wait_for_another_thread_to_save(tmp_path):
    class Waiting(Callback):
        def on_epoch_end(self, net, **_):
            saver = threading.Thread(target=save, args=(other, tmp_path / "model"), daemon=True)
            saver.start()
            saver.join(30)
            assert not saver.is_alive()

    other = learn(clone(EVERY_ESTIMATOR[4]), 0)
    learn(clone(other).set_params(callbacks=[Waiting()]), 0)
    assert load(tmp_path / "model", **objects_of(other)).tasks_ == [0]


def test_stages_that_are_being_read_do_not_follow_a_later_call(model):
    model = after(model, 2)
    expected, stages = list(model.staged_predict(X)), model.staged_predict(X)
    learn(model, 2)
    assert_array_equal(list(stages), expected)


def test_writers_take_turns(model):
    barrier = threading.Barrier(2)

    def teach(thread):
        barrier.wait()
        for task in 2 * thread, 2 * thread + 1:
            model.partial_fit(X[::2] + task / 2, Y[15:45], task)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(teach, range(2)))
    assert sorted(model.tasks_) == list(range(4))
    in_turn = clone(model)
    for task in model.tasks_:
        in_turn.partial_fit(X[::2] + task / 2, Y[15:45], task)
    assert_allclose(outputs(model), outputs(in_turn), atol=1e-5)


@pytest.mark.parametrize("estimator", [*EVERY_ESTIMATOR, RandomReLUFeatures(3)], ids=name_of)
def test_every_fitted_attribute_is_read_only(estimator):
    model, frame = clone(estimator), pd.DataFrame(X, columns=list("abcde"))
    names = [name for name in dir(type(model)) if isinstance(getattr(type(model), name), fitted)]
    with pytest.raises(NotFittedError, match="n_features_in_"):
        model.n_features_in_  # noqa: B018
    before = pickle.dumps(model.fit(frame, Y))
    assert not [name for name in vars(model) if name.endswith("_")]
    n_containers = 0
    for name in names:
        with pytest.raises(AttributeError, match=f"{name} is read-only"):
            setattr(model, name, 1)
        value = getattr(model, name, None)
        if isinstance(value, np.ndarray | list):
            n_containers += 1
            with pytest.raises((TypeError, ValueError), match="read-only"):
                value[0] = value[-1]
            copy.deepcopy(value)[0] = value[-1]
    assert n_containers >= 2
    assert pickle.dumps(model) == before


def test_lists_and_their_records_are_read_only():
    model = learn(clone(EVERY_ESTIMATOR[1]), 0)
    for change in lambda: model.tasks_.append(1), lambda: model.history_[0].update(epoch=9):
        with pytest.raises(TypeError, match="read-only"):
            change()
    assert [*model.tasks_, 1] == model.tasks_ + [1] == [0, 1]  # noqa: RUF005
    assert pd.DataFrame(model.history_)["epoch"].tolist() == [1, 2, 3, 4]


def test_a_shallow_copy_learns_on_its_own():
    model = learn(TaskSequence(ContinualRidge()), 0)
    before = model.predict(X)
    assert learn(copy.copy(model), 1).tasks_ == [0, 1]
    assert_array_equal(model.predict(X), before)
