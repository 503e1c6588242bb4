"""The names in the stored format, and what they stand for in the code.

The code's side may change freely. A change to the format's side needs a new ``FORMAT``, an
entry in ``MIGRATIONS``, and new test fixtures beside the old ones.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

FORMAT = 1
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}
"""For each old format, the function that turns an estimator's plain state into the next."""

ESTIMATORS = (
    "ContinualMLPClassifier",
    "ContinualNetClassifier",
    "ContinualNetRegressor",
    "ContinualRidge",
    "ContinualRidgeClassifier",
    "RandomReLUFeatures",
    "SketchedJacobianRegressor",
    "TaskSequence",
)

_NETWORK = "theta layers input_scaling is_binary sharpness"
RECORDS = {
    "labels": ("_labels.Labels", "by_output is_declared"),
    "identity": ("curvature._diagonal.Identity", "size scale"),
    "diagonal": ("curvature._diagonal.Diagonal", "values"),
    "layerwise": ("curvature._diagonal.Layerwise", "layers means"),
    "exact": ("curvature._exact.Exact", "matrix is_factor"),
    "lowrank": ("curvature._lowrank.LowRank", "rank factor cut"),
    "sketch": ("curvature._sketch.Sketch", "blocks"),
    "linear_model": ("linear._model.LinearModel", "coef intercept"),
    "linear_memory": ("linear._memory.LinearMemory", "curvature mean weight"),
    "layer": ("neural._layer.Layer", "n_outputs n_inputs has_bias name kind dims row_axis"),
    "scaling": ("neural._scaling.Scaling", "shift unit"),
    "perceptron": ("neural._perceptron.Perceptron", f"{_NETWORK} activation readout"),
    "own_net": (
        "neural._adopted.Adopted",
        f"{_NETWORK} skeleton buffers row_shape takes_tokens fixed_outputs output_name "
        "scores_from widest",
    ),
    "net_memory": (
        "neural._memory.NetMemory",
        "layers whole inputs outputs activity inherited weight",
    ),
    "replay": ("neural._replay.ReplayBuffer", "rows targets groups keys totals"),
}
"""A record's name: its class, and its fields."""

PRIVATE_ATTRIBUTES = {
    name: f"_{name}"
    for name in (
        *("model", "memory", "snapshots", "seed", "n_calls", "first_structure"),
        *("labels", "class_totals", "squares", "weight_squares", "n_features_out"),
        *("replay", "last_digest", "has_warned_of_repeat", "calibration_losses"),
        *("target_scaling", "row_shape", "is_frozen", "learner_params", "column_names"),
    )
}
"""The stored name of each private part of a fitted estimator. Public ones keep their names."""

_PACKAGE = __name__.partition(".")[0]
_RECORD_NAMES = {f"{_PACKAGE}.{place}": name for name, (place, _) in RECORDS.items()}


def record_name(value: Any) -> str | None:
    return _RECORD_NAMES.get(f"{type(value).__module__}.{type(value).__name__}")


def record_class(name: str) -> Any:
    module, _, cls = RECORDS[name][0].rpartition(".")
    return getattr(import_module(f"{_PACKAGE}.{module}"), cls)


def estimator_name(value: Any) -> str | None:
    """Return the public name of one of the library's estimators. A subclass has none."""
    cls = type(value)
    is_ours = cls.__module__.startswith(f"{_PACKAGE}.") and cls.__name__ in ESTIMATORS
    return cls.__name__ if is_ours else None


def estimator_class(name: str) -> Any:
    if name not in ESTIMATORS:
        raise ValueError(f"This release has no estimator {name!r}. Upgrade {_PACKAGE}.")
    return getattr(import_module(_PACKAGE), name)


def check_format(version: int) -> None:
    if version > FORMAT:
        raise ValueError(
            f"This model is stored in format {version}, and this release reads formats up to "
            f"{FORMAT}. Upgrade {_PACKAGE}."
        )
