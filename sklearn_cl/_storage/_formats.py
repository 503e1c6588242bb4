"""The number of the stored format, and the migrations from older ones."""

import datetime as dt
from typing import Any

import numpy as np
from scipy import fft

from .._typing import Array
from ._records import RECORD, STATE, TooNewError

Plain = dict[str, Any]

# A change to a record's name or fields needs a new number, one more step in ``upgrade``, and new
# test fixtures beside the old ones.
FORMAT = 4


def check_format(version: int) -> None:
    if version > FORMAT:
        raise TooNewError(f"reads formats up to {FORMAT}, and not format {version}")


def upgrade(stored: Plain) -> Plain:
    """Bring an estimator's ``format``, ``params`` and ``fitted`` to the present format.

    The steps work on plain data alone, so that they stay right whatever becomes of the classes.
    """
    check_format(stored["format"])
    steps = {1: _to_format_2, 2: _to_format_3, 3: _to_format_4}
    for version in range(stored["format"], FORMAT):
        stored = steps[version](stored)
    return stored | {"format": FORMAT}


def _record(name: str, /, **fields: Any) -> Plain:
    return {RECORD: name} | fields


# From format 1, which held a fitted estimator attribute by attribute, to format 2.

_PENALTY_OF_CURVATURE = {"identity": "l2", "diagonal": "ewc"}
_NOT_KEPT = ("classes_", "memory_bytes_", "n_features_out", "last_digest", "has_warned_of_repeat")


def _to_format_2(stored: Plain) -> Plain:
    old = dict(stored["fitted"])
    if "replay_size" in stored["params"]:  # a net, which goes on as it was set up
        added = {"rehearsal": False, "max_groups": 512, "min_group_size": 20}
        stored = stored | {"params": stored["params"] | added}
    if "estimator_" in old:
        state = _record("sequence_state", **_tasks(old), model=old.pop("estimator_"))
        state |= {name: old.pop(name) for name in ("is_frozen", "learner_params")}
    elif "random_weights_" in old:
        state = _record("relu_state", columns=_columns(old), weights=old.pop("random_weights_"))
    elif "penalty_" in old:
        state = _ridge(old, stored["params"])
    elif "history_" in old:
        state = _net(old)
    else:
        return stored
    # What is left are the routing requests, and attributes that the user has set.
    others = {name: value for name, value in old.items() if name not in _NOT_KEPT}
    return stored | {"fitted": others | {STATE: state}}


def _columns(old: Plain) -> Plain:
    labels = old.get("column_names", {}).get("X")
    names = old.pop("feature_names_in_", None)
    labels = labels if names is None else names.tolist()
    count = old.pop("n_features_in_", None)
    return _record("columns", count=count, names=names, labels=labels and tuple(labels))


def _tasks(old: Plain) -> Plain:
    columns, targets = _columns(old), old.pop("column_names", {}).get("y")
    return {
        "columns": columns,
        "target_names": targets and tuple(targets),
        "structure": old.pop("first_structure"),
        "tasks": tuple(old.pop("tasks_")),
        "snapshots": old.pop("snapshots"),
    }


def _learner(old: Plain) -> Plain:
    totals = old.pop("class_totals", None)
    return _tasks(old) | {
        "model": old.pop("model"),
        "seed": old.pop("seed"),
        "n_calls": old.pop("n_calls"),
        "estimated_forgetting": old.pop("estimated_forgetting_"),
        "labels": old.pop("labels", None),
        "class_totals": totals,
        "total_weight": 0.0 if totals is None else float(totals.sum()),
        "n_targets": old.pop("n_outputs_", None),
    }


def _ridge(old: Plain, params: Plain) -> Plain:
    penalty, memory = old.pop("penalty_"), old.pop("memory")
    name = f"linear.{penalty if memory else 'none'}"
    fields = _learner(old)
    n_tasks, n_outputs = len(fields["tasks"]), len(fields["model"]["coef"])
    # Only the parameters of the last call are known, and are taken to have held all along.
    ledger = _record(
        "ledger",
        weights=np.full(n_tasks, np.nan),
        factors=np.full(n_tasks, 1.0 if params["decay"] == 1 else np.nan),
        is_pooled=bool(params["lam"] == 1 and params["damping"] in {0, "auto"}),
    )
    return _record(
        "ridge_state",
        **fields,
        ledger=ledger,
        knows_each_noise=n_outputs == 1,
        memories=((memory or {}) | _record(name),),
        penalty=penalty,
        features=old.pop("features_"),
        alpha=old.pop("alpha_"),
        squares=np.full(n_outputs, old.pop("squares") / n_outputs),
        weight_squares=old.pop("weight_squares"),
    )


