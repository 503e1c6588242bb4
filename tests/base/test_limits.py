"""A call that is too large is refused at once, and every remedy that the error names works."""

import ast
import re
import tracemalloc
from copy import copy

import numpy as np
import pytest
from learners import LEARNERS, TASK, X, Y, learn, name_of
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    SketchedJacobianRegressor,
)
from sklearn_cl.curvature import _exact as _eigh


def remedies(error):
    """Read each piece of advice back as parameters."""
    _, advice = str(error).split(". ", 1)
    changes = {
        name: ast.literal_eval(v) for name, v in re.findall(r"(\w+)=('\w+'|[\w.]+\b)", advice)
    }
    limit = int(re.search(r"max_memory_bytes to (\d+)", advice)[1])
    return [{"max_memory_bytes": limit}] + ([changes] if changes else [])


def variants(model):
    yield from ({"penalty": name} for name in ["ewc", "sketch", "exact"])
    if hasattr(model, "optimizer"):
        yield from ({"penalty": "kfac", "rehearsal": is_on} for is_on in (False, True))
        yield {"replay_size": 50}
    else:
        yield from ({"penalty": "lowrank"}, {"penalty": "exact", "alpha": "auto"})


def check_remedies(model, rows, size):
    """``size`` is what the model would take after these rows."""
    call, tried = (X[rows], Y[rows], TASK[rows]), []
    for share in 0.001, 0.4, 0.9:
        limited = copy(model).set_params(max_memory_bytes=share * size)
        with pytest.raises(ValueError, match="would take") as refusal:
            limited.partial_fit(*call)
        for changes in remedies(refusal.value):
            mended = copy(limited).set_params(**changes)
            if mended.get_params(deep=False) not in tried:
                tried.append(mended.get_params(deep=False))
                assert mended.partial_fit(*call).memory_bytes_ <= mended.max_memory_bytes


@pytest.mark.parametrize("template", LEARNERS[:5], ids=name_of)
def test_every_remedy_works(template):
    for options in variants(template):
        model = clone(template).set_params(**options)
        if hasattr(model, "max_epochs"):
            model.set_params(max_epochs=1)
        size = clone(model).fit(X, Y, task_id=TASK).memory_bytes_
        check_remedies(model, TASK >= 0, size)
        check_remedies(learn(model, 0), TASK >= 1, size)


def test_a_fit_that_would_outgrow_the_limit_at_its_last_task_trains_on_none():
    model = clone(LEARNERS[3])
    model.set_params(max_memory_bytes=0.9 * model.fit(X, Y, task_id=TASK).memory_bytes_)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "sklearn_cl.neural._backend.train_module", lambda *_, **__: pytest.fail("it trained")
        )
        with pytest.raises(ValueError, match="would take"):
            model.fit(X, Y, task_id=TASK)


@pytest.mark.parametrize(
    ("limit", "penalty"), [(80_800, "exact"), (80_000, "lowrank"), (1_000, "ewc"), (10, "l2")]
)
def test_the_automatic_penalty_takes_a_form_that_fits(rng, limit, penalty):
    rows = rng.normal(size=(300, 100))
    model = ContinualRidge(max_memory_bytes=limit).fit(
        rows, rows[:, 0], task_id=np.arange(300) // 99
    )
    assert model.penalty_ == penalty
    assert model.memory_bytes_ <= limit


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("net", [ContinualMLPClassifier, SketchedJacobianRegressor])
def test_a_perceptron_on_a_million_columns_is_refused_before_it_is_built(net):
    def refused(rows):
        with pytest.raises(ValueError, match=r"1,048,576 columns.*at most [\d,]+ columns"):
            net().fit(rows, np.arange(100) % 2)

    assert peak_bytes(refused, sparse.eye_array(100, 2**20, format="csr")) < 50e6


@pytest.mark.parametrize(
    "model",
    [ContinualRidgeClassifier(), ContinualMLPClassifier(hidden_layer_sizes=4, max_epochs=1)],
)
def test_predict_never_holds_a_score_for_every_row_and_class(model, rng):
    model = clone(model).fit(rng.normal(size=(1000, 5)), np.arange(1000) % 500)
    assert peak_bytes(model.predict, rng.normal(size=(80_000, 5))) < 80_000 * 500 * 8 / 3


def test_matrices_too_large_for_the_fast_eigensolver_take_another(monkeypatch, rng):
    order = _eigh.MAX_DIVIDE_AND_CONQUER_ORDER
    assert 2 * order**2 + 6 * order + 1 < 2**31 <= 2 * (order + 1) ** 2 + 6 * (order + 1) + 1
    drivers, real = [], _eigh.linalg.eigh
    monkeypatch.setattr(_eigh, "MAX_DIVIDE_AND_CONQUER_ORDER", 3)
    monkeypatch.setattr(_eigh.linalg, "eigh", lambda a, driver: drivers.append(driver) or real(a))
    for size in 3, 4:
        assert_allclose(_eigh.eigh(np.diag(np.arange(size)[::-1]))[0], np.arange(size))
    assert drivers == ["evd", "evr"]
