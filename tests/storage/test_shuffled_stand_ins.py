"""The shuffled stand-ins of format 3 are drawn afresh at the next change of their model."""

import pickle

import numpy as np
import pytest
import stored_stand_ins as stored
from arrays import arrays_in
from sklearn.base import clone

from sklearn_cl import load, merge, save

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.usefixtures("brief_training"),
]


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """On so few rows, LightGBM's threads only wait for each other."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.mark.parametrize(
    "name", [n for n, first in stored.FIRST_FORMAT.items() if first == 3 and "served" not in n]
)
def test_a_refit_draws_shuffled_stand_ins_afresh(name, tmp_path):
    model, (X, y) = stored.opened(name, 3), stored.DATA[name]
    tasks, before = model.tasks_, model.stand_ins()
    score = model.score(X[360:], y[360:])
    save(model.refit(), tmp_path / "model")
    model = load(tmp_path / "model")  # which no longer warns
    after = model.stand_ins()
    assert model.tasks_ == (sorted(tasks) if name == "frame" else tasks)  # whose ids are months
    assert after.sample_weight.sum() == pytest.approx(before.sample_weight.sum(), rel=0.02)
    assert model.score(X[360:], y[360:]) > score - 0.1 or name == "few-rows"


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.refit(),
        lambda model: model.forget(2),
        lambda model: model.partial_fit(stored.FRAME[360:], stored.VALUE[360:], 3),
        lambda model: model.partial_fit(stored.FRAME[360:362], stored.VALUE[360:362], 3),
        lambda model: merge([model, clone(model).fit(stored.FRAME[360:], stored.VALUE[360:])]),
        lambda model: merge([clone(model).fit(stored.FRAME[360:], stored.VALUE[360:]), model]),
    ],
)
def test_any_change_leaves_few_of_the_shuffled_stand_ins(change, tmp_path):
    model = stored.opened("forest", 3)
    assert model.group_size == "auto"
    before, after = model.stand_ins().X, (model := change(model)).stand_ins().X
    columns = ["income", "age"]
    old, new = (set(map(tuple, X[columns].dropna().to_numpy())) for X in (before, after))
    assert len(old & new) < 0.1 * len(old)
    save(model, tmp_path / "model")
    load(tmp_path / "model")


def test_the_ids_of_format_3_become_means():
    model = stored.opened("forest", 3)
    assert b"@mail.example" in pickle.dumps(model)
    assert b"@mail.example" not in pickle.dumps(model.refit())
    assert model.column_kinds_["email"] == "id"
    assert "email mean" in model.stand_ins().X


def test_a_model_of_few_rows_loses_them_at_its_refit():
    incomes = stored.FRAME["income"][:12].dropna()

    def has_incomes(model):
        return any(np.isin(incomes, a).any() for a in arrays_in(model) if a.dtype.kind == "f")

    model = stored.opened("few-rows", 3)
    assert has_incomes(model)
    assert not has_incomes(model.refit())


def test_a_call_that_format_3_has_had_is_still_known_for_a_repeat():
    # An array was hashed in single precision, so the processor's last digits have no say.
    model, (X, y) = stored.opened("labels", 3), stored.DATA["labels"]
    with pytest.warns(UserWarning, match="already"):
        model.partial_fit(X[240:360], y[240:360], 2)
    assert model.stand_ins().sample_weight.sum() == pytest.approx(360, rel=0.01)
