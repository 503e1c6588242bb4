"""One small model of each kind that the stored format has to hold.

When the format gets a new number, run this file to add fixtures. Never rewrite the old ones.
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from modules import cnn, lazy_mlp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_cl as cl
from sklearn_cl._storage._formats import FORMAT

FOLDER = Path(__file__).parent / "stored"
Y = np.tile([0, 1, 0, 1, 2, 2, 3, 1], 3)
TASK = np.tile([0, 0, 0, 0, 1, 1, 2, 2], 3)
IMAGES = np.sin(np.arange(24 * 64) ** 2 % 101).reshape(24, 1, 8, 8) + Y[:, None, None, None]
TABLE = IMAGES[:, 0, 0, :3]
WIDE = (np.arange(516 * 520).reshape(516, 520) ** 2 % 1009 % 3) + 4 * np.eye(516, 520)
NET = {"max_epochs": 2, "batch_size": 4, "device": "cpu", "random_state": 0}
KFAC = {"penalty": "kfac", "head": "trained", "loss": "squared_error"}
MLP = NET | {"hidden_layer_sizes": 4}

MODELS = {
    "exact": cl.ContinualRidge(alpha="auto", decay=0.9),
    "lowrank": cl.ContinualRidgeClassifier(sketch_size=2, features=cl.RandomReLUFeatures(5)),
    "sketch": cl.ContinualRidgeClassifier(penalty="sketch", sketch_size=2, class_weight={1: 2}),
    "l2": cl.ContinualRidge(penalty="l2"),
    "kfac": cl.ContinualMLPClassifier(replay_size=4, **MLP),
    "net-sketch": cl.ContinualMLPClassifier(penalty="sketch", sketch_size=2, **MLP),
    "layerwise": cl.SketchedJacobianRegressor(penalty="layerwise", parametrization="ntk", **MLP),
    "cnn": cl.ContinualNetClassifier(cnn, module__channels=1, replay_size=2, **NET | KFAC),
    "ewc": cl.ContinualNetRegressor(lazy_mlp, module__width=3, penalty="ewc", **NET),
    "sequence": cl.TaskSequence(make_pipeline(StandardScaler(), cl.ContinualRidgeClassifier())),
    "table": cl.ContinualRidgeClassifier(
        features=cl.TableFeatures(60), alpha="auto", random_state=0
    ),
    "text": cl.ContinualRidge(features=cl.TextFeatures(12), alpha="auto", random_state=0),
    "net-table": cl.ContinualMLPRegressor(min_group_size=5, **MLP),
    "rehearsal": cl.ContinualMLPClassifier(min_group_size=5, **MLP),
}
NEW_IN_FORMAT_2 = ["table", "text", "net-table", "rehearsal"]
ON_STAND_INS = {
    "blend": cl.ContinualClassifier(random_state=0),
    "blend-text": cl.ContinualRegressor(decay=0.9, random_state=0),
    "lightgbm": cl.ContinualRegressor(LGBMRegressor(n_estimators=5, verbose=-1), random_state=0),
}
MODELS |= ON_STAND_INS
FIRST_FORMAT = {n: 3 if n in ON_STAND_INS else 2 if n in NEW_IN_FORMAT_2 else 1 for n in MODELS}
NEW_IN_FORMAT_4 = {
    "solved": cl.ContinualNetClassifier(
        lazy_mlp, module__width=3, penalty="lwf", head="solved", **NET
    ),
    "si": cl.ContinualMLPClassifier(penalty="si", **MLP),
    "mas": cl.ContinualMLPRegressor(penalty="mas", **MLP),
}
MODELS |= NEW_IN_FORMAT_4
FIRST_FORMAT |= dict.fromkeys(NEW_IN_FORMAT_4, 4)
TEXTS = pd.Series([f"Größe {y} of 東京 parcel number {row}" for row, y in enumerate(Y)])
FRAME = pd.DataFrame(
    {
        "x": np.where(Y == 2, np.nan, TABLE[:, 0]),
        "kind": np.array(list("abcd"))[Y],
        "day": pd.Timestamp("2025") + pd.to_timedelta(np.arange(24) * 50 + TASK * 900, "h"),
        "born": pd.Timestamp("1980") + pd.to_timedelta(np.arange(24) * 500, "D"),
        "note": TEXTS,
        "late": np.where(TASK > 0, TABLE[:, 1], np.nan),
    }
)


def rows(name):
    is_frame = name in {"table", "net-table", "blend", "lightgbm"}
    return FRAME if is_frame else TEXTS if "text" in name else IMAGES if name == "cnn" else TABLE


def of_tasks(name, tasks):
    """Stand-ins get each row thrice, so that they keep its categories."""
    places = np.flatnonzero(np.isin(TASK, tasks)).repeat(3 if name in ON_STAND_INS else 1)
    return rows(name).take(places, axis=0), Y[places], TASK[places]


def objects(name):
    return {"module": MODELS[name].module} if hasattr(MODELS[name], "module") else {}


def after_two_tasks(name):
    model, (X, y, task) = pickle.loads(pickle.dumps(MODELS[name])), of_tasks(name, [0, 1])
    if name not in ON_STAND_INS:
        model.set_params(keep_snapshots=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The new column 'late'")
        return model.fit(X, y, task_id=task)


def learn_third_task(name, model):
    return model.partial_fit(*of_tasks(name, 2)[:2], 2)


def stages(name, model):
    method = getattr(model, "staged_decision_function", model.staged_predict)
    return np.array(list(method(rows(name))))


if __name__ == "__main__":
    folder = FOLDER / f"format-{FORMAT}"
    folder.mkdir()
    expected = {}
    for name in MODELS:
        model = after_two_tasks(name)
        cl.save(model, folder / f"{name}.skcl")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected[name] = stages(name, model)
        expected[f"{name}, continued"] = stages(name, learn_third_task(name, model))
    np.savez(folder / "expected.npz", **expected)
