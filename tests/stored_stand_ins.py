"""Models on stand-ins, in each of the states that a stored one can be in.

When the format gets a new number, run this file to add fixtures. Never rewrite the old ones.
"""

import pickle
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_cl as cl
from sklearn_cl._storage._formats import FORMAT

FOLDER = Path(__file__).parent / "stored"
# Unlike numpy's generators, this one gives the same numbers in every version.
_rng = np.random.RandomState(0)
N_ROWS = 420
MONTH = np.arange(N_ROWS) // 120
NUMBERS = _rng.normal(size=(N_ROWS, 4))
FRAME = pd.DataFrame(
    {
        "income": np.where(_rng.rand(N_ROWS) < 0.1, np.nan, np.exp(10 + NUMBERS[:, 0] / 2)),
        "age": _rng.randint(20, 70, N_ROWS),
        "town": _rng.choice(["Ayr", "Rye", "Ely"], N_ROWS),
        "email": [f"customer{row // 6}@mail.example" for row in range(N_ROWS)],
        "day": pd.Timestamp("2025") + pd.to_timedelta(np.arange(N_ROWS) // 4, "D"),
    }
)
VALUE = np.exp(NUMBERS[:, 0] / 2 + NUMBERS[:, 1] / 10) + (FRAME["town"] == "Rye").to_numpy()
IS_HIGH = VALUE > 1.4
# The digits and the address tell the classes apart, so a change in their reading shows.
TEXTS = pd.Series(
    [
        f"{_rng.choice(['please', 'kindly', 'now'])} "
        + ("refund card 4929173355018846" if is_high else "write to desk@mail.example")
        for is_high in IS_HIGH
    ]
)
ENTRIES = sparse.csr_array(
    np.c_[NUMBERS[:, :1], _rng.rand(N_ROWS, 299) * (_rng.rand(N_ROWS, 299) < 0.02)]
)
GRADE = np.array(["low", "middle", "high"])[np.digitize(VALUE, [1, 2])]
BOOSTING = {"n_estimators": 8, "n_jobs": 1, "verbose": -1}


def learned(model, name, calls=(slice(0, 120), slice(120, 240), slice(240, 360)), ids=range(99)):
    X, y = DATA[name]
    for rows, task in zip(calls, ids, strict=False):
        model.partial_fit(X[rows], y[rows], task)
    return model


def regressor(*estimator, **settings):
    return cl.ContinualRegressor(*estimator, random_state=0, **settings)


def classifier(*estimator, **settings):
    return cl.ContinualClassifier(*estimator, random_state=0, **settings)


def small_calls():
    """The last three tasks are too small to be drawn."""
    model = learned(regressor(), "small-calls", [slice(300), slice(300, 310), slice(310, 325)])
    model = pickle.loads(pickle.dumps(model))
    return learned(model, "small-calls", [slice(325, 327)], [3]).refit()


def merged():
    sites = (
        learned(classifier(LogisticRegression()), "merged", [slice(start, start + 120)], [site])
        for start, site in [(0, "north"), (120, "south")]
    )
    return cl.merge(sites).relabel({"middle": None})


DATA = {
    "served": (FRAME.assign(note=TEXTS), VALUE),
    "served-lightgbm": (FRAME, GRADE),
    "frame": (FRAME, IS_HIGH),
    "texts": (TEXTS, IS_HIGH),
    "small-calls": (FRAME, VALUE),
    "mixture": (FRAME, IS_HIGH),
    "few-rows": (FRAME, VALUE),
    "thinned": (FRAME, VALUE),
    "forest": (FRAME, VALUE),
    "sparse": (ENTRIES, NUMBERS[:, :2]),
    "labels": (NUMBERS, 1 * (NUMBERS[:, :2] > 0)),
    "merged": (NUMBERS, GRADE),
    "sequence": (NUMBERS, VALUE),
    "corrected": (FRAME, GRADE),
}
MONTHS = pd.PeriodIndex(["2025-01", "2025-03", "2025-02"], freq="M")
MAKERS = {
    "served": lambda: learned(regressor(), "served"),
    "served-lightgbm": lambda: learned(classifier(LGBMClassifier(**BOOSTING)), "served-lightgbm"),
    "frame": lambda: learned(classifier(decay=0.8, window=4), "frame", ids=MONTHS),
    "texts": lambda: learned(classifier(), "texts"),
    "small-calls": small_calls,
    "mixture": lambda: learned(
        classifier(), "mixture", [slice(start, start + 30) for start in range(0, 330, 30)]
    ).refit(),
    "few-rows": lambda: learned(regressor(Ridge()), "few-rows", [slice(12)]),
    "thinned": lambda: learned(regressor(LGBMRegressor(**BOOSTING), max_stand_ins=800), "thinned"),
    # A file cannot hold a forest, so that loading refits it.
    "forest": lambda: learned(regressor(RandomForestRegressor(3, max_depth=4)), "forest"),
    "sparse": lambda: learned(regressor(Ridge(), group_size=10), "sparse"),
    "labels": lambda: learned(classifier(LogisticRegression()), "labels"),
    "merged": merged,
    "corrected": lambda: learned(classifier(decay="auto", id_columns="town"), "corrected").forget(
        1
    ),
    "sequence": lambda: learned(
        cl.TaskSequence(make_pipeline(StandardScaler(), regressor(Ridge()))), "sequence"
    ),
}
FIRST_FORMAT = dict.fromkeys(MAKERS, 3) | {"mixture": 4, "corrected": 4}


def opened(name, version, suffix="skcl"):
    path = FOLDER / f"format-{version}" / "stand-ins" / f"{name}.{suffix}"
    is_shuffled = pytest.warns(UserWarning, match="rows can be rebuilt")
    with is_shuffled if version == 3 else nullcontext():
        return cl.load(path) if suffix == "skcl" else pickle.loads(path.read_bytes())


def answers(name, model):
    """Return what the model says of the rows that it has not learned."""
    X = DATA[name][0][360:]
    if hasattr(model, "predict_proba"):
        return {"probabilities": model.predict_proba(X)}
    return {"values": model.predict(X), "intervals": model.predict_interval(X)}


if __name__ == "__main__":
    folder = FOLDER / f"format-{FORMAT}" / "stand-ins"
    folder.mkdir()
    expected = {}
    for name, make in MAKERS.items():
        path = folder / f"{name}.skcl"
        cl.save(model := make(), path, predict_only=name.startswith("served"))
        model = cl.load(path) if name.startswith("served") else model
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected |= {f"{name}, {what}": each for what, each in answers(name, model).items()}
    cl.save(regressor(), folder / "unfitted.skcl")
    np.savez(folder / "expected.npz", **expected)