def _net(old: Plain) -> Plain:
    fields, target_scaling = _learner(old), old.pop("target_scaling", None)
    fields["model"] = _network(fields["model"], target_scaling)
    fields["snapshots"] = tuple(_network(each, target_scaling) for each in fields["snapshots"])
    memory, replay = old.pop("memory"), old.pop("replay")
    positions = {_key(task): position for position, task in enumerate(fields["tasks"])}
    return _record(
        "net_state",
        **fields,
        memories=(_net_penalty(memory), *([_record("net.replay", buffer=replay)] * bool(replay))),
        moments=memory and memory | _record("input_moments"),
        history=tuple(row | {"task": positions[_key(row["task"])]} for row in old.pop("history_")),
        row_shape=old.pop("row_shape", None),
        calibration_losses=old.pop("calibration_losses", None),
    )


def _key(task: Any) -> Any:
    """A date and its midnight were one task."""
    return dt.datetime.combine(task, dt.time()) if type(task) is dt.date else task


def _network(old: Plain, target_scaling: Plain | None) -> Plain:
    new = old | {"temperature": 1 / old["sharpness"]}
    if target_scaling is not None:
        new["target_scaling"] = target_scaling
    return new | _record("ntk_net") if old.get("readout") is not None else new


def _net_penalty(memory: Plain | None) -> Plain:
    if memory is None:
        return _record("net.none")
    whole = memory["whole"]
    if whole is None:
        return _record("net.kfac", outputs=memory["outputs"])
    penalty = _PENALTY_OF_CURVATURE.get(whole[RECORD], whole[RECORD])
    return _record(f"net.{penalty}", curvature=whole, inherited=memory["inherited"])


# From format 2 to format 3, which reads more notations, and keeps no rows of a ridge.


def _to_format_3(stored: Plain) -> Plain:
    if (state := stored["fitted"].get(STATE)) is None:
        return stored
    state = _with_notations(state)
    if state[RECORD] == "ridge_state":  # which could hold its rows' features one by one
        is_count_sketch = stored["params"]["sketch"] == "count"
        state = state | {"memories": tuple(_rotated(m, is_count_sketch) for m in state["memories"])}
    return stored | {"fitted": stored["fitted"] | {STATE: state}}


def _with_notations(plain: Any) -> Any:
    """A column's categories were hashed as they were spelled, and must go on being so."""
    if type(plain) is tuple:
        return tuple(map(_with_notations, plain))
    if type(plain) is not dict or RECORD not in plain:
        return plain
    if plain[RECORD] != "table_column":
        return {field: _with_notations(value) for field, value in plain.items()}
    is_zoned = plain["is_zoned"] if plain["kind"] == "date" else None
    notation = {RECORD: "notation", "is_zoned": is_zoned, "is_verbatim": plain["kind"] != "empty"}
    return plain | {"notation": notation | {"decimal_mark": "." if plain["low"] else None}}


def _rotated(memory: Plain, is_count_sketch: bool) -> Plain:
    curvature = memory.get("curvature", {})
    if memory[RECORD] == "linear.exact" and curvature["is_factor"]:
        curvature = curvature | {"matrix": _principal_rows(curvature["matrix"])}
    elif memory[RECORD] == "linear.sketch" and is_count_sketch:
        mixed = (fft.idct(_principal_rows(b), axis=0, norm="ortho") for b in curvature["blocks"])
        curvature = curvature | {"blocks": tuple(mixed)}
    else:
        return memory
    return memory | {"curvature": curvature}


def _principal_rows(rows: Array) -> Array:
    return np.linalg.eigh(rows @ rows.T).eigenvectors.T[::-1] @ rows


# From format 3, whose stand-ins were shuffled, to format 4. They stay as they are here, so that the
# model predicts as it did, and are marked to be drawn afresh.


