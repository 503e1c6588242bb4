"""Class labels: reading them, letting new ones come, and renaming them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._storage import record
from .._typing import Array
from .spelling import FLAGS, SHORT_FLAGS, are_codes, canonical, folded, tidied
from .tables import as_series, as_table, column_names, is_missing

# Reading class labels, so that no two distinct ones become one.

_FAMILIES = dict.fromkeys("biuf", "number")


def read_labels(y: Any, name: str = "y") -> Array:
    """Return labels as a 1-D array of numbers or of strings."""
    if not hasattr(y, "dtype") and (series := as_series(y)) is not None:  # Arrow's has none
        y = series.to_list()
    dtype = getattr(y, "dtype", None)
    # numpy would spell out the NaN in a list of strings, and make floats of nullable integers.
    may_have_gaps = hasattr(dtype, "na_value") or getattr(dtype, "kind", "") == "T"
    if may_have_gaps or isinstance(y, list | tuple):
        y = np.asarray(y, dtype=object)
    labels = column_or_1d(y, warn=True)
    if labels.dtype == object:
        labels = _from_objects(labels.tolist(), name)
    assert_all_finite(labels, input_name=name)
    if labels.dtype.kind == "U" and (count := np.sum(np.strings.strip(labels) == "")):
        raise ValueError(
            f"{name} holds {count} blank labels. Drop those rows, or name their class."
        )
    if labels.dtype.kind not in "biuU":
        check_classification_targets(labels)
    return labels


def in_one_type(known: Array, labels: Array) -> tuple[Array, Array]:
    """Return earlier and new labels in a type that holds both exactly: 2.0 after 1 is 2."""
    kinds = known.dtype.kind, labels.dtype.kind
    if len({_FAMILIES.get(kind, kind) for kind in kinds}) > 1:
        raise ValueError(
            f"The labels {np.unique(labels)[:5].tolist()} are of another type than the earlier "
            f"{known[:5].tolist()}. Give labels one type throughout, numbers or strings."
        )
    if kinds[0] == kinds[1] or "b" in kinds:
        return known, labels
    for floats in (each for each in (known, labels) if each.dtype.kind == "f"):
        if np.abs(floats).max(initial=0) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1):
            raise ValueError(
                f"Some labels are integers and some are {floats.dtype}, which is too coarse to "
                "tell labels of this size apart. Read the labels as integers in every call."
            )
    ends = [int(end(each)) for each in (known, labels) if len(each) for end in (np.min, np.max)]
    common = _integer_type(min(ends), max(ends), prefer=known.dtype)
    return known.astype(common), labels.astype(common)


def _integer_type(low: int, high: int, prefer: np.dtype[Any]) -> np.dtype[Any]:
    if prefer.kind == "f" and max(-low, high) < 2 ** (np.finfo(prefer).nmant + 1):
        return prefer
    for dtype in ([prefer] if prefer.kind in "iu" else []) + [np.dtype("i8"), np.dtype("u8")]:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    raise ValueError(
        f"The labels run from {low} to {high}, which no integer type holds. Use strings."
    )


def _from_objects(values: list[Any], name: str) -> Array:
    distinct = set(values)
    if any(isinstance(value, Enum) for value in distinct):
        return _from_objects([v.value if isinstance(v, Enum) else v for v in values], name)
    if any(map(is_missing, distinct)):
        raise ValueError(f"{name} holds missing values (None or NaN). Drop those rows.")
    if len({isinstance(value, str) for value in distinct}) > 1:
        raise ValueError(f"{name} mixes strings and numbers. Give labels one type.")
    if distinct and all(type(value) is int for value in distinct):
        return np.array(values, _integer_type(min(distinct), max(distinct), np.dtype("i8")))
    labels = np.array(values)
    if labels.dtype.kind in "fU" and set(labels.tolist()) != distinct:
        changed = sorted(distinct - set(labels.tolist()))[:5]
        raise ValueError(
            f"{name} holds the labels {changed}, which one array cannot hold exactly beside the "
            "others. Use integers alone, or plain strings."
        )
    return labels


# Class labels that may grow from call to call.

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
        if len(new) and self.is_declared:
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
        classes = self.classes.tolist() if self.classes.dtype.kind == "U" else []
        if np.isin(distinct, classes).all():
            return y

        # Group the known classes, and y's labels from the commonest down, by their folded form.
        known, new = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for label in classes:
            known[folded(label)].append(label)
        for label in distinct[np.argsort(-counts, kind="stable")].tolist():
            new[folded(label)].append(label)

        # Case tells apart the categories of a declared type, and codes.
        spellings: dict[str, str] = {}
        for key, labels in new.items():
            heeds_case = is_declared or (are_codes(labels) and not known[key])
            is_apart = heeds_case and len(set(map(tidied, labels))) > 1
            if len(known[key]) < 2 and not is_apart:
                spellings |= dict.fromkeys(labels, (known[key] or labels)[0])
        return np.array([spellings.get(label, label) for label in distinct.tolist()])[codes]

    def appended(self, new: Array) -> Self:
        """Give each of these labels an output, after the others."""
        if not len(new):
            return self
        if (count := len(self.by_output) + len(new)) > MAX_CLASSES:
            raise ValueError(
                f"y brings the classes to {count:,}, and there may be at most {MAX_CLASSES:,}. "
                "If it holds amounts, use a regressor. Otherwise join the rare classes into one."
            )
        if not len(self.by_output):
            return replace(self, by_output=new)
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
        """``roles``, which without ``relabel`` are the outputs' own numbers."""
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

    def totals_by_class(self, totals: Array) -> Array:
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
        known, kind = self.by_output.tolist(), self.by_output.dtype.kind
        for label, weight in by_label.items():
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
            if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
                raise ValueError(
                    f"class_weight[{label!r}] must be a finite number, 0 or more. Got {weight!r}."
                )
        return np.array([by_label.get(label, 1.0) for label in known], float)


