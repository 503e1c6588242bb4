"""From format 1, which held a fitted estimator attribute by attribute, to format 2.

This works on plain data alone, so that it stays right whatever becomes of the classes.
"""

import datetime as dt
from typing import Any

import numpy as np

Plain = dict[str, Any]

_RECORD = "__record__"
_PENALTY_OF_CURVATURE = {"identity": "l2", "diagonal": "ewc"}
_DERIVED = ("classes_", "memory_bytes_", "n_features_out")


def to_format_2(stored: Plain) -> Plain:
    old = dict(stored["fitted"])
    if "replay_size" in stored["params"]:  # a net, which goes on as it was set up
        added = {"rehearsal": False, "max_groups": 512, "min_group_size": 20}
        stored = stored | {"params": stored["params"] | added}
    if "estimator_" in old:
        state = _sequence(old)
    elif "random_weights_" in old:
        state = _record("relu_state", columns=_columns(old), weights=old.pop("random_weights_"))
    elif "penalty_" in old:
        state = _ridge(old, stored["params"])
    elif "history_" in old:
        state = _net(old)
    else:
        return stored
    # What is left are the routing requests, and attributes that the user has set.
    others = {name: value for name, value in old.items() if name not in _DERIVED}
    return stored | {"fitted": others | {"__state__": state}}


def _record(name: str, /, **fields: Any) -> Plain:
    return {_RECORD: name} | fields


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


def _sequence(old: Plain) -> Plain:
    return _record(
        "sequence_state",
        **_tasks(old),
        model=old.pop("estimator_"),
        is_frozen=old.pop("is_frozen"),
        learner_params=old.pop("learner_params"),
    )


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
        is_of_format_1=True,
        last_digest=old.pop("last_digest"),
        has_warned_of_repeat=old.pop("has_warned_of_repeat"),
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
    penalty = _PENALTY_OF_CURVATURE.get(whole[_RECORD], whole[_RECORD])
    return _record(f"net.{penalty}", curvature=whole, inherited=memory["inherited"])
