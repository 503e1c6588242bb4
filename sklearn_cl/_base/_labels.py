"""Class labels that may grow from call to call."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from numbers import Real
from typing import Any, Self

import numpy as np

from .._storage import record
from .._utils.labels import in_one_type, read_labels
from .._utils.typing import Array


@record("labels")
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
        left_out = np.setdiff1d(*in_one_type(grown.by_output, declared))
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
        known, distinct = in_one_type(known, distinct)
        new = np.setdiff1d(distinct, known)
        if not len(new):
            return self
        if self.is_declared:
            raise ValueError(
                f"y holds {new.tolist()}, outside classes={np.sort(known).tolist()}. "
                "Pass a longer classes list to add them."
            )
        return replace(self, by_output=np.concatenate([known, new]))

    @property
    def sorted_outputs(self) -> Array:
        """The output of each class, in the order of ``classes_``."""
        return np.argsort(self.by_output)

    @property
    def classes(self) -> Array:
        return np.sort(self.by_output)

    def holds(self, labels: Array) -> bool:
        known, labels = in_one_type(self.by_output, labels)
        return bool(np.isin(labels, known).all())

    def encode(self, labels: Array) -> Array:
        """Return the output number of each label."""
        known, labels = in_one_type(self.by_output, labels)
        order = self.sorted_outputs
        return order[np.searchsorted(known[order], labels)]

    def weights(self, class_weight: Mapping[Any, float]) -> Array:
        """Return the weight of each output. A key may name a class that is yet to come."""
        by_label = {k.value if isinstance(k, Enum) else k: v for k, v in class_weight.items()}
        for label, weight in by_label.items():
            self._check_may_be_a_class(label)
            if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise ValueError(
                    f"class_weight[{label!r}] must be a finite number, 0 or more. Got {weight!r}."
                )
        return np.array([by_label.get(label, 1.0) for label in self.by_output.tolist()], float)

    def _check_may_be_a_class(self, label: Any) -> None:
        known, kind = self.by_output.tolist(), self.by_output.dtype.kind
        if self.is_declared and label not in known:
            raise ValueError(
                f"class_weight has the key {label!r}, which is not in classes={sorted(known)}. "
                "Correct it, or add it to classes."
            )
        is_whole = isinstance(label, Real | np.bool_) and label % 1 == 0
        if isinstance(label, str) != (kind == "U") or (kind in "biuf" and not is_whole):
            raise ValueError(
                f"class_weight has the key {label!r}, but labels look like {known[0]!r}. "
                "Use the labels themselves as keys."
            )