def _to_format_4(stored: Plain) -> Plain:
    if "replay_size" in stored["params"]:
        return _with_method(stored)
    if "max_stand_ins" not in stored["params"]:
        return stored
    stored = stored | {"params": _with_group_size(stored["params"])}
    if (state := stored["fitted"].get(STATE)) is None:
        return stored
    batches = (*state["store"]["batches"], *map(_batch_of_rows, state["store"]["waiting"]))
    state = state | {
        "schema": state["schema"] | {"masks_texts": False},
        "settings": _with_group_size(state["settings"]),
        "store": _record("store", batches=batches),
        "shuffled": _fold_bias(state),
    }
    return stored | {"fitted": stored["fitted"] | {STATE: state}}


def _with_method(stored: Plain) -> Plain:
    """A net's last layer was always trained. Regressors have no such parameter."""
    params, state = stored["params"], stored["fitted"].get(STATE)
    if "class_weight" in params:
        stored = stored | {"params": params | {"head": "trained"}}
    if state is None:
        return stored
    # The structure has those of the parameters that were changed after learning had begun.
    began = {name: text.strip("'").lower() for name, text in state["structure"].items()}
    given = {"penalty": params["penalty"] or "none", "loss": params["loss"], "head": "trained"}
    method = _record("net_method", **{name: began.get(name, now) for name, now in given.items()})
    return stored | {"fitted": stored["fitted"] | {STATE: state | {"method": method}}}


def _with_group_size(settings: Plain) -> Plain:
    return settings | {"group_size": "auto"} if settings["group_size"] == 6 else settings


def _batch_of_rows(rows: Plain) -> Plain:
    """A model of under 20 rows held those as they were."""
    table = rows["table"]
    n_rows, width = table["values"].shape

    def coded(values: Array) -> Plain:
        distinct, codes = np.unique(values, return_inverse=True)
        return _record("coded_values", distinct=distinct, codes=codes.reshape(values.shape))

    bags = tuple(
        _record(
            "coded_bag",
            name=bag["name"],
            keys=bag["keys"],
            row_starts=bag["matrix"].indptr,
            columns=bag["matrix"].indices,
            entries=coded(bag["matrix"].data),
        )
        for bag in table["bags"]
    )
    return _record(
        "batch",
        header=table | {"values": np.empty((0, width)), "bags": ()},
        codes=np.tile(np.arange(n_rows)[:, None], width),
        pooled_values=table["values"].ravel("F"),
        starts=n_rows * np.arange(width),
        bags=bags,
        **{name: coded(rows[name]) for name in ("y", "weight", "period")},
        classes=rows["classes"],
        given=rows["given"],
        is_validation=np.zeros(n_rows, bool),
        n_rows=n_rows,
        periods=tuple(np.unique(rows["period"]).tolist()),
    )


def _fold_bias(state: Plain) -> Plain:
    """Sum up how a regression's errors on real rows compared with those on their stand-ins."""
    sums, n_rows, decay = 0.0, 0.0, state["settings"]["decay"]
    for batch in state["store"]["batches"] if state["labels"] is None else ():
        factor = decay ** (len(state["periods"]) - 1 - batch["periods"][-1])
        n_rows += factor * batch["is_validation"].sum() / 3
        sums += 0 if batch["fold_losses"] is None else factor * batch["fold_losses"]
    if not isinstance(sums, np.ndarray):
        return _record("fold_bias")
    (real, made_up), (products, squares) = sums[:, :-2], sums[:, -2:].T
    ratio = np.divide(real, made_up, out=np.ones(len(real)), where=np.minimum(real, made_up) > 0)
    real_slope, made_up_slope = (products + 10) / (squares + 10)
    return _record(
        "fold_bias",
        residual_size=ratio ** (n_rows / (n_rows + 50) / 2),
        contrast=float(np.clip(real_slope / max(made_up_slope, 0.1), 1, 2.5)),
    )


RIDGES = {"ContinualClassifier": "ContinualRidgeClassifier", "ContinualRegressor": "ContinualRidge"}
"""In format 2 these two were ridges under other defaults, and so that is what they open as."""


def ridge_in_place_of(cls: type, params: Plain) -> str | None:
    """Return the name of the ridge that a stored estimator of this class is, if it is one."""
    names = (RIDGES.get(each.__name__) for each in cls.__mro__ if "penalty" in params)
    return next(filter(None, names), None)
