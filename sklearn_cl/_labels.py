"""Class labels that may grow from call to call."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ._task_ids import is_missing
from ._typing import Array


def read_labels(y: Any, name: str = "y") -> Array:
    """Return labels as a 1-D array of numbers or of strings."""
    dtype = getattr(y, "dtype", None)
    # numpy would spell out the NaN in a list of strings, and make floats of nullable integers.
    if (
        isinstance(y, list | tuple)
        or hasattr(dtype, "na_value")
        or getattr(dtype, "kind", "") == "T"
    ):
        y = np.asarray(y, dtype=object)
    labels = column_or_1d(y, warn=True)
    if labels.dtype == object:
        values = labels.tolist()
        distinct = set(values)
        if any(map(is_missing, distinct)):
            raise ValueError(f"{name} holds missing values (None or NaN). Drop those rows.")
        if len({isinstance(value, str) for value in distinct}) > 1:
            raise ValueError(f"{name} mixes strings and numbers. Give labels one type.")
        labels = np.array(values)
    assert_all_finite(labels, input_name=name)
    if labels.dtype.kind not in "biuU":
        check_classification_targets(labels)
    return labels


@dataclass(frozen=True, eq=False)
class Labels:
    """The class of each output, in order of arrival, so that outputs are only ever appended."""

    by_output: Array = field(default_factory=lambda: np.empty(0))
    is_declared: bool = False

    def declare(self, classes: Any) -> Self:
        """Fix the set of classes to the user's ``classes``."""
        declared = np.unique(read_labels(classes, "classes"))
        if not len(declared):
            raise ValueError("classes is empty. List every class, or leave classes out.")
        grown = replace(self, is_declared=False).admit(declared)
        left_out = np.setdiff1d(grown.by_output, declared)
        if len(left_out):
            raise ValueError(
                f"classes={declared.tolist()} leaves out {left_out.tolist()}, known from earlier "
                "calls. List every class, or leave classes out."
            )
        return replace(grown, is_declared=True)

    def admit(self, labels: Array) -> Self:
        """Give an output to each label that has none."""
        known, distinct = self.by_output, np.unique(labels)
        if not len(known):
            return replace(self, by_output=distinct)
        if _are_text(known) != _are_text(distinct):
            raise ValueError(
                f"The labels {distinct[:5].tolist()} are of another type than the earlier "
                f"{known[:5].tolist()}. Give labels one type throughout, numbers or strings."
            )
        new = np.setdiff1d(distinct, known)
        if not len(new):
            return self
        if self.is_declared:
            raise ValueError(
                f"y holds {new.tolist()}, outside classes={np.sort(known).tolist()}. "
                "Pass a longer classes list to add them."
            )
        if known.dtype.kind in "iu" and new.dtype.kind == "f":
            new = new.astype(np.int64)  # 2.0 after 1 is the label 2
        return replace(self, by_output=np.concatenate([known, new]))

    @property
    def sorted_outputs(self) -> Array:
        """The output of each class, in the order of ``classes_``."""
        return np.argsort(self.by_output)

    def encode(self, labels: Array) -> Array:
        """Return the output number of each label."""
        order = self.sorted_outputs
        return order[np.searchsorted(self.by_output[order], labels)]

    def weights(self, class_weight: Mapping[Any, float]) -> Array:
        """Return the weight of each output. A key may name a class that is yet to come."""
        for label, weight in class_weight.items():
            if isinstance(label, str) != _are_text(self.by_output):
                raise ValueError(
                    f"class_weight has the key {label!r}, but labels look like "
                    f"{self.by_output[0].item()!r}. Use the labels themselves as keys."
                )
            if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise ValueError(
                    f"class_weight[{label!r}] must be a finite number, 0 or more. Got {weight!r}."
                )
        return np.array([class_weight.get(label, 1.0) for label in self.by_output.tolist()], float)


def _are_text(labels: Array) -> bool:
    return labels.dtype.kind == "U"
