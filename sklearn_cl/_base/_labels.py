"""Class labels that may grow from call to call."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax

from .._storage import record
from .._utils.labels import in_one_type, read_labels
from .._utils.spelling import are_codes, folded, tidied
from .._utils.typing import Array

RETIRED = -1
# A budget: several tables of classes times classes must fit into memory.
MAX_CLASSES = 10_000


def plain_label(label: Any) -> Any:
    label = label.value if isinstance(label, Enum) else label
    return label.item() if isinstance(label, np.generic) else label


def _not_among(labels: Array, known: Array) -> Array:
    """numpy 2.0's quicker method overflows on the largest unsigned integers."""
    return labels[~np.isin(labels, known, kind="sort")]


@record("labels")
@dataclass(frozen=True, eq=False)
class Labels:
    """The class of each output, in order of arrival, so that outputs are only ever appended."""

    by_output: Array = field(default_factory=lambda: np.empty(0))
    is_declared: bool = False
    is_multilabel: bool = False
    roles: Array | None = None
    """After ``relabel``: for each output, the first output of its class, or ``RETIRED``."""

    def declare(self, classes: Any) -> Self:
        """Fix the set of classes to the user's ``classes``."""
        declared = np.unique(read_labels(classes, "classes"))
        if not len(declared):
            raise ValueError("classes is empty. List every class, or leave classes out.")
        grown = replace(self, is_declared=False).admit(declared)
        left_out = _not_among(*in_one_type(grown.classes, declared))
        if len(left_out):
            raise ValueError(
                f"classes={declared.tolist()} leaves out {left_out.tolist()}, known from earlier "
                "calls. List every class, or leave classes out."
            )
        return replace(grown, is_declared=True)

    def admit(self, labels: Array) -> Self:
        """Give an output to each label that has none."""
        known, distinct = self.classes, np.unique(labels)
        if not len(known):
            return self.appended(distinct)
        known, distinct = in_one_type(known, distinct)
        new = _not_among(distinct, known)
        if not len(new):
            return self
        if self.is_declared:
            raise ValueError(
                f"y holds {new.tolist()}, outside classes={np.sort(known).tolist()}. "
                "Pass a longer classes list to add them."
            )
        return self.appended(new)

    def respelled(self, y: Array, *, is_declared: bool = False) -> Array:
        """Read a label that differs from one other only in case, spaces or Unicode form as that."""
        if y.dtype.kind != "U" or self.is_multilabel:
            return y
        distinct, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        known, spellings = defaultdict[str, list[str]](list), dict[str, str]()
        classes = self.classes.tolist() if self.classes.dtype.kind == "U" else []
        if (is_known := np.isin(distinct, classes)).all():
            return y
        for label in classes:
            known[folded(label)].append(label)
        new = defaultdict[str, list[str]](list)
        for place in np.argsort(-counts, kind="stable"):
            new[folded(distinct[place])].append(str(distinct[place]))
        for key, labels in new.items():
            is_apart = len(set(map(tidied, labels))) > 1 and (
                is_declared or (are_codes(labels) and not known[key])
            )
            if len(known[key]) < 2 and not is_apart:
                spellings |= dict.fromkeys(labels, (known[key] or labels)[0])
        names = [
            n if k else spellings.get(n, n)
            for n, k in zip(distinct.tolist(), is_known, strict=True)
        ]
        return np.array(names)[codes]

    def appended(self, new: Array) -> Self:
        if len(new) and (count := len(self.by_output) + len(new)) > MAX_CLASSES:
            raise ValueError(
                f"y brings the classes to {count:,}, and there may be at most {MAX_CLASSES:,}. "
                "If it holds amounts, use a regressor. Otherwise join the rare classes into one."
            )
        if not len(new) or not len(self.by_output):
            return replace(self, by_output=new) if len(new) else self
        by_output = np.concatenate(in_one_type(self.by_output, new))
        added = np.arange(len(self.by_output), len(by_output))
        roles = None if self.roles is None else np.r_[self.roles, added]
        return replace(self, by_output=by_output, roles=roles)

    def joined(self, other: Self) -> Self:
        """Return the labels of two models together."""
        if self.is_multilabel != other.is_multilabel:
            raise ValueError("One model has a multilabel target, and another one class per row.")
        is_new = [not self.holds(other.by_output[[i]]) for i in range(len(other.by_output))]
        is_declared = self.is_declared and other.is_declared
        return replace(self.appended(other.by_output[is_new]), is_declared=is_declared)

    def of_outputs(self, kept: Array) -> Self:
        """Drop all other outputs."""
        return replace(self, by_output=self.by_output[kept], roles=None)

    @property
    def output_roles(self) -> Array:
        return np.arange(len(self.by_output)) if self.roles is None else self.roles

    @property
    def first_outputs(self) -> Array:
        """The output that stands for each class, in order of arrival."""
        return np.flatnonzero(self.output_roles == np.arange(len(self.by_output)))

    @property
    def sorted_outputs(self) -> Array:
        """The same, in the order of ``classes_``. Labels of a multilabel target are not sorted."""
        first = self.first_outputs
        return first if self.is_multilabel else first[np.argsort(self.by_output[first])]

    @property
    def classes(self) -> Array:
        return self.by_output[self.sorted_outputs]

    def pooled(self, totals: Array) -> Array:
        """Give each output the total of its whole class, and a retired one 0."""
        shifted = self.output_roles - RETIRED
        return np.r_[0, np.bincount(shifted, totals)[1:]][shifted]

    def by_role(self, totals: Array) -> Array:
        """Return the total of each class, in order of arrival."""
        return self.pooled(totals)[self.first_outputs]

    def by_class(self, outputs: Array, temperature: float) -> Array:
        """Return columns as in ``classes_``, with minus infinity for classes that came later.

        The outputs of one class pool their probabilities.
        """
        columns = np.full((len(outputs), len(self.by_output)), -np.inf)
        columns[:, : outputs.shape[1]] = outputs
        for output, first in enumerate(() if self.roles is None else self.roles):
            if first not in {output, RETIRED}:
                both = columns[:, [first, output]] / temperature
                columns[:, first] = temperature * np.logaddexp(*both.T)
        return columns[:, self.sorted_outputs]

    def predictions(self, scores: Array) -> Array:
        return (scores > 0).astype(int) if self.is_multilabel else self.classes[scores.argmax(1)]

    def probabilities(self, logits: Array) -> Array:
        if self.is_multilabel:
            return expit(logits)
        return softmax(np.maximum(logits, np.finfo(float).min / 2), axis=1)

    def holds(self, labels: Array) -> bool:
        known, labels = in_one_type(self.classes, labels)
        return not len(_not_among(labels, known))

    def encode(self, labels: Array) -> Array:
        """Return the output number of each label."""
        known, labels = in_one_type(self.by_output, labels)
        order = self.first_outputs[np.argsort(known[self.first_outputs])]
        return order[np.searchsorted(known[order], labels)]

    def weights(self, class_weight: Mapping[Any, float]) -> Array:
        """Return the weight of each output. A key may name a class that is yet to come."""
        if self.is_multilabel:
            raise ValueError(
                "A row of a multilabel target has no one class to take a weight from. Use "
                "class_weight='balanced', or pass sample_weight."
            )
        by_label = {plain_label(label): weight for label, weight in class_weight.items()}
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