# Multilabel targets: a column of 0 and 1 for each label.

_SPELLINGS = {"0": 0.0, "1": 1.0} | FLAGS | SHORT_FLAGS


def is_multilabel(labels: Labels | None, y: Any) -> bool:
    """Go by the first call. In that one, a single column is a column of classes."""
    shape = as_table(y).shape
    is_wide = len(shape) == 2 and shape[1] > 1
    if labels is None:
        return is_wide
    if len(shape) != 2 if labels.is_multilabel else is_wide:
        then = "a column of 0 and 1 for each label" if labels.is_multilabel else "one class per row"
        raise ValueError(
            f"y has shape {shape}, but earlier calls had {then}. Keep to that, or start anew "
            "with fit."
        )
    return labels.is_multilabel


def read_indicators(labels: Labels | None, y: Any) -> tuple[Labels, Array]:
    """Admit the labels that are new, and return y as booleans with a column for each output."""
    labels, names = labels or Labels(is_multilabel=True), column_names(y)
    values = np.asarray(y.toarray() if sparse.issparse(y) else y)
    known, width = labels.classes, values.shape[1]

    # A frame's header names its labels. An array has the known ones in order, and then new ones.
    if names:
        given = read_labels(names, "The header of y")
    elif width <= len(known):
        given = known[:width]
    elif len(known) and known.dtype.kind not in "iu":
        raise ValueError(
            f"y has {width} columns for the {len(known)} labels {known.tolist()}. To add a label, "
            "pass a frame that names it."
        )
    else:
        added = np.arange(width - len(known)) + known.max(initial=-1) + 1
        given = np.r_[known.astype(int), added].astype(int)
    if len(known):
        known, given = in_one_type(known, given)
    if len(absent := known[~np.isin(known, given)]):
        raise ValueError(
            f"y lacks the labels {absent.tolist()}, which earlier calls had. Pass them as columns "
            "of 0, or retire them with relabel."
        )
    labels = labels.appended(given[~np.isin(given, known)] if len(known) else given)

    indicators = np.zeros((len(values), len(labels.by_output)), bool)
    for name, output, column in zip(given.tolist(), labels.encode(given), values.T, strict=True):
        if column.dtype.kind not in "biuf":  # a CSV reader may have left them as text
            column = np.array([_SPELLINGS.get(canonical(folded(str(v))), -1) for v in column])
        if not np.isin(column, (0, 1)).all():
            raise ValueError(
                f"Column {name!r} of y holds values other than 0 and 1. A 2-D y is read as "
                "multilabel. For several targets of many classes, use MultiOutputClassifier."
            )
        indicators[:, output] = column == 1
    return replace(labels, is_multilabel=True), indicators


def relabelled(labels: Labels, mapping: Mapping[Any, Any]) -> Labels:
    """Rename, merge or retire classes. Every output stays, and ``roles`` says what it now is."""
    if not isinstance(mapping, Mapping):
        raise TypeError(f"relabel takes a dict from old labels to new ones. Got {mapping!r}.")
    mapping = {plain_label(old): plain_label(new) for old, new in mapping.items()}
    known = labels.classes.tolist()
    if unknown := [old for old in mapping if old not in known]:
        raise ValueError(
            f"{unknown} are not among the classes {known}. Correct the mapping's keys."
        )
    names = [
        None if role == RETIRED else mapping.get(old, old)
        for old, role in zip(labels.by_output.tolist(), labels.output_roles, strict=True)
    ]
    kept = [name for name in names if name is not None]
    if not kept:
        raise ValueError("The mapping retires every class. To forget everything, call fit.")
    first = {name: output for output, name in reversed(list(enumerate(names)))}
    roles = np.array([RETIRED if name is None else first[name] for name in names])
    if labels.is_multilabel and len(set(kept)) < len(kept):
        raise ValueError(
            "Labels of a multilabel target cannot be merged, as that needs the old rows on which "
            "they coincide. Combine their predictions instead."
        )
    by_output = read_labels([kept[0] if name is None else name for name in names], "The mapping")
    return replace(labels, by_output=by_output, roles=roles)
